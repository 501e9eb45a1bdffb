"""Layer norm. Torch's is built for thousands of channels, and takes five times as long on a hundred."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vector, Vectors, splat, total
from kweave.kernels.cpu.tiles import count_tiles, locate


class LayerNorm(torch.autograd.Function):
    """`F.layer_norm` on `(batch, token, channel)`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps, y = x.new_full((1,), eps), empty(*x.shape)
        _normalise(count_tiles(x), x, weight, bias, ctx.eps, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx, parts = empty(*x.shape), x.new_zeros(2, count_tiles(x), len(weight))
        _normalise_backward(count_tiles(x), x, weight, ctx.eps, dy.contiguous(), dx, *parts)
        return dx, *parts.sum(1), None


@inlined
def _statistics(x: Vectors, b: int, t: int, eps: float) -> tuple[Vector, Vector]:
    """A token's mean, and one over its deviation."""
    first = second = splat(0)
    for c in range(0, x.shape[2], LANES):
        first += x[b, t, c]
    mean = splat(total(first) / x.shape[2])
    for c in range(0, x.shape[2], LANES):
        second += (x[b, t, c] - mean) * (x[b, t, c] - mean)
    return mean, splat(1 / math.sqrt(total(second) / x.shape[2] + eps))


@Kernel
def _normalise(task: int, x: Vectors, weight: Vectors, bias: Vectors, eps: Scalars, y: Vectors) -> None:
    b, tokens = locate(task, x)
    for t in tokens:
        mean, inverse = _statistics(x, b, t, eps[0])
        for c in range(0, x.shape[2], LANES):
            y[b, t, c] = (x[b, t, c] - mean) * inverse * weight[c] + bias[c]


@Kernel
def _normalise_backward(
    task: int,
    x: Vectors,
    weight: Vectors,
    eps: Scalars,
    dy: Vectors,
    dx: Vectors,
    d_weight: Vectors,
    d_bias: Vectors,
) -> None:
    b, tokens = locate(task, x)
    for t in tokens:
        mean, inverse = _statistics(x, b, t, eps[0])
        through_mean = through_variance = splat(0)
        for c in range(0, x.shape[2], LANES):
            d_gain = dy[b, t, c] * (x[b, t, c] - mean) * inverse
            d_weight[task, c] += d_gain
            d_bias[task, c] += dy[b, t, c]
            through_mean += dy[b, t, c] * weight[c]
            through_variance += d_gain * weight[c]
        offset, slope = total(through_mean) / x.shape[2], total(through_variance) / x.shape[2] * inverse
        for c in range(0, x.shape[2], LANES):
            dx[b, t, c] = (dy[b, t, c] * weight[c] - offset - (x[b, t, c] - mean) * slope) * inverse
