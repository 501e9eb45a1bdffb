"""`S^H F^H M F S` for a mask of whole lines, fused: each coil's lines never leave the cache.

The 16 lanes hold 16 lines, so the FFT along them needs no shuffles. It works in place and leaves its result
in digit-reversed order; the mask is put in that order, and the inverse FFT undoes it.
"""

import math
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, scratch, splat


class LaneFilter(ABC):
    """A self-adjoint filter between `maps` `(batch, set, coil, H, W)` and their adjoint.

    It acts on packed images, which are real `(batch, n)`.
    """

    def __init__(self, maps: Tensor) -> None:
        self.sets, self.height, self.width = maps.shape[1], *maps.shape[-2:]
        # (batch * block, coil, W, set * 2 * lane)
        self.maps = _in_lanes(maps).permute(0, 3, 2, 5, 1, 6, 4).flatten(0, 1).flatten(3).contiguous()

    def pack(self, image: Tensor) -> Tensor:
        """Complex `(batch, set, H, W)` to the layout that the kernel reads."""
        return _in_lanes(image).permute(0, 2, 4, 1, 5, 3).flatten(1).contiguous()

    def unpack(self, packed: Tensor) -> Tensor:
        """The inverse of `pack`."""
        parts = packed.view(len(packed), -1, self.width, self.sets, 2, LANES).permute(0, 3, 1, 5, 2, 4)
        return torch.view_as_complex(parts.flatten(2, 3)[:, :, : self.height].contiguous())

    def __call__(self, packed: Tensor) -> Tensor:
        return _SelfAdjoint.apply(packed, self)

    @abstractmethod
    def filtered(self, x: Tensor, y: Tensor) -> None:
        """Write the product with `x` into `y`. Both are `(batch * block, W, set * 2 * lane)`."""


class LineFilter(LaneFilter):
    """The operator for `weights` `(batch, W)` in FFT order."""

    def __init__(self, maps: Tensor, weights: Tensor) -> None:
        super().__init__(maps)
        self.radices, self.roots, order = fft_plan(self.width)
        self.weights = weights[:, order].contiguous()

    def filtered(self, x: Tensor, y: Tensor) -> None:
        _filter(len(y), x, self.maps, self.weights, self.radices, self.roots, y)


class _SelfAdjoint(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, operator: LaneFilter) -> Tensor:
        maps = operator.maps
        y = empty(len(maps), *maps.shape[2:])
        operator.filtered(x.reshape(y.shape), y)
        return y.view(x.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.operator = inputs[1]

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], x: Tensor, operator: LaneFilter) -> tuple[Tensor, int]:
        return torch.stack([operator(one.contiguous()) for one in x.unbind(in_dims[0])]), 0

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return ctx.operator(dy.contiguous()), None


def _in_lanes(images: Tensor) -> Tensor:
    """Complex `(..., H, W)` to real `(..., block, lane, W, 2)`, padded with empty lines."""
    parts, missing = torch.view_as_real(images.resolve_conj()), -images.shape[-2] % LANES
    return (F.pad(parts, (0, 0, 0, 0, 0, missing)) if missing else parts).unflatten(-3, (-1, LANES))


@cache
def fft_plan(size: int) -> tuple[Tensor, Tensor, list[int]]:
    """The radix of each pass, the roots of unity `(size, 2)`, and the frequency left at each place."""
    radices, order, done = [], [0], 1
    for radix in (4, *range(2, size + 1)):
        while size // done % radix == 0:
            radices.append(radix)
            order = [frequency + digit * done for frequency in order for digit in range(radix)]
            done *= radix
    roots = torch.exp(torch.arange(size, dtype=torch.float64) * (-2j * math.pi / size))
    return torch.tensor(radices, dtype=torch.float32), torch.view_as_real(roots).float(), order


