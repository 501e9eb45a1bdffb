"""The self-check: a network must predict samples that it was not shown, or a safer method takes over."""

import numpy as np
import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.classical import CompressedSensing
from kweave.physics.coverage import hold_back
from kweave.physics.fft import fftc, ifftc

LIMIT = 0.95
"""The highest score that passes. A score is the error on the hidden samples over their energy, so
zero-filling scores 1."""


def checked(
    model: Reconstructor, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None
) -> tuple[Tensor, float | None, str | None]:
    """Reconstruct one slice `(1, coil, H, W)` with the first of the model, `cs` and zero-filling to pass.

    Returns the coil images, the model's score, and the name of the method that replaced it, if one did.
    There is no score if nothing outside the centre can be hidden.
    """
    parts = hold_back(mask[0, 0].cpu().numpy(), np.random.default_rng(0))
    kept, hidden = (torch.from_numpy(part).to(mask.device) for part in parts)
    answer = kspace[0][:, hidden].to(torch.complex128)
    if not answer.any():
        return model.coil_images(kspace, mask, maps, calibration), None, None

    def score(predicted: Tensor) -> float:
        return float((fftc(predicted)[:, hidden] - answer).abs().square().sum() / answer.abs().square().sum())

    # One call serves the result and the test, which then share their coil maps.
    both = torch.stack([mask[0], kept[None]])
    twice = [None if x is None else x.expand(2, -1, -1, -1) for x in (maps, calibration)]
    result, predicted = model.coil_images(kspace.expand(2, -1, -1, -1), both, *twice)
    model_score = score(predicted)
    if model_score <= LIMIT and result.isfinite().all():
        return result[None], model_score, None
    fallback = CompressedSensing()
    if score(fallback.coil_images(kspace, kept, maps, calibration)[0]) <= LIMIT:
        return fallback.coil_images(kspace, mask, maps, calibration), model_score, "cs"
    return ifftc(kspace), model_score, "zero-filled"
