"""The self-check: a network must predict samples that it was not shown, or a safer method takes over."""

import math

import numpy as np
import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.classical import CompressedSensing
from kweave.models.map_based import MapBased, estimate_maps
from kweave.physics.coverage import coverage, hold_back
from kweave.physics.fft import fftc, ifftc
from kweave.physics.masks import Mask

LIMIT = 1.0
"""The highest score that passes. A score is the error on the hidden samples over their energy, so
zero-filling scores 1."""
_FALLBACK_LIMIT = 0.8  # A scan that defeats the network is odd, so `cs` must win clearly.
# From fewer central lines the maps and the phase are guesses, which a good score does not reveal.
_NETWORK_CENTRE, _FALLBACK_CENTRE = 4, 8


def checked(
    model: Reconstructor, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None
) -> tuple[Tensor, float | None, str | None]:
    """Reconstruct one slice `(1, coil, H, W)` with the first of the model, `cs` and zero-filling to pass.

    Returns the coil images, the model's score, and the name of the method that replaced it, if one did.
    There is no score if nothing can be hidden.
    """
    taken = mask[0, 0].cpu().numpy()
    parts = hold_back(taken, np.random.default_rng(0))
    kept, hidden = (torch.from_numpy(part).to(mask.device) for part in parts)
    answer = kspace[0][:, hidden].to(torch.complex128)
    if not answer.any():
        return model.coil_images(kspace, mask, maps, calibration), None, None

    centre = _central_lines(taken) if maps is None and calibration is None else math.inf
    uses_maps = isinstance(model, MapBased)
    if maps is None and uses_maps:
        maps = estimate_maps(kspace, mask, calibration)  # once, for every test and the result

    def score(method: Reconstructor) -> float:
        predicted = fftc(method.coil_images(kspace, kept, maps, calibration)[0])[:, hidden]
        return float((predicted - answer).abs().square().sum() / answer.abs().square().sum())

    model_score = score(model)
    if model_score <= LIMIT and (centre >= _NETWORK_CENTRE or not uses_maps):
        return model.coil_images(kspace, mask, maps, calibration), model_score, None
    if centre >= _FALLBACK_CENTRE and score(fallback := CompressedSensing()) <= _FALLBACK_LIMIT:
        return fallback.coil_images(kspace, mask, maps, calibration), model_score, "cs"
    return ifftc(kspace), model_score, "zero-filled"


def _central_lines(mask: Mask) -> float:
    """The width of the fully sampled centre. On a side under 128, a line counts for up to two."""
    sides = zip(coverage(mask).calibration, mask.shape, strict=True)
    return min(lines * 128 / min(max(size, 64), 128) for lines, size in sides)
