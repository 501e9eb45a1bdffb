"""Where DC lies: as the headers say, unless a converter's guess is plainly against the samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.readouts.grids import Axes, Axis, Extent, fit_axis
from kweave.io.readouts.table import COUNTERS, Choices, Kind, Protocol, Rows, Source, ranks_by

_MOST_READOUTS = 512
_NEAR = 2  # The brightest sample of a correct scan can lie this far from DC.


def turn_forward(table: NDArray[Any], source: Source, choices: Choices) -> None:
    """Restate `centre` and the discards of every readout in the order of rising k, in place."""
    samples, centre, is_reversed = table["samples"], table["centre"], table["reversed"]
    centre[:] = np.where((centre > 0) & (centre < samples), centre, samples // 2)
    first, last = table["discard_first"][is_reversed], table["discard_last"][is_reversed]
    table["discard_first"][is_reversed], table["discard_last"][is_reversed] = last, first
    # Writers give a symmetric echo the centre N / 2 whichever way it runs.
    is_used = np.isin(table["kind"], (Kind.IMAGE, Kind.CALIBRATION))
    rows = np.flatnonzero(is_used & is_reversed & (centre != samples // 2))
    if len(rows) == 0:
        return
    size, stated = int(samples[rows[0]]), int(centre[rows[0]])
    alike = rows[(samples[rows] == size) & (centre[rows] == stated)]
    power = _power(source, alike[:: len(alike) // _MOST_READOUTS + 1]).sum(0)
    as_stored, as_turned = (
        power[abs(np.arange(size) - at) <= _NEAR].sum() for at in (stated, size - 1 - stated)
    )
    if as_turned > 4 * as_stored:
        note = "its reversed echoes peak where their centre sample would lie after reversal; taken so"
        choices.add(note, reversed_centre="after reversal")
    else:
        centre[rows] = samples[rows] - 1 - centre[rows]
        choices.reading["reversed_centre"] = "as stored"


def check_centre(
    table: NDArray[Any], image: Rows, source: Source, protocol: Protocol, axes: Axes, choices: Choices
) -> Protocol:
    """Move the centre of a partial Fourier axis to its signal, where the header's centre has next to none.

    philips_to_ismrmrd and ge_to_ismrmrd declare the middle of what was measured, even in a half scan.
    Only an axis with room on its final grid is moved, so the zero-filled magnitude stays as it is.

    Returns:
        `protocol` with the right centre. That of the readout is changed in `table`.
    """
    # The first echo of the middle slice: later echoes can drift from DC in an uneven field.
    slices = np.unique(table["slice"][image])
    image = image[table["slice"][image] == slices[len(slices) // 2]]
    image = image[ranks_by(table[image], *COUNTERS) == 0]
    centre = list(protocol.centre)
    for index, (name, other) in enumerate((("line", "partition"), ("partition", "line"))):
        axis, across = axes[1 + index], axes[2 - index]
        if np.ptp(table[name][image]) + 1 + 2 * _NEAR < axis.grid:
            wanted = centre[1 - index] or across.centre
            distance = abs(table[other][image] - wanted)
            rows = image[distance <= distance.min() + 1]
            places, ranks = np.unique(table[name][rows], return_inverse=True)
            power = np.bincount(ranks, _power(source, rows).sum(1)) / np.bincount(ranks)
            span = int(table[name][image].min()), int(table[name][image].max())
            found = _found(name, places, power, span, axis, protocol.extents[1 + index], choices)
            centre[index] = centre[index] if found is None else found

    size = int(table["samples"][image[0]])
    is_alike = (table["samples"] == size) & (table["centre"] == size // 2) & ~table["reversed"]
    if is_alike[image].all() and size + 2 * _NEAR < axes[0].grid:
        power = _power(source, image[:: len(image) // _MOST_READOUTS + 1]).sum(0)
        axis = replace(axes[0], shift=axes[0].size // 2 - size // 2)
        found = _found("sample", np.arange(size), power, (0, size - 1), axis, protocol.extents[0], choices)
        table["centre"][is_alike] = found or size // 2
    return replace(protocol, centre=(centre[0], centre[1]))


def _power(source: Source, rows: Rows) -> NDArray[np.float64]:
    """`(row, sample)`, summed over coils, with zeros after a short readout."""
    profiles = [np.square(np.abs(samples), dtype=np.float64).sum(0) for samples in source(rows)]
    power = np.zeros((len(profiles), max(map(len, profiles))))
    for target, profile in zip(power, profiles, strict=True):
        target[: len(profile)] = profile
    return power


def _found(
    name: str,
    places: NDArray[Any],
    power: NDArray[np.float64],
    span: tuple[int, int],
    axis: Axis,
    extent: Extent,
    choices: Choices,
) -> int | None:
    """The counter that holds DC, if the `power` at `places` plainly shows that `axis.centre` does not."""
    if len(places) < 8 or not np.isfinite(power).all() or _acs_centre(places, axis.centre) is not None:
        return None
    # A running median takes out spikes, and leaves the broad peak of an object.
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(power, 1), 3), axis=1)
    floor, top = np.median(smooth), int(smooth.argmax())
    start = max(top - 1, 0)
    peak = int(places[start + power[start : top + 2].argmax()])
    distance = abs(places - axis.centre)
    at_centre = smooth[distance == distance.min()].max()
    is_plain = smooth[top] > 2 * floor and at_centre - floor < 0.1 * (smooth[top] - floor)
    if not is_plain or abs(peak - axis.centre) < max(2 * _NEAR, axis.grid / 32):
        return None
    # A half scan runs to one edge of its matrix, which places DC better than the peak does, unless the
    # lines at that edge may have been skipped.
    first, last = span
    low, high = last + 1 - (extent.encoded + 1) // 2, first + extent.encoded // 2
    likely = _acs_centre(places, peak) or peak
    if len(places) <= last - first and low <= likely <= high:
        nearest = likely
    else:
        nearest = min(low, high, key=lambda at: abs(at - peak))
    found = nearest if abs(nearest - peak) <= _NEAR else peak
    fact = f"its header puts the centre of k-space at {name} {axis.centre}, and its signal peaks at {peak}"
    if not first < found < last or fit_axis(first, last, found, extent).grid > axis.grid:
        choices.add(f"{fact}; kept the header's, since the other does not fit the matrix")
        return None
    choices.add(f"{fact}; took {found}", **{f"centre_{name}_from": "samples"})
    return found


def _acs_centre(places: NDArray[Any], near: int) -> int | None:
    """The middle of an undersampled axis's block of adjacent lines, if it has one about `near`."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    middles = (int(run[len(run) // 2]) for run in runs if len(runs) > 2 and len(run) >= 6)
    return next((middle for middle in middles if abs(middle - near) <= _NEAR), None)
