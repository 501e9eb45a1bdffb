"""Whether an ISMRMRD file's header and stored trajectory describe Cartesian lines."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.ismrmrd_records import Records
from kweave.io.readouts.table import Choices, Kind, Rows, unsupported


def check_cartesian(
    table: NDArray[Any], records: Records, header: Header, encoding: str, choices: Choices
) -> None:
    """Refuse what a Cartesian FFT would get wrong, and mark in `table` the readouts that run backwards."""
    trajectory = header.text(f"{encoding}/trajectory").lower()
    kinds = (header.text(f"{encoding}/trajectoryDescription/identifier"), header.text("*/sequence_type"))
    words = re.findall("[a-z]+", " ".join(kinds).lower())
    if trajectory == "epi" or {"ep", "epi", "conventionalepi"} & set(words):
        raise unsupported("an EPI scan")
    if trajectory in ("radial", "goldenangle", "spiral"):
        raise unsupported(f"a non-Cartesian ({trajectory}) scan")
    bands = [header.parameter(".*multi_?band_?factor.*"), header.number(f"{encoding}//multiband_factor")]
    if any(band and band > 1 for band in bands):
        raise unsupported("a simultaneous multi-slice scan")

    rows = np.flatnonzero((table["kind"] == Kind.IMAGE) & (records.heads["trajectory_dimensions"] > 0))
    if len(rows) == 0:
        if trajectory not in ("cartesian", ""):
            raise unsupported("a non-Cartesian scan")
        return
    starts, steps = _straight_lines(records, rows)
    step = steps[0] * (-1 if table["reversed"][rows[0]] else 1)
    length = np.linalg.norm(step)
    if length == 0 and not steps.any():  # A stand-in of zeros.
        return
    is_backward = steps @ step < 0
    if np.abs(steps - np.outer(1 - 2 * is_backward, step)).max() > 0.05 * length:
        raise unsupported("a non-Cartesian scan (its stored trajectory is not a grid)")
    if (is_backward & ~table["reversed"][rows]).any():
        table["reversed"][rows] |= is_backward  # If they share an image with others, that is EPI.
        choices.add("its stored trajectory runs backwards in some images; reversed them", reversed_by="traj")

    offsets = starts @ [-step[1], step[0]] / length
    counters = np.stack([np.ones(len(rows)), table["line"][rows], table["partition"][rows]], 1)
    counters[:, 1:] -= counters[:, 1:].mean(0)
    fit = np.linalg.lstsq(counters, offsets, rcond=None)[0]
    if np.abs(offsets - counters @ fit).max() > max(0.25 * np.abs(fit[1:]).max(), 0.05 * length):
        is_epi = is_backward.any() and not is_backward.all()
        raise unsupported(
            "an EPI scan" if is_epi else "a scan whose line counter is not its stored trajectory"
        )


def _straight_lines(records: Records, rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The first point of each readout and its step, both `(row, 2)`. A third number can be a weight."""
    starts, steps = np.zeros((2, len(rows), 2))
    sizes = records.heads[["number_of_samples", "discard_pre", "discard_post"]][rows].tolist()
    for index, ((size, first, last), numbers) in enumerate(
        zip(sizes, records.field("traj", rows), strict=True)
    ):
        points = numbers.reshape(size, -1)[first : size - last, :2]
        step = (points[-1] - points[0]) / max(len(points) - 1, 1)
        if np.abs(np.diff(points, axis=0) - step).max(initial=0) > 0.05 * np.linalg.norm(step):
            raise unsupported("a non-Cartesian scan (its stored trajectory is not a grid)")
        starts[index, : len(step)], steps[index, : len(step)] = points[0], step
    return starts, steps
