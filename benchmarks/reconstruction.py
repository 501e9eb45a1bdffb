"""The Python functions behind `kweave recon` and `kweave mask`, on a small and a large slice."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.bart import ECALIB, ITERATIONS, PICS, coil_images, require_bart, write_slice
from benchmarks.harness import SHARED_DATA, Measurement, Row, in_fresh_process, measure, measure_command
from kweave import make_mask, read
from kweave.metrics import psnr
from kweave.physics.fft import fftc, ifftc, resize_centred, rss
from kweave.physics.simulation import add_noise, random_coils, smooth_field

# With how BART makes its maps. The small slice has 10 ACS lines, too few for its default kernel and crop.
SIZES = {(4, 128, 128): f"{ECALIB} -c0 -k4", (16, 640, 368): ECALIB}


def run() -> Iterator[Row]:
    require_bart()
    for shape, calibration in SIZES.items():
        n_coils, height, width = shape
        size = f"{n_coils} coils, {height}x{width}"
        with TemporaryDirectory() as scratch:
            samples, sets, image = (Path(scratch, name) for name in ("samples", "maps", "image"))
            write_slice(samples, undersampled(*shape))
            ecalib = measure_command(["bart", *calibration.split(), samples, sets], repeats=2)
            pics = measure_command(["bart", *PICS.split(), f"-i{ITERATIONS[0]}", samples, sets, image], 2)
            both = Measurement(
                ecalib.seconds + pics.seconds, psnr=_psnr(rss(coil_images(sets, image, shape)), shape)
            )
            poisson = measure_command(["bart", "poisson", "-v", "-Y", height, "-Z", width, image])
        yield Row(f"coil maps, {size}", measure(maps, *shape), calibration, ecalib)
        for model in ("sense", "cs", "default"):
            ours = replace(
                measure(reconstruction, model, *shape, repeats=1),
                psnr=in_fresh_process(quality, model, *shape),
            )
            yield Row(f"{model}, {size}", ours, f"{calibration} + {PICS} -i{ITERATIONS[0]}", both)
        yield Row(f"poisson:8, {height}x{width}", measure(mask, height, width), "bart poisson -v", poisson)


def fully_sampled(n_coils: int, height: int, width: int) -> np.ndarray:
    """A head that fits the field of view, as one set of maps needs, under simulated coils."""
    anatomy, shape = read(SHARED_DATA / "images" / "val" / "ms04_t2.nii.gz")[20].target, (height, width)
    square = resize_centred(anatomy, (max(anatomy.shape),) * 2)
    image = resize_centred(np.abs(ifftc(resize_centred(fftc(square), (width, width)))), shape)
    rng = np.random.default_rng(1)
    coils = random_coils(shape, n_coils, rng) * np.exp(1j * smooth_field(shape, 1, rng)) * image
    return add_noise(fftc(coils / rss(coils).max()), 0.005, rng).astype(np.complex64)


def undersampled(*shape: int) -> np.ndarray:
    return fully_sampled(*shape) * make_mask("equispaced:4", shape[1:])


def quality(model: str, *shape: int) -> float:
    return _psnr(reconstruction(model, *shape)().data[0], shape)


def _psnr(image: np.ndarray, shape: tuple[int, ...]) -> float:
    return psnr(rss(ifftc(fully_sampled(*shape))), image)


def maps(*shape: int) -> Callable[[], object]:
    from kweave.io import from_array
    from kweave.recon.pipeline import coil_maps

    return partial(coil_maps, from_array(undersampled(*shape)))


def reconstruction(model: str, *shape: int) -> Callable[[], object]:
    from kweave import load_model, reconstruct

    return partial(reconstruct, undersampled(*shape), model=load_model(model))


def mask(*shape: int) -> Callable[[], object]:
    return partial(make_mask, "poisson:8", shape)
