"""Sampling orders that need no training.

An order is an integer `(batch, side, side)` map of the centre of k-space that gives each point's place in
the acquisition, from 0. The mask with exactly `n` samples is `order < n`; a point never taken has `side²`.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from kweave.sampling.draws import gumbel

Pattern = Literal["disk", "half-disk", "uniform", "variable-density", "rows", "columns", "random-columns"]


def offsets(side: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Each point's distance from DC along y and along x."""
    axis = torch.arange(side, device=device) - side // 2
    return axis[:, None].expand(side, side), axis.expand(side, side)


def centre_out(offset: Tensor) -> Tensor:
    """Number the offsets 0, -1, 1, -2, 2, ... as 0, 1, 2, 3, 4, ..."""
    return 2 * offset.abs() - (offset < 0).long()


def ranks(priority: Tensor) -> Tensor:
    """The order that takes the lowest priority first, and ties by flat index."""
    return priority.flatten(1).argsort(stable=True).argsort().view(priority.shape)


def arrange(
    pattern: Pattern,
    side: int,
    initial: Pattern | None = None,
    n_initial: int = 1,
    batch: int = 1,
    device: torch.device | None = None,
) -> Tensor:
    """The order of a pattern: `batch` of them if it is random, else one.

    It begins with `n_initial` points of `initial`. The two disks ignore that, as they are their own centre.
    """
    y, x = offsets(side, device)
    radius, shape = (y * y + x * x).float().sqrt()[None], (batch, side, side)
    if pattern == "disk":
        return ranks(radius)
    if pattern == "half-disk":
        return ranks(radius + side * ((y < 0) | ((y == 0) & (x < 0))))
    if pattern == "uniform":
        priority = gumbel(shape, device)
    elif pattern == "variable-density":
        priority = 2 * (radius / math.sqrt(n_initial / math.pi)).log1p() - gumbel(shape, device)
    elif pattern == "random-columns":
        triangle = (side / 2 + 1 - x[0].abs()).log()
        priority = ranks(-triangle - gumbel((batch, 1, side), device)) * side + centre_out(y)
    else:
        across, along = (y, x) if pattern == "rows" else (x, y)
        priority = (centre_out(across) * side + centre_out(along))[None]
    order = ranks(priority)
    if initial in (None, pattern):
        return order
    first = arrange(initial, side, None, n_initial, batch, device)
    return ranks(torch.where(first < n_initial, first, order + n_initial))


def independent_samples(mask: Tensor, matrix: tuple[int, int]) -> Tensor:
    """How many of each mask's points remain when `k` and `-k` count as one, as they do for a real image."""
    (height, width), (y, x) = matrix, offsets(mask.shape[-1], mask.device)
    pair = torch.minimum(y % height * width + x % width, -y % height * width + -x % width)
    names, index = pair.flatten().unique(return_inverse=True)
    taken = mask.new_zeros((len(mask), len(names)), dtype=torch.long)
    return taken.index_add(1, index, mask.flatten(1).long()).count_nonzero(1)
