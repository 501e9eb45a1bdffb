"""One slice, from what was measured to full k-space for every coil."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.acquisition import Slice
from kweave.errors import KweaveError
from kweave.models.base import Reconstructor
from kweave.models.map_based import MapBased, estimate_maps
from kweave.physics.coils import mix_coils, whitening
from kweave.physics.coverage import coverage, scanned_region
from kweave.physics.fft import fftc, ifftc, rss
from kweave.physics.masks import Mask
from kweave.recon.selfcheck import checked


@dataclass(frozen=True, eq=False)
class SliceResult:
    """A reconstructed slice, on the CPU, with the scan's own coils and units."""

    coil_images: Tensor
    """Complex `(coil, H, W)`."""
    score: float | None = None
    """The model's self-check score, if it was checked."""
    fallback: str | None = None
    """The method that made this slice instead, if the model failed its check."""

    @property
    def magnitude(self) -> NDArray[np.float32]:
        """The root-sum-of-squares, `(H, W)`."""
        return rss(self.coil_images).numpy()


@torch.no_grad()
def reconstruct_slice(
    model: Reconstructor,
    plane: Slice,
    mask: Mask | None = None,
    *,
    noise: NDArray[np.complex64] | None = None,
    maps: NDArray[np.complex64] | None = None,
    self_check: bool = True,
    device: torch.device | str = "cpu",
) -> SliceResult:
    """Reconstruct `plane`, keeping only the samples in `mask` if one is given.

    Args:
        model: in evaluation mode, on `device`.
        noise: the scan's noise samples `(coil, sample)`, for whitening.
        maps: coil maps `(coil, H, W)` or `(set, coil, H, W)`, in place of estimated ones.
        self_check: test a learned model on held-back samples, and replace its image if it fails.
    """
    taken = plane.mask if mask is None else mask & plane.mask
    kspace = torch.from_numpy(plane.kspace * taken)
    complete = coverage(taken).fully_sampled if mask is None else np.array_equal(taken, plane.mask)
    if complete or not kspace.any():
        return SliceResult(ifftc(kspace))

    if maps is not None and maps.ndim == 4 and not isinstance(model, MapBased):
        maps = maps[0]
    whiten = None
    if isinstance(model, MapBased) and noise is not None and noise.shape[1] > len(noise) > 1 and noise.any():
        whiten = whitening(torch.tensor(noise, device=device))
    kspace = mix_coils(whiten, kspace.to(device)[None])
    given, calibration = (
        None if array is None else mix_coils(whiten, torch.tensor(array[None], device=device))
        for array in (maps, plane.calibration)
    )
    inputs = (kspace, torch.from_numpy(taken.copy()).to(device)[None, None], given, calibration)
    if self_check and any(True for _ in model.parameters()):
        coil_images, score, fallback = checked(model, *inputs)
    else:
        coil_images, score, fallback = model.coil_images(*inputs), None, None
    if not coil_images.isfinite().all():
        raise KweaveError("the model gave NaN or infinite values; try another model, such as cs")

    coil_images = mix_coils(None if whiten is None else whiten.inverse(), coil_images)[0].cpu()
    band = _band(plane.mask) if mask is None else plane.mask
    if not band.all():
        coil_images = ifftc(fftc(coil_images) * torch.from_numpy(band.copy()))
    return SliceResult(coil_images, score, fallback)


def slice_maps(plane: Slice, mask: Mask | None = None) -> NDArray[np.complex64]:
    """The ESPIRiT maps `(coil, H, W)` of a slice, for its own coils."""
    taken = plane.mask if mask is None else mask & plane.mask
    calibration = None if plane.calibration is None else torch.tensor(plane.calibration[None])
    kspace = torch.from_numpy(plane.kspace * taken)[None]
    return estimate_maps(kspace, torch.tensor(taken)[None, None], calibration, 1)[0, 0].numpy()


def _band(mask: Mask) -> Mask:
    """The part of k-space to fill. It has the side that partial Fourier left out, but no zero padding."""
    lines = []
    for run, size in zip(scanned_region(mask), mask.shape, strict=True):
        reach = max(size // 2 - run.start, run.stop - size // 2)
        lines.append(np.abs(np.arange(size) - size // 2) <= reach)
    return lines[0][:, None] & lines[1]
