"""Readouts whose samples lie anywhere along a line, as on a gradient's ramps, put on one even grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import check_size
from kweave.io.readouts.table import Readouts, Rows, Source

TOLERANCE = 0.05
"""Of a step. A sample this near to a point of the grid is taken as it is."""
_DAMPING = 1e-3


def regrid(
    readouts: Readouts,
    rows: Rows,
    shapes: Sequence[NDArray[Any]],
    which: NDArray[np.intp],
    off_centre: NDArray[Any] | None = None,
) -> bool:
    """Give these rows one length and centre, and mark those that run backwards.

    Args:
        shapes: the distinct `(sample,)` positions of the kept samples, in steps of the grid from DC.
        which: `(row,)`, the shape of each of `rows`.
        off_centre: `(row,)` for the whole table. The receiver moved the image by this share of the grid's
            field of view with a steady frequency, which is only right on the gradient's flat top.

    Returns:
        Whether any samples are interpolated.
    """
    table = readouts.table
    is_even = [
        np.abs(k - round(k[0]) - np.sign(k[-1] - k[0]) * np.arange(len(k))).max() < TOLERANCE for k in shapes
    ]
    ends = np.array([(round(k.min()), round(k.max())) for k in shapes])
    ends[:, 1] -= (ends.sum(1) == 0) & ~np.array(is_even)  # An even size, as the sequence has.
    below, above = -ends[:, 0].min(), ends[:, 1].max()
    size = int(2 * max(below, above + 1) - (below == above))
    check_size({}, 1, (max(size, *map(len, shapes)),))
    is_backward = np.array([k[-1] < k[0] for k in shapes])
    margins = np.stack([ends[:, 0] + size // 2, size - size // 2 - 1 - ends[:, 1]], 1)
    margins[is_backward] = margins[is_backward, ::-1]
    lines = [
        _Line(None if even else _interpolation(k, np.arange(low, high + 1)[::way]), _lag(k), (first, last))
        for k, even, (low, high), way, (first, last) in zip(
            shapes, is_even, ends, 1 - 2 * is_backward, margins.tolist(), strict=True
        )
    ]
    plan = np.full((len(table), 3), -1)
    plan[:, 1], plan[:, 2] = table["discard_first"], table["samples"] - table["discard_last"]
    plan[rows, 0] = which
    moves = np.zeros(len(table)) if off_centre is None else off_centre
    readouts.correct(partial(_Regridded, plan, lines, moves))
    table["samples"][rows], table["centre"][rows], table["reversed"][rows] = (
        size,
        size // 2,
        is_backward[which],
    )
    table["discard_first"][rows], table["discard_last"][rows] = margins[which].T
    return not all(is_even)


def _interpolation(positions: NDArray[Any], grid: NDArray[Any]) -> NDArray[np.complex64]:
    """`(sample, point)`: least squares within the field of view that the widest step resolves."""
    step = np.abs(np.diff(positions)).max()
    among = np.sinc((positions[:, None] - positions) / step) + _DAMPING * np.eye(len(positions))
    weights = np.linalg.solve(among, np.sinc((positions[:, None] - grid) / step))
    return np.asarray((1 + _DAMPING) * weights, np.complex64)


def _lag(positions: NDArray[Any]) -> NDArray[Any]:
    """How far each sample is from where the flat top's speed would put it."""
    steps, nearest = np.diff(positions), np.abs(positions).argmin()
    return (
        positions - positions[nearest] - steps[np.abs(steps).argmax()] * (np.arange(len(positions)) - nearest)
    )


@dataclass(frozen=True, eq=False)
class _Line:
    weights: NDArray[np.complex64] | None
    lag: NDArray[Any]
    margins: tuple[int, int]


@dataclass(frozen=True, eq=False)
class _Regridded:
    plan: NDArray[np.intp]
    """(row, 3): an index of `lines` or -1, and the start and stop of the kept samples."""
    lines: list[_Line]
    off_centre: NDArray[Any]
    source: Source

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        plans, moves = self.plan[rows].tolist(), self.off_centre[rows].tolist()
        for (number, start, stop), move, samples in zip(plans, moves, self.source(rows), strict=True):
            if number >= 0:
                line, samples = self.lines[number], samples[:, start:stop]
                if move:
                    samples = samples * np.exp(2j * np.pi * move * line.lag).astype(np.complex64)
                samples = samples if line.weights is None else samples @ line.weights
                samples = np.pad(samples, ((0, 0), line.margins)) if any(line.margins) else samples
            yield samples
