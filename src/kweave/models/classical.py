"""Reconstructions that need no training: zero-filling, SENSE and compressed sensing."""

import math

import numpy as np
import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.map_based import MapBased, noise_level
from kweave.physics.coverage import hold_back
from kweave.physics.encoding import Encoding
from kweave.physics.fft import ifftc, rss


class ZeroFilled(Reconstructor):
    """Leaves the missing samples at zero."""

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        return ifftc(kspace)


class Sense(MapBased):
    """Conjugate-gradient SENSE, with a Tikhonov weight that follows the noise."""

    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        encoding = Encoding(encoding.mask, _without_doubtful_set(encoding.maps, kspace))
        zero_filled = encoding.adjoint(kspace)
        rough = encoding.fit(zero_filled, zero_filled, 1e-3, steps=15)
        variance = encoding.noise_variance(rough, kspace).minimum(noise_level(kspace, encoding.mask) ** 2)
        return encoding.fit(zero_filled, zero_filled, (30 * variance).clamp_min(1e-4), steps=50)


def _without_doubtful_set(maps: Tensor, kspace: Tensor) -> Tensor:
    """With no prior to restrain it, a second set amplifies noise. It stays where it is certain, in tissue."""
    if maps.shape[1] == 1:
        return maps
    y, x = (torch.arange(size, device=kspace.device) - size // 2 for size in kspace.shape[-2:])
    blurred = rss(ifftc(kspace * torch.exp(-(y[:, None] ** 2 + x**2) / 32)))
    is_tissue = blurred > 0.15 * blurred.amax((1, 2), keepdim=True)
    kept = (10 * rss(maps[:, 1]) - 8.5).clamp(0, 1) * is_tissue
    return torch.stack([maps[:, 0], maps[:, 1] * kept[:, None]], 1)


class CompressedSensing(MapBased):
    """ESPIRiT with total variation, and a penalty on the imaginary part where samples are scarce.

    Both weights are those that best predict a held-back quarter of the outer samples.
    """

    @torch.no_grad()
    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        samples = zip(encoding.mask.split(1), encoding.maps.split(1), kspace.split(1), strict=True)
        return torch.cat([_cross_validated(Encoding(mask, maps), one) for mask, maps, one in samples])


_IMAGINARY_WEIGHTS = (0.03, 0.3)
_MOST_UNFOLDED = 5  # the highest rate that coils alone can be relied on to undo


def _cross_validated(encoding: Encoding, kspace: Tensor) -> Tensor:
    """Walk each weight from a warm start, and keep the one that best predicts the held-back samples."""
    split = hold_back(encoding.mask[0, 0].cpu().numpy(), np.random.default_rng(1))
    kept, hidden = (
        Encoding(torch.from_numpy(part).to(encoding.mask)[None, None], encoding.maps) for part in split
    )
    zero_filled, answer = kept.adjoint(kspace), kspace * hidden.mask
    heaviest = max(7e-3, 0.15 * float(noise_level(kspace, encoding.mask)))
    image, weights, least_error = zero_filled, (heaviest, 0.0), math.inf

    def improves(candidate: tuple[float, float]) -> bool:
        nonlocal image, weights, least_error
        trial = _total_variation(kept, zero_filled, image, *candidate, steps=20)
        error = float(torch.view_as_real(hidden.forward(trial) - answer).square().sum())
        # A later candidate has had more steps, so a slight lead says nothing.
        if better := error < 0.985 * least_error:
            image, weights, least_error = trial, candidate, error
        return better

    # The error is nearly flat at high rates, so one step uphill does not end this walk.
    for power in range(4):
        improves((heaviest / 3**power, 0.0))
    # Where the coils can undo the aliasing, this penalty helps the thinned problem but not the real one.
    if encoding.mask.float().mean() * min(kspace.shape[1], _MOST_UNFOLDED) < 1:
        all(improves((weights[0], weight)) for weight in _IMAGINARY_WEIGHTS)
    return _total_variation(encoding, encoding.adjoint(kspace), image, *weights, steps=60)


def _total_variation(
    encoding: Encoding, zero_filled: Tensor, start: Tensor, weight: float, imaginary_weight: float, steps: int
) -> Tensor:
    """FISTA on `|A x - y|^2 / 2 + weight TV(x) + imaginary_weight |Im x|^2 / 2`.

    The proximal step of TV is two projected-gradient steps on its dual, which is kept between iterations.
    """
    image = ahead = start
    dual = start.new_zeros((2, *start.shape))  # along rows and along columns
    pull = torch.zeros_like(start)
    for step in range(steps):
        target = ahead - encoding.normal(ahead) + zero_filled
        target.imag[:, 0].div_(1 + imaginary_weight)
        for _ in range(2):
            guess = target - pull
            dual += torch.stack([guess.roll(-1, axis) - guess for axis in (-2, -1)]) / 8
            length = (dual.real**2 + dual.imag**2).sum(0).sqrt_()
            dual *= weight / length.clamp_min_(weight)
            pull = dual[0].roll(1, -2) - dual[0] + dual[1].roll(1, -1) - dual[1]
        image, previous = target - pull, image
        ahead = image + (image - previous) * (step / (step + 3))
    return image
