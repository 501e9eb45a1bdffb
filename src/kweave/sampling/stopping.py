"""Stopping once the diagnosis is confident."""

import numpy as np
from numpy.typing import NDArray

from kweave.metrics import auc

TOLERANCE = 0.005
"""What stopping may cost in AUC and in balanced accuracy on the validation slices."""


def balanced_accuracy(labels: NDArray, margins: NDArray) -> float:
    """The mean of sensitivity and specificity at a probability of 0.5."""
    return float((margins[labels == 1] > 0).mean() + (margins[labels == 0] <= 0).mean()) / 2


def stopping_steps(margins: NDArray, threshold: float) -> NDArray[np.intp]:
    """For log-odds `(slices, steps)`, the first step at least `threshold` from zero, or else the last."""
    confident = np.abs(margins) >= threshold
    confident[:, -1] = True
    return confident.argmax(1)


def stopping_threshold(margins: NDArray, labels: NDArray) -> float:
    """The lowest threshold such that neither it nor any higher one does worse than never stopping."""
    scores, best = (auc, balanced_accuracy), np.inf
    floors = [score(labels, margins[:, -1]) - TOLERANCE for score in scores]
    for threshold in np.quantile(np.abs(margins), np.linspace(1, 0, 101)):
        stopped = margins[np.arange(len(margins)), stopping_steps(margins, threshold)]
        if any(score(labels, stopped) < floor for score, floor in zip(scores, floors, strict=True)):
            break
        best = threshold
    return float(best)
