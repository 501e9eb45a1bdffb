"""Sources that correct the samples of another source as they are read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.readouts.table import Rows, Source
from kweave.physics.fft import fftc, ifftc

_COHERENT = 0.7


@dataclass(frozen=True, eq=False)
class Scaled:
    """Multiplies some readouts by a factor for each coil."""

    source: Source
    is_scaled: NDArray[np.bool_]
    """(row,)"""
    factors: NDArray[np.complex64]
    """(coil, 1), or (1, 1) for all coils."""

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        for is_scaled, samples in zip(self.is_scaled[rows].tolist(), self.source(rows), strict=True):
            yield samples * self.factors if is_scaled else samples


@dataclass(frozen=True, eq=False)
class Rephased:
    """Gives the projection of some readouts a constant and a linear phase for each coil."""

    source: Source
    echoes: NDArray[np.intp]
    """(row,): an index of `phases`, or -1 for none."""
    phases: NDArray[np.float64]
    """(echo, coil, 2): radians at the first pixel, and radians a pixel."""

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        for echo, samples in zip(self.echoes[rows].tolist(), self.source(rows), strict=True):
            if echo >= 0:
                projection = ifftc(samples, (-1,)) * _ramp(self.phases[echo], samples.shape[1])
                samples = fftc(projection, (-1,)).astype(np.complex64)
            yield samples


def echo_phases(train: NDArray[np.complex64]) -> NDArray[np.float64] | None:
    """The phases that align each echo of a train with the first, by the method of Ahn and Cho (1987).

    Args:
        train: `(echo, coil, sample)`, measured with no phase encoding.

    Returns:
        `(echo, coil, 2)` as `Rephased` takes it, or None if the echoes do not show one projection.
    """
    projections = ifftc(train.astype(np.complex128), (-1,))
    products = projections.conj() * projections[0]
    slopes = np.angle((products[..., 1:] * products[..., :-1].conj()).sum(-1))
    sums = (products * np.exp(-1j * slopes[..., None] * np.arange(train.shape[-1]))).sum(-1)
    norms = np.linalg.norm(projections, axis=(1, 2))
    is_coherent = (np.abs(sums).sum(1) > _COHERENT * norms * norms[0]).all()
    return np.stack([np.angle(sums), slopes], -1) if is_coherent else None


def _ramp(phases: NDArray[np.float64], size: int) -> NDArray[Any]:
    return np.exp(1j * (phases[:, :1] + phases[:, 1:] * np.arange(size)))
