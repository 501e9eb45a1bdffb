"""Spending a step's budget on points or on whole lines. Nothing here waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from kweave.sampling.draws import TAKEN, draw, log_probabilities
from kweave.sampling.patterns import centre_out, offsets


class Choice(NamedTuple):
    """The order `(batch, side, side)` after a step, and the log-probability `(batch,)` of that step."""

    order: Tensor
    log_probability: Tensor


def take_points(logits: Tensor, order: Tensor, held: int, total: int, explore: bool, exact: bool) -> Choice:
    """Grow each mask from `held` points to `total`."""
    logits = logits.masked_fill(order < held, TAKEN).flatten(1)
    picks = draw(logits, total - held, explore)
    places = torch.arange(held, total, device=order.device).expand_as(picks)
    order = order.flatten(1).scatter(1, picks, places).view(order.shape)
    return Choice(order, log_probabilities(logits, picks, exact).sum(1))


def take_rows(logits: Tensor, order: Tensor, total: int, fill: bool, explore: bool, exact: bool) -> Choice:
    """Complete the best rows for as long as each mask stays within `total` points.

    Args:
        fill: spend what is left on the middle of one more row, which makes the budget exact.
    """
    side = order.shape[-1]
    free = order == side * side
    costs = free.sum(2)
    scores = ((logits * free).sum(2) / costs.clamp_min(1)).masked_fill(costs == 0, TAKEN)
    picks = draw(scores, side, explore)
    cost = costs.gather(1, picks)
    after = cost.cumsum(1) + (~free).sum((1, 2))[:, None]
    before = after - cost
    bought = (cost > 0) & (before < total if fill else after <= total)

    outwards = centre_out(offsets(side, order.device)[1][0]).argsort()
    within_row = free[..., outwards].cumsum(2)[..., outwards.argsort()] - 1
    first_place = torch.empty_like(before).scatter(1, picks, torch.where(bought, before, total))
    places = first_place[..., None] + within_row
    order = torch.where(free & (places < total), places, order)

    # The first row that does not fit ends the step, so its draw is part of the action.
    decisive = (cost > 0) & (before < total) & bought.any(1, keepdim=True)
    return Choice(order, torch.where(decisive, log_probabilities(scores, picks, exact), 0).sum(1))
