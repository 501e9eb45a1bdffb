"""Real scans as scanners sample them, beside pygrappa: `python -m benchmarks.grappa [SCAN ...]`.

Every Rth line is kept, and 24 ACS lines. Each cell is PSNR in dB, and the best of two times in seconds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.scans import SCANS
from kweave import load_model, reconstruct
from kweave.metrics import psnr
from kweave.physics.fft import ifftc, rss

MULTICOIL = ["brain_16coil", "gre_32coil", "flash_16coil", "pd_8coil", "brain_t1_8coil"]
METHODS = ["pygrappa", "grappa", "sense", "default"]
ACS_LINES = 24


def with_pygrappa(samples: NDArray, rate: int) -> NDArray:
    """By `pygrappa.grappa`, which takes half the time of `mdgrappa`. `cgrappa` fails at R = 4."""
    from pygrappa import grappa

    coils_last = np.ascontiguousarray(np.moveaxis(samples, 0, -1))
    filled = grappa(coils_last, coils_last[:, _acs(samples.shape[-1])], kernel_size=(5, 2 * rate + 1))
    return rss(ifftc(np.moveaxis(filled, -1, 0)))


def with_kweave(model: object, samples: NDArray, rate: int) -> NDArray:
    return reconstruct(samples, model=model, self_check=False).data[0]


def measure(method: Callable[[NDArray, int], NDArray], kspace: NDArray, rate: int) -> tuple[float, float]:
    """PSNR and seconds, from k-space in memory to the image."""
    lines = np.arange(kspace.shape[-1]) % rate == 0
    lines[_acs(len(lines))] = True
    samples, times = kspace * lines, []
    for _ in range(2):
        start = time.perf_counter()
        image = method(samples, rate)
        times.append(time.perf_counter() - start)
    return psnr(rss(ifftc(kspace)), image), min(times)


def _acs(n_lines: int) -> slice:
    return slice((n_lines - ACS_LINES) // 2, (n_lines + ACS_LINES) // 2)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.grappa", description=__doc__)
    parser.add_argument("scans", nargs="*", default=MULTICOIL, help=f"any of {', '.join(MULTICOIL)}")
    parser.add_argument("--methods", nargs="+", default=METHODS, help="pygrappa, or any of kweave's models")
    parser.add_argument("--rates", nargs="+", type=int, default=[2, 3, 4])
    args = parser.parse_args()
    methods = [
        with_pygrappa if name == "pygrappa" else partial(with_kweave, load_model(name))
        for name in args.methods
    ]

    def show(title: str, cells: NDArray | list[tuple[float, float]]) -> None:
        print(
            "|", title, *(f"| {score:.2f} dB, {seconds:.3f} s" for score, seconds in cells), "|", flush=True
        )

    print("| Scan | R |", " | ".join(args.methods), "|")
    table = []
    for name in args.scans:
        kspace = SCANS[name].kspace()
        for rate in args.rates:
            table.append([measure(method, kspace, rate) for method in methods])
            show(f"{name} | {rate}", table[-1])
    show("Mean |", np.mean(table, 0))


if __name__ == "__main__":
    main()
