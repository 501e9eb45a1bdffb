"""The step that ISMRMRD and twix share: from a table of readouts to a `Scan`.

A 2D slice is (phase encode, readout). A 3D scan's slices run along the readout, and are (line, partition).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry, Scan
from kweave.io.geometry import stack_geometry
from kweave.io.guards import Refusal, check_size, damaged
from kweave.io.readouts.assembly import Assembler
from kweave.io.readouts.calibration import (
    place_calibration,
    separate_references,
    split_calibration,
)
from kweave.io.readouts.centres import check_centre, turn_forward
from kweave.io.readouts.counters import only_counts_readouts
from kweave.io.readouts.epi import deghost
from kweave.io.readouts.grids import Axes, Axis, fit_axis
from kweave.io.readouts.table import COUNTERS, Kind, Protocol, Readouts, Rows, Source, unplaced, unsupported

_MOST_NOISE_READOUTS = 256


def to_scan(readouts: Readouts) -> Scan:
    """Sort Cartesian readouts into slices, which are read when they are asked for."""
    table, protocol, choices = readouts.table, readouts.protocol, readouts.choices
    image, calibration = split_calibration(table, protocol.separate_calibration)
    n_coils = int(table["coils"][image[0]])
    check_size({}, n_coils, (1,))
    turn_forward(table, readouts.source, choices)
    if not protocol.measured_centre:
        protocol = check_centre(
            table, image, readouts.source, protocol, _fit_axes(table[image], protocol), choices
        )
    rows = table[image]
    read, lines, partitions = axes = _fit_axes(rows, protocol)
    is_3d = partitions.size > 1
    counts, groups, slices = images_of(table, image)
    leading = {name: count for name, count in counts.items() if count > 1 or name == "slice"}
    if is_3d:
        slabs = leading.pop("slice")
        leading |= ({"slab": slabs} if slabs > 1 else {}) | {"slice": read.crop}
    # Oversampling goes at once where that is exact. A partial echo keeps it until the image is cropped.
    is_whole = (rows["samples"] - rows["discard_first"] - rows["discard_last"] == read.size).all()
    across = partitions if is_3d else read.without_oversampling() if is_whole else read
    check_size(leading, n_coils, (lines.grid, partitions.grid if is_3d else read.grid))

    table["kind"][image] = Kind.IMAGE  # Embedded ACS lines can be part of an echo train.
    deghost(readouts)
    source = readouts.source
    places = np.stack(
        [table["line"] + lines.shift, table["partition"] + partitions.shift, -table["centre"]], 1
    )
    places[:, 2] += read.shift
    calibration = place_calibration(table, calibration, places, axes)
    references = separate_references(table, groups, calibration)
    geometry, notes = _geometry(slices, axes, is_3d)
    thickness = {"slice_thickness_mm": partitions.pixel_mm} if partitions.pixel_mm and not is_3d else {}
    matrix, grid, crop = (lines.size, across.size), (lines.grid, across.grid), (lines.crop, across.crop)
    return Scan(
        Assembler(source, table, places, groups, references, n_coils, axes, across.size),
        leading,
        n_coils,
        matrix,
        readouts.format,
        grid=grid if grid != matrix else None,
        crop=crop if crop != grid else None,
        geometry=geometry,
        noise=read_noise(table, source, n_coils),
        header={**protocol.facts, **thickness},
        notes=("3D scan: its slices run along the readout",) * is_3d + (*choices.notes, *notes),
        reading={
            "centre_line": lines.centre,
            **({"centre_partition": partitions.centre} if is_3d else {}),
            "readouts_left_out": int(np.isin(table["kind"], (Kind.OTHER, Kind.NAVIGATOR)).sum()),
            **choices.reading,
        },
        phase_axis=None if is_3d else "y",
    )


def images_of(
    table: NDArray[Any], image: Rows, least: int = 2
) -> tuple[dict[str, int], list[Rows], NDArray[Any]]:
    """The size of each counter's axis, the rows of each image in the order of `Scan`, and a row a slice.

    An image with fewer than `least` readouts is refused.
    """
    rows = table[image]
    ranks = {name: np.unique(rows[name], return_inverse=True)[1] for name in COUNTERS}
    counts = {name: int(rank.max()) + 1 for name, rank in ranks.items()}
    check_size(counts, 1, (1,))
    slices = rows[np.unique(ranks["slice"], return_index=True)[1]]
    order = _slice_order(slices)
    ranks["slice"] = np.argsort(order)[ranks["slice"]]
    numbers = np.ravel_multi_index(tuple(ranks.values()), tuple(counts.values()))
    return counts, _groups(image, numbers, counts, least), slices[order]


def read_noise(table: NDArray[Any], source: Source, n_coils: int) -> NDArray[np.complex64] | None:
    """`(coil, sample)` from the noise readouts of as many coils, if there are any that are not blank."""
    rows = np.flatnonzero((table["kind"] == Kind.NOISE) & (table["coils"] == n_coils))[:_MOST_NOISE_READOUTS]
    noise = np.concatenate([np.empty((n_coils, 0), np.complex64), *source(rows)], axis=1)
    if not np.isfinite(noise).all():
        raise damaged("its noise scan holds NaN or infinite samples")
    return noise if noise.any() else None


def _fit_axes(rows: NDArray[Any], protocol: Protocol) -> Axes:
    if (rows["discard_first"] + rows["discard_last"] >= rows["samples"]).any():
        raise damaged("some readouts have no samples")
    if rows["line"].min() == rows["line"].max():
        if rows["reversed"].any() and not rows["reversed"].all():
            raise Refusal(
                "it has no phase encoding, as an EPI reference scan; pass it with --ghost-reference "
                "when you reconstruct the imaging scan"
            )
        raise unsupported("not a Cartesian image (all readouts have one line number, as in spectroscopy)")
    starts = -rows["centre"]
    first, last = (
        (starts + rows["discard_first"]).min(),
        (starts + rows["samples"] - rows["discard_last"]).max(),
    )
    along, across, through = protocol.extents
    if only_counts_readouts(rows) and len(rows) > 1.25 * across.encoded + 2 and across.encoded > 1:
        raise unplaced(
            f"a scan whose line counter only counts readouts ({len(rows)}, for {across.encoded} lines), "
            "as in Pulseq without labels"
        )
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


def _groups(image: Rows, numbers: NDArray[Any], counts: Mapping[str, int], least: int) -> list[Rows]:
    """The rows of each image, in the order of `Scan`."""
    sizes = np.bincount(numbers, minlength=np.prod(list(counts.values())))
    if 16 * sizes.min() < sizes.max() or sizes.min() < least:
        place = np.unravel_index(sizes.argmin(), tuple(counts.values()))
        where = ", ".join(f"{name} {at}" for name, at in zip(counts, place, strict=True) if counts[name] > 1)
        raise Refusal(
            f"{where} has {sizes.min()} readouts and others have {sizes.max()}: the scan was stopped early, "
            "is gated retrospectively, or is damaged; export a complete scan"
        )
    return np.split(image[np.argsort(numbers, kind="stable")], np.cumsum(sizes)[:-1])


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
