"""Which samples of a bare array were measured."""

import numpy as np
from numpy.typing import NDArray

from kweave.physics.masks import Mask


def measured_mask(kspace: NDArray) -> Mask:
    """The `(H, W)` points of `(coil, H, W)` that were measured, judged by where it is zero."""
    nonzero = np.asarray(kspace.any(0))
    lines = np.outer(nonzero.any(1), nonzero.any(0))
    holes = np.count_nonzero(lines) - np.count_nonzero(nonzero)
    if holes <= 0.02 * np.count_nonzero(lines):
        return lines
    # Quantised noise lands on zero about as often as on each of the four steps next to it.
    magnitude = np.abs(kspace).max(0)[nonzero]
    return lines if holes <= np.count_nonzero(magnitude <= 1.01 * magnitude.min()) - 2 else nonzero
