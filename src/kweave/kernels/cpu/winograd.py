"""3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications (Lavin 2016).

Each 6x6 patch and each filter goes to a space where the convolution is 36 small matrix products. A task
does so for a few patches at a time, so that nothing but the input and the result leaves the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, if_less, scratch, splat

_ROWS = 6  # patches at once: their sums fill 12 of AVX2's 16 registers
_BLOCK = 18  # patches in the workspace
_GRADIENT_BLOCK = 32
_TAPS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FILTER_TRANSFORM = torch.kron(_TAPS, _TAPS)  # (36, 9)


class Convolution(torch.autograd.Function):
    """`conv(relu(x) if rectify else x) + skip` on `(batch, h, w, channel)`, keeping the size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rectify: bool, skip: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.rectify = rectify
        return _convolve(x, weight, rectify, skip, None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, Tensor | None]:
        (x, weight), dy = ctx.saved_tensors, dy.contiguous()
        dx = _convolve(dy, weight.transpose(0, 1).flip(2, 3), False, None, x if ctx.rectify else None)
        n_out, n_in = weight.shape[:2]
        inputs, outputs = (_workspace(_GRADIENT_BLOCK, n) for n in (n_in, n_out))
        parts = x.new_zeros(len(inputs), 36, n_in, n_out)
        _correlate(len(parts), x, ctx.rectify, dy, inputs, inputs, outputs, parts)
        d_taps = (_FILTER_TRANSFORM.T @ parts.flatten(2)).sum(0).view(3, 3, n_in, n_out)
        return dx, d_taps.permute(3, 2, 0, 1), None, dy if ctx.needs_input_grad[3] else None


