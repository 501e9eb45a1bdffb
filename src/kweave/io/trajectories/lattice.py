"""A trajectory whose points lie on a grid: its samples are sorted, and take the Cartesian path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Slice

_TOLERANCE = 0.02  # Of a step. It turns the phase at the edge of the image by 0.06 radians.


@dataclass(frozen=True)
class Lattice:
    """The grid of a trajectory. Each field is for (y, x)."""

    oversampling: tuple[int, int]
    offset: tuple[float, float]
    """Of its points from whole steps, as when DC lies between two samples. It only tilts the phase."""

    def steps(self, points: NDArray[Any]) -> NDArray[np.intp]:
        return np.rint(points * self.oversampling - self.offset).astype(np.intp)


def lattice_of(points: NDArray[Any]) -> Lattice | None:
    """The grid on which `(..., 2)` in cycles per field of view lie, if any."""
    found = []
    for axis in (0, 1):
        for factor in (1, 2, 4):
            steps = points[..., axis].ravel() * factor
            offset = (steps[0] + 0.25) % 1 - 0.25
            if np.abs((steps - offset + 0.5) % 1 - 0.5).max() < _TOLERANCE:
                found.append((factor, round(float(offset), 2) if abs(offset) > _TOLERANCE else 0.0))
                break
        else:
            return None
    (along_y, offset_y), (along_x, offset_x) = found
    return Lattice((along_y, along_x), (offset_y, offset_x))


@dataclass(frozen=True, eq=False)
class SortedSlices:
    """Cartesian slices from those that carry a trajectory. Samples of one point are averaged."""

    load: Callable[[int], Slice]
    lattice: Lattice
    matrix: tuple[int, int]

    def __call__(self, index: int) -> Slice:
        plane = self.load(index)
        assert plane.trajectory is not None
        places = self.lattice.steps(plane.trajectory) + np.array(self.matrix) // 2
        taken = plane.mask & ((places >= 0) & (places < self.matrix)).all(-1)
        rows, columns = places[taken].T
        counts = np.zeros(self.matrix, np.float32)
        np.add.at(counts, (rows, columns), 1)
        kspace = np.zeros((len(plane.kspace), *self.matrix), np.complex64)
        for grid, samples in zip(kspace, plane.kspace, strict=True):
            np.add.at(grid, (rows, columns), samples[taken] / counts[rows, columns])
        return Slice(kspace, counts > 0)
