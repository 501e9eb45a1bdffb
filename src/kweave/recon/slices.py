"""One slice, from what was measured to an image for every coil."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.acquisition import Slice
from kweave.errors import KweaveError
from kweave.measurement import (
    Pattern,
    acceleration_of,
    as_batch,
    plain_coil_images,
    sampling_of,
    undersampled,
)
from kweave.models.base import Reconstructor
from kweave.models.registry import build_model
from kweave.physics.coils import mix_coils, whitening
from kweave.physics.coverage import least_acs, scanned_region
from kweave.physics.fft import fftc, ifftc, largest_part, rss
from kweave.physics.masks import Mask
from kweave.prepare import prepare
from kweave.problem import UNFOLDING, Needs, Problem
from kweave.recon.selfcheck import Prepared, checked


@dataclass(frozen=True, eq=False)
class SliceResult:
    """A reconstructed slice, on the CPU, with the scan's own coils and units."""

    coil_images: Tensor
    """Complex `(coil, H, W)`."""
    is_plain: bool = False
    """Nothing was missing, so no model was involved."""
    score: float | None = None
    """The model's self-check score, if it was checked."""
    fallback: str | None = None
    """The method that made this slice instead, if the model failed its check."""

    @property
    def magnitude(self) -> NDArray[np.float32]:
        """The root-sum-of-squares, `(H, W)`."""
        return rss(self.coil_images).numpy()


class Uncalibrated(KweaveError):
    """A slice has too little ACS for its model."""


@torch.no_grad()
def reconstruct_slice(
    model: Reconstructor,
    plane: Slice,
    mask: Pattern | None = None,
    *,
    matrix: tuple[int, ...] | None = None,
    noise: NDArray[np.complex64] | None = None,
    maps: NDArray[np.complex64] | None = None,
    self_check: bool = True,
    device: torch.device | str = "cpu",
) -> SliceResult:
    """Reconstruct one slice.

    Args:
        model: in evaluation mode, on `device`.
        plane: what was measured.
        mask: keep only these of its samples, or simulate this trajectory.
        matrix: (H, W) of the image, if `plane` is not Cartesian.
        noise: the scan's noise samples `(coil, sample)`, for whitening.
        maps: coil maps `(set, coil, H, W)`, in place of estimated ones.
        self_check: test a learned model on held-back samples, and replace its image if it fails.
    """
    size = matrix or plane.mask.shape
    taken = undersampled(plane, mask)
    is_complete = (
        acceleration_of(plane, size) == 1
        if mask is None
        else taken.trajectory is plane.trajectory and np.array_equal(taken.mask, plane.mask)
    )
    if is_complete or not taken.kspace.any(where=taken.mask):
        return SliceResult(plain_coil_images(taken, size), is_plain=True)

    prepared = _preparer(taken, size, device, noise, maps)
    _require_acs(prepared(model.needs), model.needs)
    score, fallback = None, None
    if self_check and any(True for _ in model.parameters()):
        score, fallback = checked(model, prepared)
    if fallback:
        _require_acs(prepared(UNFOLDING))
    method = model if fallback is None else build_model(fallback)
    problem = prepared(method.needs)
    coil_images = problem.undo(method.solve(problem))[0].cpu()
    if not largest_part(coil_images).isfinite():
        raise KweaveError("the model gave NaN or infinite values; try another model, such as cs")

    if plane.trajectory is None and not (band := _band(plane.mask) if mask is None else plane.mask).all():
        coil_images = ifftc(fftc(coil_images).mul_(torch.tensor(band)), overwrite=True)
    return SliceResult(coil_images, False, score, fallback)


@torch.no_grad()
def slice_maps(
    plane: Slice, mask: Pattern | None, matrix: tuple[int, int], noise: NDArray[np.complex64] | None
) -> Tensor:
    """The ESPIRiT maps `(set, coil, H, W)` that a reconstruction of the slice uses, for its own coils."""
    problem = _preparer(undersampled(plane, mask), matrix, "cpu", noise)(UNFOLDING)
    if plane.kspace.any():
        _require_acs(problem)
    maps = mix_coils(problem.undo.unmixing, problem.operator.maps[0])
    maps = maps * rss(maps[0]).clamp_min(1e-12).reciprocal()
    return maps.mT if problem.undo.transposed else maps


def _preparer(
    plane: Slice,
    matrix: tuple[int, ...],
    device: torch.device | str,
    noise: NDArray[np.complex64] | None = None,
    maps: NDArray[np.complex64] | None = None,
) -> Prepared:
    """Prepares the slice once for each set of needs, however many methods and checks then use it."""
    sampling = sampling_of(plane, matrix, device)
    kspace = as_batch(plane.kspace, device)
    given, calibration, mixing = (
        None if x is None else as_batch(x, device) for x in (maps, plane.calibration, whitening(noise))
    )

    @cache
    def prepared(needs: Needs) -> Problem:
        return prepare(kspace, sampling, needs, given, calibration, mixing)

    return prepared


def _require_acs(problem: Problem, needs: Needs = UNFOLDING) -> None:
    if problem.is_calibrated:
        return
    lines, least = problem.acs.widths[0], least_acs(max(problem.sampling.shape))
    found = (
        "its fully sampled block (ACS) lies beside the centre of k-space"
        if problem.acs.is_enough
        else f"its fully sampled centre (ACS) has {lines} line(s), and at least {least} are needed"
    )
    remedy = (
        "one coil cannot undo that, so scan with a full centre"
        if problem.samples.shape[1] == 1
        else "give a reference scan with --calibration" + " or coil maps with --maps" * (not needs.acs)
    )
    raise Uncalibrated(
        f"the image would be aliased: {found}; {remedy}, or accept it with --model zero-filled"
    )


def _band(mask: Mask) -> Mask:
    """The part of k-space to fill. It has the side that partial Fourier left out, but no zero padding."""
    lines = []
    for run, size in zip(scanned_region(mask), mask.shape, strict=True):
        reach = max(size // 2 - run.start, run.stop - size // 2)
        lines.append(np.abs(np.arange(size) - size // 2) <= reach)
    return lines[0][:, None] & lines[1]