@inlined
def _butterfly(radix: int, re: Any, im: Any, pairs: Any, roots: Scalars) -> None:
    """The DFT of `radix` values, in place. The radix is 2, 4 or odd."""
    if radix == 2:
        re[0], re[1], im[0], im[1] = re[0] + re[1], re[0] - re[1], im[0] + im[1], im[0] - im[1]
    elif radix == 4:
        a, b, c, d = re[0] + re[2], re[0] - re[2], re[1] + re[3], re[1] - re[3]
        e, f, g, h = im[0] + im[2], im[0] - im[2], im[1] + im[3], im[1] - im[3]
        re[0], re[1], re[2], re[3] = a + c, b + h, a - c, b - h
        im[0], im[1], im[2], im[3] = e + g, f - d, e - g, f + d
    else:
        half, stride, first_re, first_im = radix // 2, roots.shape[0] // radix, re[0], im[0]
        for j in range(1, half + 1):
            pairs[4 * j], pairs[4 * j + 1] = re[j] + re[radix - j], im[j] + im[radix - j]
            pairs[4 * j + 2], pairs[4 * j + 3] = re[j] - re[radix - j], im[j] - im[radix - j]
            re[0] += pairs[4 * j]
            im[0] += pairs[4 * j + 1]
        for k in range(1, half + 1):
            a, b, c, d, turn = first_re, first_im, splat(0), splat(0), 0
            for j in range(1, half + 1):
                turn += k - radix * (turn + k >= radix)
                cos, sin = roots[turn * stride, 0], roots[turn * stride, 1]
                a, b = a + cos * pairs[4 * j], b + cos * pairs[4 * j + 1]
                c, d = c + sin * pairs[4 * j + 2], d + sin * pairs[4 * j + 3]
            re[k], im[k], re[radix - k], im[radix - k] = a - d, b + c, a + d, b - c


@inlined
def fft_pass(
    radix: int, span: int, back: int, line: Any, re: Any, im: Any, pairs: Any, roots: Scalars
) -> None:
    """Split each stretch of `span` points in `radix`. With `back`, the real and imaginary parts swap roles
    and the twiddles come first, which inverts that."""
    size, step = roots.shape[0], span // radix
    stride = size // span
    for start in range(0, size, span):
        for offset in range(step):
            for j in range(radix):
                at = 2 * (start + offset + j * step)
                re[j], im[j] = line[at + back], line[at + 1 - back]
            if not back:
                _butterfly(radix, re, im, pairs, roots)
            if offset:
                for j in range(1, radix):
                    cos, sin = roots[j * offset * stride, 0], roots[j * offset * stride, 1]
                    re[j], im[j] = cos * re[j] - sin * im[j], cos * im[j] + sin * re[j]
            if back:
                _butterfly(radix, re, im, pairs, roots)
            for j in range(radix):
                at = 2 * (start + offset + j * step)
                line[at + back], line[at + 1 - back] = re[j], im[j]


@Kernel
def _filter(
    task: int, x: Vectors, maps: Vectors, weights: Scalars, radices: Scalars, roots: Scalars, y: Vectors
) -> None:
    size, n_passes, b = x.shape[1], radices.shape[0], task // (x.shape[0] // weights.shape[0])
    last = int(radices[n_passes - 1]) + 4
    line, re, im, pairs = scratch(2 * size), scratch(last), scratch(last), scratch(2 * last)
    # Apart from those above, so that the compiler can keep them in registers.
    few_re, few_im, few_pairs = scratch(5), scratch(5), scratch(12)
    for coil in range(maps.shape[1]):
        for w in range(size):
            real, imaginary = splat(0), splat(0)
            for s in range(0, x.shape[2], 2 * LANES):
                p, q = maps[task, coil, w, s], maps[task, coil, w, s + LANES]
                real = real + p * x[task, w, s] - q * x[task, w, s + LANES]
                imaginary = imaginary + p * x[task, w, s + LANES] + q * x[task, w, s]
            line[2 * w], line[2 * w + 1] = real, imaginary
        span = size
        for number in range(2 * n_passes):
            back = int(number >= n_passes)
            radix = int(radices[2 * n_passes - 1 - number if back else number])
            if number == n_passes:
                for w in range(2 * size):
                    line[w] *= weights[b, w // 2]
            span *= radix if back else 1
            if radix == 4:
                fft_pass(4, span, back, line, few_re, few_im, few_pairs, roots)
            elif radix == 2:
                fft_pass(2, span, back, line, few_re, few_im, few_pairs, roots)
            elif radix == 3:
                fft_pass(3, span, back, line, few_re, few_im, few_pairs, roots)
            elif radix == 5:
                fft_pass(5, span, back, line, few_re, few_im, few_pairs, roots)
            else:
                fft_pass(radix, span, back, line, re, im, pairs, roots)
            span //= 1 if back else radix
        for w in range(size):
            for s in range(0, x.shape[2], 2 * LANES):
                p, q = maps[task, coil, w, s], maps[task, coil, w, s + LANES]
                real, imaginary = (y[task, w, s], y[task, w, s + LANES]) if coil else (splat(0), splat(0))
                y[task, w, s] = real + p * line[2 * w] + q * line[2 * w + 1]
                y[task, w, s + LANES] = imaginary + p * line[2 * w + 1] - q * line[2 * w]
