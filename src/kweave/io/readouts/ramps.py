"""Ramp sampling: where an EPI readout's samples lie, from the timing of its gradient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import damaged
from kweave.io.readouts.calibration import split_calibration
from kweave.io.readouts.regridding import regrid
from kweave.io.readouts.table import Kind, Readouts, ranks_by


@dataclass(frozen=True)
class Lobe:
    """One lobe of the readout gradient, and the ADC within it. Times are in microseconds."""

    ramp_up: float
    flat_top: float
    ramp_down: float
    delay: float
    """From the start of the lobe to that of the ADC."""
    duration: float
    """Of the ADC."""
    is_sinusoidal: bool = False

    def positions(self, n_samples: int) -> NDArray[np.float64]:
        """Of a forward readout's samples. DC is at half the lobe's area, and the ADC spans `n_samples`."""
        corners = np.cumsum([0, self.ramp_up, self.flat_top, self.ramp_down])
        if (np.diff(corners) < 0).any() or not 0 < self.duration <= 1.05 * corners[-1] - self.delay:
            raise damaged("its EPI readout does not fit within its gradient")
        times = np.linspace(0, corners[-1], 2**13)
        gradient = np.interp((times[1:] + times[:-1]) / 2, corners, [0, 1, 1, 0])
        area = np.r_[0, np.cumsum(np.sin(np.pi / 2 * gradient) if self.is_sinusoidal else gradient)]
        k = np.interp(self.delay + np.linspace(0, self.duration, 2 * n_samples + 1), times, area)
        return np.asarray((k[1::2] - area[-1] / 2) * n_samples / (k[-1] - k[0]))


def regrid_ramps(readouts: Readouts, lobe: Lobe | None, off_centre_mm: NDArray[np.floating]) -> None:
    """Put the samples of an EPI scan on an even grid, in place.

    Args:
        lobe: None if the header describes none.
        off_centre_mm: `(row,)`, by which the receiver's frequency moved the image along the readout.
    """
    table, choices = readouts.table, readouts.choices
    if lobe is None:
        choices.add(
            "its header describes no ramp sampling; took the samples as evenly spaced", regridded=False
        )
        return
    if lobe.ramp_up <= lobe.delay <= lobe.ramp_up + lobe.flat_top - lobe.duration:
        return
    kinds = [Kind.IMAGE, Kind.NAVIGATOR]
    # A separate ACS scan whose lines run one way is a gradient echo, sampled on the flat top.
    separate = split_calibration(table, readouts.protocol.separate_calibration)[1]
    if len(separate) == 0 or table["reversed"][separate].any():
        kinds.append(Kind.CALIBRATION)
    n_samples = int(table["samples"][table["kind"] == Kind.IMAGE].max())
    rows = np.flatnonzero(np.isin(table["kind"], kinds) & (table["samples"] == n_samples))
    forward, names = lobe.positions(n_samples), ["reversed", "discard_first", "discard_last"]
    _, firsts, which = np.unique(ranks_by(table[rows], *names), return_index=True, return_inverse=True)
    shapes = [
        (-forward if is_reversed else forward)[first : n_samples - last]
        for is_reversed, first, last in table[names][rows[firsts]].tolist()
    ]
    field = readouts.protocol.extents[0].encoded_mm
    regrid(readouts, rows, shapes, which, off_centre_mm / field if field else None)
    choices.add("regridded the samples on the gradient's ramps, by the header's timing", regridded=True)
