"""Gradient delays of radial spokes, from the spokes themselves.

A delay moves a spoke by `S @ step`, where `step` leads from one sample to the next and `S` is a symmetric
2 x 2 matrix in samples. Where two spokes truly cross, every coil has measured the same value twice. RING
finds each crossing and then fits `S`; here `S` is fitted to all crossings at once, which also holds for one
coil and in noise.

References:
    Rosenzweig, Holme and Uecker, Simple auto-calibrated gradient delay estimation from few spokes using
    Radial Intersections (RING), Magn Reson Med 2019.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

_REACH = 12  # Samples to either side of DC within which spokes may cross.
_FINE = 16  # Interpolated points for each sample.
_MOST_SPOKES = 96
_MOST_PAIRS = 600
_MOST_COILS = 4
_SMALLEST = 0.03  # Samples. A delay below this is within the error of interpolation.
_MOVES = np.array(list(itertools.product((0, -1, 1), repeat=3)))


def are_spokes(points: NDArray[Any]) -> bool:
    """Whether `(readout, sample, 2)` are evenly sampled straight lines through DC, in several directions."""
    count, n_samples, _ = points.shape
    if count < 3 or n_samples < 16:
        return False
    steps = _steps(points)
    lengths = np.linalg.norm(steps, axis=-1)
    bends = points - points[:, :1] - steps[:, None] * np.arange(n_samples)[:, None]
    radii = np.linalg.norm(points, axis=-1)
    is_straight = (np.abs(bends).max((1, 2)) < 0.1 * lengths).all()
    is_through = (radii.min(1) < 4 * lengths).all() and (radii[:, [0, -1]].min(1) > 6 * lengths).all()
    return bool(is_straight and is_through and np.linalg.cond(steps) < 4)


def delayed(points: NDArray[Any], delays: NDArray[Any]) -> NDArray[Any]:
    """Spokes `(..., sample, 2)` on square pixels, moved by `delays` `(yy, xx, yx)` in samples."""
    return points + (_steps(points) @ _symmetric(delays))[..., None, :].astype(points.dtype)


def estimate_delays(samples: NDArray[Any], points: NDArray[Any]) -> NDArray[np.float64]:
    """The delays that the samples clearly show, or zeros.

    Args:
        samples: `(coil, spoke, sample)`. Spokes of zeros are passed over.
        points: `(spoke, sample, 2)` on square pixels, for which `are_spokes` holds.

    Returns:
        `(yy, xx, yx)` in samples, for `delayed`.
    """
    rng = np.random.default_rng(0)
    taken = rng.permutation(np.flatnonzero(samples.any((0, 2))))[:_MOST_SPOKES]
    if len(taken) < 3 or not np.isfinite(samples[:, taken]).all():
        return np.zeros(3)
    crossings = _Crossings(samples[:, taken], points[taken].astype(float), rng)
    # Every spoke is one more check on the value at DC, and three of those go into the fit.
    freedom = 2 * (len(taken) - 1) * min(crossings.n_coils, 2) - 3
    if crossings.n_pairs < 3 or freedom < 4:
        return np.zeros(3)
    isotropic = np.outer(np.arange(-6, 6.1, 0.25), (1, 1, 0))
    starts = (isotropic[crossings.mismatch(isotropic).argmin()], crossings.by_peaks())
    fits = np.array([np.zeros(3), *(_descend(crossings, start) for start in starts)])
    before, *after = crossings.mismatch(fits)
    best, left = fits[1 + np.argmin(after)], min(after)
    is_clear = before > left * max(1.2, 1 + 30 / freedom) and left < 0.5
    return best if is_clear and np.abs(best).max() > _SMALLEST else np.zeros(3)


def _steps(points: NDArray[Any]) -> NDArray[Any]:
    return (points[..., -1, :] - points[..., 0, :]) / (points.shape[-2] - 1)


def _symmetric(delays: NDArray[Any]) -> NDArray[Any]:
    return delays[..., [[0, 2], [2, 1]]]


def _cross(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


class _Crossings:
    """The middles of some spokes, finely interpolated, and pairs of them that cross at a wide angle."""

    def __init__(self, samples: NDArray[Any], points: NDArray[Any], rng: np.random.Generator) -> None:
        spokes, nearest = np.arange(len(points)), np.linalg.norm(points, axis=-1).argmin(1)
        self.origins, self.steps = points[spokes, nearest], _steps(points)
        near = np.arange(-4 * _REACH, 4 * _REACH + 1)
        places = nearest[:, None] + near
        is_inside = (places >= 0) & (places < points.shape[1])
        middles = samples[:, spokes[:, None], places * is_inside].astype(complex) * is_inside
        channels = middles.reshape(len(middles), -1) / np.abs(middles).max(initial=1e-300)
        strongest = np.linalg.eigh(channels @ channels.conj().T)[1][:, -_MOST_COILS:]
        middles = (strongest.conj().T @ channels).reshape(-1, *places.shape)
        # Sinc interpolation keeps the noise's variance even, so it draws the fit nowhere.
        fine = np.arange(-_REACH * _FINE, _REACH * _FINE + 1) / _FINE
        self.values = np.ascontiguousarray((middles @ np.sinc(near[:, None] - fine)).transpose(1, 2, 0))
        self.directions = self.steps / np.linalg.norm(self.steps, axis=-1, keepdims=True)
        is_wide = np.abs(_cross(self.directions[:, None], self.directions)) > 0.7
        self.pairs = rng.permutation(np.argwhere(np.triu(is_wide)))[:_MOST_PAIRS].T
        self.n_coils, self.n_pairs = len(middles), self.pairs.shape[1]

    def mismatch(self, delays: NDArray[Any]) -> NDArray[Any]:
        """For `(trial, 3)` delays: 0 if the spokes agree where they then cross, and 1 if unrelated."""
        origins = self.origins + self.steps @ _symmetric(delays)  # (trial, spoke, 2)
        one, other = self.pairs
        gap, turn = origins[:, other] - origins[:, one], _cross(self.steps[one], self.steps[other])
        first = self._at(one, _cross(gap, self.steps[other]) / turn)
        second = self._at(other, _cross(gap, self.steps[one]) / turn)
        difference, *powers = ((np.abs(part) ** 2).sum((1, 2)) for part in (first - second, first, second))
        return (difference + 1e-30) / (sum(powers) + 1e-30)

    def by_peaks(self) -> NDArray[Any]:
        """Rough delays, as if each spoke were brightest where it is nearest to DC."""
        peaks = (np.abs(self.values) ** 2).sum(-1).argmax(1) / _FINE - _REACH
        nominal = -(self.origins * self.steps).sum(-1) / (self.steps**2).sum(-1)
        y, x = self.directions.T
        return np.linalg.lstsq(np.stack([y * y, x * x, 2 * y * x], 1), nominal - peaks, rcond=1e-3)[0]

    def _at(self, spokes: NDArray[np.intp], places: NDArray[Any]) -> NDArray[Any]:
        whole, part = np.divmod(np.clip((places + _REACH) * _FINE, 0, 2 * _REACH * _FINE - 1), 1)
        below, above = (self.values[spokes, whole.astype(int) + step] for step in (0, 1))
        return below + part[..., None] * (above - below)


def _descend(crossings: _Crossings, delays: NDArray[Any]) -> NDArray[Any]:
    """A pattern search, whose stride halves when no neighbour is better."""
    stride = 0.5
    for _ in range(60):
        best = crossings.mismatch(delays + stride * _MOVES).argmin()
        delays, stride = delays + stride * _MOVES[best], stride if best else stride / 2
        if stride < 0.005:
            break
    return delays
