"""Confidence intervals by paired bootstrap: whole groups are redrawn, the same ones for every method."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
MIN_GROUPS = 5
"""Fewer get no interval: even the whole range of four values misses their median one time in eight."""


class Interval(NamedTuple):
    """An estimate and its 95 % percentile interval, whose ends are NaN below `MIN_GROUPS` groups."""

    value: float
    low: float
    high: float

    @property
    def known(self) -> bool:
        return not math.isnan(self.low + self.high)

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Bootstrap:
    """Each statistic on the whole sample, followed by its value on every resample."""

    draws: Mapping[Any, NDArray[np.float64]]

    def interval(self, key: Hashable) -> Interval:
        return _interval(self.draws[key])

    def difference(self, key: Hashable, reference: Hashable) -> Interval:
        """`key - reference`. Pairing cancels what makes a group easy or hard for every method."""
        with np.errstate(invalid="ignore"):  # two perfect images have infinite PSNRs
            return _interval(self.draws[key] - self.draws[reference])


def paired_bootstrap(
    statistics: Callable[[NDArray[np.intp]], Mapping[Any, float] | None],
    groups: ArrayLike,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Bootstrap:
    """Resample `groups` with replacement, and compute `statistics` on the rows of each resample.

    Args:
        statistics: maps row indices to named values. None means that they are undefined on these rows,
            as an AUC is without both classes, and the resample is drawn again.
        groups: the volume or patient of each row. Rows of one group are correlated, so they move together.
    """
    codes = np.unique(np.asarray(groups), return_inverse=True)[1]
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    whole = statistics(np.arange(len(codes)))
    if whole is None:
        raise ValueError("the statistics are undefined on the whole sample")
    results, rng = [whole], np.random.default_rng(seed)
    while len(members) >= MIN_GROUPS and len(results) <= resamples:
        rows = np.concatenate([members[group] for group in rng.integers(len(members), size=len(members))])
        if (result := statistics(rows)) is not None:
            results.append(result)
    return Bootstrap({key: np.array([result[key] for result in results], np.float64) for key in whole})


def _interval(draws: NDArray[np.float64]) -> Interval:
    if len(draws) == 1:
        return Interval(float(draws[0]), math.nan, math.nan)
    # Taking the nearest draw, not interpolating, keeps infinite scores infinite.
    return Interval(float(draws[0]), *np.percentile(draws[1:], [2.5, 97.5], method="nearest").tolist())
