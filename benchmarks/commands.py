"""Whole commands, start-up included: `recon` beside BART, its growth with the slices, `--help` and `info`."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from benchmarks.harness import SHARED_DATA, Row, measure_command
from kweave import KweaveError, make_mask, read

KWEAVE = [sys.executable, "-m", "kweave"]
BRAIN = SHARED_DATA / "raw" / "brain_t1_8coil.cfl"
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


def _recon(folder: Path) -> Iterator[Row]:
    if not shutil.which("bart"):
        raise KweaveError("the peer is missing; install Debian's bart")
    few, many = (_write_brain(folder / f"brain{n}", range(n)) for n in (SLICES, 10 * SLICES))
    recon = [*KWEAVE, "recon", "-o", folder / "image.npy"]
    ours = measure_command([*recon, few.with_suffix(".cfl")], repeats=2)

    slices = [shlex.quote(str(_write_brain(folder / f"slice{n}", range(n, n + 1)))) for n in range(SLICES)]
    script = " && ".join(
        f"bart ecalib {x} {x}_maps && bart pics -i100 {x} {x}_maps {x}_image" for x in slices
    )
    bart = measure_command(["sh", "-c", script])
    yield Row(
        f"kweave recon, {SLICES} slices, 8 coils, 230x180, 4x",
        ours,
        "ecalib + pics -i100",
        bart,
        "2x as fast",
    )

    more = measure_command([*recon, many.with_suffix(".cfl")])
    yield Row(
        f"kweave recon, {10 * SLICES} slices", more, f"{SLICES} slices", ours, "10x at most, same memory"
    )


def _write_brain(stem: Path, slices: range) -> Path:
    """A BART file of the brain scan at 4x, with a little different noise in each slice."""
    kspace = read(BRAIN)[0].kspace
    mask, level = make_mask("equispaced:4", kspace.shape[1:]), 0.1 * np.median(np.abs(kspace))
    with stem.with_suffix(".cfl").open("wb") as file:
        for index in slices:
            noise = np.random.default_rng(index).normal(0, level, (*kspace.shape, 2)).view(complex)[..., 0]
            ((kspace + noise) * mask).astype(np.complex64).mT.tofile(file)
    n_coils, height, width = kspace.shape
    sizes = [1, height, width, n_coils, *[1] * 9, len(slices)]  # BART keeps slices on axis 13
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n")
    return stem


def _write_two_gigabytes(path: Path) -> Path:
    """A fastMRI knee volume with 72 slices."""
    plane = np.random.default_rng(0).standard_normal((15, 640, 2 * 368), np.float32).view(np.complex64)
    with h5py.File(path, "w") as file:
        kspace = file.create_dataset("kspace", (72, *plane.shape), plane.dtype)
        for index in range(len(kspace)):
            kspace[index] = plane
    return path