def _convolve(x: Tensor, weight: Tensor, rectify: bool, skip: Tensor | None, gate: Tensor | None) -> Tensor:
    taps = weight.unflatten(0, (-1, LANES)).permute(0, 3, 4, 2, 1).reshape(len(weight) // LANES, 9, -1)
    panels = (_FILTER_TRANSFORM @ taps).unflatten(2, (-1, LANES))  # (outputs / 16, 36, inputs, 16)
    y, work = empty(*x.shape[:3], len(weight)), _workspace(_BLOCK, x.shape[3])
    _filter(len(work), x, rectify, panels, skip, gate, work, work, y)
    return y


def _workspace(n_patches: int, n_channels: int) -> Tensor:
    """`(task, 36, patch, channel)`. The odd patch keeps the 36 planes off each other's cache lines."""
    return empty(torch.get_num_threads(), 36, n_patches + 1, n_channels)


@inlined
def _share(task: int, n_tasks: int, x: Vectors) -> tuple[int, int]:
    """The first patch of a task, and the one after its last."""
    count = x.shape[0] * ((x.shape[1] + 3) // 4) * ((x.shape[2] + 3) // 4)
    return count * task // n_tasks, count * (task + 1) // n_tasks


@inlined
def _corner(patch: int, x: Vectors) -> tuple[int, int, int]:
    """The sample, top row and left column of a patch's 4x4 outputs."""
    rest, column = divmod(patch, (x.shape[2] + 3) // 4)
    b, row = divmod(rest, (x.shape[1] + 3) // 4)
    return b, 4 * row, 4 * column


@inlined
def _spread_inputs(v: Any, at: int, step: int) -> None:
    """Six inputs to the transformed space, in place."""
    a, b, c, d, e, f = (
        v[at],
        v[at + step],
        v[at + 2 * step],
        v[at + 3 * step],
        v[at + 4 * step],
        v[at + 5 * step],
    )
    even, odd, far, near = e - 4 * c, d - 4 * b, e - c, d - b
    v[at], v[at + step], v[at + 2 * step] = 4 * (a - c) + far, even + odd, even - odd
    v[at + 3 * step], v[at + 4 * step], v[at + 5 * step] = far + 2 * near, far - 2 * near, f - d - 4 * near


@inlined
def _gather_outputs(v: Any, at: int, step: int) -> None:
    """Six products to four outputs, in place."""
    b, c, d, e = v[at + step], v[at + 2 * step], v[at + 3 * step], v[at + 4 * step]
    v[at], v[at + step] = v[at] + (b + c) + (d + e), (b - c) + 2 * (d - e)
    v[at + 2 * step], v[at + 3 * step] = (b + c) + 4 * (d + e), (b - c) + 8 * (d - e) + v[at + 5 * step]


@inlined
def _spread_outputs(v: Any, at: int, step: int) -> None:
    """The adjoint of `_gather_outputs`."""
    a, b, c, d = v[at], v[at + step], v[at + 2 * step], v[at + 3 * step]
    v[at + step], v[at + 2 * step], v[at + 5 * step] = (a + c) + (b + d), (a + c) - (b + d), d
    v[at + 3 * step], v[at + 4 * step] = (a + 4 * c) + 2 * (b + 4 * d), (a + 4 * c) - 2 * (b + 4 * d)


@inlined
def _load_inputs(x: Vectors, rectify: bool, patch: int, v: Any, work: Vectors, task: int, slot: int) -> None:
    b, top, left = _corner(patch, x)
    is_inside = 0 < top < x.shape[1] - 4 and 0 < left < x.shape[2] - 4
    floor = 0.0 if rectify else -torch.inf
    for c in range(0, x.shape[3], LANES):
        for i in range(6):
            for j in range(6):
                row, column = top + i - 1, left + j - 1
                exists = is_inside or (0 <= row < x.shape[1] and 0 <= column < x.shape[2])
                value = x[b, row, column, c] if exists else splat(0)
                v[6 * i + j] = if_less(value, floor, floor, value)
            _spread_inputs(v, 6 * i, 1)
        for j in range(6):
            _spread_inputs(v, j, 6)
            for i in range(6):
                work[task, 6 * i + j, slot, c] = v[6 * i + j]


@inlined
def _store_outputs(v: Any, at: int, patch: int, c: int, skip: Vectors, gate: Vectors, y: Vectors) -> None:
    b, top, left = _corner(patch, y)
    for j in range(6):
        _gather_outputs(v, at + j, 6)
    for i in range(min(4, y.shape[1] - top)):
        _gather_outputs(v, at + 6 * i, 1)
        for j in range(min(4, y.shape[2] - left)):
            value = v[at + 6 * i + j]
            if skip.shape[0]:
                value += skip[b, top + i, left + j, c]
            if gate.shape[0]:
                value = if_less(0, gate[b, top + i, left + j, c], value, 0)
            y[b, top + i, left + j, c] = value


@Kernel
def _filter(
    task: int,
    x: Vectors,
    rectify: bool,
    panels: Vectors,
    skip: Vectors,
    gate: Vectors,
    work: Vectors,
    inputs: Scalars,
    y: Vectors,
) -> None:
    """`inputs` is another view of `work`. The result is zero where `gate` is not positive."""
    v, sums, products = scratch(36), scratch(_ROWS), scratch(36 * _BLOCK)
    start, stop = _share(task, work.shape[0], x)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for slot in range(-(-count // _ROWS) * _ROWS):
            _load_inputs(x, rectify, first + min(slot, count - 1), v, work, task, slot)
        for panel in range(panels.shape[0]):
            for plane in range(36):
                for slot in range(0, count, _ROWS):
                    for i in range(_ROWS):
                        sums[i] = splat(0)
                    for k in range(panels.shape[2]):
                        weights = panels[panel, plane, k, 0]
                        for i in range(_ROWS):
                            sums[i] += weights * inputs[task, plane, slot + i, k]
                    for i in range(_ROWS):
                        products[36 * (slot + i) + plane] = sums[i]
            for slot in range(count):
                _store_outputs(products, 36 * slot, first + slot, panel * LANES, skip, gate, y)


@inlined
def _load_outputs(dy: Vectors, patch: int, v: Any, work: Vectors, task: int, slot: int) -> None:
    b, top, left = _corner(patch, dy)
    for c in range(0, dy.shape[3], LANES):
        for i in range(4):
            for j in range(4):
                exists = top + i < dy.shape[1] and left + j < dy.shape[2]
                v[6 * i + j] = dy[b, top + i, left + j, c] if exists else splat(0)
            _spread_outputs(v, 6 * i, 1)
        for j in range(6):
            _spread_outputs(v, j, 6)
            for i in range(6):
                work[task, 6 * i + j, slot, c] = v[6 * i + j]


@Kernel
def _correlate(
    task: int,
    x: Vectors,
    rectify: bool,
    dy: Vectors,
    work: Vectors,
    inputs: Scalars,
    outputs: Vectors,
    d_filters: Vectors,
) -> None:
    """Add this task's part of the transformed filters' gradient to `(task, 36, inputs, outputs)`."""
    v, sums = scratch(36), scratch(4)
    start, stop = _share(task, work.shape[0], x)
    for first in range(start, stop, _GRADIENT_BLOCK):
        count = min(_GRADIENT_BLOCK, stop - first)
        for slot in range(count):
            _load_inputs(x, rectify, first + slot, v, work, task, slot)
            _load_outputs(dy, first + slot, v, outputs, task, slot)
        for plane in range(36):
            for k in range(0, x.shape[3], 4):
                for c in range(0, dy.shape[3], LANES):
                    for i in range(4):
                        sums[i] = d_filters[task, plane, k + i, c]
                    for slot in range(count):
                        gradient = outputs[task, plane, slot, c]
                        for i in range(4):
                            sums[i] += gradient * inputs[task, plane, slot, k + i]
                    for i in range(4):
                        d_filters[task, plane, k + i, c] = sums[i]
