"""From measured samples to the image that classifiers, policy and evaluation all look at."""

import torch
from torch import Tensor, nn

from kweave.physics.fft import ifftc

JITTER = 1e-4
"""The share of each sample's variance that counts as noise, which keeps the solve stable in float32."""


def standardised(image: Tensor) -> Tensor:
    """Complex `(batch, H, W)` as `(batch, 2, H, W)`, with one mean and deviation over both channels."""
    channels = torch.view_as_real(image).permute(0, 3, 1, 2)
    variance, mean = torch.var_mean(channels, (1, 2, 3), keepdim=True)
    return (channels - mean) * (variance + torch.finfo(variance.dtype).tiny).rsqrt()


def as_vectors(kspace: Tensor) -> Tensor:
    """Complex `(batch, side, side)` as real `(batch, 2 side²)`: each point's real, then imaginary part."""
    return torch.view_as_real(kspace.contiguous()).flatten(1)


def parts_of(points: Tensor) -> Tensor:
    """Where the flat indices `(..., n)` of points lie in `as_vectors`, `(..., 2 n)`."""
    return torch.stack([2 * points, 2 * points + 1], -1).flatten(-2)


class View(nn.Module):
    """Fills in what was not measured, transforms, and standardises.

    With rank 0 it fills with zeros, as the paper does. Otherwise it takes the mean of a Gaussian model of
    the training slices, `k = factor @ u + noise`, given the samples. That one formula uses conjugate
    symmetry, the empty background and the usual anatomy, equally well for any mask.
    """

    factor: Tensor
    noise: Tensor

    def __init__(self, side: int, rank: int) -> None:
        super().__init__()
        n_values = 2 * side * side if rank else 0
        self.rank = rank
        self.register_buffer("factor", torch.zeros(n_values, rank))
        self.register_buffer("noise", torch.ones(n_values))

    def fit(self, kspace: Tensor) -> None:
        """Set the model to the principal components of fully sampled `(n, side, side)`."""
        vectors = nn.functional.normalize(as_vectors(kspace)) / len(kspace) ** 0.5
        _, sizes, directions = torch.svd_lowrank(vectors, min(self.rank + 32, *vectors.shape), niter=3)
        factor = (directions * sizes)[:, : self.rank]
        variance = vectors.square().sum(0)
        self.factor.zero_()[:, : factor.shape[1]] = factor
        left = (variance - factor.square().sum(1)).clamp_min(0)
        self.noise.copy_(left + JITTER * (variance + JITTER * variance.mean()))

    def forward(self, kspace: Tensor, mask: Tensor | None = None, most: int = 0) -> Tensor:
        """The image `(batch, 2, side, side)` of the samples of `kspace` `(batch, side, side)` under `mask`.

        Args:
            mask: `(batch or 1, side, side)`, boolean or with weights from 0 to 1. None takes every point.
            most: no mask has more points than this. The caller knows it without waiting for the device.
        """
        with torch.autocast("cuda" if kspace.is_cuda else "cpu", enabled=False):
            if mask is not None:
                kspace = torch.where(mask > 0, kspace, 0) * mask
                kspace = self._completed(kspace, mask, most) if self.rank else kspace
            return standardised(ifftc(kspace))

    def _completed(self, kspace: Tensor, mask: Tensor, most: int) -> Tensor:
        weights, points = mask.flatten(1).float().topk(min(most, mask[0].numel()), sorted=False)
        weights, parts = weights.repeat_interleave(2, 1), parts_of(points)
        rows = self.factor[parts]  # (masks, 2 most, rank)
        noise = self.noise[parts] + (1 - weights**2) * rows.square().sum(2)
        rows = rows * weights[..., None]
        lower = torch.linalg.cholesky_ex(rows @ rows.mT + noise.diag_embed()).L
        # Slices that share a mask share its factorisation: (masks, 2 most, slices of each).
        measured = as_vectors(kspace).gather(1, parts.expand(len(kspace), -1))
        measured = measured.view(len(mask), -1, parts.shape[1]).mT
        whitened = torch.linalg.solve_triangular(lower, measured, upper=False)
        latent = torch.linalg.solve_triangular(lower.mT, whitened, upper=True).mT @ rows
        return torch.view_as_complex((latent.flatten(0, 1) @ self.factor.T).view(*kspace.shape, 2))
