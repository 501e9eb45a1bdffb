"""The Cartesian SENSE operator, and the least-squares step that is built on it."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kweave.physics.fft import fftc, ifftc

_FUSED_WIDTHS = range(32, 1025)  # A longer line would crowd a thread's stack.


class Encoding:
    """`A x = M F S x`: from an image `(batch, set, H, W)` to k-space `(batch, coil, H, W)`.

    Args:
        mask: boolean `(batch, 1, H, W)`.
        maps: complex `(batch, coil, H, W)`, or `(batch, set, coil, H, W)`. Where anatomy folds over, a pixel
            holds two places, and each has its own set of maps.
    """

    def __init__(self, mask: Tensor, maps: Tensor) -> None:
        self.mask = mask
        self.maps = (maps if maps.ndim == 5 else maps[:, None]).contiguous()

    def expand(self, image: Tensor) -> Tensor:
        """An image to its coil images."""
        return _expand(self.maps, image)

    def combine(self, coil_images: Tensor) -> Tensor:
        """Coil images to one image for each set: the adjoint of `expand`."""
        return _combine(self.maps.conj(), coil_images)

    def forward(self, image: Tensor) -> Tensor:
        """`A x`."""
        return fftc(self.expand(image)) * self.mask

    def adjoint(self, kspace: Tensor) -> Tensor:
        """`A^H y`."""
        return self.combine(ifftc(kspace * self.mask))

    def normal(self, image: Tensor) -> Tensor:
        """`A^H A x`."""
        return self._normal.unpack(self._normal(self._normal.pack(image.to(self.maps.dtype))))

    def misfit(self, image: Tensor, kspace: Tensor) -> Tensor:
        """The mean of `|A x - y|^2` over the measured samples, `(batch, 1, 1, 1)`."""
        error = torch.view_as_real(self.forward(image) - kspace).flatten(1)
        count = self.mask.sum((2, 3), keepdim=True) * kspace.shape[1]
        return _dot(error, error)[..., None, None] / count.clamp_min(1)

    def noise_variance(self, solution: Tensor, kspace: Tensor) -> Tensor:
        """The noise that a least-squares solution's misfit implies; infinite if few samples are to spare."""
        unknowns = self.maps.ne(0).any(2).sum((1, 2, 3))[:, None, None, None]
        spare = 1 - unknowns / (self.mask.sum((2, 3), keepdim=True) * kspace.shape[1])
        return torch.where(spare >= 0.3, self.misfit(solution, kspace) / spare, torch.inf)

    def fit(
        self,
        prior: Tensor,
        zero_filled: Tensor,
        weight: Tensor | float,
        steps: int,
        variance: Tensor | None = None,
    ) -> Tensor:
        """Minimise `|A x - y|^2 + weight |x - prior|^2 / variance` by conjugate gradients from `prior`.

        `zero_filled` is `A^H y`. The real and imaginary parts of `variance` are those of each pixel's two
        parts. Without it, and with one coil of unit magnitude, one step is exact.
        """
        normal = self._normal
        weight = weight.reshape(-1, 1) if isinstance(weight, Tensor) else weight
        image = normal.pack(prior)
        residual = normal.pack(zero_filled) - normal(image)
        # The variance is the preconditioner too, so the first steps go where the prior is least sure.
        scale = None if variance is None else normal.pack(variance)
        weight = weight if scale is None else weight / (scale + _TINY)
        direction = residual if scale is None else scale * residual
        energy = _dot(residual, direction)
        for step in range(1, steps + 1):
            product = normal(direction) + weight * direction
            length = energy / (_dot(direction, product) + _TINY)
            image = image.addcmul(length, direction)
            if step < steps:
                residual = residual.addcmul(-length, product)
                descent = residual if scale is None else scale * residual
                energy, previous = _dot(residual, descent), energy
                direction = descent.addcmul(energy / (previous + _TINY), direction)
        return normal.unpack(image)

    @cached_property
    def _normal(self) -> Any:
        """`A^H A` on real `(batch, n)` tensors, with a `pack` and an `unpack` for images."""
        # F^H M F is a circular convolution: it needs no shifts, and no FFT along an axis where M is constant.
        mask, maps = self.mask, self.maps
        for axis in (-2, -1):
            if bool((mask == mask.narrow(axis, 0, 1)).all()):
                mask = mask.narrow(axis, 0, 1)
        axes = [axis for axis in (-2, -1) if mask.shape[axis] > 1] or [-1]
        weights = torch.fft.ifftshift(mask, (-2, -1)) / math.prod(maps.shape[axis] for axis in axes)
        is_plain = maps.is_cpu and maps.dtype == torch.complex64 and not maps.requires_grad
        if (
            axes == [-1]
            and is_plain
            and maps.shape[-1] in _FUSED_WIDTHS
            and not torch.compiler.is_compiling()
        ):
            from kweave.kernels.cpu.line_filter import LineFilter

            return LineFilter(maps, weights[:, 0, 0].expand(len(maps), maps.shape[-1]))
        return _Filter(maps, weights.to(maps.dtype), axes)


class _Filter:
    """`A^H A` in plain torch, for any mask and device."""

    def __init__(self, maps: Tensor, weights: Tensor, axes: list[int]) -> None:
        self.maps, self.conjugate_maps = maps, maps.conj().resolve_conj()
        self.weights, self.axes = weights, axes

    def pack(self, image: Tensor) -> Tensor:
        return torch.view_as_real(image.resolve_conj()).flatten(1)

    def unpack(self, packed: Tensor) -> Tensor:
        return torch.view_as_complex(packed.reshape(len(packed), -1, *self.maps.shape[-2:], 2))

    def __call__(self, packed: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(_expand(self.maps, self.unpack(packed)), dim=self.axes).mul_(self.weights)
        return self.pack(
            _combine(self.conjugate_maps, torch.fft.ifftn(spectrum, dim=self.axes, norm="forward"))
        )


def _expand(maps: Tensor, image: Tensor) -> Tensor:
    first, *others = (maps * image[:, :, None]).unbind(1)
    return sum(others, first)


def _combine(conjugate_maps: Tensor, coil_images: Tensor) -> Tensor:
    return (conjugate_maps * coil_images[:, None]).sum(2)


# Stops 0 / 0 once a solve has converged. Models work on slices with a peak of 1.
_TINY = 1e-12


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The inner product of each row, `(batch, 1)`."""
    return (a * b).sum(1, keepdim=True)
