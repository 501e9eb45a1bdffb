"""Which samples make up each step, and the loader that fetches them.

A sample depends only on its `Draw`, never on a worker, a process or what came before it. That is why
a run resumes exactly, and gives the same result on any number of processes.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from kweave.errors import KweaveError

Batch = dict[str, Any]
"""Samples of one shape: tensors stacked on a new first axis, and the list of their `name`s."""

_SAMPLING = ("trajectory", "matrix", "mask")  # One NUFFT serves a whole batch.
_ORDER, _SAMPLE, _STEP, _VALIDATION = range(4)


class Draw(NamedTuple):
    """One use of one sample. Validation draws are alike in every epoch and every run."""

    index: int  # type: ignore[assignment]
    epoch: int = 0
    step: int = 0
    seed: int | None = None
    """The run's seed, or None for validation."""

    def rng(self) -> np.random.Generator:
        """Random numbers of this sample in this epoch."""
        return self._rng(_SAMPLE, self.epoch, self.index)

    def step_rng(self) -> np.random.Generator:
        """Random numbers that all samples of a step share, so that they can agree on a shape."""
        return self._rng(_STEP, self.step)

    def _rng(self, stream: int, *key: int) -> np.random.Generator:
        return np.random.default_rng(
            [_VALIDATION, stream, self.index] if self.seed is None else [stream, self.seed, *key]
        )


class Samples(Protocol):
    """A dataset. A sample is a dict of arrays and numbers, with a `name` for error messages."""

    def __len__(self) -> int: ...

    def __getitem__(self, draw: Draw, /) -> Mapping[str, Any]: ...


def training_draws(n_samples: int, batch_size: int, seed: int, first_step: int = 0) -> Iterator[list[Draw]]:
    """The draws of each step, without end. Batches run across epochs, so all are full and none is dropped."""
    shuffled_epoch, order = None, np.arange(0)
    for step in itertools.count(first_step):
        draws = []
        for position in range(step * batch_size, (step + 1) * batch_size):
            epoch, place = divmod(position, n_samples)
            if epoch != shuffled_epoch:
                shuffled_epoch = epoch
                order = np.random.default_rng([_ORDER, seed, epoch]).permutation(n_samples)
            draws.append(Draw(int(order[place]), epoch, step, seed))
        yield draws


def chunks(draws: Sequence[Draw], size: int) -> list[Sequence[Draw]]:
    """Consecutive runs of `size` draws; the last may be shorter."""
    return [draws[start : start + size] for start in range(0, len(draws), size)]


def load(
    samples: Samples, requests: Iterable[Sequence[Draw]], workers: int = 0, pin: bool = False
) -> Iterator[list[Batch] | KweaveError]:
    """For each request, its samples stacked by shape, or the error that reading them raised.

    Errors come back as values, so that they keep their one line and all processes can stop together.
    """
    fetcher: Any = _Fetcher(samples)
    if not workers:
        return (fetcher[draws] for draws in requests)
    loader = DataLoader(
        fetcher,
        batch_size=None,
        sampler=requests,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=pin,
        generator=torch.Generator(),
    )
    return iter(loader)


class _Fetcher:
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __getitem__(self, draws: Sequence[Draw]) -> list[Batch] | KweaveError:
        groups = defaultdict(list)
        for draw in draws:
            try:
                sample = self.samples[draw]
            except KweaveError as error:
                return error
            shapes = tuple((key, np.shape(value)) for key, value in sample.items())
            shared = [sample[key].tobytes() for key in _SAMPLING] if "trajectory" in sample else []
            groups[shapes, *shared].append(sample)
        return [default_collate(group) for group in groups.values()]


def _unchanged(item: Any) -> Any:
    return item
