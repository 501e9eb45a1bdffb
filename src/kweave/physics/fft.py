"""The centred orthonormal FFT and its companions, for NumPy arrays and torch tensors alike."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

_LARGE_PLANE = 2**17  # pixels


def _library(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    import torch

    return torch


def fftc(image: Array, axes: Sequence[int] = (-2, -1)) -> Array:
    """Image to k-space along `axes`. Index `n // 2` of each is both the image centre and DC.

    Args:
        image: a NumPy array or a tensor, such as `(..., H, W)`. The result is complex, in the same shape.
        axes: those to transform. The transform is orthonormal.
    """
    return _centred(_library(image).fft.fftn, image, axes)


def ifftc(kspace: Array, axes: Sequence[int] = (-2, -1), overwrite: bool = False) -> Array:
    """K-space to image along `axes`: the inverse, and the adjoint, of `fftc`.

    Args:
        kspace: a NumPy array or a tensor, such as `(..., H, W)`. The result is complex, in the same shape.
        axes: those to transform. The transform is orthonormal.
        overwrite: the result may take the memory of `kspace`.
    """
    return _centred(_library(kspace).fft.ifftn, kspace, axes, overwrite)


def _centred(transform: Any, array: Array, axes: Sequence[int], overwrite: bool = False) -> Array:
    library = _library(array)
    if tuple(axes) == (-2, -1) and _is_large(array):
        result = array if overwrite else library.empty_like(array)
        for coil in range(array.shape[-3]):
            result[..., coil, :, :] = _centred(transform, array[..., coil, :, :], axes)
        return result
    return library.fft.fftshift(transform(library.fft.ifftshift(array, axes), None, axes, "ortho"), axes)


def _is_large(array: Any) -> bool:
    """Whether to go a coil at a time, which saves two copies and stays in the cache."""
    is_plain = isinstance(array, np.ndarray) or (array.is_cpu and not array.requires_grad)
    is_complex = array.dtype == _library(array).complex64
    return (
        is_plain
        and is_complex
        and array.ndim > 2
        and array.shape[-3] > 1
        and math.prod(array.shape[-2:]) >= _LARGE_PLANE
    )


def rss(coil_images: Array) -> Array:
    """Root-sum-of-squares of complex `(..., coil, H, W)`, at any scale. Its gradient at zero is zero."""
    size = largest_part(coil_images)[..., 0, :, :]
    power: Any = 0
    n_coils = coil_images.shape[-3]
    step = 1 if _is_large(coil_images) else n_coils
    for first in range(0, n_coils, step):
        unit = coil_images[..., first : first + step, :, :] * (1 / size[..., None, :, :])
        power = power + (unit.real**2 + unit.imag**2).sum(-3)
    return (power + (power == 0)) ** 0.5 * (power != 0) * size


def largest_part(array: Array) -> Array:
    """The largest real or imaginary part of each `(coil, H, W)`, as `(..., 1, 1, 1)` with no gradient.

    It is never too small to divide by.
    """
    library = _library(array)
    if isinstance(array, np.ndarray):
        parts = np.ascontiguousarray(array, np.result_type(array, np.float32))
        parts = parts.view(parts.real.dtype)
    else:
        parts = (
            library.view_as_real(array.detach().resolve_conj()).flatten(-2)
            if array.is_complex()
            else array.detach()
        )
    highest, lowest = (
        extreme(parts, (-3, -2, -1), keepdims=True) for extreme in (library.amax, library.amin)
    )
    return library.maximum(highest, -lowest).clip(library.finfo(parts.dtype).tiny, None)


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
