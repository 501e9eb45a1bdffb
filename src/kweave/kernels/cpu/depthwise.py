"""Depthwise convolution that keeps the size, for any odd kernel and any dilation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Vectors, prefetch, splat


class Depthwise(torch.autograd.Function):
    """Filters `(batch, h, w, channel)` with `taps` `(rows, columns, channel)`. A task takes one image row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(x, taps)
        ctx.dilation, y = dilation, empty(*x.shape)
        _filter(len(x) * x.shape[1], x, taps, bias, dilation, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        (x, taps), dy = ctx.saved_tensors, dy.contiguous()
        dx, parts = empty(*x.shape), x.new_zeros(len(x) * x.shape[1], *taps.shape)
        _filter(len(parts), dy, taps.flip(0, 1), None, ctx.dilation, dx)
        _correlate(len(parts), x, dy, ctx.dilation, parts)
        return dx, parts.sum(0), dy.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None, None


@inlined
def _reach(position: int, size: int, n_taps: int, dilation: int) -> tuple[int, range]:
    """Where the first tap falls along an axis, and which taps fall inside the image."""
    half = n_taps // 2
    inside = range(
        max(half - position // dilation, 0), min(half + 1 + (size - 1 - position) // dilation, n_taps)
    )
    return position - half * dilation, inside


@Kernel
def _filter(task: int, x: Vectors, taps: Vectors, bias: Vectors, dilation: int, y: Vectors) -> None:
    b, row = divmod(task, x.shape[1])
    top, rows = _reach(row, x.shape[1], taps.shape[0], dilation)
    for column in range(x.shape[2]):
        left, columns = _reach(column, x.shape[2], taps.shape[1], dilation)
        for c in range(0, x.shape[3], LANES):
            y[b, row, column, c] = bias[c] if bias.shape[0] else splat(0)
            prefetch(x, (b, 2 * row - top, column + 3, c))
            prefetch(y, (b, row, column + 2, c))
        for i in rows:
            for j in columns:
                for c in range(0, x.shape[3], LANES):
                    y[b, row, column, c] += taps[i, j, c] * x[b, top + i * dilation, left + j * dilation, c]


@Kernel
def _correlate(task: int, x: Vectors, dy: Vectors, dilation: int, d_taps: Vectors) -> None:
    b, row = divmod(task, x.shape[1])
    top, rows = _reach(row, x.shape[1], d_taps.shape[1], dilation)
    for column in range(x.shape[2]):
        left, columns = _reach(column, x.shape[2], d_taps.shape[2], dilation)
        for c in range(0, x.shape[3], LANES):
            prefetch(x, (b, 2 * row - top, column + 3, c))
            prefetch(dy, (b, row, column + 2, c))
        for i in rows:
            for j in columns:
                for c in range(0, x.shape[3], LANES):
                    d_taps[task, i, j, c] += (
                        dy[b, row, column, c] * x[b, top + i * dilation, left + j * dilation, c]
                    )
