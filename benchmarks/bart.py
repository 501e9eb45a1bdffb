"""Run BART's commands on arrays."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kweave import KweaveError

ECALIB = "ecalib -m1"
PICS = "pics -S -l1 -r0.005"
"""A good image with no tuning. `-S` keeps the scan's units."""
ITERATIONS = (30, 100)
"""BART's default, and a converged run. On `brain_t1_8coil` at 4x, 30 lose 0.4 dB to 100, and 20 lose 1.3."""


def require_bart() -> None:
    if not shutil.which("bart"):
        raise KweaveError("the peer is missing; install Debian's bart")


def bart(command: str, *files: Path) -> None:
    """Run a command with its options, such as `ecalib -m1`, on files named without their suffix."""
    subprocess.run(["bart", *command.split(), *files], check=True, capture_output=True)


def write_slice(stem: Path, coils: NDArray) -> Path:
    """Write `(coil, H, W)` on BART's axes `(1, H, W, coil)`."""
    n_coils, height, width = coils.shape
    coils.astype(np.complex64).mT.tofile(f"{stem}.cfl")
    Path(f"{stem}.hdr").write_text(f"# Dimensions\n1 {height} {width} {n_coils}\n")
    return stem


def coil_images(maps: Path, image: Path, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    """The result of `pics` times its maps, summed over their sets, in the scan's `shape` `(coil, H, W)`."""
    n_coils, height, width = shape
    sets = np.fromfile(f"{maps}.cfl", np.complex64).reshape(-1, n_coils, width, height)
    return (sets * np.fromfile(f"{image}.cfl", np.complex64).reshape(-1, 1, width, height)).sum(0).mT
