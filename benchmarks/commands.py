"""Whole commands, start-up included: `recon` beside BART, `--help` and `info`."""

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bart import ECALIB, ITERATIONS, PICS, coil_images, require_bart, write_slice
from benchmarks.harness import Measurement, Row, measure_command
from benchmarks.scans import SCANS
from kweave import make_mask
from kweave.metrics import psnr
from kweave.physics.fft import ifftc, rss

KWEAVE = [sys.executable, "-m", "kweave"]
SLICES = 16


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        python = measure_command([sys.executable, "-c", ""], repeats=5)
        yield Row("kweave --help", measure_command([*KWEAVE, "--help"], 5), "bare Python", python, "0.3 s")
        info = measure_command([*KWEAVE, "info", _write_two_gigabytes(folder / "large.h5")], repeats=3)
        yield Row("kweave info, 2 GB file", info, "bare Python", python, "2 s")
        (folder / "large.h5").unlink()
        yield from _recon(folder)


def write_brain(stem: Path, n_slices: int) -> Path:
    """A BART file of the brain scan at 4x."""
    with stem.with_suffix(".cfl").open("wb") as file:
        for kspace in _brain(n_slices):
            _undersampled(kspace).mT.tofile(file)
    n_coils, height, width = kspace.shape
    sizes = [1, height, width, n_coils, *[1] * 9, n_slices]  # BART keeps slices on axis 13
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n")
    return stem.with_suffix(".cfl")


def _recon(folder: Path) -> Iterator[Row]:
    require_bart()
    slices = list(_brain(SLICES))
    truth = rss(ifftc(np.stack(slices)))
    stems = [write_slice(folder / f"slice{n}", _undersampled(kspace)) for n, kspace in enumerate(slices)]
    recon = [*KWEAVE, "recon", write_brain(folder / "brain", SLICES), "-o", folder / "image.npy"]

    def ours(*options: str) -> Measurement:
        cost = measure_command([*recon, *options], repeats=2)
        return replace(cost, psnr=psnr(truth, np.load(folder / "image.npy")))

    def theirs(iterations: int) -> Measurement:
        # A slice on each core is quicker than BART's own threads on one slice at a time.
        job = f'bart {ECALIB} "$0" "$0"_maps && bart {PICS} -i{iterations} "$0" "$0"_maps "$0"_image'
        each = f"OMP_NUM_THREADS=1 xargs -0 -n1 -P{os.cpu_count()} sh -c {shlex.quote(job)}"
        cost = measure_command(["sh", "-c", f"printf '%s\\0' {shlex.join(map(str, stems))} | {each}"], 2)
        images = [rss(coil_images(Path(f"{x}_maps"), Path(f"{x}_image"), slices[0].shape)) for x in stems]
        return Measurement(cost.seconds, psnr=psnr(truth, np.stack(images)))

    what, checked = f"kweave recon, {SLICES} slices, 8 coils, 230x180, 4x", ours()
    peers = [(f"{ECALIB} + {PICS} -i{iterations}", theirs(iterations)) for iterations in ITERATIONS]
    yield from (Row(what, checked, *peer) for peer in peers)
    yield Row("the same with --no-self-check", ours("--no-self-check"), *peers[0])


def _brain(n_slices: int) -> Iterator[NDArray[np.complex64]]:
    """Copies of a fully sampled slice, with a little different noise in each."""
    kspace = SCANS["brain_t1_8coil"].kspace()
    level = 0.1 * np.median(np.abs(kspace))
    for index in range(n_slices):
        noise = np.random.default_rng(index).normal(0, level, (*kspace.shape, 2)).view(complex)[..., 0]
        yield (kspace + noise).astype(np.complex64)


def _undersampled(kspace: NDArray[np.complex64]) -> NDArray[np.complex64]:
    return kspace * make_mask("equispaced:4", kspace.shape[1:])


def _write_two_gigabytes(path: Path) -> Path:
    """A fastMRI knee volume with 72 slices."""
    plane = np.random.default_rng(0).standard_normal((15, 640, 2 * 368), np.float32).view(np.complex64)
    with h5py.File(path, "w") as file:
        kspace = file.create_dataset("kspace", (72, *plane.shape), plane.dtype)
        for index in range(len(kspace)):
            kspace[index] = plane
    return path
