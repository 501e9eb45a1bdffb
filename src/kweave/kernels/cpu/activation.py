"""GELU after a scale and shift of each channel, into which a whole group norm folds."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.functions import gelu, gelu_slope
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, prefetch, splat
from kweave.kernels.cpu.tiles import count_tiles, locate


class Gelu(torch.autograd.Function):
    """`F.gelu` on `(batch, token, channel)`. With `overwrite`, the result takes the place of `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, overwrite: bool) -> Tensor:
        scale, shift = x.new_ones(x[:, 0].shape), x.new_zeros(x[:, 0].shape)
        ctx.save_for_backward(x, scale, shift)
        return _activate(x, scale, shift, overwrite)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _differentiate(dy, *ctx.saved_tensors)[0], None


class NormGelu(torch.autograd.Function):
    """`gelu(group_norm(x))` with one group, on `(batch, token, channel)`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, overwrite: bool) -> Tensor:
        mean, variance = _moments(x)
        inverse = (variance + eps).rsqrt()
        scale = weight * inverse
        shift = bias - mean * scale
        ctx.save_for_backward(x, scale, shift, mean, inverse)
        return _activate(x, scale, shift, overwrite)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, scale, shift, mean, inverse = ctx.saved_tensors
        dx, d_scale, d_shift = _differentiate(dy, x, scale, shift)
        d_weight = (d_scale - mean * d_shift) * inverse
        # What reaches x through the mean and the variance is linear in x.
        slope = -(d_weight * scale).mean(1, keepdim=True) * inverse / x.shape[1]
        offset = -(d_shift * scale).mean(1, keepdim=True) / x.shape[1] - slope * mean
        _add_linear(count_tiles(x), x, slope, offset, dx)
        return dx, d_weight.sum(0), d_shift.sum(0), None, None


def _activate(x: Tensor, scale: Tensor, shift: Tensor, overwrite: bool) -> Tensor:
    y = x if overwrite else empty(*x.shape)
    _gelu_forward(count_tiles(x), x, scale, shift, y)
    return y


def _differentiate(dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, ...]:
    dx, parts = empty(*x.shape), x.new_zeros(2, count_tiles(x), x.shape[2])
    _gelu_backward(count_tiles(x), x, scale, shift, dy.contiguous(), dx, *parts)
    return dx, *parts.view(2, len(x), -1, x.shape[2]).sum(2)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's mean and variance, `(batch, 1)`."""
    pivot = x[:, 0].mean(1, keepdim=True)  # near the mean, so that the subtraction below loses few digits
    sums = x.new_empty(2, count_tiles(x), LANES)
    _sum_powers(count_tiles(x), x, pivot, sums)
    first, second = sums.view(2, len(x), -1).sum(2, keepdim=True) / x[0].numel()
    return pivot + first, (second - first**2).clamp_min(0)


@Kernel
def _gelu_forward(task: int, x: Vectors, scale: Vectors, shift: Vectors, y: Vectors) -> None:
    b, tokens = locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            prefetch(x, (b, t + 4, c))
            y[b, t, c] = gelu(x[b, t, c] * scale[b, c] + shift[b, c])


@Kernel
def _gelu_backward(
    task: int,
    x: Vectors,
    scale: Vectors,
    shift: Vectors,
    dy: Vectors,
    dx: Vectors,
    d_scale: Vectors,
    d_shift: Vectors,
) -> None:
    b, tokens = locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            prefetch(x, (b, t + 4, c))
            prefetch(dy, (b, t + 4, c))
            x_t, gain = x[b, t, c], scale[b, c]
            d_inner = dy[b, t, c] * gelu_slope(x_t * gain + shift[b, c])
            dx[b, t, c] = d_inner * gain
            d_scale[task, c] += d_inner * x_t
            d_shift[task, c] += d_inner


@Kernel
def _sum_powers(task: int, x: Vectors, pivot: Scalars, sums: Vectors) -> None:
    b, tokens = locate(task, x)
    first = second = splat(0)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            prefetch(x, (b, t + 4, c))
            distance = x[b, t, c] - pivot[b, 0]
            first, second = first + distance, second + distance * distance
    sums[0, task, 0], sums[1, task, 0] = first, second


@Kernel
def _add_linear(task: int, x: Vectors, slope: Scalars, offset: Scalars, y: Vectors) -> None:
    b, tokens = locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            y[b, t, c] += x[b, t, c] * slope[b, 0] + offset[b, 0]
