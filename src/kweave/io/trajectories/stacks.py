"""Stacks of stars or spirals: kz is Cartesian, so an FFT along it leaves 2D slices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.arrays.volumes import Planes
from kweave.io.guards import Refusal

Samples = Callable[[int], NDArray[Any]]
"""Reads `(coil, readout, sample)` of one slice."""


def split_kz(points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp] | None]:
    """The in-plane `(..., readout, sample, 2)` of a trajectory, and for a stack its readouts by partition.

    Those are `(partition, readout)`, with -1 where partial Fourier leaves a partition out.
    """
    if points.shape[-1] == 2:
        return points, None
    tolerance = 1e-4 * np.abs(points).max()
    flat = [axis for axis in (2, 0, 1) if np.ptp(points[..., axis]) <= tolerance]
    level = flat or [axis for axis in (2, 0, 1) if np.ptp(points[..., axis], axis=-1).max() <= tolerance]
    if not level:
        raise Refusal("it has a 3D trajectory, and kweave takes 2D ones and stacks of them; use BART's pics")
    plane = np.delete(points, level[0], -1)
    if flat:
        return plane, None
    heights = points[..., 0, level[0]].reshape(-1, points.shape[-3])
    if np.ptp(heights, axis=1).max() <= tolerance:  # Each slice has its own, so they are not encoded.
        return plane, None
    order = _partitions(heights[0], tolerance)
    taken = order[order[:, 0] >= 0]
    first = plane[..., taken[0], :, :]
    is_aligned = all(np.abs(plane[..., rows, :, :] - first).max() <= 10 * tolerance for rows in taken)
    if not is_aligned or np.ptp(heights, axis=0).max() > tolerance:
        raise _needs_3d("its readouts differ from one kz partition to the next")
    return first, order


def _partitions(heights: NDArray[Any], tolerance: float) -> NDArray[np.intp]:
    gaps = np.diff(np.sort(heights))
    steps = (heights - heights.min()) / gaps[gaps > tolerance].min()
    places = steps.round().astype(int)
    if np.abs(steps - places).max() > 0.1 or len(np.unique(places)) <= places.max():
        raise _needs_3d("its kz axis is undersampled")
    counts = np.bincount(places)
    if np.ptp(counts):
        raise _needs_3d("its kz axis is undersampled: the partitions differ in their number of readouts")
    order = np.argsort(places, kind="stable").reshape(len(counts), -1)
    below = int(np.ceil(-heights.min() / gaps[gaps > tolerance].min() - 0.25))  # Partitions before DC.
    above = len(order) - 1 - below
    if min(below, above + 1) <= 0:  # They are counted from the first, not from DC.
        return order
    depth = max(2 * below, 2 * above + 1 + (above > below))
    return np.pad(order, ((depth // 2 - below, depth - depth // 2 - 1 - above), (0, 0)), constant_values=-1)


def _needs_3d(cause: str) -> Refusal:
    return Refusal(f"it is a stack of stars or spirals, but {cause}; reconstruct it in 3D with BART's pics")


@dataclass(frozen=True, eq=False)
class StackSlices:
    """`Samples` of the slices of each slab that `load` reads."""

    load: Samples
    order: NDArray[np.intp]

    def __call__(self, index: int) -> NDArray[Any]:
        slab, position = divmod(index, len(self.order))
        planes, shape = _transformed(self, slab)
        return planes[position].reshape(shape)


@lru_cache(maxsize=1)
def _transformed(stack: StackSlices, slab: int) -> tuple[Planes, tuple[int, ...]]:
    samples, (depth, count) = stack.load(slab), stack.order.shape
    is_taken = stack.order[..., None] >= 0
    blocks = ((coil[stack.order] * is_taken).reshape(depth, -1).T.astype(np.complex64) for coil in samples)
    shape = (len(samples), count, samples.shape[-1])
    return Planes(blocks, int(np.prod(shape)), depth), shape
