"""Samples of a small phantom on any trajectory, by the direct sum."""

import numpy as np

from tests.layouts import coil_images, phantom

SIDE = 32
COILS = coil_images(phantom(1, (SIDE, SIDE)), 4)[0]


def _waves(points, shape):
    return [
        np.exp(-2j * np.pi * points[..., n, None] * (np.arange(size) - size // 2) / size) / size**0.5
        for n, size in enumerate(shape)
    ]


def measured(points, images=COILS):
    """`(coil, readout, sample)` at `(readout, sample, 2)` in cycles per field of view."""
    along_y, along_x = _waves(points, images.shape[-2:])
    return np.einsum("cyx,lsy,lsx->cls", images, along_y, along_x, optimize="greedy").astype(np.complex64)


def adjoint(plane, matrix):
    along_y, along_x = _waves(-plane.trajectory, matrix)
    return np.einsum("cls,lsy,lsx->cyx", plane.kspace, along_y, along_x, optimize="greedy")
