"""What a scan measured: its mask, its calibration region, and how much of k-space it skipped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kweave.physics.masks import Mask

Region = tuple[slice, ...]
"""Rows and columns."""

_STRAY_ACS = 8  # lines; a narrower block away from DC may be chance


@dataclass(frozen=True)
class Coverage:
    """A mask in three numbers. Zero padding and partial Fourier do not count as undersampling."""

    acceleration: float
    calibration: tuple[int, int]
    """(rows, columns) of the fully sampled centre."""
    fully_sampled: bool


def coverage(mask: Mask) -> Coverage:
    """Describe an `(H, W)` mask. An empty one belongs to an empty slice, where nothing is missing."""
    rows, columns = calibration_region(mask)
    calibration = (rows.stop - rows.start, columns.stop - columns.start)
    if _is_solid(mask):
        return Coverage(1.0, calibration, fully_sampled=True)
    return Coverage(mask[scanned_region(mask)].size / int(mask.sum()), calibration, fully_sampled=False)


def least_acs(size: int) -> int:
    """The fewest ACS lines along an axis of this size. From fewer, the coils and the phase are guesses."""
    return 4 if size > 64 else 3


def is_enough_acs(region: Region, shape: Sequence[int]) -> bool:
    """Whether a fully sampled block of a grid `(H, W)` is large enough to calibrate on."""
    return all(run.stop - run.start >= least_acs(size) for run, size in zip(region, shape, strict=True))


def calibration_region(mask: Mask) -> Region:
    """The ACS: the fully sampled block around DC or, if that is too small, a large one near it.

    It is empty if there is none and DC was skipped.
    """
    height, width = mask.shape
    central = _block_around(mask, height // 2, width // 2)
    if is_enough_acs(central, mask.shape) or min(mask.shape) < 2 * _STRAY_ACS:
        return central
    middle = mask[height // 4 : height - height // 4, width // 4 : width - width // 4]
    for axis in (0, 1):
        middle = np.asarray(sliding_window_view(middle, _STRAY_ACS, axis).all(-1))
    corners = np.argwhere(middle) + np.array([height // 4, width // 4])
    if not len(corners):
        return central
    distances = np.abs(corners + _STRAY_ACS // 2 - np.array([height // 2, width // 2])).sum(1)
    return _block_around(mask, *(corners[distances.argmin()] + _STRAY_ACS // 2).tolist())


def _block_around(mask: Mask, top: int, left: int) -> Region:
    """The fully sampled rectangle that grows from this point, a side at a time."""
    height, width = mask.shape
    row = top
    if not mask[top, left]:
        return slice(top, top), slice(left, left)
    bottom, right = top + 1, left + 1
    # Whole lines need no search along them.
    if mask[:, left].all() and (mask == mask[top]).all():
        top, bottom = 0, height
    if mask[row].all() and (mask == mask[:, left, None]).all():
        left, right = 0, width
    while True:
        before = (top, bottom, left, right)
        top -= bool(top > 0 and mask[top - 1, left:right].all())
        left -= bool(left > 0 and mask[top:bottom, left - 1].all())
        bottom += bool(bottom < height and mask[bottom, left:right].all())
        right += bool(right < width and mask[top:bottom, right].all())
        if (top, bottom, left, right) == before:
            return slice(top, bottom), slice(left, right)


def scanned_region(mask: Mask) -> Region:
    """The grid without its zero padding and partial Fourier margins. The mask must not be empty."""

    def extent(taken: Mask) -> slice:
        lines = np.flatnonzero(taken)
        # An edge gap like those between the lines is part of the undersampling.
        widest = 2 * int(np.diff(lines).max(initial=1)) - 2
        first, stop = int(lines[0]), int(lines[-1]) + 1
        return slice(first if first > widest else 0, stop if len(taken) - stop > widest else len(taken))

    rows, columns = map(extent, _lines_taken(mask))
    return rows, columns


def line_axis(mask: Mask) -> int | None:
    """The axis along which a mask skips whole lines, or None if it picks single points."""
    rows, columns = _lines_taken(mask)
    if not np.array_equal(mask, rows[:, None] & columns) or _is_solid(rows) == _is_solid(columns):
        return None
    return 1 if _is_solid(rows) else 0


def hold_back(mask: Mask, rng: np.random.Generator, fraction: float = 0.25) -> tuple[Mask, Mask]:
    """Split a mask into `(kept, hidden)`, hiding a share of the lines or points outside the centre.

    A mask that is all centre, such as partial Fourier, hides its edges beside the missing samples.
    """
    outer = mask.copy()
    outer[centre := calibration_region(mask)] = False
    if not outer.any():
        rows, columns = (_drawn_in(run, size, fraction) for run, size in zip(centre, mask.shape, strict=True))
        outer = mask.copy()
        outer[rows, columns] = False
        return mask & ~outer, outer
    axis = line_axis(mask)
    candidates = outer if axis is None else outer.any(1 - axis, keepdims=True)
    places = np.flatnonzero(candidates)
    hidden = np.zeros_like(candidates)
    if len(places):
        # One from each stretch, so that every distance from the centre is tested and no wide gap opens.
        edges = np.linspace(0, len(places), max(round(len(places) * fraction), 1) + 1).astype(int)
        hidden.flat[places[rng.integers(edges[:-1], edges[1:])]] = True
    hidden = hidden & outer
    return mask & ~hidden, hidden


def hold_back_readouts(mask: Mask, rng: np.random.Generator, fraction: float = 0.25) -> tuple[Mask, Mask]:
    """Split a non-Cartesian mask `(readout, sample)` into `(kept, hidden)`, by whole readouts."""
    readouts = rng.permutation(np.flatnonzero(mask.any(1)))
    hidden = np.zeros_like(mask)
    hidden[readouts[: int(fraction * len(readouts) + 0.5)]] = True
    return mask & ~hidden, mask & hidden


def _drawn_in(run: slice, size: int, fraction: float) -> slice:
    """Move each end that stops short of the grid's edge towards DC, by a share of its distance."""
    first, stop = (
        end + int(fraction * (size // 2 - end)) * (0 < end < size) for end in (run.start, run.stop)
    )
    return slice(first, stop)


def _lines_taken(mask: Mask) -> tuple[Mask, Mask]:
    """Which rows, and which columns, hold any sample."""
    return np.asarray(mask.any(1)), np.asarray(mask.any(0))


def _is_solid(mask: Mask) -> bool:
    """True if no line across the mask has a gap, as with a rectangle or an elliptical shutter."""
    for axis in range(mask.ndim):
        starts = np.diff(mask.astype(np.int8), axis=axis, prepend=np.int8(0)) == 1
        if starts.sum(axis).max() > 1:
            return False
    return True
