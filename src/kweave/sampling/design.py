"""A fixed order for the policy to start from, in closed form.

REINFORCE needs very many rollouts to learn the worth of single points. Under the view's Gaussian model of
the anatomy that worth can be computed: it is what a point adds to the squared signal-to-noise ratio with
which an ideal linear (Hotelling) observer detects a round lesion somewhere in the body.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from kweave.physics.fft import fftc, ifftc
from kweave.sampling.patterns import offsets
from kweave.sampling.view import View, as_vectors, parts_of

EXCHANGES = 2
"""Passes in which each point of the tightest budget may be swapped for a better one."""
SHARPNESS = 8.0
"""A point's logit falls by this times the log of its place, so draws reorder it by about an eighth."""
N_COMPONENTS = 128


def designed_logits(view: View, lesions: Tensor, initial: Tensor, budgets: list[int]) -> Tensor:
    """Logits `(side²,)` whose best points make good masks at each budget.

    Args:
        lesions: k-space `(n, side, side)` of the signals to detect.
        initial: the mask `(side, side)` that every acquisition starts with.
    """
    _, sizes, directions = torch.svd_lowrank(as_vectors(lesions), min(N_COMPONENTS, len(lesions)))
    signals, points = directions * sizes, initial.flatten().nonzero()[:, 0].tolist()
    n_fixed = len(points)
    while len(points) < max(budgets):
        points.append(_best_addition(view, signals, points))
        if len(points) == min(budgets):
            for place in [*range(n_fixed, len(points))] * EXCHANGES:
                points[place] = _best_addition(view, signals, points[:place] + points[place + 1 :])
    places = torch.full((initial.numel(),), len(points) * 2.0)
    places[points] = torch.arange(len(points)).float()
    return -SHARPNESS * places.log1p()


def round_lesions(kspace: Tensor, radius: float) -> Tensor:
    """K-space of one soft disk within the body of each slice `(n, side, side)`.

    Args:
        radius: as a share of the field of view. It varies by a third either way.
    """
    image, side = ifftc(kspace).abs(), kspace.shape[-1]
    body = (image > 0.6 * image.square().mean((1, 2), keepdim=True).sqrt()).float()
    reach = round(radius * side)
    inside = avg_pool2d(body, 2 * reach + 1, 1, reach) > 0.99
    centres = torch.multinomial(inside.flatten(1) + 1e-9, 1)[..., None]
    y, x = (axis - axis.flatten()[centres] + torch.rand(centres.shape) - 0.5 for axis in offsets(side))
    radii = radius * side * (2 + 2 * torch.rand(centres.shape)) / 3
    return fftc(torch.sigmoid(3 * (radii - torch.hypot(y, x))) * body)


def _best_addition(view: View, signals: Tensor, points: list[int]) -> int:
    """The point with most signal, relative to anatomy, in the part of it that `points` do not predict."""
    parts, factor = parts_of(torch.tensor(points)), view.factor
    lower = torch.linalg.cholesky(factor[parts] @ factor[parts].T + view.noise[parts].diag())
    known, seen = (torch.linalg.solve_triangular(lower, x[parts], upper=False) for x in (factor, signals))
    overlap = factor @ known.T
    variance = (factor.square().sum(1) - overlap.square().sum(1)).clamp_min(0) + view.noise
    gain = ((signals - overlap @ seen).square().sum(1) / variance).view(-1, 2).sum(1)
    gain[points] = -1
    return int(gain.argmax())
