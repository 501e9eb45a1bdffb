"""Which readouts belong to an image, and which only give it coil maps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import Refusal
from kweave.io.readouts.grids import Axes
from kweave.io.readouts.table import COUNTERS, Kind, Rows, ranks_by


def split_calibration(table: NDArray[Any], separate: bool) -> tuple[Rows, Rows]:
    """The rows of the image, and those of a separate calibration scan."""
    image, calibration = (np.flatnonzero(table["kind"] == kind) for kind in (Kind.IMAGE, Kind.CALIBRATION))
    if len(image) == 0:
        other = "with this as its --calibration" if len(calibration) else "not a noise or adjustment scan"
        raise Refusal(f"it holds no image readouts; pass the imaging scan, {other}")
    n_coils = table["coils"][image].max()
    if (table["coils"][image] != n_coils).any():
        raise Refusal("its image readouts differ in their number of coils; export each scan on its own")
    calibration = calibration[table["coils"][calibration] == n_coils]
    if len(calibration) and not separate:
        # Embedded lines fill the gaps between image lines. A scan of its own measures some of them again.
        both = np.r_[image, calibration]
        ids = ranks_by(table[both], *COUNTERS, "line", "partition")
        is_like = np.isin(table["samples"][calibration], table["samples"][image]).all()
        if is_like and not np.isin(ids[len(image) :], ids[: len(image)]).any():
            return np.sort(both), calibration[:0]
    return image, calibration


def centre_of_block(first: int, last: int, declared: int) -> int:
    """The line of an ACS that holds DC: the declared one, or its own middle if that lies far from it."""
    middle = (first + last + 1) // 2
    return middle if abs(middle - declared) > (last - first) // 4 else declared


def place_calibration(table: NDArray[Any], rows: Rows, places: NDArray[Any], axes: Axes) -> Rows:
    """Centre a calibration scan that counts its lines from 0, and return its rows that lie on the grid."""
    for column, axis in enumerate(axes[1:]):
        if len(rows):
            first, last = places[rows, column].min(), places[rows, column].max()
            places[rows, column] += axis.size // 2 - centre_of_block(first, last, axis.size // 2)
            rows = rows[(places[rows, column] >= 0) & (places[rows, column] < axis.size)]
    return rows


def separate_references(table: NDArray[Any], groups: list[Rows], calibration: Rows) -> list[Rows]:
    """For each image, the calibration rows with its counters, or else the first ones of its slice."""
    found: dict[tuple[int, ...], list[int]] = {}
    for row, key in zip(calibration, table[list(COUNTERS)][calibration].tolist(), strict=True):
        found.setdefault(key, []).append(row)
    exact = {key: np.array(rows) for key, rows in found.items()}
    by_slice = {key[-1]: rows for key, rows in sorted(exact.items(), reverse=True)}
    keys = (table[list(COUNTERS)][group[0]].item() for group in groups)
    return [exact.get(key, by_slice.get(key[-1], calibration[:0])) for key in keys]
