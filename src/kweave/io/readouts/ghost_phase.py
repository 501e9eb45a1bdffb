"""The mismatch between the backward and the forward lines of an echo train.

Their projections differ by the factor `exp(i (constant + slope x) + tilt x)`, where `x` runs from -1/2 to 1/2
along the readout. Delays give the phase, and a receiver's sloping passband the tilt. A mismatch is those
three numbers. Lines are `(coil, line, sample)`, in the order of rising k.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.physics.fft import ifftc

Mismatch = NDArray[np.float64]

_MOST_SHIFT = 12  # Samples between the forward and the backward echo.
_MOST_COILS, _MOST_COLUMNS, _MOST_LINES = 6, 64, 12
_STEPS = 16
_CLEAR_GAIN = 0.06  # Of a column's log volume. An object that fills the field of view can feign less.


def along_readout(size: int) -> NDArray[np.float64]:
    """`x` of each pixel."""
    return (np.arange(size) - size // 2) / size


def exponent(mismatch: Mismatch, x: NDArray[Any]) -> NDArray[np.complex128]:
    """The logarithm of the backward lines' factor."""
    constant, slope, tilt = mismatch
    return np.asarray(1j * (constant + slope * x) + tilt * x)


def from_navigators(lines: NDArray[Any], is_backward: NDArray[np.bool_]) -> Mismatch | None:
    """The phase of successive echoes that have no phase encoding, or None if they are blank or noise."""
    projections = ifftc(lines.astype(np.complex128), (-1,))
    steps = (projections[:, 1:] * projections[:, :-1].conj()).sum(0)
    turns = np.diff(is_backward.astype(int))
    onto, off = steps[turns > 0].sum(0), steps[turns < 0].sum(0).conj()
    # Off-resonance adds to the one what it takes from the other, and so cancels in their bisector.
    products = (np.sign(onto) + np.sign(off)) * (abs(onto) + abs(off))
    slopes = _slopes(0.005, len(products))
    sums = np.exp(-1j * np.outer(slopes, along_readout(len(products)))) @ products
    best = abs(sums).argmax()
    is_coherent = abs(sums[best]) > 0.5 * abs(products).sum()
    return np.array([np.angle(sums[best]), slopes[best], 0]) if is_coherent else None


