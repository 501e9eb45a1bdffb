"""What a sequence with no labels measured, from where each excitation's readouts lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import Refusal
from kweave.io.readouts.regridding import TOLERANCE
from kweave.io.readouts.table import COUNTERS, Choices, Kind, Rows, ranks_by, ranks_of


def mark_references(table: NDArray[Any], rows: Rows, shots: NDArray[np.intp], ky: NDArray[Any]) -> None:
    """Mark the navigators and the ACS shots of an EPI scan, in place. All arguments are for `rows`."""
    is_image = table["kind"][rows] == Kind.IMAGE
    rows, shots, ky = rows[is_image], shots[is_image], ky[is_image]
    trains = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(shots)) + 1)
    trains = [train for train in trains if len(np.unique(table["reversed"][rows[train]])) == 2]
    widest = max((np.ptp(ky[train]) for train in trains), default=0)
    if widest < TOLERANCE:
        return
    for train in trains:
        lines = ky[train]
        encoded = np.flatnonzero(np.abs(lines) >= TOLERANCE)
        lead = int(encoded[0]) if len(encoded) else len(train)
        # A train that starts at DC has its first line there.
        if len(encoded) > 1 and abs(2 * lines[lead] - lines[encoded[1]]) < TOLERANCE:
            lead -= 1
        if lead > 1:
            table["kind"][rows[train[:lead]]] = Kind.NAVIGATOR
        if len(encoded) and np.ptp(lines) < 0.6 * widest and lines.min() < 0 < lines.max():
            table["kind"][rows[train[lead * (lead > 1) :]]] = Kind.CALIBRATION


def number_images(
    table: NDArray[Any],
    rows: Rows,
    shots: NDArray[np.intp],
    paths: NDArray[Any],
    directed: NDArray[Any],
    choices: Choices,
) -> None:
    """Count echoes and repetitions that the counters do not, in place.

    A path that recurs within a shot is another echo, and one that recurs in another shot a repetition.

    Args:
        shots: `(row,)`, the excitation of each of `rows`.
        paths: `(row, n)`, whole numbers that are equal where readouts cover the same points.
        directed: likewise, but they may tell a spoke from its opposite.
    """
    for name, keys in (("echo", (shots, *paths.T)), ("repetition", tuple(directed.T))):
        images = ranks_by(table[rows], *COUNTERS, "average")
        places = ranks_of(images, *keys)
        counts = np.bincount(places)
        if counts.max() == 1:
            continue
        if np.median(counts) < 2:
            choices.add(f"{np.sum(counts > 1)} of its readouts were measured again, and count as averages")
            continue
        if counts.min() < counts.max():
            raise Refusal(
                f"its sequence measures some readouts {counts.max()} times and others {counts.min()}, so its "
                "images cannot be told apart; label them in the sequence (REP, ECO, SET or AVG)"
            )
        turn = np.argsort(np.argsort(places, kind="stable")) % counts[0]
        table[name][rows] = ranks_of(table[name][rows], turn)
        when = "within a shot" if name == "echo" else "in later shots"
        note = f"its sequence measures each readout {counts[0]} times {when}; they lie along the {name} axis"
        choices.add(note, **{f"{name}_from": "trajectory"})
