"""The selective scan beside mambapy's parallel scan, on the same inputs."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.harness import Row, measure

Shape = tuple[int, int, int, int]  # batch, length, channels, state

TARGETS = {
    (1, 25_600, 128, 16): "100x, in a tenth of the memory",
    (1, 102_400, 96, 16): "100x, in a tenth of the memory",
    (50, 320, 192, 8): "50x",
    (8, 100, 4096, 16): "50x",
}


def run() -> Iterator[Row]:
    for shape, target in TARGETS.items():
        for backward in (False, True):
            ours = measure(scan_case, "kweave", shape, backward, repeats=10)
            repeats = 1 if backward or math.prod(shape) > 1e8 else 2  # some take most of a minute
            peer = measure(scan_case, "mambapy", shape, backward, repeats=repeats, warm_up=False)
            yield Row(f"scan {shape}, forward{' + backward' * backward}", ours, "mambapy", peer, target)


def scan_case(library: str, shape: Shape, backward: bool) -> Callable[[], object]:
    import torch
    from mambapy.mamba import MambaBlock

    from kweave.kernels import scan

    function = scan if library == "kweave" else partial(MambaBlock.selective_scan, None)

    def prepare(batch: int, length: int, channels: int, state: int) -> Callable[[], object]:
        u, dy, delta = (torch.randn(batch, length, channels) for _ in range(3))
        B, C = (torch.randn(batch, length, state) for _ in range(2))
        A = -torch.arange(1.0, state + 1).repeat(channels, 1)
        inputs = [
            x.requires_grad_(backward) for x in (u, delta.uniform_(1e-3, 0.1), A, B, C, torch.ones(channels))
        ]
        return lambda: torch.autograd.grad(function(*inputs), inputs, dy) if backward else function(*inputs)

    torch.manual_seed(0)
    prepare(1, 8, 16, 2)()  # loads the code, so that the memory after set-up is the scan's own
    return prepare(*shape)
