"""Compressed sensing: ESPIRiT with total variation."""

import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.classical.config import Regularisation
from kweave.operators import TotalVariation, fista
from kweave.problem import UNFOLDING, Problem

_HEAVIEST, _NOISE_SHARE = (
    7e-3,
    0.15,
)  # The search for lambda starts at the first, or at this share of the noise.
_IMAGINARY_RATIOS = (10, 60)  # mu over lambda


class CompressedSensing(Reconstructor):
    """Minimises `|A x - y|^2 / 2 + lambda TV(x) + mu |Im x|^2 / 2` by FISTA.

    Both weights are those that best predict some held-back samples. A lighter lambda, or a mu above 0,
    must win by two standard errors. With a given lambda, mu is 0.

    References:
        Lustig et al. 2007, "Sparse MRI: the application of compressed sensing for rapid MR imaging".
    """

    needs = UNFOLDING

    def __init__(self, config: Regularisation) -> None:
        super().__init__()
        self.config = config

    @torch.no_grad()
    def solve(self, problem: Problem) -> Tensor:
        if self.config.weight is not None:
            weight = torch.full_like(problem.noise, self.config.weight)
            return problem.operator.expand(_minimised(problem, problem.zero_filled, weight, 0, steps=100))
        start, weight, ratio, is_worthwhile = _cross_validated(problem)
        image = _minimised(problem, start, weight, ratio, steps=60)
        if problem.samples.shape[1] == 1:  # Only the penalty fills the gaps, so it must have shown its worth.
            image = torch.where(is_worthwhile, image, problem.zero_filled)
        return problem.operator.expand(image)


def _cross_validated(problem: Problem) -> tuple[Tensor, ...]:
    """Each sample's image, lambda and mu over lambda; and whether they predict better than zero-filling."""
    kept, hidden = problem.split(seed=1)

    def errors(coil_images: Tensor) -> Tensor:
        error = hidden.sampling.forward(coil_images) - hidden.samples
        return (error.real**2 + error.imag**2).sum(1, keepdim=True)

    def tried(start: Tensor, weight: Tensor, ratio: float) -> list[Tensor]:
        image = _minimised(kept, start, weight, ratio, steps=20)
        return [errors(kept.operator.expand(image)), image, weight, torch.full_like(weight, ratio)]

    def better(old: list[Tensor], new: list[Tensor]) -> list[Tensor]:
        wins = _is_lower(new[0], old[0])
        return [torch.where(wins, *pair) for pair in zip(new, old, strict=True)]

    best = trial = tried(kept.zero_filled, (_NOISE_SHARE * problem.noise).clamp_min(_HEAVIEST), 0)
    for _ in range(3):
        trial = tried(trial[1], trial[2] / 3, 0)
        best = better(best, trial)
    for ratio in _IMAGINARY_RATIOS:
        best = better(best, tried(best[1], best[2], ratio))
    return *best[1:], _is_lower(best[0], errors(kept.sampling.adjoint(kept.samples)))


def _is_lower(errors: Tensor, others: Tensor) -> Tensor:
    """Whether each sample's errors are lower than the others by two standard errors."""
    gains = others - errors
    return gains.sum((2, 3), keepdim=True) > 2 * torch.linalg.vector_norm(gains, dim=(2, 3), keepdim=True)


def _minimised(problem: Problem, start: Tensor, weight: Tensor, ratio: Tensor | float, steps: int) -> Tensor:
    sense, zero_filled = problem.operator, problem.zero_filled
    step = 1 / sense.norm_bound.clamp_min(1)
    variation, damping = TotalVariation((step * weight).clamp_min(1e-12)), 1 + step * weight * ratio

    def proximal(image: Tensor) -> Tensor:
        image.imag[:, :1].div_(damping)  # The second set has no phase to speak of.
        return variation(image)

    return fista(lambda image: sense.normal(image) - zero_filled, proximal, start, step, steps)
