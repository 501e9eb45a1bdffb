"""The centred orthonormal FFT and its companions, for NumPy arrays and torch tensors alike."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def _library(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    import torch

    return torch


def fftc(image: Array, axes: Sequence[int] = (-2, -1)) -> Array:
    """Image to k-space. Index `n // 2` of each axis is both the image centre and DC."""
    fft = _library(image).fft
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), None, axes, "ortho"), axes)


def ifftc(kspace: Array, axes: Sequence[int] = (-2, -1)) -> Array:
    """K-space to image: the inverse, and the adjoint, of `fftc`."""
    fft = _library(kspace).fft
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), None, axes, "ortho"), axes)


def rss(coil_images: Array) -> Array:
    """Root-sum-of-squares of complex `(..., coil, H, W)`. Its gradient at zero is zero, not NaN."""
    power = (coil_images.real**2 + coil_images.imag**2).sum(-3)
    return (power + (power == 0)) ** 0.5 * (power != 0)


def centre_window(size: int, width: int) -> slice:
    """The `width` indices around `size // 2` that keep that index at the centre."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def resize_centred(array: Array, shape: Sequence[int]) -> Array:
    """Crop or zero-pad the last two axes to `shape`, keeping index `n // 2` at the centre."""
    if tuple(array.shape[-2:]) == tuple(shape):
        return array
    kept: list[int] = [min(sizes) for sizes in zip(array.shape[-2:], shape, strict=True)]
    source: Any = (..., *map(centre_window, array.shape[-2:], kept))
    resized = _library(array).zeros((*array.shape[:-2], *shape), dtype=array.dtype, device=array.device)
    resized[..., *map(centre_window, shape, kept)] = array[source]
    return resized
