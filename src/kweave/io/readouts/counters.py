"""What a sequence's own counters mean: ISMRMRD's `idx.user`, and twix's `Ida` to `Ide`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.readouts.table import COUNTERS, Choices, Kind, ranks_by, ranks_of

_SHARED_LINES = 4  # Shots can share a line or two at the centre. Images share their ACS at least.


def split_sets(table: NDArray[Any], free: Mapping[str, NDArray[Any]], choices: Choices) -> None:
    """Renumber `table["set"]` so that images which only a free counter tells apart stay apart.

    Such a counter measures the same lines under each of its values. One that counts lines, shots or
    segments does not, and one that follows the averages adds nothing.

    Args:
        table: the readouts, changed in place.
        free: each counter's name and its `(row,)` values.
        choices: told which counters split images, and which vary within one.
    """
    is_image = table["kind"] == Kind.IMAGE
    varying = {name: values for name, values in free.items() if len(np.unique(values[is_image])) > 1}
    if not varying:
        return
    images = ranks_by(table, *COUNTERS)
    points = ranks_of(images, table["line"], table["partition"])
    parts = (is_image, is_image | (table["kind"] == Kind.CALIBRATION))
    splitting = [
        name
        for name, values in varying.items()
        if not _are_paired(values[is_image], table["average"][is_image])
        and any(_repeats_lines(images[part], points[part], values[part]) for part in parts)
    ]
    if splitting:
        # Count within each image, since a counter can run on from one slice to the next.
        pairs = ranks_of(images, *(free[name] for name in splitting))
        known, first = np.unique(pairs[is_image], return_index=True)
        within = np.searchsorted(known, pairs) - np.searchsorted(images[is_image][first], images)
        table["set"] = ranks_of(table["set"], within * np.isin(pairs, known))
        note = f"its images differ in the counter {' and '.join(splitting)}, and lie along the set axis"
        choices.add(note, set_counters=splitting)
    if others := [name for name in varying if name not in splitting]:
        choices.reading["ignored_counters"] = others
        repeats = ranks_by(table[is_image], *COUNTERS, "line", "partition", "average")
        if ranks_of(repeats, *(free[name][is_image] for name in others)).max() > repeats.max():
            choices.add(f"readouts of one line that differ only in {' and '.join(others)} were averaged")


def only_counts_readouts(rows: NDArray[Any]) -> bool:
    """Whether the line counter of these image readouts goes up by one each time, and no other moves."""
    others = ranks_by(rows, *COUNTERS, "partition", "average")
    return len(rows) > 1 and bool((np.diff(rows["line"]) == 1).all()) and not others.any()


def _are_paired(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(ranks_of(one, other).max() == ranks_of(one).max() == ranks_of(other).max())


def _repeats_lines(images: NDArray[Any], points: NDArray[Any], values: NDArray[Any]) -> bool:
    """Whether some image has several lines that were measured under every one of its several `values`."""

    def values_in(groups: NDArray[Any]) -> NDArray[np.intp]:
        first = np.unique(ranks_of(groups, values), return_index=True)[1]
        return np.bincount(groups[first])[groups]

    in_image = values_in(images)
    is_shared = (values_in(points) == in_image) & (in_image > 1)
    first = np.unique(points[is_shared], return_index=True)[1]
    return bool(np.bincount(images[is_shared][first]).max(initial=0) >= _SHARED_LINES)
