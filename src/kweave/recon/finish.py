"""Coil images to the image that the user asked for: interpolated, cropped and combined."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.acquisition import Scan
from kweave.measurement import as_batch
from kweave.operators import Cartesian, lowres_maps
from kweave.operators.maps import aligned
from kweave.physics.coils import normalise_maps, principal_components
from kweave.physics.fft import fftc, ifftc, resize_centred, rss


def on_image_grid(coil_images: Tensor, scan: Scan) -> Tensor:
    """Interpolate `(coil, H, W)` to the scan's grid, and crop its oversampling away."""
    if scan.grid:
        coil_images = ifftc(resize_centred(fftc(coil_images), scan.grid))
    return resize_centred(coil_images, scan.image_size)


def reference_coil(scan: Scan) -> Tensor:
    """Weights `(coil, 1, 1)` of the strongest virtual coil, whose phase all slices and echoes then share."""
    depth = scan.axes["slice"]
    for index in sorted(range(depth), key=lambda at: abs(at - depth // 2)):
        if (plane := scan[index]).kspace.any():
            break
    weights = principal_components(as_batch(plane.kspace)[0])[:, 0].conj()
    return (weights * weights[weights.abs().argmax()].sgn().conj())[:, None, None]


def with_phase(coil_images: Tensor, reference: Tensor, maps: Tensor | None) -> NDArray[np.complex64]:
    """The root-sum-of-squares with the phase of the coil combination.

    That phase is relative to the user's `maps`, or else to the `reference` coil.
    """
    if maps is None:
        everything = Cartesian(torch.ones(coil_images.shape[1:], dtype=torch.bool))
        maps = aligned(lowres_maps(everything.acs(fftc(coil_images)[None]))[0], reference.conj())
    return torch.polar(rss(coil_images), (normalise_maps(maps).conj() * coil_images).sum(0).angle()).numpy()
