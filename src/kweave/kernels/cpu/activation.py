"""GELU after a scale and shift of each channel, which covers a layer's bias and a whole group norm."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.functions import gelu, gelu_slope, inlined
from kweave.kernels.cpu.launch import Kernel
from kweave.kernels.cpu.simd import LANES, Vectors

_TILE = 128  # tokens in a task


class BiasGelu(torch.autograd.Function):
    """`gelu(x + bias)` on `(batch, token, channel)`. With `overwrite`, the result takes the place of `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, overwrite: bool) -> Tensor:
        shift = bias.expand(len(x), -1)
        scale = torch.ones_like(shift)
        ctx.save_for_backward(x, scale, shift)
        return _activate(x, scale, shift, overwrite)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        dx, _, d_shift = _differentiate(dy, *ctx.saved_tensors)
        return dx, d_shift.sum(0), None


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
        _add_linear(
            len(x) * _count_tiles(x), x, slope * torch.ones_like(scale), offset * torch.ones_like(scale), dx
        )
        return dx, d_weight.sum(0), d_shift.sum(0), None, None


def _count_tiles(x: Tensor) -> int:
    return math.ceil(x.shape[1] / _TILE)


def _activate(x: Tensor, scale: Tensor, shift: Tensor, overwrite: bool) -> Tensor:
    y = x if overwrite else x.new_empty(x.shape)
    _gelu_forward(len(x) * _count_tiles(x), x, scale, shift, y)
    return y


def _differentiate(dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    dx, parts = x.new_empty(x.shape), x.new_zeros(2, len(x), _count_tiles(x), x.shape[2])
    _gelu_backward(len(x) * _count_tiles(x), x, scale, shift, dy.contiguous(), dx, *parts)
    return dx, *parts.sum(2)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's mean and variance, `(batch, 1)`."""
    pivot = x[:, 0].mean(1, keepdim=True)  # near the mean, so that the subtraction below loses few digits
    parts = x.new_zeros(2, len(x), _count_tiles(x), x.shape[2])
    _sum_powers(len(x) * _count_tiles(x), x, pivot.repeat(1, x.shape[2]), *parts)
    first, second = parts.sum((2, 3))[..., None] / x[0].numel()
    return pivot + first, (second - first**2).clamp_min(0)


@inlined
def _locate(task: int, x: Vectors) -> tuple[int, int, range]:
    """A task's sample, tile and tokens."""
    b, tile = divmod(task, (x.shape[1] + _TILE - 1) // _TILE)
    return b, tile, range(tile * _TILE, min((tile + 1) * _TILE, x.shape[1]))


@Kernel
def _gelu_forward(task: int, x: Vectors, scale: Vectors, shift: Vectors, y: Vectors) -> None:
    b, _, tokens = _locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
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
    b, tile, tokens = _locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            x_t, gain = x[b, t, c], scale[b, c]
            d_inner = dy[b, t, c] * gelu_slope(x_t * gain + shift[b, c])
            dx[b, t, c] = d_inner * gain
            d_scale[b, tile, c] += d_inner * x_t
            d_shift[b, tile, c] += d_inner


@Kernel
def _sum_powers(task: int, x: Vectors, pivot: Vectors, first: Vectors, second: Vectors) -> None:
    b, tile, tokens = _locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            distance = x[b, t, c] - pivot[b, c]
            first[b, tile, c] += distance
            second[b, tile, c] += distance * distance


@Kernel
def _add_linear(task: int, x: Vectors, slope: Vectors, offset: Vectors, y: Vectors) -> None:
    b, _, tokens = _locate(task, x)
    for t in tokens:
        for c in range(0, x.shape[2], LANES):
            y[b, t, c] += x[b, t, c] * slope[b, c] + offset[b, c]
