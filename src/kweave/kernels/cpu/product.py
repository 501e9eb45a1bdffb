"""A linear layer for many tokens and few channels.

Matrix libraries first copy their operands into blocks, which only pays when the weights are large. Here the
weights stay in the cache and the tokens stream past once, fetched ahead of the arithmetic.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, prefetch, scratch, splat

_ROWS = 6  # tokens at once: their sums fill 12 of AVX2's 16 registers


class Product(torch.autograd.Function):
    """`F.linear` on `(token, channel)`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), dy = ctx.saved_tensors, dy.contiguous()
        return _multiply(dy, weight.T, None), dy.T @ x, dy.sum(0) if ctx.needs_input_grad[2] else None


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if len(x) < _ROWS:
        return torch.nn.functional.linear(x, weight, bias)
    panels = weight.unflatten(0, (-1, LANES)).mT.contiguous()  # (outputs / 16, inputs, 16)
    y = empty(len(x), len(weight))
    _multiply_rows(len(x) // _ROWS, x, panels, bias, y)
    return y


@Kernel
def _multiply_rows(task: int, x: Scalars, panels: Vectors, bias: Vectors, y: Vectors) -> None:
    sums, last = scratch(_ROWS), x.shape[0] - _ROWS
    # The last task also takes the rows left over, by overlapping its own.
    for repeat in range(2 if task * _ROWS < last < (task + 1) * _ROWS else 1):
        first = last if repeat else task * _ROWS
        for panel in range(panels.shape[0]):
            for i in range(_ROWS):
                sums[i] = bias[panel * LANES] if bias.shape[0] else splat(0)
                prefetch(y, (first + _ROWS + i, panel * LANES))
            for block in range(0, panels.shape[1], LANES):
                for i in range(panel, _ROWS, panels.shape[0]):
                    prefetch(x, (first + _ROWS + i, block))
                for k in range(LANES):
                    weights = panels[panel, block + k, 0]
                    for i in range(_ROWS):
                        sums[i] += weights * x[first + i, block + k]
            for i in range(_ROWS):
                y[first + i, panel * LANES] = sums[i]
