"""`S^H T S` for a convolution `T` on a padded grid, fused: the SENSE normal operator of a trajectory.

Each coil takes three stages: rows are transformed, columns filtered, and rows transformed back. So no row of
zeros is transformed, nor any that is then cropped. Between stages, 16 x 16 tiles are transposed in registers.
"""

from typing import Any

from torch import Tensor

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.line_filter import LaneFilter, fft_pass, fft_plan
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, interleaved, scratch, splat

_ROWS, _COLUMNS, _ROWS_BACK = range(3)


class FusedToeplitz(LaneFilter):
    """The operator for `maps` `(batch, set, coil, H, W)` and a real, transposed `spectrum`.

    The spectrum's sides are multiples of 16, with no prime factor above 5.
    """

    def __init__(self, maps: Tensor, spectrum: Tensor) -> None:
        super().__init__(maps)
        self.batch = len(maps)
        (*self.across, columns), (*self.down, rows) = map(fft_plan, spectrum.shape)
        # (block of columns, row, lane)
        self.spectrum = spectrum[columns][:, rows].unflatten(0, (-1, LANES)).mT.contiguous()

    def filtered(self, x: Tensor, y: Tensor) -> None:
        rows = empty(len(x), len(self.spectrum) * LANES, 2 * LANES)
        stages = (len(x), self.across), (self.batch * len(self.spectrum), self.down), (len(x), self.across)
        for coil in range(self.maps.shape[1]):
            for stage, (n_tasks, plan) in enumerate(stages):
                _stage(
                    n_tasks, stage, coil, len(x) // self.batch, x, self.maps, self.spectrum, *plan, rows, y
                )


@inlined
def _transpose(tile: Any, spare: Any) -> None:
    """Four perfect shuffles transpose 16 vectors."""
    for _ in range(2):
        for i in range(8):
            spare[2 * i], spare[2 * i + 1] = interleaved(tile[i], tile[i + 8])
        for i in range(8):
            tile[2 * i], tile[2 * i + 1] = interleaved(spare[i], spare[i + 8])


@Kernel
def _stage(
    task: int,
    stage: int,
    coil: int,
    blocks: int,
    x: Vectors,
    maps: Vectors,
    spectrum: Vectors,
    radices: Scalars,
    roots: Scalars,
    rows: Vectors,
    y: Vectors,
) -> None:
    size, n_passes, width = roots.shape[0], radices.shape[0], x.shape[1]
    line, re, im, pairs = scratch(2 * size), scratch(5), scratch(5), scratch(12)
    tile, spare = scratch(LANES), scratch(LANES)
    first_block, group = task // spectrum.shape[0] * blocks, task % spectrum.shape[0]

    filled = size
    if stage == _ROWS:
        filled = width
        for w in range(width):
            real, imaginary = splat(0), splat(0)
            for s in range(0, x.shape[2], 2 * LANES):
                p, q = maps[task, coil, w, s], maps[task, coil, w, s + LANES]
                real = real + p * x[task, w, s] - q * x[task, w, s + LANES]
                imaginary = imaginary + p * x[task, w, s + LANES] + q * x[task, w, s]
            line[2 * w], line[2 * w + 1] = real, imaginary
    elif stage == _COLUMNS:
        filled = blocks * LANES
        for n in range(2 * blocks):
            for i in range(LANES):
                tile[i] = rows[first_block + n // 2, group * LANES + i, n % 2 * LANES]
            _transpose(tile, spare)
            for i in range(LANES):
                line[2 * (n // 2 * LANES + i) + n % 2] = tile[i]
    else:
        for w in range(size):
            line[2 * w], line[2 * w + 1] = rows[task, w, 0], rows[task, w, LANES]
    for w in range(2 * filled, 2 * size):
        line[w] = splat(0)

    span = 1 if stage == _ROWS_BACK else size
    for number in range(n_passes * (stage == _ROWS_BACK), n_passes * (1 + (stage != _ROWS))):
        back = int(number >= n_passes)
        radix = int(radices[2 * n_passes - 1 - number if back else number])
        if number == n_passes and stage == _COLUMNS:
            for w in range(2 * size):
                line[w] *= spectrum[group, w // 2, 0]
        span *= radix if back else 1
        if radix == 4:
            fft_pass(4, span, back, line, re, im, pairs, roots)
        elif radix == 2:
            fft_pass(2, span, back, line, re, im, pairs, roots)
        elif radix == 3:
            fft_pass(3, span, back, line, re, im, pairs, roots)
        else:
            fft_pass(5, span, back, line, re, im, pairs, roots)
        span //= 1 if back else radix

    if stage == _ROWS:
        for w in range(size):
            rows[task, w, 0], rows[task, w, LANES] = line[2 * w], line[2 * w + 1]
    elif stage == _COLUMNS:
        for n in range(2 * blocks):
            for i in range(LANES):
                tile[i] = line[2 * (n // 2 * LANES + i) + n % 2]
            _transpose(tile, spare)
            for i in range(LANES):
                rows[first_block + n // 2, group * LANES + i, n % 2 * LANES] = tile[i]
    else:
        for w in range(width):
            for s in range(0, x.shape[2], 2 * LANES):
                p, q = maps[task, coil, w, s], maps[task, coil, w, s + LANES]
                real, imaginary = (y[task, w, s], y[task, w, s + LANES]) if coil else (splat(0), splat(0))
                y[task, w, s] = real + p * line[2 * w] + q * line[2 * w + 1]
                y[task, w, s + LANES] = imaginary + p * line[2 * w + 1] - q * line[2 * w]
