"""The results of comparing reconstructors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from kweave.evaluation.bootstrap import Interval, paired_bootstrap

METRICS = ("psnr", "ssim", "nmse")
BASELINE = "zero-filled"


@dataclass(frozen=True)
class Score:
    """One model on one volume."""

    model: str
    mask: str
    file: str
    psnr: float
    ssim: float
    nmse: float
    seconds: float
    """Without the self-check."""
    acceleration: float
    n_slices: int
    n_replaced: int
    """Slices that failed the self-check, and are a safer method's."""


@dataclass(frozen=True)
class Summary:
    """One model over all volumes. Each gap is a paired difference from `leader`, which has the best PSNR."""

    model: str
    mask: str
    acceleration: float
    psnr: Interval
    ssim: Interval
    nmse: Interval
    leader: str
    psnr_gap: Interval
    ssim_gap: Interval
    seconds_per_slice: float
    macs: int
    parameters: int
    n_replaced: int


@dataclass(frozen=True, eq=False)
class Case:
    """One slice, as every model saw it."""

    file: str
    index: int
    mask: NDArray[np.bool_]
    truth: NDArray[np.float32]
    peak: float
    """The range that its scores use."""
    images: Mapping[str, NDArray[np.float32]]
    psnr: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `evaluate` found."""

    data: str
    protocol: str
    device: str
    n_volumes: int
    n_slices: int
    shape: tuple[int, int, int]
    """(coil, H, W) of the slice on which MACs were counted."""
    notes: Sequence[str]
    """What a reader of the scores must know."""
    summaries: Sequence[Summary]
    """For each mask, the named models and then zero-filling."""
    scores: Sequence[Score] = field(repr=False)
    """Of the named models."""
    middle: Mapping[str, Case] = field(repr=False)
    """By mask."""
    worst: Mapping[tuple[str, str], Case] = field(repr=False)
    """By mask and model."""


def summarise(scores: Sequence[Score], costs: Mapping[str, tuple[int, int]]) -> list[Summary]:
    """Summarise one mask's scores, which list the same volumes in the same order for every model.

    Args:
        costs: each model's MACs and parameters.
    """
    runs = {model: [score for score in scores if score.model == model] for model in costs}
    keys = [(model, metric) for model in runs for metric in METRICS]
    table = np.array([[getattr(score, metric) for score in runs[model]] for model, metric in keys])
    means = paired_bootstrap(
        lambda rows: dict(zip(keys, table[:, rows].mean(1), strict=True)), np.arange(table.shape[1])
    )
    leader = max(runs, key=lambda model: np.nan_to_num(means.draws[model, "psnr"][0], nan=-np.inf))
    return [
        Summary(
            model=model,
            mask=run[0].mask,
            acceleration=float(np.mean([score.acceleration for score in run])),
            psnr=means.interval((model, "psnr")),
            ssim=means.interval((model, "ssim")),
            nmse=means.interval((model, "nmse")),
            leader=leader,
            psnr_gap=means.difference((model, "psnr"), (leader, "psnr")),
            ssim_gap=means.difference((model, "ssim"), (leader, "ssim")),
            seconds_per_slice=sum(score.seconds for score in run) / sum(score.n_slices for score in run),
            macs=costs[model][0],
            parameters=costs[model][1],
            n_replaced=sum(score.n_replaced for score in run),
        )
        for model, run in runs.items()
    ]
