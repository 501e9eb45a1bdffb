"""AUC, balanced accuracy and image quality of the runs of samplers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kweave import metrics
from kweave.data.labelled import LabelledSlices
from kweave.data.labels import LABELS, UNGRADED, Row
from kweave.evaluation.bootstrap import Bootstrap, paired_bootstrap
from kweave.evaluation.sampling.runs import Run
from kweave.models.base import Reconstructor
from kweave.models.classical.zero_filled import ZeroFilled
from kweave.physics.fft import resize_centred
from kweave.progress import track
from kweave.recon.slices import Uncalibrated, reconstruct_slice


class Quality(NamedTuple):
    """Mean scores of the reconstructed slices, and the first of them."""

    psnr: float
    ssim: float
    image: NDArray[np.float32]


def diagnosis_scores(runs: Mapping[str, Run], rows: Sequence[Row]) -> dict[str, Bootstrap]:
    """For each label with both classes, scores under keys `("auc" or "accuracy", sampler, rate)`."""
    scores = {}
    for n, label in enumerate(LABELS):
        truth = np.array([getattr(row, label) for row in rows])
        known = truth != UNGRADED
        columns = {
            (name, rate): run.margins[known, r, n]
            for name, run in runs.items()
            if label in run.labels
            for r, rate in enumerate(run.rates)
        }
        if columns and len(set(truth[known])) == 2:
            patients = np.array([row.patient for row in rows])[known]
            scores[label] = paired_bootstrap(_Statistics(columns, truth[known] == 1), patients)
    return scores


class _Statistics:
    """Scores all columns on a resample at once. They are sorted here, and a resample only weights them."""

    def __init__(self, columns: Mapping[tuple[str, float], NDArray], positive: NDArray[np.bool_]) -> None:
        margins = np.stack(list(columns.values()))
        self.keys = [(score, *key) for score in ("auc", "accuracy") for key in columns]
        self.positive, self.right = positive, (margins > 0) == positive
        self.order = margins[:, ~positive].argsort(1)
        pairs = list(zip(np.sort(margins[:, ~positive]), margins[:, positive], strict=True))
        self.beaten = [np.stack([n.searchsorted(p, side) for n, p in pairs]) for side in ("left", "right")]

    def __call__(self, rows: NDArray[np.intp]) -> dict[Any, float] | None:
        weights = np.bincount(rows, minlength=len(self.positive))
        sick, well = weights[self.positive], weights[~self.positive]
        if not (sick.any() and well.any()):
            return None
        below = np.zeros((len(self.order), len(well) + 1))
        below[:, 1:] = well[self.order].cumsum(1)
        wins = sum(np.take_along_axis(below, beaten, 1) for beaten in self.beaten) @ sick
        accuracies = self.right @ (weights / np.where(self.positive, sick.sum(), well.sum())) / 2
        return dict(zip(self.keys, [*wins / (2 * sick.sum() * well.sum()), *accuracies], strict=True))


def image_quality(
    runs: Mapping[str, Run],
    slices: LabelledSlices,
    shown: Sequence[int],
    model: Reconstructor,
    device: torch.device,
) -> dict[tuple[str, float], Quality]:
    """Reconstruct the shown slices from each sampler's samples at each rate."""
    found: dict[tuple[str, float], list[Quality]] = {}
    for index in track(shown, "Reconstructing"):
        plane = slices.plane(slices.rows[index])
        if plane.target is None or not plane.target.any():
            continue
        for name, run in runs.items():
            for rate, mask in zip(run.rates, run.masks.get(index, ()), strict=False):
                mask = resize_centred(mask, plane.mask.shape)
                try:
                    image = reconstruct_slice(model, plane, mask, self_check=False, device=device).magnitude
                except Uncalibrated:  # Some rivals skip the centre, and must still be scored.
                    image = reconstruct_slice(ZeroFilled(), plane, mask).magnitude
                scores = metrics.psnr(plane.target, image), metrics.ssim(plane.target, image)
                earlier = found.setdefault((name, rate), [])
                earlier.append(Quality(*scores, earlier[0].image if earlier else image))
    return {
        key: Quality(fmean(q.psnr for q in qualities), fmean(q.ssim for q in qualities), qualities[0].image)
        for key, qualities in found.items()
    }
