"""From a table of non-Cartesian readouts to a `Scan`: which make each slice, and where it lies."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry, Scan
from kweave.io.geometry import stack_geometry
from kweave.io.guards import Refusal, damaged
from kweave.io.options import Options
from kweave.io.readouts.calibration import split_calibration
from kweave.io.readouts.grids import Extent, fit_axis
from kweave.io.readouts.sorting import images_of, read_noise
from kweave.io.readouts.table import Kind, Points, Readouts, Rows, Source, ranks_by, ranks_of
from kweave.io.trajectories.given import Trajectory
from kweave.io.trajectories.scans import trajectory_scan
from kweave.io.trajectories.stacks import Samples, StackSlices


def off_grid_scan(
    readouts: Readouts,
    options: Options,
    points: Points | None = None,
    origin: str = "",
    units: str | None = None,
) -> Scan:
    """The scan of readouts that lie on `points`, or else on the spec or array of the options.

    Args:
        origin: what gave the points, for `Scan.reading`.
        units: those of the points, if known.
    """
    table, choices = readouts.table, readouts.choices
    image = np.flatnonzero(table["kind"] == Kind.IMAGE)
    split_calibration(table, True)
    if readouts.reference:
        raise Refusal("it is not an EPI scan, and has no ghost; leave --ghost-reference out")
    lengths = np.unique((table["samples"] - table["discard_first"] - table["discard_last"])[image])
    if lengths[0] < 1:
        raise damaged("some readouts have no samples")
    if len(lengths) > 1:
        raise Refusal(
            "its non-Cartesian readouts differ in their number of samples; export each kind on its own"
        )
    axes, groups, slices = images_of(table, image, least=1)
    axes = {name: count for name, count in axes.items() if count > 1 or name == "slice"}
    slots = [np.arange(len(rows)) if points else _slots(table[rows]) for rows in groups]
    count, n_coils = max(int(slot.max()) + 1 for slot in slots), int(table["coils"][image[0]])
    shape = (n_coils, count, int(lengths[0]))
    load: Samples = _Gathered(readouts.source, table, groups, slots, shape, turns=points is None)
    stored = Trajectory(_trajectories(points, groups, axes, count), origin, units) if points else None
    if not points:
        choices.add("its position in the patient holds only if the trajectory's x is the read direction")
        if np.ptp(table["partition"][image]):
            order = _partitions(readouts, groups, count)
            load, count, axes = (
                StackSlices(load, order),
                order.shape[1],
                axes | {"slice": len(slices) * len(order)},
            )
    x, y, _ = readouts.protocol.extents
    field = (y.recon_mm or y.encoded_mm, x.recon_mm or x.encoded_mm)
    scan = trajectory_scan(
        load,
        axes,
        n_coils,
        (count, shape[2]),
        options,
        stored,
        matrix=_matrix(y, x),
        field_of_view=field if all(field) else None,
        format=readouts.format,
        noise=read_noise(table, readouts.source, n_coils),
        header=readouts.protocol.facts,
        notes=tuple(choices.notes),
        reading={"readouts_left_out": int(np.sum(~np.isin(table["kind"], (Kind.IMAGE, Kind.NOISE))))}
        | choices.reading,
    )
    return _placed(scan, slices, field, readouts.protocol.extents[2]) if all(field) else scan


def _matrix(y: Extent, x: Extent) -> tuple[int, int] | None:
    """The recon matrix, less any interpolation. The encoded one can count spokes and samples instead."""
    height, width = y.recon or y.encoded, x.recon or x.encoded
    share = min(x.encoded * x.recon_mm / (width * x.encoded_mm) or 1, 1) if width * x.encoded_mm else 1
    return (round(height * share), round(width * share)) if min(height, width) > 1 else None


def _slots(rows: NDArray[Any]) -> NDArray[np.intp]:
    """Each readout's place in a trajectory: by its counters, then in time. Averages share one."""
    places = ranks_by(rows, "partition", "average", "line")
    order = np.argsort(places, kind="stable")
    turns = (np.arange(len(rows)) - np.searchsorted(places[order], places[order]))[np.argsort(order)]
    return ranks_of(rows["partition"], turns, rows["line"])


