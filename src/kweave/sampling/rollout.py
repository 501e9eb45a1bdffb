"""Whole acquisitions of a batch, simulated on fully sampled k-space.

Every count is known from the schedule, so no step reads a value back from the device.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kweave.sampling.sampler import Reading, Sampler
from kweave.sampling.schedule import cosine_ramp


class Trajectory(NamedTuple):
    """How a batch was acquired."""

    order: Tensor
    """(batch, window, window); the mask with `n` samples is `order < n`."""
    margins: Tensor
    """(batch, steps + 1, labels): the classifiers' log-odds at the start and after each step."""


@torch.no_grad()
def rollout(
    sampler: Sampler, kspace: Tensor, counts: list[int] | None = None, until: float = math.inf
) -> Trajectory:
    """Acquire complex `(batch, window, window)` with the policy's best choices.

    Args:
        sampler: a trained one.
        kspace: the central window of centred k-space, whose side is `sampler.window`.
        counts: `sampler.counts(matrix)`, where `kspace` is the centre of a larger matrix.
        until: end as soon as every mask is sure to have this many samples.
    """
    counts = counts or sampler.counts((sampler.window, sampler.window))
    order = sampler.begin(len(kspace), counts[0])
    reading = sampler.read(kspace, order < counts[0], counts[0])
    margins = [reading.margins]
    for step in _steps(sampler, counts, until):
        if sampler.acts(counts, step):
            order = sampler.choose(reading, order, counts, step).order
            reading = sampler.read(kspace, order < counts[step], counts[step])
        margins.append(reading.margins)
    return Trajectory(order, torch.stack(margins, 1))


@torch.no_grad()
def margins_at(sampler: Sampler, kspace: Tensor, order: Tensor, budgets: Sequence[int]) -> Tensor:
    """The log-odds `(batch, budgets, labels)` from the first samples of any order."""
    return torch.stack([sampler.read(kspace, order < n, n).margins for n in budgets], 1)


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Each slice's weighted loss `(batch, labels)`. A label of -1 costs nothing.

    Args:
        weights: `(labels,)`, the weight of each label's class 1.
    """
    negative, positive = logits.log_softmax(-1).unbind(-1)
    return -(labels == 0).float() * negative - (labels == 1) * weights * positive


def blended(losses: Tensor, severity_share: float) -> Tensor:
    """One number for each slice from `(batch, labels)`. Without a severity classifier it is disease alone."""
    return torch.lerp(losses[:, 0], losses[:, -1], severity_share)


def advantages(rewards: Tensor) -> Tensor:
    """Rewards `(draws, batch)` less the mean of the slice's other draws, or else of the other slices."""
    axis = 0 if len(rewards) > 1 else 1
    n_others = rewards.shape[axis] - 1
    return rewards - (rewards.sum(axis, keepdim=True) - rewards) / max(n_others, 1)


def reinforce(
    sampler: Sampler,
    kspace: Tensor,
    labels: Tensor,
    weights: Tensor,
    counts: list[int],
    draws: int = 1,
    exact: bool = True,
    entropy: float = 0.0,
    until: float = math.inf,
) -> Iterator[Tensor]:
    """Acquire at random, and yield each step's REINFORCE loss `(batch,)`.

    Back-propagate each before asking for the next, and memory will not grow with the steps.

    Args:
        labels: `(batch, labels)`; `weights` as in `cross_entropy`.
        draws: tries for each slice and step. The acquisition goes on from the first.
        entropy: the weight of a reward for unlikely draws, which keeps the policy exploring.
    """
    batch = len(kspace)
    order = sampler.begin(batch, counts[0])
    reading = sampler.read(kspace, order < counts[0], counts[0])
    kspaces, all_labels = kspace.repeat(draws, 1, 1), labels.repeat(draws, 1)
    for step in _steps(sampler, counts, until):
        if not sampler.acts(counts, step):
            continue
        choice = sampler.choose(reading, order, counts, step, draws, exact)
        with torch.no_grad():
            tried = sampler.read(kspaces, choice.order < counts[step], counts[step])
            before = cross_entropy(reading.logits, labels, weights).repeat(draws, 1)
            gains = before - cross_entropy(tried.logits, all_labels, weights)
            rewards = blended(gains, cosine_ramp(step / sampler.config.steps)).view(draws, batch)
        log_probability = choice.log_probability.view(draws, batch)
        yield -(advantages(rewards - entropy * log_probability.detach()) * log_probability).mean(0)
        order, reading = choice.order[:batch], Reading(tried.logits[:batch], tried.features[:batch])


def _steps(sampler: Sampler, counts: list[int], until: float) -> list[int]:
    unspent = 0 if sampler.config.actions == "points" else sampler.window  # Less than a line is carried over.
    return [step for step in range(1, len(counts)) if counts[step - 1] - unspent < until]
