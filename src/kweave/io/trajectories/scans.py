"""The one way from samples and their trajectory to a `Scan`, for every format."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.guards import MAX_SLICE_SAMPLES, Refusal, check_limit, check_size
from kweave.io.options import Options
from kweave.io.trajectories.given import Trajectory, given_trajectory, is_sequence
from kweave.io.trajectories.lattice import Lattice, SortedSlices, lattice_of
from kweave.io.trajectories.stacks import Samples, StackSlices, split_kz
from kweave.io.trajectories.units import Matrix, on_matrix
from kweave.physics.trajectories import is_spec, make_trajectory, parse_trajectory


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
    trajectory = _chosen(load, axes, readouts, options, stored, matrix)
    points, order = split_kz(_checked(trajectory.points, axes, readouts))
    reading: dict[str, Any] = {"trajectory": trajectory.source}
    # For each slice, which of the distinct trajectories it has.
    which = np.arange(math.prod(points.shape[:-3])).reshape(points.shape[:-3])
    which = np.broadcast_to(which, tuple(axes.values())).ravel()
    if order is not None:
        load, which = StackSlices(load, order), which.repeat(len(order))
        axes = {**axes, "slice": axes["slice"] * len(order)}
        reading |= {"partitions": len(order), "partitions_measured": int((order[:, 0] >= 0).sum())}
    points, size, found = on_matrix(
        points.reshape(-1, *points.shape[-3:]),
        trajectory.units if is_spec(options.trajectory) else options.trajectory_units or trajectory.units,
        options.matrix,
        matrix,
        field_of_view,
    )
    check_size(axes, n_coils, size)
    notes = facts.pop("notes", ())
    if found["matrix_from"] == "sample spacing":
        notes = (
            *notes,
            f"the spacing of the samples gives a matrix of {size[0]} x {size[1]}; --matrix sets another",
        )
    reading = {**facts.pop("reading", {}), **reading, **found}
    slices = _Slices(load, points, which, size)
    scan = Scan(
        slices, axes, n_coils, size, readouts=points.shape[1:3], notes=notes, reading=reading, **facts
    )
    if outside := np.count_nonzero(~_inside(points, size)):
        share = outside / points[..., 0].size
        scan = _noted(scan, f"{share:.1%} of the samples lie outside the grid, and were left out")
    if lattice := lattice_of(points):
        return _cartesian(scan, lattice, points)
    return scan


def _chosen(
    load: Samples,
    axes: Mapping[str, int],
    readouts: tuple[int, int],
    options: Options,
    stored: Trajectory | None,
    matrix: Matrix | None,
) -> Trajectory:
    value = options.trajectory
    if is_spec(value):
        spec = parse_trajectory(value)
        size = matrix or options.matrix
        if size is None and spec.kind == "spiral":
            raise KweaveError("a spiral spec does not give the size of the image; pass --matrix H W")
        side = round(readouts[1] / (spec.oversampling or 1))
        return Trajectory(make_trajectory(spec, size or (side, side), readouts), value, "cycles/fov")
    if value is not None and not (stored and is_sequence(value)):
        return given_trajectory(value, readouts, axes)
    if stored is None:
        raise Refusal("it is not Cartesian and stores no trajectory; pass --trajectory")
    return stored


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
        raise KweaveError("the trajectory holds NaN or infinite values; pass a sound one with --trajectory")
    return points if points.dtype.kind == "f" else points.astype(np.float32)


def _inside(points: NDArray[Any], matrix: Matrix) -> NDArray[np.bool_]:
    """Farther out, a sample would wrap round to the other side of k-space."""
    return np.asarray((np.abs(points) <= np.array(matrix, np.float32) / 2 + 0.501).all(-1))


def _noted(scan: Scan, note: str | None = None, **reading: Any) -> Scan:
    return replace(scan, notes=(*scan.notes, *filter(None, [note])), reading={**scan.reading, **reading})


def _cartesian(scan: Scan, lattice: Lattice, points: NDArray[Any]) -> Scan:
    size = np.multiply(scan.matrix, lattice.oversampling)
    if scan.reading["matrix_from"] == "extent":  # Only here can an odd size be told.
        steps = lattice.steps(points).reshape(-1, 2)
        exact = np.maximum(-2 * steps.min(0), 2 * steps.max(0) + 1)
        size = np.where(np.equal(lattice.oversampling, 1) & (exact >= size), exact, size)
    height, width = size.tolist()
    crop = (height // lattice.oversampling[0], width // lattice.oversampling[1])
    scan = replace(
        scan,
        load=SortedSlices(scan.load, lattice, (height, width)),
        matrix=(height, width),
        crop=scan.crop or (None if crop == (height, width) else crop),
        readouts=None,
    )
    return _noted(scan, on_grid={"oversampling": list(lattice.oversampling), "offset": list(lattice.offset)})


@dataclass(frozen=True, eq=False)
class _Slices:
    load: Samples
    points: NDArray[np.float32]
    """(trajectory, readout, sample, 2)"""
    which: NDArray[np.intp]
    """The trajectory of each slice."""
    matrix: Matrix

    def __call__(self, index: int) -> Slice:
        samples, points = np.ascontiguousarray(self.load(index), np.complex64), self.points[self.which[index]]
        mask = _inside(points, self.matrix) & samples.any((0, 2))[:, None]
        return Slice(samples if mask.all() else samples * mask, mask, trajectory=points.copy())
