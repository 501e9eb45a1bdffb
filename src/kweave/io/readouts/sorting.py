"""The step that ISMRMRD and twix share: from a table of readouts to a `Scan`.

A 2D slice is (phase encode, readout). A 3D scan's slices run along the readout, and are (line, partition).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry, Scan
from kweave.errors import KweaveError
from kweave.io.geometry import stack_geometry
from kweave.io.guards import check_size, damaged
from kweave.io.readouts.assembly import Assembler, Rows, Source
from kweave.io.readouts.grids import Axis, Extent, fit_axis

COUNTERS = ("repetition", "set", "frame", "echo", "slice")
"""Readouts that differ in any of these belong to different images. All others that coincide are averaged."""

TABLE = np.dtype(
    [
        *((name, "i4") for name in ("kind", "line", "partition", *COUNTERS)),
        *((name, "i4") for name in ("coils", "samples", "centre", "discard_first", "discard_last")),
        ("reversed", "?"),
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),
    ]
)
"""A row for each readout. `position` is the centre of its slice, and `directions` are those in which the
pixel index of an inverse FFT grows along readout, line and partition, all in LPS millimetres."""

Axes = tuple[Axis, Axis, Axis]

_ENOUGH_CALIBRATION = 4  # Lines on each side of DC.
_POOLED_HALF_WIDTH = 16
_MOST_POOLED_IMAGES = 32
_MOST_NOISE_READOUTS = 256


class Kind(IntEnum):
    OTHER = 0
    """Navigators, phase correction, feedback, dummy and body-coil readouts."""
    IMAGE = 1
    CALIBRATION = 2
    """For coil maps alone, unless it proves to be part of the image's own acquisition."""
    NOISE = 3


@dataclass(frozen=True)
class Protocol:
    """What the header says."""

    extents: tuple[Extent, Extent, Extent]
    """Of the readout, the lines and the partitions."""
    centre: tuple[int, int]
    """The line and the partition that hold DC, or 0 if unknown."""
    separate_calibration: bool
    facts: Mapping[str, Any]


def unsupported(what: str) -> KweaveError:
    """The error for a scan that a Cartesian FFT would turn into a wrong image."""
    return KweaveError(
        f"this is {what}, which kweave cannot reconstruct correctly; use the scanner's images or another tool"
    )


def to_scan(table: NDArray[Any], source: Source, protocol: Protocol, format: str) -> Scan:
    """Sort the readouts of `table` into slices, which `source` reads when they are asked for."""
    image, calibration = _split(table, protocol.separate_calibration)
    rows = table[image]
    n_coils = int(rows["coils"][0])
    read, lines, partitions = axes = _fit_axes(rows, protocol)
    is_3d = partitions.size > 1
    ranks = {name: np.unique(rows[name], return_inverse=True)[1] for name in COUNTERS}
    counts = {name: int(rank.max()) + 1 for name, rank in ranks.items()}
    leading = {name: count for name, count in counts.items() if count > 1 or name == "slice"}
    if is_3d:
        slabs = leading.pop("slice")
        leading |= ({"slab": slabs} if slabs > 1 else {}) | {"slice": read.crop}
    # Oversampling goes at once where that is exact. A partial echo keeps it until the image is cropped.
    is_whole = (rows["samples"] - rows["discard_first"] - rows["discard_last"] == read.size).all()
    across = partitions if is_3d else read.without_oversampling() if is_whole else read
    check_size(leading, n_coils, (lines.grid, partitions.grid if is_3d else read.grid))

    slices = rows[np.unique(ranks["slice"], return_index=True)[1]]
    order = _slice_order(slices)
    ranks["slice"] = np.argsort(order)[ranks["slice"]]
    groups = _groups(
        table, image, np.ravel_multi_index(tuple(ranks.values()), tuple(counts.values())), counts
    )

    places = np.stack([table["line"] + lines.shift, table["partition"] + partitions.shift, _starts(table)], 1)
    places[:, 2] += read.shift
    calibration = _place_calibration(table, calibration, places, axes)
    if len(calibration):
        references = _separate_references(table, groups, calibration)
    else:
        references = _pooled_references(groups, places, axes, counts)
    geometry, notes = _geometry(slices[order], axes, is_3d)
    thickness = {"slice_thickness_mm": partitions.pixel_mm} if partitions.pixel_mm and not is_3d else {}
    matrix, grid, crop = (lines.size, across.size), (lines.grid, across.grid), (lines.crop, across.crop)
    return Scan(
        Assembler(source, table, places, groups, references, n_coils, axes, across.size),
        leading,
        n_coils,
        matrix,
        format,
        grid=grid if grid != matrix else None,
        crop=crop if crop != grid else None,
        geometry=geometry,
        noise=read_noise(table, source, n_coils),
        header={**protocol.facts, **thickness},
        notes=("3D scan: its slices run along the readout",) * is_3d + notes,
        phase_axis=None if is_3d else "y",
    )


