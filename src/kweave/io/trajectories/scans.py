"""The one way from samples and their trajectory to a `Scan`, for every format."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.guards import MAX_SLICE_SAMPLES, Refusal, check_limit, check_size
from kweave.io.options import Options
from kweave.io.trajectories.delays import are_spokes, delayed, estimate_delays
from kweave.io.trajectories.given import Trajectory, given_trajectory, is_sequence, not_finite
from kweave.io.trajectories.lattice import Lattice, SortedSlices, lattice_of
from kweave.io.trajectories.specs import spec_trajectory
from kweave.io.trajectories.stacks import Samples, StackSlices, split_kz
from kweave.io.trajectories.units import Matrix, on_matrix
from kweave.physics.trajectories import is_spec


def trajectory_scan(
    load: Samples,
    axes: Mapping[str, int],
    n_coils: int,
    readouts: tuple[int, int],
    options: Options,
    stored: Trajectory | None = None,
    *,
    matrix: Matrix | None = None,
    field_of_view: Sequence[float] | None = None,
    **facts: Any,
) -> Scan:
    """The scan of samples that lie on a trajectory.

    A stack of stars or spirals gains a slice for each partition. Points that lie on a grid give a
    Cartesian scan, whose `readouts` is None. So take the axes and the image size from the result.

    Args:
        load: reads `(coil, readout, sample)` of a slice, counted as in `Scan`; it must pickle. Readouts
            of zeros count as not measured. For a stack it reads a slab, with the readouts of every kz.
        axes: the leading axes, of which the last is `slice`.
        n_coils: the number of coils.
        readouts: `(readout, sample)`.
        options: the user's. A spec or an array in `options.trajectory` replaces `stored`.
        stored: the trajectory that the file, or its Pulseq sequence, gives.
        matrix: `(H, W)` by the header.
        field_of_view: of that matrix, along y and x in millimetres.
        facts: further fields of `Scan`. Its `notes` and `reading` are added to.
    """
    check_size(axes, n_coils, (1, 1))
    check_limit(n_coils * math.prod(readouts), MAX_SLICE_SAMPLES * 8, "samples in a slice")
    trajectory, chosen = _chosen(load, axes, readouts, options, stored, matrix)
    points, order = split_kz(_checked(trajectory.points, axes, readouts))
    reading: dict[str, Any] = {"trajectory": trajectory.source, **chosen}
    # For each slice, which of the distinct trajectories it has.
    numbers = np.arange(math.prod(points.shape[:-3])).reshape(points.shape[:-3])
    which = np.broadcast_to(numbers, tuple(axes.values())).ravel()
    if order is not None:
        load, which = StackSlices(load, order), which.repeat(len(order))
        axes = {**axes, "slice": axes["slice"] * len(order)}
        reading |= {"partitions": len(order), "partitions_measured": int((order[:, 0] >= 0).sum())}
    units = trajectory.units if is_spec(options.trajectory) else options.trajectory_units or trajectory.units
    points, size, found = on_matrix(
        points.reshape(-1, *points.shape[-3:]), units, options.matrix, matrix, field_of_view
    )
    if is_spec(options.trajectory) and found["matrix_from"] == "extent":
        found["matrix_from"] = "sample spacing"
    check_size(axes, n_coils, size)
    slices, lattice = _Slices(load, points, which, size), lattice_of(points)
    if options.correct_delays and not lattice:
        slices, delays = _undelayed(slices, axes)
        found |= delays
    if outside := np.count_nonzero(~_inside(points, size)):
        found["share_outside_grid"] = float(f"{outside / points[..., 0].size:.3g}")
    reading |= found
    facts["notes"] = (*facts.get("notes", ()), *_notes(reading, size, readouts[1], lattice is not None))
    facts["reading"] = {**facts.get("reading", {}), **reading}
    scan = Scan(slices, axes, n_coils, size, readouts=(points.shape[1], points.shape[2]), **facts)
    return _cartesian(scan, lattice, points) if lattice else scan


def _notes(reading: Mapping[str, Any], matrix: Matrix, n_samples: int, is_on_grid: bool) -> Iterator[str]:
    if reading["matrix_from"] == "sample spacing" and not is_on_grid:
        yield f"the spacing of the samples gives a matrix of {matrix[0]} x {matrix[1]}; --matrix sets another"
    if (centre := reading.get("centre_sample", n_samples // 2)) != n_samples // 2:
        yield f"took sample {centre:g} of {n_samples} as each spoke's centre; centre= in the spec sets it"
    if "spokes_continue_over" in reading:
        yield "the spokes turn on from frame to frame; if they repeat, add frames=same to the spec"
    if largest := np.abs(reading.get("gradient_delays", 0)).max():
        yield f"corrected gradient delays of up to {largest:.2f} samples; --no-delay-correction leaves them"
    if share := reading.get("share_outside_grid"):
        yield f"{100 * share:.3g} % of the samples lie outside the grid, and were left out"


def _chosen(
    load: Samples,
    axes: Mapping[str, int],
    readouts: tuple[int, int],
    options: Options,
    stored: Trajectory | None,
    matrix: Matrix | None,
) -> tuple[Trajectory, dict[str, Any]]:
    value = options.trajectory
    if is_spec(value):
        return spec_trajectory(value, load(axes["slice"] // 2), axes, matrix or options.matrix)
    if value is not None and not (stored and is_sequence(value)):
        return given_trajectory(value, readouts, axes), {}
    if stored is None:
        raise Refusal("it is not Cartesian and stores no trajectory; pass --trajectory")
    return stored, {}


def _undelayed(slices: "_Slices", axes: Mapping[str, int]) -> tuple["_Slices", dict[str, Any]]:
    """Spokes moved by the delays of the first volume's middle slice, which each echo has for itself."""
    numbers = np.arange(len(slices.which)).reshape(tuple(axes.values()))
    probes = numbers[tuple(slice(None) if name == "echo" else 0 for name in list(axes)[:-1])]
    probes = probes[..., axes["slice"] // 2].ravel()
    size = np.array(slices.matrix, np.float32)
    if not all(are_spokes(points / size) for points in slices.points[slices.which[probes]]):
        return slices, {}
    delays = np.array(
        [estimate_delays(slices.load(int(n)), slices.points[slices.which[n]] / size) for n in probes]
    )
    by_echo = delays.reshape(*(n if name == "echo" else 1 for name, n in axes.items()), 3)
    moved = replace(slices, delays=np.broadcast_to(by_echo, (*axes.values(), 3)).reshape(-1, 3))
    return moved, {"gradient_delays": delays.round(3).squeeze().tolist()}


def _checked(points: NDArray[Any], axes: Mapping[str, int], readouts: tuple[int, int]) -> NDArray[Any]:
    leading = points.shape[:-3]
    sizes = zip(leading[::-1], list(axes.values())[::-1], strict=False)
    fits = len(leading) <= len(axes) and all(size in (1, wanted) for size, wanted in sizes)
    if not fits or points.shape[-3:] not in ((*readouts, 2), (*readouts, 3)):
        raise KweaveError(
            f"a trajectory of shape {points.shape} does not fit {readouts[0]} readouts of {readouts[1]} "
            "samples; pass the right one with --trajectory"
        )
    if not np.isfinite(points).all():
        raise not_finite()
    return points if points.dtype.kind == "f" else points.astype(np.float32)


def _inside(points: NDArray[Any], matrix: Matrix) -> NDArray[np.bool_]:
    """Farther out, a sample would wrap round to the other side of k-space."""
    return np.asarray((np.abs(points) <= np.array(matrix, np.float32) / 2 + 0.501).all(-1))


def _cartesian(scan: Scan, lattice: Lattice, points: NDArray[Any]) -> Scan:
    size = np.multiply(scan.matrix, lattice.oversampling)
    if scan.reading["matrix_from"] == "extent":  # Only here can an odd size be told.
        steps = lattice.steps(points).reshape(-1, 2)
        below, above = -steps.min(0), steps.max(0)
        size = 2 * np.maximum(below, above + 1) - (below == above)
    height, width = size.tolist()
    crop = (height // lattice.oversampling[0], width // lattice.oversampling[1])
    on_grid = {"oversampling": list(lattice.oversampling), "offset": list(lattice.offset)}
    return replace(
        scan,
        load=SortedSlices(scan.load, lattice, (height, width)),
        matrix=(height, width),
        crop=scan.crop or (None if crop == (height, width) else crop),
        readouts=None,
        reading={**scan.reading, "on_grid": on_grid},
    )


@dataclass(frozen=True, eq=False)
class _Slices:
    load: Samples
    points: NDArray[np.float32]
    """(trajectory, readout, sample, 2)"""
    which: NDArray[np.intp]
    """The trajectory of each slice."""
    matrix: Matrix
    delays: NDArray[np.float64] | None = None
    """(slice, 3)"""

    def __call__(self, index: int) -> Slice:
        samples, points = np.ascontiguousarray(self.load(index), np.complex64), self.points[self.which[index]]
        mask = _inside(points, self.matrix) & np.reshape(samples.any((0, 2)), (-1, 1))
        if self.delays is not None and self.delays[index].any():
            size = np.array(self.matrix, np.float32)
            points = delayed(points / size, self.delays[index]) * size
        return Slice(samples if mask.all() else samples * mask, mask, trajectory=points.copy())
