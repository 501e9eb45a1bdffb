"""The Cartesian SENSE operator, and the least-squares step that is built on it."""

import math

import torch
from torch import Tensor

from kweave.physics.fft import fftc, ifftc


class Encoding:
    """`A x = M F S x`: from an image `(batch, 1, H, W)` to k-space `(batch, coil, H, W)`.

    Args:
        mask: boolean `(batch, 1, H, W)`.
        maps: complex `(batch, coil, H, W)`.
    """

    def __init__(self, mask: Tensor, maps: Tensor) -> None:
        self.mask = mask
        self.maps = maps.contiguous()
        self._conjugate_maps = self.maps.conj().resolve_conj()
        # F^H M F is a circular convolution: it needs no shifts, and no FFT along an axis where M is constant.
        for axis in (-2, -1):
            if bool((mask == mask.narrow(axis, 0, 1)).all()):
                mask = mask.narrow(axis, 0, 1)
        self._axes = [axis for axis in (-2, -1) if mask.shape[axis] > 1] or [-1]
        size = math.prod(maps.shape[axis] for axis in self._axes)
        self._filter = torch.fft.ifftshift(mask, (-2, -1)).to(maps.dtype) / size

    def expand(self, image: Tensor) -> Tensor:
        """An image to its coil images."""
        return self.maps * image

    def combine(self, coil_images: Tensor) -> Tensor:
        """Coil images to one image: the adjoint of `expand`."""
        return (self._conjugate_maps * coil_images).sum(1, keepdim=True)

    def forward(self, image: Tensor) -> Tensor:
        """`A x`."""
        return fftc(self.expand(image)) * self.mask

    def adjoint(self, kspace: Tensor) -> Tensor:
        """`A^H y`."""
        return self.combine(ifftc(kspace * self.mask))

    def normal(self, image: Tensor) -> Tensor:
        """`A^H A x`."""
        spectrum = torch.fft.fftn(self.expand(image), dim=self._axes).mul_(self._filter)
        return self.combine(torch.fft.ifftn(spectrum, dim=self._axes, norm="forward"))

    def misfit(self, image: Tensor, kspace: Tensor) -> Tensor:
        """The mean of `|A x - y|^2` over the measured samples, `(batch, 1, 1, 1)`."""
        error = self.forward(image) - kspace
        return _dot(error, error) / (self.mask.sum((2, 3), keepdim=True) * kspace.shape[1]).clamp_min(1)

    def noise_variance(self, solution: Tensor, kspace: Tensor) -> Tensor:
        """The noise that a least-squares solution's misfit implies; infinite if few samples are to spare."""
        spare = 1 - 1 / (self.mask.float().mean((2, 3), keepdim=True) * self.maps.shape[1])
        return torch.where(spare >= 0.3, self.misfit(solution, kspace) / spare, torch.inf)

    def fit(self, prior: Tensor, zero_filled: Tensor, weight: Tensor | float, steps: int) -> Tensor:
        """Minimise `|A x - y|^2 + weight |x - prior|^2` by conjugate gradients, starting from `prior`.

        `zero_filled` is `A^H y`. With one coil of unit magnitude, one step is exact.
        """
        image = prior
        direction = residual = zero_filled - self.normal(prior)
        energy = _dot(residual, residual)
        for step in range(1, steps + 1):
            product = self.normal(direction) + weight * direction
            length = energy / (_dot(direction, product) + _TINY)
            image = image + length * direction
            if step < steps:
                residual = residual - length * product
                energy, previous = _dot(residual, residual), energy
                direction = residual + energy / (previous + _TINY) * direction
        return image


# Stops 0 / 0 once a solve has converged. Models work on slices with a peak of 1.
_TINY = 1e-12


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each sample, `(batch, 1, 1, 1)`."""
    return (torch.view_as_real(a) * torch.view_as_real(b)).sum((1, 2, 3, 4))[:, None, None, None]
