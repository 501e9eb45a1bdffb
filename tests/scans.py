"""Small generated k-space for tests of physics, models and reconstruction."""

import numpy as np

from kweave.physics.fft import fftc, ifftc, rss
from kweave.physics.simulation import add_noise, fold_over, random_coils


def head(shape=(64, 64)):
    """Nested ellipses with a smooth phase, complex `(H, W)`."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    image = np.zeros(shape)
    for row, column, height, width, level in [
        (0, 0, 0.85, 0.75, 1.0),
        (0, 0, 0.75, 0.65, 0.5),
        (-0.2, 0.2, 0.3, 0.15, 0.15),
        (0.3, -0.2, 0.15, 0.25, 0.8),
    ]:
        image[((y - row) / height) ** 2 + ((x - column) / width) ** 2 < 1] = level
    return (image * np.exp(1j * (0.8 * x + 0.5 * y * y))).astype(np.complex64)


def coil_maps(n_coils, shape=(64, 64)):
    maps = random_coils(shape, n_coils, np.random.default_rng(0))
    return maps / rss(maps)


def kspace_of(n_coils=4, shape=(64, 64), noise=0.003):
    """Fully sampled `(coil, H, W)`."""
    maps = coil_maps(n_coils, shape) if n_coils > 1 else np.ones((1, 1, 1))
    return add_noise(fftc(head(shape) * maps), noise, np.random.default_rng(1))


def folded_kspace(n_coils=8):
    """A head 84 columns wide, in a field of view of 64."""
    coil_images = fold_over(head((64, 112)) * coil_maps(n_coils, (64, 112)), 24)
    return add_noise(fftc(coil_images), 0.003, np.random.default_rng(1))


def image_of(kspace):
    return rss(ifftc(kspace))
