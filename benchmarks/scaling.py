"""How the time and memory of `kweave recon` grow with the slices."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import KWEAVE, write_brain
from benchmarks.harness import Row, measure_command

FEW, MANY = 10, 100


def run() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        recon = [*KWEAVE, "recon", "-o", Path(scratch, "image.npy")]
        few, many = (
            measure_command([*recon, write_brain(Path(scratch, f"brain{n}"), n)]) for n in (FEW, MANY)
        )
    yield Row(f"kweave recon, {MANY} slices", many, f"{FEW} slices", few, "10x at most, same memory")