def _partitions(readouts: Readouts, groups: list[Rows], count: int) -> NDArray[np.intp]:
    """The `(partition, readout)` slots of a stack, with -1 where partial Fourier leaves a partition out."""
    found = [np.unique(readouts.table["partition"][rows], return_counts=True) for rows in groups]
    taken = found[0][0]
    if np.ptp(taken) >= len(taken) or any(np.ptp(n) or not np.array_equal(at, taken) for at, n in found):
        raise Refusal(
            "it is a stack of stars or spirals with an undersampled kz; reconstruct it with BART's pics"
        )
    protocol = readouts.protocol
    axis = fit_axis(int(taken[0]), int(taken[-1]), protocol.centre[1] or None, protocol.extents[2])
    order = np.full((axis.size, count // len(taken)), -1)
    order[taken + axis.shift] = np.arange(count).reshape(len(taken), -1)
    return order


def _trajectories(points: Points, groups: list[Rows], axes: dict[str, int], count: int) -> NDArray[Any]:
    """`(*axes, readout, sample, 3)` as (y, x, z), with 1 for the axes that share a trajectory."""
    distinct: dict[bytes, NDArray[Any]] = {}
    keys = []
    for rows in groups:
        found = np.stack(list(points(rows)))[..., [1, 0, 2]].astype(np.float32)
        keys.append(hashlib.sha256(found.tobytes()).digest())
        distinct.setdefault(keys[-1], np.pad(found, ((0, count - len(rows)), (0, 0), (0, 0)), "edge"))
    numbers = {key: number for number, key in enumerate(distinct)}
    which = np.reshape([numbers[key] for key in keys], tuple(axes.values()))
    for axis in range(which.ndim):
        which = which if np.ptp(which, axis=axis).any() else which.take([0], axis)
    return np.stack(list(distinct.values()))[which]


def _placed(scan: Scan, slices: NDArray[Any], field: tuple[float, float], through: Extent) -> Scan:
    (height, width), depth = scan.image_size, scan.axes["slice"] // len(slices)
    thickness = (through.encoded_mm or through.recon_mm) / depth
    spacing = [field[1] / width, field[0] / height, thickness or 1]
    if thickness:
        scan = replace(scan, header={**scan.header, "slice_thickness_mm": thickness})
    if depth > 1 and len(slices) > 1:
        note = "its slabs are not joined, so the image has no position"
        return replace(scan, geometry=Geometry.from_spacing(*spacing[::-1]), notes=(*scan.notes, note))
    directions = slices["directions"].astype(np.float64).repeat(depth, 0)
    corners = slices["position"] - [spacing[0] * (width // 2), spacing[1] * (height // 2)] @ directions[:, :2]
    if depth > 1:
        corners += (np.arange(depth) - depth // 2)[:, None] * spacing[2] * directions[:, 2]
    geometry, notes = stack_geometry(corners, directions, spacing)
    return replace(scan, geometry=geometry, notes=(*scan.notes, *notes))


@dataclass(frozen=True, eq=False)
class _Gathered:
    """`Samples` of each image. Readouts that share a slot are averaged, and empty slots are zero."""

    source: Source
    table: NDArray[Any]
    groups: list[Rows]
    slots: list[NDArray[np.intp]]
    shape: tuple[int, int, int]
    turns: bool
    """Whether to reverse the readouts so marked, as a trajectory from elsewhere does not know of them."""

    def __call__(self, index: int) -> NDArray[np.complex64]:
        rows, slots, total = self.groups[index], self.slots[index], np.zeros(self.shape, np.complex64)
        facts = self.table[["discard_first", "reversed"]][rows].tolist()
        for slot, (first, is_reversed), samples in zip(slots, facts, self.source(rows), strict=True):
            total[:, slot] += samples[:, first : first + self.shape[2]][
                :, :: -1 if is_reversed and self.turns else 1
            ]
        total /= np.maximum(np.bincount(slots, minlength=self.shape[1]), 1).astype(np.float32)[:, None]
        return total
