"""Linear algebra over receive coils: whitening, compression and normalisation."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.physics.fft import rss


def normalise_maps(maps: Tensor) -> Tensor:
    """Scale `(..., coil, H, W)` to a root-sum-of-squares of 1, leaving zeros as they are."""
    norm = rss(maps).unsqueeze(-3)
    return maps * torch.where(norm > torch.finfo(norm.dtype).tiny, norm, 1).reciprocal()


def whitening(noise: NDArray[np.complex64] | None) -> NDArray[np.complex64] | None:
    """The `(coil, coil)` matrix that makes the noise of `(coil, sample)` equal and uncorrelated.

    None if there is one coil, or too little noise to tell.
    """
    if noise is None or not noise.shape[1] > len(noise) > 1 or not noise.any():
        return None
    precise = noise.astype(np.complex128)
    variances, vectors = np.linalg.eigh(precise @ precise.conj().T)
    # A dead or duplicated channel has no noise, and must not be amplified without bound.
    gains = np.maximum(variances / variances.mean(), 1e-2) ** -0.5
    return ((vectors * gains) @ vectors.conj().T).astype(np.complex64)


def principal_components(samples: Tensor) -> Tensor:
    """The unitary `(coil, virtual coil)` matrix of `(coil, ...)`, with the strongest virtual coil first."""
    flat = samples.flatten(1)
    flat = flat * flat.abs().max().clamp_min(torch.finfo(flat.dtype).tiny).reciprocal()
    return eigenvectors(flat @ flat.mH)[1].flip(1)


def eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh`, on the CPU: these matrices are small, and Apple's GPUs lack the routine."""
    values, vectors = torch.linalg.eigh(matrix.cpu())
    return values.to(matrix.device), vectors.to(matrix.device)


def mix_coils(matrix: Tensor | None, data: Tensor) -> Tensor:
    """Apply `(..., new coil, coil)` to `(..., coil, H, W)`. None leaves the coils as they are."""
    return data if matrix is None else (matrix @ data.flatten(-2)).unflatten(-1, data.shape[-2:])
