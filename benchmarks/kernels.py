"""What each CPU kernel gains a whole model: `python -m benchmarks.kernels [CASE ...]`.

A model runs with every kernel, and then with plain torch in place of one at a time. The variants take turns,
on one thread, and are timed in processor time, so a busy machine does not favour any.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.model import inference, training_step
from benchmarks.scans import SCANS
from kweave import load_model, make_mask, reconstruct
from kweave.kernels import layers

# The functions of `kernels.layers` that each kernel serves.
LAYERS = {"product": ("linear",), "activation": ("gelu", "norm_gelu")}
LINE_FILTER_WIDTHS = "kweave.operators.cartesian._FUSED_WIDTHS"
DEFAULT_KERNELS = ["line_filter"]
HIFI_KERNELS = list(LAYERS)


@contextmanager
def without(kernel: str | None) -> Iterator[None]:
    """Run plain torch in place of one kernel."""
    can_fuse = layers._can_fuse

    def can_fuse_others(*arguments: object, **options: object) -> bool:
        # Models hold the layer functions themselves, so the caller is told by its name.
        is_off = sys._getframe(1).f_code.co_name in LAYERS.get(kernel, ())
        return not is_off and can_fuse(*arguments, **options)

    is_filter = kernel == "line_filter"
    with patch(LINE_FILTER_WIDTHS, ()) if is_filter else patch.object(layers, "_can_fuse", can_fuse_others):
        yield


def default_inference() -> Callable[[], object]:
    """One slice of 8 coils and 230x180 at 4x, coil maps included."""
    kspace = SCANS["brain_t1_8coil"].kspace()
    samples = kspace * make_mask("equispaced:4", kspace.shape[1:])
    return partial(reconstruct, samples, model=load_model(), self_check=False)


def default_training() -> Callable[[], object]:
    """Forward, backward and an AdamW update, for two strips of 8 coils and 64x180."""
    from kweave.physics.fft import fftc, ifftc, rss

    coils = ifftc(torch.from_numpy(SCANS["brain_t1_8coil"].kspace()))
    coils = torch.stack([coils[:, 50:114], coils[:, 114:178]]) / rss(coils).max()
    kspace, truth, mask = fftc(coils), rss(coils), torch.from_numpy(make_mask("equispaced:4", (64, 180)))
    model = load_model().train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        (model(kspace, mask) - truth).abs().mean().backward()
        optimizer.step()

    return step


CASES = {
    "default-inference": (default_inference, DEFAULT_KERNELS),
    "default-training": (default_training, DEFAULT_KERNELS),
    "v2-inference": (partial(inference, 2, 192), HIFI_KERNELS),
    "v2-training": (partial(training_step, 2, 128, False), HIFI_KERNELS),
}


def seconds(work: Callable[[], object], kernel: str | None) -> float:
    with without(kernel):
        start = time.process_time()
        work()
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    layers.reuse_freed_memory()
    print("| Case | Kernel | With (s) | Without (s) | Longer by: median (least to most) |")
    for name in args.cases:
        set_up, kernels = CASES[name]
        work, variants = set_up(), [None, *kernels]
        rounds = [{kernel: seconds(work, kernel) for kernel in variants} for _ in range(1 + args.repeats)]
        del rounds[0]  # It compiles the kernels.
        for kernel in kernels:
            fused, plain = (median(times[key] for times in rounds) for key in (None, kernel))
            losses = [times[kernel] / times[None] - 1 for times in rounds]
            spread = f"{median(losses):+.0%} ({min(losses):+.0%} to {max(losses):+.0%})"
            print(f"| {name} | {kernel} | {fused:.3f} | {plain:.3f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
