"""The Python functions behind `kweave recon` and `kweave mask`, on a small and a large slice."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import SHARED_DATA, Measurement, Row, measure, measure_command
from kweave import KweaveError, make_mask, read
from kweave.physics.simulation import Simulation, simulate_kspace

SIZES = [(4, 128, 128), (16, 640, 368)]


def run() -> Iterator[Row]:
    if not shutil.which("bart"):
        raise KweaveError("the peer is missing; install Debian's bart")
    for n_coils, height, width in SIZES:
        size = f"{n_coils} coils, {height}x{width}"
        with TemporaryDirectory() as scratch:
            stem = Path(scratch, "scan")
            undersampled(n_coils, height, width).mT.tofile(f"{stem}.cfl")
            Path(f"{stem}.hdr").write_text(f"# Dimensions\n1 {height} {width} {n_coils}\n")
            ecalib = measure_command(["bart", "ecalib", "-m1", stem, f"{stem}_maps"])
            pics = measure_command(
                ["bart", "pics", "-i100", "-l1", "-r0.005", stem, f"{stem}_maps", f"{stem}_x"]
            )
            poisson = measure_command(["bart", "poisson", "-v", "-Y", height, "-Z", width, f"{stem}_mask"])
        both = Measurement(ecalib.seconds + pics.seconds)
        yield Row(f"coil maps, {size}", measure(maps, n_coils, height, width), "ecalib -m1", ecalib)
        for model in ("sense", "cs", "default"):
            ours = measure(reconstruction, model, n_coils, height, width, repeats=1)
            yield Row(f"{model}, {size}", ours, "ecalib -m1 + pics -l1 -i100", both)
        yield Row(f"poisson:8, {height}x{width}", measure(mask, height, width), "bart poisson -v", poisson)


def undersampled(n_coils: int, height: int, width: int) -> np.ndarray:
    anatomy = read(SHARED_DATA / "images" / "val" / "ms04_t2.nii.gz")[20].target
    simulation = Simulation(noise=(0.01, 0.01), phase=(1, 1))
    kspace = simulate_kspace(anatomy, (height, width), n_coils, simulation, np.random.default_rng(1))
    return kspace * make_mask("equispaced:4", (height, width))


def maps(*shape: int) -> Callable[[], object]:
    from kweave.io import from_array
    from kweave.recon.pipeline import coil_maps

    return partial(coil_maps, from_array(undersampled(*shape)))


def reconstruction(model: str, *shape: int) -> Callable[[], object]:
    from kweave import load_model, reconstruct

    return partial(reconstruct, undersampled(*shape), model=load_model(model))


def mask(*shape: int) -> Callable[[], object]:
    return partial(make_mask, "poisson:8", shape)
