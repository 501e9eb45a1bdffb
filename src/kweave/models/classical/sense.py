"""CG-SENSE, regularised by the ACS's own low-resolution image."""

import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.classical.config import Regularisation
from kweave.problem import UNFOLDING, Problem

_AIR = 0.03  # the variance where the low-resolution image is dark, as a share of that where it is brightest
_MAP_ERROR = 1.0  # Maps from n ACS lines are taken to miss this much of the detail, over n.


class CgSense(Reconstructor):
    """Minimises `|A x - y|^2 + lambda |x - m|^2 / v`, where `m` is the low-resolution image and `v ~ |m|`.

    So what is aliased goes to where there is tissue, and a second set of maps stays quiet in air. Lambda is
    the noise's power over that of the samples outside the ACS, which makes this a Wiener filter.

    References:
        Pruessmann et al. 1999, "SENSE: sensitivity encoding for fast MRI".
        Lin et al. 2004, "Parallel imaging reconstruction using automatic regularization".
    """

    needs = UNFOLDING

    def __init__(self, config: Regularisation) -> None:
        super().__init__()
        self.config = config

    def solve(self, problem: Problem) -> Tensor:
        sense, samples = problem.operator, problem.samples
        if samples.shape[1] == 1:  # There is nothing to unfold with.
            return problem.sampling.adjoint(samples)
        prior = sense.combine(problem.sampling.acs(samples).coil_images())
        variance = prior.abs() + _AIR * prior.abs().amax((1, 2, 3), keepdim=True) + 1e-12
        variance = variance / variance[:, :1].mean((2, 3), keepdim=True)
        weight = _wiener_weight(problem, prior) if self.config.weight is None else self.config.weight
        return sense.expand(sense.fit(prior, problem.zero_filled, weight, 50, variance * (1 + 1j)))


def _wiener_weight(problem: Problem, prior: Tensor) -> Tensor:
    sense, samples = problem.operator, problem.samples
    outer = problem.sampling.outside_acs()
    power = (samples.real**2 + samples.imag**2).sum(1, keepdim=True)
    detail = (power * outer).sum((2, 3), keepdim=True) / outer.sum((2, 3), keepdim=True).clamp_min(1)
    # The misfit counts the maps' errors as noise, but needs samples to spare.
    misfit = sense.noise_variance(sense.fit(prior, problem.zero_filled, 1e-3, steps=15), samples)
    missed = _MAP_ERROR / detail.new_tensor(problem.acs.widths).clamp_min(1).view_as(detail)
    noise = misfit.minimum(problem.noise**2 + missed**2 * detail)
    return torch.where(detail > 0, noise / detail, 1).clamp(1e-6, 1e3)