def read_noise(table: NDArray[Any], source: Source, n_coils: int) -> NDArray[np.complex64] | None:
    """`(coil, sample)` from the noise readouts of as many coils, if there are any that are not blank."""
    rows = np.flatnonzero((table["kind"] == Kind.NOISE) & (table["coils"] == n_coils))[:_MOST_NOISE_READOUTS]
    noise = np.concatenate([np.empty((n_coils, 0), np.complex64), *source(rows)], axis=1)
    if not np.isfinite(noise).all():
        raise damaged("its noise scan holds NaN or infinite samples")
    return noise if noise.any() else None


def _split(table: NDArray[Any], separate: bool) -> tuple[Rows, Rows]:
    """The rows of the image, and those of a separate calibration scan."""
    image, calibration = (np.flatnonzero(table["kind"] == kind) for kind in (Kind.IMAGE, Kind.CALIBRATION))
    if len(image) == 0:
        raise KweaveError("it holds no image readouts; pass the imaging scan, not a noise or adjustment scan")
    n_coils = table["coils"][image].max()
    if (table["coils"][image] != n_coils).any():
        raise KweaveError("its image readouts differ in their number of coils; export each scan on its own")
    calibration = calibration[table["coils"][calibration] == n_coils]
    if len(calibration) and not separate:
        # Embedded lines fill the gaps between image lines. A scan of its own measures some of them again.
        both = np.r_[image, calibration]
        keys = np.stack([table[name][both] for name in (*COUNTERS, "line", "partition")], 1)
        ids = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), return_inverse=True)[1]
        is_like = np.isin(table["samples"][calibration], table["samples"][image]).all()
        if is_like and not np.isin(ids[len(image) :], ids[: len(image)]).any():
            return np.sort(both), calibration[:0]
    return image, calibration


