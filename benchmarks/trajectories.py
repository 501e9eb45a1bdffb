"""Radial and spiral reconstruction beside BART's, on the same samples.

`python -m benchmarks trajectories` times them. `python -m benchmarks.trajectories [MODEL ...]` scores them
on the real multi-coil scans, where BART's scores are those that `trajectories_bart` stored.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from benchmarks.bart import require_bart
from benchmarks.harness import Measurement, Row, best_seconds, measure
from benchmarks.reconstruction import fully_sampled
from benchmarks.scans import SCANS
from benchmarks.trajectories_bart import NAMES, SPECS, Bart, Design, fitted_psnr, simulated, tuned_psnr
from kweave import load_model, measurement
from kweave.acquisition import Slice
from kweave.physics.fft import rss
from kweave.recon.slices import reconstruct_slice

SIZES = {(4, 128, 128): 32, (12, 320, 320): 48}
"""`(coil, H, W)`, and the golden-angle spokes."""


def run() -> Iterator[Row]:
    require_bart()
    for shape, spokes in SIZES.items():
        plane = simulated(fully_sampled(*shape), f"radial:golden,spokes={spokes}")
        peer = _bart_measured(plane)
        for model, check in (("default", True), ("default", False), ("sense", False), ("cs", False)):
            ours = measure(reconstruction, model, plane, check, repeats=1)
            ours = replace(ours, psnr=fitted_psnr(plane.target, reconstruction(model, plane, check)()))
            name = "default, no self-check" if model == "default" and not check else model
            what = f"{name}, {shape[0]} coils, {shape[1]}x{shape[2]}, {spokes} spokes"
            yield Row(what, ours, f"nufft -i + {Design().maps} + {Design().pics}", peer, "4x as fast" * check)


def reconstruction(model: str, plane: Slice, self_check: bool = True) -> Callable[[], NDArray]:
    method = load_model(model).eval()

    def work() -> NDArray:
        measurement._shared.cache_clear()  # As BART does, start from the trajectory each time.
        return reconstruct_slice(method, plane, matrix=plane.target.shape, self_check=self_check).magnitude

    return work


def _bart_measured(plane: Slice) -> Measurement:
    """BART is given its density weights, which we compute within our time."""
    with TemporaryDirectory() as scratch:
        peer, results = Bart(plane, Path(scratch)), []

        def work() -> None:
            peer.calibrate(Design().maps)
            results.append(peer.solve(Design()))

        return Measurement(best_seconds(work, 1), psnr=fitted_psnr(plane.target, rss(results[0])))


def main(models: list[str]) -> None:
    """PSNR against the fully sampled root-sum-of-squares, each image at the brightness that fits it best."""
    tuned = tuned_psnr()
    print("scan", "trajectory", "BART", *models, f"{models[-1]} - BART", sep=" | ")
    for spec in SPECS:
        rows = []
        for name in NAMES:
            plane = simulated(SCANS[name].kspace(), spec)
            ours = [fitted_psnr(plane.target, reconstruction(model, plane)()) for model in models]
            rows.append([tuned[name, spec], *ours, ours[-1] - tuned[name, spec]])
            print(name, spec, *(f"{value:.2f}" for value in rows[-1]), sep=" | ", flush=True)
        print("mean", spec, *(f"{value:.2f}" for value in np.mean(rows, 0)), sep=" | ")


if __name__ == "__main__":
    main(sys.argv[1:] or ["zero-filled", "sense", "cs", "default"])
