"""The two ways to turn a scan into k-space and its truth. Their scores are not comparable.

`paper` rescales each magnitude slice to [0, 1] and takes its FFT. `raw` keeps the measured k-space.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.measurement import acceleration_of, plain_coil_images
from kweave.physics.fft import Array, fftc, ifftc, resize_centred, rss

Protocol = Literal["raw", "paper"]
DatasetName = Literal["fastmri", "cc359", "acdc", "prostate158", "m4raw"]


@dataclass(frozen=True)
class Preparation:
    """Which files and slices of a dataset are used, and at what size."""

    pattern: str = "*"
    key: str | None = None
    """The array to read, where a file has several."""
    axes: str | None = None
    domain: str | None = None
    contrast: str | None = None
    """Keep only the files with this `acquisition` attribute."""
    trim: int = 0
    """Slices dropped at each end."""
    middle: int | None = None
    """Slices kept about the middle."""
    size: int | None = None
    stretch: bool = False
    """Reach `size` by bilinear resizing instead of cropping or padding."""
    own_peak: bool = False
    """Keep the measured k-space under `paper`; the result is divided by its own maximum."""


PAPER: dict[DatasetName | None, Preparation] = {
    None: Preparation(),
    "fastmri": Preparation(
        key="reconstruction_rss",
        axes="slice,y,x",
        domain="image",
        contrast="CORPDFS_FBK",
        middle=20,
        size=320,
    ),
    "cc359": Preparation(trim=30, size=256),
    "acdc": Preparation("*_frame[0-9][0-9].nii*", size=128),
    "prostate158": Preparation("t2.nii*", size=224, stretch=True),
    "m4raw": Preparation("*_T1*", own_peak=True),
}
RAW = PAPER | {"fastmri": Preparation(), "cc359": Preparation(trim=30), "m4raw": Preparation("*_T1*")}


def prepare(scan: Scan, index: int, protocol: Protocol, preparation: Preparation) -> Slice:
    """One slice with its truth as `target`. An undersampled slice has none."""
    plane = scan[index]
    if not (scan.simulated or acceleration_of(plane, scan.matrix) == 1):
        return replace(plane, target=None)
    truth = _truth(plane, scan)
    if preparation.own_peak:
        return replace(plane, target=_rescaled(truth))
    if protocol == "paper":
        return from_image(_rescaled(_resized(truth, preparation)))
    if scan.simulated and preparation.size and not preparation.stretch:
        coils = resize_centred(ifftc(plane.kspace), (preparation.size,) * 2)
        return Slice(fftc(coils), np.ones(coils.shape[1:], bool), target=rss(coils))
    if scan.simulated and preparation.size:
        return from_image(_resized(truth, preparation))
    return replace(plane, target=truth)


def finish(magnitude: Array, shape: tuple[int, ...], own_peak: bool = False) -> Array:
    """Make a reconstruction `(..., H, W)` comparable with a truth of `shape`."""
    image = resize_centred(magnitude, shape[-2:])
    if not own_peak:
        return image
    peak = (np if isinstance(image, np.ndarray) else torch).amax(image, (-2, -1), keepdims=True)
    return image / (peak + (peak == 0))


def _truth(plane: Slice, scan: Scan) -> NDArray[np.float32]:
    """The stored target or the root-sum-of-squares, at the resolution that was measured."""
    if plane.target is not None and scan.grid in (None, scan.matrix):
        return plane.target
    sides = zip(scan.matrix, scan.grid or scan.matrix, scan.image_size, strict=True)
    shape = [round(measured * kept / grid) for measured, grid, kept in sides]
    return resize_centred(rss(plain_coil_images(plane, scan.matrix)).numpy(), shape)


def _resized(image: NDArray[np.float32], preparation: Preparation) -> NDArray[np.float32]:
    if preparation.size is None:
        return image
    shape = (preparation.size,) * 2
    if not preparation.stretch:
        return resize_centred(image, shape)
    stack = torch.from_numpy(image.copy())[None, None]
    return torch.nn.functional.interpolate(stack, shape, mode="bilinear")[0, 0].numpy()


def _rescaled(image: NDArray[np.float32]) -> NDArray[np.float32]:
    lowest, highest = image.min(), image.max()
    return (image - lowest) / (highest - lowest or 1)


def from_image(image: NDArray[np.float32]) -> Slice:
    """The fully sampled single-coil slice of a real image."""
    kspace = fftc(torch.from_numpy(image[None])).numpy()
    return Slice(kspace, np.ones(image.shape, bool), target=image)