def _starts(table: NDArray[Any]) -> NDArray[np.int32]:
    """Where the first sample of each readout lies, counted from DC."""
    is_known = (table["centre"] > 0) & (table["centre"] < table["samples"])
    return -np.where(is_known, table["centre"], table["samples"] // 2)


def _fit_axes(rows: NDArray[Any], protocol: Protocol) -> Axes:
    if (rows["discard_first"] + rows["discard_last"] >= rows["samples"]).any():
        raise damaged("some readouts have no samples")
    if rows["line"].min() == rows["line"].max():
        raise unsupported("not a Cartesian image (all readouts have one line number, as in spectroscopy)")
    starts = _starts(rows)
    first, last = (
        (starts + rows["discard_first"]).min(),
        (starts + rows["samples"] - rows["discard_last"]).max(),
    )
    along, across, through = protocol.extents
    read = fit_axis(int(first), int(last) - 1, 0, along)
    lines = fit_axis(int(rows["line"].min()), int(rows["line"].max()), protocol.centre[0] or None, across)
    lowest, highest = int(rows["partition"].min()), int(rows["partition"].max())
    if lowest == highest:
        thickness = (through.recon_mm or through.encoded_mm) / (through.recon or 1)
        return read, lines, Axis(1, 1, 1, thickness, -lowest)
    if through.encoded == 1:
        raise damaged("it has several partitions, and its header says that it is 2D")
    return read, lines, fit_axis(lowest, highest, protocol.centre[1] or None, through)


def _slice_order(slices: NDArray[Any]) -> NDArray[np.intp]:
    """Slice counters can follow the order of excitation. Put parallel slices in their order in space."""
    normals = slices["directions"][:, 2]
    depth = slices["position"] @ normals[0]
    if not np.allclose(normals, normals[0], atol=1e-3) or (np.diff(depth) < 0).all():
        return np.arange(len(slices))
    return np.argsort(depth, kind="stable")


def _groups(table: NDArray[Any], image: Rows, numbers: NDArray[Any], counts: Mapping[str, int]) -> list[Rows]:
    """The rows of each image, in the order of `Scan`."""
    sizes = np.bincount(numbers, minlength=np.prod(list(counts.values())))
    if 16 * sizes.min() < sizes.max() or sizes.min() < 2:
        place = np.unravel_index(sizes.argmin(), tuple(counts.values()))
        where = ", ".join(f"{name} {at}" for name, at in zip(counts, place, strict=True) if counts[name] > 1)
        raise KweaveError(
            f"{where} has {sizes.min()} readouts and others have {sizes.max()}: the scan was stopped early, "
            "is gated retrospectively, or is damaged; export a complete scan"
        )
    reversed_ = np.bincount(numbers, table["reversed"][image])
    if ((reversed_ > 0) & (reversed_ < sizes)).any():
        raise unsupported("an EPI scan (its readouts alternate in direction)")
    return np.split(image[np.argsort(numbers, kind="stable")], np.cumsum(sizes)[:-1])


def _place_calibration(table: NDArray[Any], rows: Rows, places: NDArray[Any], axes: Axes) -> Rows:
    """Centre a calibration scan that counts its lines from 0, and return its rows that lie on the grid."""
    for column, axis in enumerate(axes[1:]):
        if len(rows):
            first, last = places[rows, column].min(), places[rows, column].max()
            if abs((first + last + 1) // 2 - axis.size // 2) > (last - first) // 4:
                places[rows, column] += axis.size // 2 - (first + last + 1) // 2
            rows = rows[(places[rows, column] >= 0) & (places[rows, column] < axis.size)]
    return rows


def _separate_references(table: NDArray[Any], groups: list[Rows], calibration: Rows) -> list[Rows]:
    """For each image, the calibration rows with its counters, or else the first ones of its slice."""
    found: dict[tuple[int, ...], list[int]] = {}
    for row, key in zip(calibration, table[list(COUNTERS)][calibration].tolist(), strict=True):
        found.setdefault(key, []).append(row)
    exact = {key: np.array(rows) for key, rows in found.items()}
    by_slice = {key[-1]: rows for key, rows in sorted(exact.items(), reverse=True)}
    keys = (table[list(COUNTERS)][group[0]].item() for group in groups)
    return [exact.get(key, by_slice.get(key[-1], calibration[:0])) for key in keys]


def _pooled_references(
    groups: list[Rows], places: NDArray[Any], axes: Axes, counts: Mapping[str, int]
) -> list[Rows]:
    """Images with no full centre of their own borrow one from the other repetitions and frames (TGRAPPA)."""
    offsets = places[:, :2] - [axis.size // 2 for axis in axes[1:]]

    def central(rows: Rows, half_width: int) -> Rows:
        return rows[((offsets[rows] >= -half_width) & (offsets[rows] < half_width)).all(1)]

    def has_centre(rows: Rows) -> bool:
        line, partition = offsets[central(rows, _ENOUGH_CALIBRATION)].T
        wanted = np.prod([min(axis.size, 2 * _ENOUGH_CALIBRATION) for axis in axes[1:]])
        return len(np.unique(line * 2 * _ENOUGH_CALIBRATION + partition)) == wanted

    references = [groups[0][:0]] * len(groups)
    numbers = np.arange(len(groups)).reshape(counts["repetition"], counts["set"], counts["frame"], -1)
    series = numbers.transpose(1, 3, 0, 2).reshape(-1, counts["repetition"] * counts["frame"])
    for members in series if series.shape[1] > 1 else ():
        pooled = central(
            np.concatenate([groups[n] for n in members[:_MOST_POOLED_IMAGES]]), _POOLED_HALF_WIDTH
        )
        if has_centre(pooled):
            for number in members:
                references[number] = pooled[:0] if has_centre(groups[number]) else pooled
    return references


def _geometry(slices: NDArray[Any], axes: Axes, is_3d: bool) -> tuple[Geometry | None, tuple[str, ...]]:
    if not (axes[0].pixel_mm and axes[1].pixel_mm):
        return None, ()
    column, row, depth = (2, 1, 0) if is_3d else (0, 1, 2)
    spacing = [axes[axis].pixel_mm or 1 for axis in (column, row, depth)]
    if is_3d and len(slices) > 1:
        return Geometry.from_spacing(*spacing[::-1]), (
            "its slabs are not joined, so the image has no position",
        )
    directions = slices["directions"][:, [column, row, depth]].astype(np.float64)
    to_centre = [mm * (axes[axis].crop // 2) for mm, axis in zip(spacing, (column, row, depth), strict=True)]
    return stack_geometry(slices["position"] - to_centre @ directions, directions, spacing)
