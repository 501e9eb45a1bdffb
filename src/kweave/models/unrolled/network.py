"""The unrolled network behind the default model: any coil count, size and sampling."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import from_channels, to_channels
from kweave.models.hifi.moe import balance_loss
from kweave.models.unrolled.cascade import Cascade
from kweave.models.unrolled.config import MIRRORED_AXES, UnrolledConfig
from kweave.operators import Cartesian
from kweave.physics.fft import rss
from kweave.problem import UNFOLDING, Problem

_DOUBT_RANGE = 5.0  # the most that the log of a pixel's variance departs from 0


class Unrolled(Reconstructor):
    """Small CNNs alternate with CG-SENSE. Both the image and the features pass from cascade to cascade.

    Each solve minimises `|A x - y|^2 + lambda |x - prior|^2 / variance`, where the cascade before it gives
    the prior and its variance, and lambda is a learned power of the noise level.

    References:
        Aggarwal et al. 2019, "MoDL: model-based deep learning architecture for inverse problems".
    """

    def __init__(self, config: UnrolledConfig) -> None:
        super().__init__()
        self.config = config
        self.needs = replace(UNFOLDING, sets=1 + config.local_trust, real_image=not config.real)
        self.groups = nn.ModuleList(
            Cascade(config, config.unit_every > 0 and index % config.unit_every == 0)
            for index in range(config.groups)
        )
        # The log of each solve's trust in the network, as an offset and a slope on the log noise level.
        self.trust_offset = nn.Parameter(torch.full((config.groups + 1,), -2.5))
        self.trust_slope = nn.Parameter(torch.full((config.groups + 1,), 0.7))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def solve(self, problem: Problem) -> Tensor:
        config, sense, zero_filled, noise = self.config, problem.operator, problem.zero_filled, problem.noise
        has_coils = problem.samples.shape[1] > 1
        trust = torch.exp(self.trust_offset + self.trust_slope * torch.log(noise / 0.01)[..., None])
        second_set = rss(sense.maps[:, 1:]) if zero_filled.shape[1] > 1 else None

        def solved(prior: Tensor, variance: Tensor | None, index: int) -> Tensor:
            steps = config.solver_steps if has_coils or variance is not None else 1
            return sense.fit(prior, zero_filled, trust[..., index], steps, variance)

        def unrolled(axes: tuple[int, ...]) -> Tensor:
            prior, variance, features = zero_filled, None, (None, None)
            for index, cascade in enumerate(self.groups):
                image = solved(prior, variance, index)
                inputs = _inputs(image, prior, noise, second_set, config.local_trust)
                outputs, features = cascade(inputs.flip(axes) if axes else inputs, features)
                prior, variance = _prior(
                    image, (outputs.flip(axes) if axes else outputs).float(), config.real
                )
            return solved(prior, variance, -1)

        views = MIRRORED_AXES[: 1 if self.training else config.views]
        image = torch.stack([unrolled(axes) for axes in views]).mean(0)
        # Off the grid the extra steps cost a third more time, and gain 0.02 dB.
        if has_coils and not self.training and isinstance(problem.sampling, Cartesian):
            image = _converged_if_clean(problem, image)
        return sense.expand(image)

    def auxiliary_loss(self) -> Tensor | float:
        return balance_loss(self)


def _inputs(image: Tensor, prior: Tensor, noise: Tensor, second_set: Tensor | None, both: bool) -> Tensor:
    """A cascade's channels. What data consistency last changed shows where the network was wrong."""
    first = image[:, :1]
    channels = [to_channels(first), 4 * to_channels(first - prior[:, :1]), 4 * noise.expand(first.shape)]
    if second_set is not None:
        channels += [4 * to_channels(image[:, 1:]), second_set / 4]
    elif both:
        channels.append(noise.new_zeros(len(first), 3, *first.shape[2:]))
    return 4 * torch.cat(channels, 1)


def _prior(image: Tensor, outputs: Tensor, real: bool) -> tuple[Tensor, Tensor | None]:
    """What a cascade expects of the image, and the variance of that if it gives one."""
    change, *others = outputs.split(2, 1)
    prior = image[:, :1] + from_channels(change) / 16
    if not others:
        return prior.real + 0j if real else prior, None
    doubt = torch.exp(_DOUBT_RANGE * torch.tanh(torch.cat(others, 1)[:, : 1 + image.shape[1]] / _DOUBT_RANGE))
    if real:
        return prior.real + 0j, doubt[:, :1] + 0j
    variance = from_channels(doubt[:, :2])
    if image.shape[1] == 1:
        return prior, variance
    # The second set has an arbitrary phase, so its image is only scaled, and its two parts are alike.
    kept = torch.sigmoid(others[1][:, 1:] + 1) * image[:, 1:]
    return torch.cat([prior, kept], 1), torch.cat([variance, doubt[:, 2:] * (0.3 + 0.3j)], 1)


def _converged_if_clean(problem: Problem, image: Tensor) -> Tensor:
    """Finish the solve where the coils determine the image far better than the network's few steps did."""
    sense, samples = problem.operator, problem.samples
    probe = sense.fit(image, problem.zero_filled, 1e-4, steps=4)
    clean = sense.noise_variance(probe, samples) < sense.misfit(image, samples)
    return torch.where(clean, problem.refined(image, steps=50), image) if clean.any() else image
