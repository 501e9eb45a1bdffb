"""Readouts whose trajectory shows them to be the lines of a grid: their counters are taken from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.readouts.grids import Extent
from kweave.io.readouts.regridding import TOLERANCE, regrid
from kweave.io.readouts.shots import mark_references, number_images
from kweave.io.readouts.table import Kind, Points, Readouts

_MOST_SHAPES = 32


def as_lines(
    readouts: Readouts, points: Points, fields: Sequence[float], shots: NDArray[np.intp] | None = None
) -> bool:
    """Restate `readouts` as the lines of a Cartesian scan, if they are such.

    Args:
        points: in cycles per field of view.
        fields: that field of view along each of the points' axes, in millimetres, or 0 if unknown.
        shots: `(row,)`, the excitation of each readout, if its counters may lack echoes and repetitions.
    """
    table = readouts.table.copy()
    is_image = table["kind"] == Kind.IMAGE
    is_alike = (table["kind"] == Kind.NAVIGATOR) & np.isin(table["samples"], table["samples"][is_image])
    rows = np.flatnonzero(is_image | is_alike | (table["kind"] == Kind.CALIBRATION))
    along = int(np.ptp(next(points(np.flatnonzero(is_image)[:1])), axis=0).argmax())
    if (found := _parallel(points, rows, along)) is None:
        return False
    shapes, which, offsets = found
    across = [axis for axis in range(3) if axis != along]
    across.sort(key=lambda axis: np.ptp(offsets[is_image[rows], axis]) < TOLERANCE)
    table["reversed"][rows] = np.array([k[-1] < k[0] for k in shapes])[which]
    if shots is not None:
        mark_references(table, rows, shots[rows], offsets[:, across[0]])
    is_line, steps, centres = table["kind"][rows] != Kind.NAVIGATOR, [], []
    for name, axis in zip(("line", "partition"), across, strict=True):
        if (lattice := _lattice(offsets[is_line, axis])) is None:
            return False
        steps.append(lattice[0])
        centres.append(1 - int(lattice[1].min()))  # Counters start at 1: a centre of 0 is an unknown one.
        table[name][rows[is_line]] = lattice[1] + centres[-1]
    if shots is not None:
        image = np.flatnonzero(table["kind"] == Kind.IMAGE)
        lines = np.stack([table["line"][image], table["partition"][image]], 1)
        number_images(table, image, shots[image], lines, lines, readouts.choices)

    readouts.table[:] = table
    readouts.turn_axes((along, *across))
    step, offset = _readout_grid(shapes[which[is_image[rows]][0]])
    is_regridded = regrid(readouts, rows, [k / step - offset for k in shapes], which)
    if is_regridded:
        readouts.choices.add("regridded the samples along each readout, by its trajectory", regridded=True)
    image = readouts.table[table["kind"] == Kind.IMAGE]
    first, last = image["discard_first"], image["discard_last"]
    first, last = np.where(image["reversed"], (last, first), (first, last))
    places = (
        np.r_[first, image["samples"] - 1 - last] - image["centre"][0],
        image["line"] - centres[0],
        image["partition"] - centres[1],
    )
    sizes = (fields[axis] / spacing for axis, spacing in zip((along, *across), (step, *steps), strict=True))
    x, y, z = map(_extent, readouts.protocol.extents, sizes, places)
    centre = centres[0], centres[1]
    readouts.protocol = replace(readouts.protocol, extents=(x, y, z), centre=centre, measured_centre=True)
    return True


def _parallel(
    points: Points, rows: NDArray[np.intp], along: int
) -> tuple[list[NDArray[Any]], NDArray[np.intp], NDArray[Any]] | None:
    """The distinct positions along the axis, which each row has, and its `(row, 3)` place across it."""
    shapes: list[NDArray[Any]] = []
    which, offsets = np.zeros(len(rows), np.intp), np.zeros((len(rows), 3))
    for index, line in enumerate(points(rows)):
        k, margin = line[:, along].astype(float), len(line) // 20  # Blips can reach into the ends.
        drift = np.delete(np.ptp(line[margin : len(line) - margin], axis=0), along).max()
        if (
            len(k) < 2
            or not drift < TOLERANCE
            or not (np.diff(k) * (k[-1] - k[0]) >= 0).all()
            or k[0] == k[-1]
        ):
            return None
        matches = (
            n for n, shape in enumerate(shapes) if len(shape) == len(k) and abs(shape - k).max() < 0.01
        )
        which[index], offsets[index] = next(matches, len(shapes)), line[len(line) // 2]
        if which[index] == len(shapes):
            shapes.append(k)
        if len(shapes) > _MOST_SHAPES:
            return None
    return shapes, which, offsets


def _lattice(offsets: NDArray[Any]) -> tuple[float, NDArray[np.intp]] | None:
    """The step of the grid on which these lines lie, and the number of each from DC."""
    gaps = np.diff(np.sort(offsets))
    if np.ptp(offsets) < TOLERANCE or gaps.max() < TOLERANCE:
        return (1.0, np.zeros(len(offsets), np.intp)) if np.ptp(offsets) < TOLERANCE else None
    gaps = gaps[gaps >= TOLERANCE]
    gap = gaps[gaps < 1.1 * gaps.min()].mean()
    if gap < 0.2:
        return None
    # Lines a whole number of cycles apart are undersampled. Any other gap sets the field of view.
    step = gap / round(gap) if abs(gap - round(gap)) < 0.03 * gap else gap
    places = offsets / step
    places -= (places[np.abs(places).argmin()] + 0.25) % 1 - 0.25
    return (
        (step, np.rint(places).astype(np.intp)) if abs(places - np.rint(places)).max() < TOLERANCE else None
    )


def _readout_grid(k: NDArray[Any]) -> tuple[float, float]:
    """The step of the readout's grid, and the offset of its points from DC, which only tilts the phase."""
    step = abs(k[-1] - k[0]) / (len(k) - 1)
    if np.abs(k - np.linspace(k[0], k[-1], len(k))).max() < TOLERANCE * step / 2:
        return step, (k.min() / step + 0.25) % 1 - 0.25
    # As fine as the flat top, so that what lies outside the field of view does not fold in.
    return 1 / np.ceil(0.95 / np.abs(np.diff(k)).max()), 0


def _extent(stated: Extent, millimetres: float, places: NDArray[Any]) -> Extent:
    """The axis whose measured `places` count from DC, on a grid with this field of view."""
    below, above = -int(places.min()), int(places.max())
    if below == above == 0:
        return stated
    if abs(millimetres - stated.encoded_mm) <= 0.02 * millimetres:
        if below + above < stated.encoded:
            return stated
        millimetres = stated.encoded_mm
    size = below + above + 1 if 0 <= above - below <= 1 else 2 * max(below, above + 1)
    return replace(stated, encoded=size, encoded_mm=millimetres)
