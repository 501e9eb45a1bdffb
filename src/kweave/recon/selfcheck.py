"""The self-check: a network must predict samples that it was not shown, or a safer method takes over."""

import numpy as np
import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.classical import CompressedSensing
from kweave.models.map_based import MapBased, estimate_maps
from kweave.physics.coverage import coverage, hold_back
from kweave.physics.fft import fftc, ifftc

LIMIT = 1.0
"""The highest score that passes. A score is the error on the hidden samples over their energy, so
zero-filling scores 1."""
_FALLBACK_LIMIT = 0.8  # A scan that defeats the network is odd, so `cs` must win clearly.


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

    is_calibrated = True
    if maps is None and isinstance(model, MapBased):
        # With no centre the maps and the phase are guesses, which a good score does not reveal.
        is_calibrated = calibration is not None or min(coverage(taken).calibration) > 1
        maps = estimate_maps(kspace, mask, calibration)  # once, for every test and the result

    def score(method: Reconstructor) -> float:
        predicted = fftc(method.coil_images(kspace, kept, maps, calibration)[0])[:, hidden]
        return float((predicted - answer).abs().square().sum() / answer.abs().square().sum())

    model_score = score(model)
    if model_score <= LIMIT and is_calibrated:
        return model.coil_images(kspace, mask, maps, calibration), model_score, None
    if score(fallback := CompressedSensing()) <= _FALLBACK_LIMIT:
        return fallback.coil_images(kspace, mask, maps, calibration), model_score, "cs"
    return ifftc(kspace), model_score, "zero-filled"