def from_image(
    lines: NDArray[Any], is_backward: NDArray[np.bool_], places: NDArray[Any], start: Mismatch | None = None
) -> Mismatch:
    """The mismatch under which neighbouring lines predict each other best, so their patches have least rank.

    Unlike the darkest background, this also holds where the object overlaps its ghost, or is aliased.

    Args:
        places: `(line,)`, the rising line numbers.
        start: what navigators give. It is kept unless the lines clearly show better.
    """
    best = np.zeros(3) if start is None else start
    columns, x = _strong_columns(lines)
    length = int(np.clip(len(places) // (3 * columns.shape[1]), 3, _MOST_LINES))
    if len(places) <= length or not columns.any():
        return best
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(len(places)), length)
    gaps = np.diff(places[windows])
    windows = windows[(gaps == np.bincount(gaps.ravel()).argmax()).all(1)]
    if not np.diff(is_backward[windows]).any():
        return best
    patches = _Patches(columns[..., windows.T], is_backward[windows.T], x)
    if start is None:
        constant, slope, _ = patches.refined(patches.searched(_slopes(0.1, lines.shape[-1])), 2)
        constant = (constant + np.pi) % (2 * np.pi) - np.pi
        if np.diff(is_backward[windows]).all():
            # Half a turn more swaps object and ghost. Take the small phase, or in doubt the central object.
            constant = (constant + np.pi / 2) % np.pi - np.pi / 2
            if abs(constant) > np.pi / 4 and (gaps == 1).all():
                turned = columns * np.exp(-1j * np.outer(constant + slope * x, is_backward))[:, None]
                constant += np.pi * (np.vdot(turned[..., 1:], turned[..., :-1]).real < 0)
        best = patches.better(best, np.array([constant, slope, 0]))
    return patches.better(best, patches.refined(best, 3))


class _Patches:
    """The Gram matrices of `(column, coil, line, patch)`, in the parts that a mismatch changes alike."""

    def __init__(self, patches: NDArray[Any], is_backward: NDArray[np.bool_], x: NDArray[Any]) -> None:
        # Nearly equal norms let every patch count, and not only the few at the centre of k-space.
        norms = np.sqrt(np.square(abs(patches)).sum((0, 1, 2)))
        patches = patches / (norms + 0.01 * norms.max(initial=1e-30))
        forward, backward = (
            (patches * part).reshape(len(x), -1, len(norms)) for part in (~is_backward, is_backward)
        )
        self.forward, self.backward = forward @ forward.conj().mT, backward @ backward.conj().mT
        self.crossed, self.x = backward @ forward.conj().mT, x
        # The floor keeps what is fainter than any visible ghost from counting.
        size = forward.shape[1]
        self.floor = (1e-4 * np.square(abs(patches)).sum() / (len(x) * size) + 1e-30) * np.eye(size)

    def log_volumes(self, mismatch: Mismatch) -> NDArray[np.float64]:
        """`(column,)`, a smooth measure of the rank that is left after correcting `mismatch`."""
        logs = exponent(mismatch, self.x)[:, None, None]
        crossed, gain = self.crossed * np.exp(-1j * logs.imag), np.exp(logs.real)
        gram = self.forward * gain + self.backward / gain + crossed + crossed.conj().mT
        return np.asarray(np.linalg.slogdet(gram + self.floor)[1])

    def searched(self, slopes: NDArray[Any]) -> Mismatch:
        """The best phase on a coarse grid."""
        constants = np.arange(_STEPS) * 2 * np.pi / _STEPS
        costs = np.stack([self.log_volumes(np.array([constant, 0, 0])) for constant in constants])
        nearest = np.rint((constants[:, None, None] + np.outer(slopes, self.x)) / constants[1]).astype(int)
        totals = costs[nearest % _STEPS, np.arange(len(self.x))].sum(-1)
        at = np.unravel_index(totals.argmin(), totals.shape)
        return np.array([constants[at[0]], slopes[at[1]], 0])

    def refined(self, start: Mismatch, count: int) -> Mismatch:
        """The nearest minimum in the first `count` numbers."""
        from scipy.optimize import minimize

        moves = np.diag([0.1, 0.3, 0.1])[:count]
        simplex = np.r_[np.zeros((1, count)), np.eye(count)]
        found = minimize(
            lambda amounts: self.log_volumes(start + amounts @ moves).sum(),
            simplex[0],
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 0.02, "fatol": np.inf},
        )
        return np.asarray(start + found.x @ moves)

    def better(self, known: Mismatch, other: Mismatch) -> Mismatch:
        gain = (self.log_volumes(known) - self.log_volumes(other)).mean()
        return other if gain > _CLEAR_GAIN else known


def _slopes(step: float, size: int) -> NDArray[np.float64]:
    most = min(_MOST_SHIFT, size // 4)
    return 2 * np.pi * np.arange(-most, most + step / 2, step)


def _strong_columns(lines: NDArray[Any]) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """`(column, virtual coil, line)` from the columns that hold the signal, and their `x`."""
    projections = ifftc(np.nan_to_num(lines.astype(np.complex128), posinf=0, neginf=0), (-1,))
    flat = projections.reshape(len(lines), -1)
    coils = np.linalg.eigh(flat @ flat.conj().T)[1][:, -_MOST_COILS:]
    power = np.square(abs(projections)).sum((0, 1))
    strong = np.flatnonzero(power >= 0.01 * power.max())
    strong = strong[:: -(-len(strong) // _MOST_COLUMNS)]
    return coils.conj().T @ projections.transpose(2, 0, 1)[strong], along_readout(len(power))[strong]
