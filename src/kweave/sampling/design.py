"""A fixed order for the policy to start from, in closed form.

REINFORCE needs very many rollouts to learn the worth of single points. Under the view's Gaussian model
that worth can be computed: take the points that best predict the classifier's map of evidence.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kweave.sampling.classifier import Classifier
from kweave.sampling.view import View, as_vectors, parts_of

EXCHANGES = 2
"""Passes in which each point of the tightest budget may be swapped for a better one."""
SHARPNESS = 8.0
"""A point's logit falls by this times the log of its place, so draws reorder it by about an eighth."""


def designed_logits(classifier: Classifier, kspace: Tensor, initial: Tensor, budgets: list[int]) -> Tensor:
    """Logits `(side²,)` whose best points make good masks at each budget.

    Args:
        kspace: fully sampled training slices `(n, side, side)`.
        initial: the mask `(side, side)` that every acquisition starts with.
    """
    view, vectors = classifier.view, normalize(as_vectors(kspace))
    covariance = vectors.T @ evidence_maps(classifier, kspace) / len(kspace)
    # The factor's columns are orthogonal, so this is the regression of the maps on the latent variables.
    target = (view.factor.T @ covariance) / view.factor.square().sum(0).clamp_min(1e-12)[:, None]
    points = initial.flatten().nonzero()[:, 0].tolist()
    n_fixed = len(points)
    while len(points) < max(budgets):
        points.append(_best_addition(view, target, points))
        if len(points) == min(budgets):
            for place in [*range(n_fixed, len(points))] * EXCHANGES:
                points[place] = _best_addition(view, target, points[:place] + points[place + 1 :])
    places = torch.full((initial.numel(),), len(points) * 2.0)
    places[points] = torch.arange(len(points)).float()
    return -SHARPNESS * places.log1p()


def evidence_maps(classifier: Classifier, kspace: Tensor) -> Tensor:
    """Class activation maps `(n, positions)` of fully sampled slices, less their mean."""
    with torch.no_grad():
        maps = torch.cat([classifier.maps(classifier.view(part))[-1] for part in kspace.split(128)])
    probe = maps[:: max(len(maps) // 256, 1)].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(classifier.logits(probe).diff().sum(), probe)
    evidence = torch.einsum("nchw,c->nhw", maps, gradient.mean((0, 2, 3))).flatten(1)
    return evidence - evidence.mean(0)


def _best_addition(view: View, target: Tensor, points: list[int]) -> int:
    """The point whose measurement explains most of what `points` leave unknown about the target."""
    parts, factor = parts_of(torch.tensor(points)), view.factor
    lower = torch.linalg.cholesky(factor[parts] @ factor[parts].T + view.noise[parts].diag())
    known = torch.linalg.solve_triangular(lower, factor[parts], upper=False)
    overlap = factor @ known.T
    variance = (factor.square().sum(1) - overlap.square().sum(1)).clamp_min(0) + view.noise
    covariance = factor @ target - overlap @ (known @ target)
    gain = (covariance.square().sum(1) / variance).view(-1, 2).sum(1)
    gain[points] = -1
    return int(gain.argmax())
