"""A side-by-side picture of the truth, zero-filling, a result and its error."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from kweave.atomic import replacing
from kweave.metrics import psnr

_ERROR_GAIN = 5


def write_comparison(path: Path, cases: Sequence[tuple[NDArray, NDArray, NDArray]]) -> None:
    """Write a PNG with a row for each `(truth, zero-filled, result)` of `(H, W)` magnitudes."""
    figure = Figure(figsize=(12, 3.3 * len(cases) + 0.2), facecolor="black", layout="constrained")
    for row, (truth, zero_filled, result) in zip(
        figure.subplots(len(cases), 4, squeeze=False), cases, strict=True
    ):
        white = np.quantile(truth, 0.999)
        panels = {
            "Fully sampled": (truth, "gray"),
            f"Zero-filled, {psnr(truth, zero_filled):.1f} dB": (zero_filled, "gray"),
            f"kweave, {psnr(truth, result):.1f} dB": (result, "gray"),
            f"Error, times {_ERROR_GAIN}": (_ERROR_GAIN * np.abs(result - truth), "inferno"),
        }
        for axes, (title, (image, colours)) in zip(row, panels.items(), strict=True):
            axes.imshow(image, cmap=colours, vmin=0, vmax=white)
            axes.set_title(title, color="white")
            axes.set_axis_off()
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)
