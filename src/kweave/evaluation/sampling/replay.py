"""Replay a sampler on a fully sampled scan, and write down what it asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from kweave.acquisition import Image, Scan
from kweave.atomic import replacing
from kweave.data.labelled import single_channel
from kweave.data.labels import LABELS
from kweave.errors import concerning
from kweave.evaluation.report import chart, colour
from kweave.evaluation.spreadsheet import write_csv
from kweave.io.formats import npy
from kweave.physics.fft import ifftc, resize_centred
from kweave.sampling.sampler import Sampler
from kweave.sampling.stepwise import Acquisition

MASKS, STEPS, PROBABILITIES, PICTURE = "masks.npy", "steps.npy", "probabilities.csv", "acquisition.png"
N_PANELS = 5


@dataclass(frozen=True)
class Replay:
    """One slice's acquisition."""

    index: int
    steps: NDArray[np.int16]
    """(H, W): the step that took each point, or -1."""
    history: Sequence[tuple[int, int, dict[str, float]]]
    """After each step that took anything: its number, the samples so far, and the probabilities."""

    @property
    def probabilities(self) -> dict[str, float]:
        return self.history[-1][2]


def replay(
    scan: Scan, index: int, sampler: Sampler, rate: float | None = None, stop_early: bool = False
) -> Replay:
    """Answer an `Acquisition` from one slice of a scan."""
    kspace = single_channel(scan, index, sampler.seen.size, sampler.seen.source).kspace[0]
    with concerning(scan.path):
        acquisition = Acquisition(sampler, kspace.shape, rate, stop_early)
    steps, history = np.full(kspace.shape, -1, np.int16), []
    while not acquisition.done:
        y, x = acquisition.ask().T
        acquisition.tell(kspace[y, x])
        steps[y, x] = acquisition.step
        history.append((acquisition.step, int(acquisition.mask.sum()), acquisition.probabilities))
    return Replay(index, steps, history)


def write_replays(replays: Sequence[Replay], scan: Scan, sampler: Sampler, folder: Path) -> None:
    """Write the masks, the probabilities of each step, and a picture of the most suspicious slice."""
    steps = np.stack([each.steps for each in replays])
    rows = (
        [each.index, step, n_samples, round(each.steps.size / n_samples, 2), *map(found.get, LABELS)]
        for each in replays
        for step, n_samples, found in each.history
    )
    columns = ["slice", "step", "samples", "acceleration", "p_disease", "p_severity"]
    with replacing(folder / PICTURE) as picture, chart(12, 8) as figure:  # All four files, or none.
        npy.write(Image(steps >= 0), picture.with_name(MASKS))
        npy.write(Image(steps), picture.with_name(STEPS))
        write_csv(picture.with_name(PROBABILITIES), columns, rows)
        _draw(figure, replays, scan, sampler)
        figure.savefig(picture, dpi=100)


def _draw(figure: Figure, replays: Sequence[Replay], scan: Scan, sampler: Sampler) -> None:
    worst = max(replays, key=lambda each: each.probabilities["disease"])
    plane = single_channel(scan, worst.index, sampler.seen.size, sampler.seen.source)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 2)).flat
    above.suptitle(
        f"Slice {worst.index}, the likeliest to show disease: masks in the central "
        f"{sampler.window} x {sampler.window} of k-space, and zero-filled images"
    )
    moments = np.unique(np.linspace(0, len(worst.history) - 1, N_PANELS).round().astype(int))
    grid = above.subplots(2, len(moments) + 1)
    for axes in grid.flat:
        axes.set_axis_off()
    for (top, bottom), moment in zip(grid.T, moments, strict=False):
        step, n_samples, found = worst.history[moment]
        mask = (worst.steps >= 0) & (worst.steps <= step)
        top.imshow(resize_centred(mask, (sampler.window,) * 2), "gray", vmin=0, vmax=1)
        top.set_title(f"Step {step}, n = {n_samples:,}\n{mask.size / n_samples:,.0f}x", size=10)
        bottom.imshow(np.abs(ifftc(plane.kspace[0] * mask)), "gray", vmin=0, vmax=1)
        bottom.set_title(f"p(disease) {found['disease']:.2f}", size=10)
    grid[1, -1].imshow(plane.target, "gray")
    grid[1, -1].set_title("Fully sampled", size=10)
    for axes, label in zip(
        below.subplots(1, len(sampler.labels), squeeze=False)[0], sampler.labels, strict=True
    ):
        for each in replays:
            style = (
                {"color": colour(0), "lw": 2.5, "zorder": 3}
                if each is worst
                else {"color": "#b8c0cc", "lw": 1}
            )
            counts, found = zip(*((n, found[label]) for _, n, found in each.history), strict=True)
            axes.plot(counts, found, marker=".", **style)
        axes.set(xscale="log", xlabel="Samples, a line for each slice", ylabel=f"p({label})", ylim=(0, 1.02))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
