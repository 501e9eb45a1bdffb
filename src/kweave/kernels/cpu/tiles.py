"""How kernels on `(batch, token, channel)` share the tokens out between tasks."""

import math

from torch import Tensor

from kweave.kernels.cpu.functions import inlined
from kweave.kernels.cpu.simd import Vectors

TILE = 96


def count_tiles(x: Tensor) -> int:
    """One for each task. A tile never spans two samples."""
    return len(x) * math.ceil(x.shape[1] / TILE)


@inlined
def locate(task: int, x: Vectors) -> tuple[int, range]:
    """A task's sample and tokens."""
    b, tile = divmod(task, (x.shape[1] + TILE - 1) // TILE)
    return b, range(tile * TILE, min((tile + 1) * TILE, x.shape[1]))
