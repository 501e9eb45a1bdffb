"""Run every sampler on the same slices, at the same budgets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.data.batches import Draw, chunks, load
from kweave.data.labelled import LabelledSlices, matrix_of
from kweave.errors import KweaveError
from kweave.physics.fft import resize_centred
from kweave.progress import track
from kweave.sampling.patterns import Pattern, arrange, independent_samples, ranks
from kweave.sampling.rollout import rollout
from kweave.sampling.sampler import Sampler
from kweave.sampling.stopping import stopping_steps

LEARNED, EARLY, AVERAGE, FULL = "learned", "learned-early-stop", "learned-average", "full"
PIXELS_PER_BATCH = 2**20
MAX_BATCH = 64


@dataclass
class Run:
    """What one sampler did. Arrays are `(slice, rate, ...)`."""

    rates: Sequence[float]
    labels: Sequence[str]
    margins: NDArray[np.float64]
    """The log-odds of each label."""
    samples: NDArray[np.int64]
    """The points taken, and how many of them are independent."""
    visits: NDArray[np.int64] | int = 0
    """(rate, window, window): how many slices took each point."""
    masks: dict[int, NDArray[np.bool_]] = field(default_factory=dict)
    """(rate, window, window) for the slices that are shown."""

    def overlap(self) -> NDArray[np.float64]:
        """The mean share of a mask that another slice's mask also has, at each rate."""
        visits = np.asarray(self.visits, np.float64)
        return (visits * (visits - 1)).sum((1, 2)) / visits.sum((1, 2)) / (len(self.margins) - 1)


def fixed_rivals(sampler: Sampler) -> list[Pattern]:
    """The rivals that need no training."""
    lines: Pattern = "columns" if sampler.config.actions == "columns" else "rows"
    return ["disk", "half-disk", "variable-density", "uniform", lines]


class Contest:
    """Gives each sampler's `Run`. The fixed rivals are judged by the learned sampler's own classifiers.

    Args:
        shown: the slices whose masks are kept.
    """

    def __init__(
        self, slices: LabelledSlices, sampler: Sampler, rates: Sequence[float], shown: Sequence[int]
    ) -> None:
        self.slices, self.sampler, self.rates, self.shown = slices, sampler, rates, set(shown)
        self.runs: dict[str, Run] = {}

    @torch.no_grad()
    def run(self, rivals: Mapping[str, Sampler]) -> dict[str, Run]:
        sampler = self.sampler
        with torch.random.fork_rng():
            torch.manual_seed(0)
            for batch in self._batches("Sampling"):
                self._trained(LEARNED, sampler, batch)
                n_initial = sampler.counts(batch.matrix)[0]
                for pattern in fixed_rivals(sampler):
                    start = (sampler.config.initial, n_initial, len(batch.indices), batch.kspace.device)
                    self._score(pattern, sampler, batch, [arrange(pattern, sampler.window, *start)])
            visits = torch.tensor(self.runs[LEARNED].visits, device=sampler.stop_margin.device)
            for batch in self._batches("Comparing"):
                self._score(AVERAGE, sampler, batch, ranks(-visits)[:, None])
                # In this second pass, so that their draws do not change the random rivals' masks.
                for name, rival in rivals.items():
                    self._trained(name, rival, batch)
                self._full(batch)
        first = [name for name in (LEARNED, EARLY, AVERAGE) if name in self.runs]
        return {name: self.runs[name] for name in (*first, *self.runs)}

    def _batches(self, description: str) -> Iterator["_Batch"]:
        size = min(max(PIXELS_PER_BATCH // self.slices.side**2, 1), MAX_BATCH)
        requests = chunks([Draw(index) for index in range(len(self.slices))], size)
        for loaded in track(load(self.slices, requests), description, len(requests)):
            if isinstance(loaded, KweaveError):
                raise loaded
            for batch in loaded:
                kspace = batch["kspace"].to(self.sampler.stop_margin.device)
                yield _Batch(batch["index"].tolist(), kspace, matrix_of(batch))

    def _trained(self, name: str, sampler: Sampler, batch: "_Batch") -> None:
        counts, budgets = sampler.counts(batch.matrix), sampler.budgets(batch.matrix, self.rates)
        order, path = rollout(sampler, batch.window(sampler.window), counts)
        margins = self._score(name, sampler, batch, [order])
        if name == LEARNED and sampler.stop_margin.isfinite():
            steps = stopping_steps(path[..., 0].cpu().numpy(), float(sampler.stop_margin))
            at_stop = path[torch.arange(len(path)), steps][:, None]
            n_stop, limits = order.new_tensor(np.array(counts)[steps])[:, None], order.new_tensor(budgets)
            masks = order[:, None] < torch.minimum(n_stop, limits)[..., None, None]
            self._keep(
                EARLY, sampler, batch, masks, torch.where((n_stop < limits)[..., None], at_stop, margins)
            )

    def _score(
        self, name: str, sampler: Sampler, batch: "_Batch", orders: Sequence[Tensor] | Tensor
    ) -> Tensor:
        """Classify with one order for all rates, or one for each."""
        kspace, budgets = batch.window(sampler.window), sampler.budgets(batch.matrix, self.rates)
        masks = [orders[r % len(orders)] < n for r, n in enumerate(budgets)]
        margins = torch.stack(
            [sampler.read(kspace, m, n).margins for m, n in zip(masks, budgets, strict=True)], 1
        )
        self._keep(name, sampler, batch, torch.stack(masks, 1).expand(len(kspace), -1, -1, -1), margins)
        return margins

    def _full(self, batch: "_Batch") -> None:
        sampler, margins = self.sampler, []
        for label in sampler.labels:
            oracle = sampler.oracle(label)
            margins.append(oracle(oracle.view(batch.window(oracle.config.window))).diff())
        run = self._run(FULL, sampler, [1])
        run.margins[batch.indices, 0] = torch.cat(margins, 1).cpu().numpy()
        run.samples[batch.indices] = math.prod(batch.matrix)

    def _keep(self, name: str, sampler: Sampler, batch: "_Batch", masks: Tensor, margins: Tensor) -> None:
        run, masks = self._run(name, sampler, self.rates), masks.cpu()
        run.margins[batch.indices] = margins.cpu().numpy()
        run.samples[batch.indices] = taken = masks.sum((2, 3))[..., None].numpy()
        if self.slices.source == "magnitude":
            independent = independent_samples(masks.flatten(0, 1), batch.matrix)
            run.samples[batch.indices, :, 1:] = independent.view(taken.shape).numpy()
        run.visits = run.visits + masks.sum(0).numpy()
        run.masks |= {
            index: masks[n].numpy().copy() for n, index in enumerate(batch.indices) if index in self.shown
        }

    def _run(self, name: str, sampler: Sampler, rates: Sequence[float]) -> Run:
        if name not in self.runs:
            shape = (len(self.slices), len(rates))
            margins, samples = np.zeros((*shape, len(sampler.labels))), np.zeros((*shape, 2), np.int64)
            self.runs[name] = Run(rates, sampler.labels, margins, samples)
        return self.runs[name]


@dataclass
class _Batch:
    indices: list[int]
    kspace: Tensor
    matrix: tuple[int, int]

    def window(self, side: int) -> Tensor:
        return resize_centred(self.kspace, (side, side))
