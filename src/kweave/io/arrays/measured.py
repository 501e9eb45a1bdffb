"""Which samples of a bare array were measured.

By convention the others are zero. But a measured sample can be zero too, in coarse integers or at a null
of an ideal phantom's transform, and an FFT there and back leaves rounding errors where the zeros were.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.physics.masks import Mask

_ROUNDING = 1e-6  # Of the peak: above float32's errors, and far below any receiver's noise.
_WELL_FILLED = 8  # Samples. A line with this many does not lie beside one that merely rounded to zero.


def measured_mask(kspace: NDArray[Any]) -> Mask:
    """The `(H, W)` points of `(coil, H, W)` that were measured, judged by where it is zero."""
    size = np.maximum(np.abs(kspace.real).max(0), np.abs(kspace.imag).max(0))
    nonzero = _above_rounding(size)
    if nonzero.all() or not nonzero.any():
        return nonzero
    if _is_coarse(size, nonzero):
        return np.outer(*(_coarse_lines(nonzero.sum(axis)) for axis in (1, 0)))
    rows, columns = (np.asarray(nonzero.any(axis)) for axis in (1, 0))
    lines = np.outer(rows, columns)
    holes = np.count_nonzero(lines) - np.count_nonzero(nonzero)
    # Quantised noise lands on zero about as often as on each of the steps next to it.
    smallest = np.count_nonzero(size[nonzero] <= 1.01 * size[nonzero].min())
    if holes > max(0.02 * np.count_nonzero(lines), smallest - 2):
        return nonzero
    firsts = _first_null(rows), _first_null(columns)
    is_ideal = max(firsts) > 2 or firsts == (2, 2)  # On one axis, 2 can be R = 2 with 3 ACS lines.
    return np.outer(rows | (firsts[0] > 0), columns | (firsts[1] > 0)) if is_ideal else lines


def _above_rounding(size: NDArray[Any]) -> Mask:
    """The non-zero points, less the tiny ones if a clear gap sets those apart from the rest."""
    limit = _ROUNDING * float(size.max())
    above = size > limit
    n_above = np.count_nonzero(above)
    in_gap = np.count_nonzero((size > limit / 2) & (size < 2 * limit))
    if n_above > 0.8 * size.size and size[~above].any():  # Too few to be undersampling: nulls of the object.
        return np.outer(size.any(1), size.any(0))
    return above if in_gap < 0.05 * min(n_above, size.size - n_above) else size > 0


def _is_coarse(size: NDArray[Any], nonzero: Mask) -> bool:
    """Whether many samples are a single step, and the zeros lie among those and not beside large ones."""
    steps = size / np.float64(size[nonzero].min())
    large = steps > 5.5
    if np.count_nonzero(nonzero & (steps < 1.01)) < max(0.1 * np.count_nonzero(nonzero), 8):
        return False
    holes = np.outer(nonzero.any(1), nonzero.any(0)) & ~nonzero
    beside = [np.roll(holes, step, axis)[large] for step in (-1, 1) for axis in (0, 1)]
    return bool(large.any() and np.sum(beside) <= 2 + 0.02 * np.size(beside))


def _coarse_lines(counts: NDArray[Any]) -> Mask:
    """The measured lines, given how many samples of each did not round to zero."""
    taken = np.flatnonzero(counts)
    is_filled = counts[taken] >= _WELL_FILLED
    if ((np.diff(taken) > 1) & is_filled[:-1] & is_filled[1:]).any():
        return counts > 0
    lines = np.zeros(len(counts), bool)
    lines[taken[0] if is_filled[0] else 0 : taken[-1] + 1 if is_filled[-1] else None] = True
    return lines


def _first_null(taken: Mask) -> int:
    """`p` if the empty lines are the multiples of `p` (a box) or its odd multiples (twin objects); else 0."""
    frequency = np.arange(len(taken)) - len(taken) // 2
    first = int(np.abs(frequency[~taken]).min(initial=0 if taken.all() else len(taken)))
    if not 1 < first < len(taken) // 2:
        return 0
    patterns = ((frequency % first == 0) & (frequency != 0), frequency % (2 * first) == first)
    return first * any(np.array_equal(~taken, nulls) for nulls in patterns)
