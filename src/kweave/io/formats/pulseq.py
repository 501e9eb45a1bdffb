"""A Pulseq `.seq` file, which says where every sample of its scan lies. pypulseq integrates the gradients."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.formats import existing
from kweave.io.guards import Refusal, parsing
from kweave.io.options import Options
from kweave.io.readouts.calibration import split_calibration
from kweave.io.readouts.grids import Extent
from kweave.io.readouts.off_grid import off_grid_scan
from kweave.io.readouts.regridding import TOLERANCE
from kweave.io.readouts.shots import number_images
from kweave.io.readouts.sorting import to_scan
from kweave.io.readouts.table import Kind, Points, Readouts, Rows, ranks_of
from kweave.io.readouts.tracing import as_lines

_MOST_READOUTS = 512


@dataclass(frozen=True, eq=False)
class _Sequence:
    points: NDArray[np.float64]
    """(sample, 3): all samples in order, in cycles a millimetre along x, y and z."""
    lengths: NDArray[np.intp]
    """(ADC event,)"""
    shots: NDArray[np.intp]
    """(ADC event,): how many excitations came before it."""
    offsets: NDArray[np.float64]
    """(1 + excitation, 3): the millimetres by which its frequency moves the slice."""
    field: NDArray[np.float64]
    """(3,) in millimetres, or zeros."""


def sequence_scan(path: Path, readouts: Readouts, options: Options, z_sign: int) -> Scan:
    """The scan of `readouts`, which the sequence at `path` measured.

    Args:
        z_sign: -1 if the table's directions run against the gradients, as Siemens' do.
    """
    with parsing(path):
        sequence = _load(existing(path))
    table, choices = readouts.table, readouts.choices
    split_calibration(table, True)
    rows, starts, events = _matched(table, sequence, path.name)
    table["kind"][np.isin(np.arange(len(table)), rows, invert=True) & (table["kind"] != Kind.NOISE)] = (
        Kind.OTHER
    )
    fields = _take_field(readouts, sequence.field)
    k = sequence.points * np.where(fields > 0, fields, fields.max() or 250)
    spans, shots = np.zeros((len(table), 2), np.intp), np.zeros(len(table), np.intp)
    spans[rows, 0], spans[rows, 1] = starts + table["discard_first"][rows], starts + table["samples"][rows]
    spans[:, 1] -= table["discard_last"]
    shots[rows] = sequence.shots[events]

    def points(wanted: Rows) -> Iterator[NDArray[Any]]:
        return (k[start:stop] for start, stop in spans[wanted].tolist())

    # An ADC before any excitation hears noise, and one with no gradient is no part of an image.
    is_still = np.array([np.ptp(line, axis=0).max() < TOLERANCE for line in points(rows)])
    table["kind"][rows[is_still & (table["kind"][rows] != Kind.NOISE)]] = Kind.OTHER
    table["kind"][rows[shots[rows] == 0]] = Kind.NOISE
    image, _ = split_calibration(table, True)
    offsets = sequence.offsets[shots]
    if not np.ptp(table["position"][image], axis=0).any():  # Otherwise the interpreter has placed the slices.
        table["position"] += z_sign * np.einsum("ra,rab->rb", offsets, table["directions"])
    if not np.ptp(table["slice"][image]):
        table["slice"] = ranks_of(*np.rint(100 * (offsets - offsets.min(0))).T)
    _check_signal(readouts, image, points, path.name)
    choices.add(f"took the place of each sample from {path.name}", trajectory=path.name)
    if as_lines(readouts, points, fields.tolist(), shots):
        return to_scan(readouts)

    # The image's plane is the one in which the readouts run.
    through = 2 - int(np.max([np.ptp(line, axis=0) for line in points(image)], 0)[::-1].argmin())
    order = [*(axis for axis in range(3) if axis != through), through]
    k = k[:, order]
    readouts.turn_axes(order)
    if all(np.ptp(line[:, 2]) < TOLERANCE for line in points(image)):
        _level_kz(readouts, k, spans[image])
    marks = np.array([line[[0, len(line) // 3, -1]] for line in points(image)])
    paths = np.concatenate([marks[:, 0] + marks[:, 2], np.abs(marks[:, 2] - marks[:, 0])], 1)
    paths[:, 3] *= np.sign((marks[:, 2, 0] - marks[:, 0, 0]) * (marks[:, 2, 1] - marks[:, 0, 1]))
    number_images(table, image, shots[image], _ranked(paths), _ranked(marks.reshape(len(marks), -1)), choices)
    return off_grid_scan(readouts, replace(options, trajectory=None), points, path.name, "cycles/fov")


def _load(path: Path) -> _Sequence:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of every file that is older than itself.
        try:
            import pypulseq
        except ImportError:
            raise KweaveError(
                "reading a Pulseq sequence needs pypulseq; pip install 'kweave[pulseq]'"
            ) from None
        sequence = pypulseq.Sequence()
        try:
            sequence.read(str(path))
            # Files before version 1.5 do not say which pulses excite.
            if any(sequence.rf_library.type.get(key, "u") == "u" for key in sequence.rf_library.data):
                sequence = pypulseq.Sequence()
                sequence.read(str(path), detect_rf_use=True)
            points, _, excited, _, times = sequence.calculate_kspace()
            frequencies = np.reshape(sequence.rf_times()[1], (2, -1))[0]
            gradients = np.array(
                [wave(excited) if wave else 0 * frequencies for wave in sequence.get_gradients()]
            )
            adcs = (sequence.get_block(n).adc for n, events in sequence.block_events.items() if events[5])
            lengths = np.array([adc.num_samples for adc in adcs], np.intp)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise KweaveError(
                f"pypulseq {pypulseq.__version__} cannot read this sequence; check it, or update pypulseq"
            ) from error
    power = np.square(gradients).sum(0)
    offsets = 1000 * frequencies * gradients / np.where(power > 1, power, np.inf)
    field = np.resize(np.asarray(sequence.definitions.get("FOV", 0), float), 3)
    return _Sequence(
        points.T / 1000,
        lengths,
        np.searchsorted(excited, times[np.cumsum(lengths) - lengths]),
        np.r_[np.zeros((1, 3)), offsets.T],
        field if field.max() > 5 else 1000 * field,  # Old sequences state millimetres.
    )


def _matched(table: NDArray[Any], sequence: _Sequence, name: str) -> tuple[Rows, Rows, Rows]:
    """The rows that the sequence measured, the first sample of each in its points, and its ADC event."""
    ends = np.cumsum(sequence.lengths)
    # The scanner can add readouts of its own, and cuts a long ADC event into several.
    for others in ((), (Kind.NOISE,), (Kind.NOISE, Kind.OTHER)):
        rows = np.flatnonzero(~np.isin(table["kind"], others))
        stops = np.cumsum(table["samples"][rows])
        if len(ends) and stops[-1] == ends[-1] and np.isin(ends, stops).all():
            return rows, stops - table["samples"][rows], np.searchsorted(ends, stops)
    raise Refusal(
        f"{name} does not fit the scan: it has {len(ends)} readouts of {sequence.lengths.max(initial=0)} "
        f"samples, and the scan {len(table)} of {table['samples'].max()}; pass its own with --trajectory"
    )


def _take_field(readouts: Readouts, defined: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sequence's field of view, or else the header's, which becomes that of the protocol."""
    stated = np.array([extent.recon_mm or extent.encoded_mm for extent in readouts.protocol.extents])
    fields = np.where(defined > 0, defined, stated)
    if not defined[:2].all():
        readouts.choices.add("its sequence defines no FOV; took the header's", field_of_view_from="header")
    x, y, z = (Extent(0, mm, 0, mm) for mm in fields.tolist())
    readouts.protocol = replace(readouts.protocol, extents=(x, y, z))
    return fields


def _level_kz(readouts: Readouts, k: NDArray[Any], spans: NDArray[np.intp]) -> None:
    """Clear kz of what imperfect rephasing leaves, in place. The step of a stack gives its slab."""
    heights = k[spans[:, 0], 2]
    gaps = np.diff(np.sort(heights))
    step = gaps[gaps >= TOLERANCE].min() if (gaps >= TOLERANCE).any() else 1
    for (start, stop), height in zip(spans.tolist(), (heights - heights[0]) / step, strict=True):
        k[start:stop, 2] = round(heights[0] / step, 1) + round(height, 1)
    x, y, z = readouts.protocol.extents
    readouts.protocol = replace(readouts.protocol, extents=(x, y, Extent(0, z.encoded_mm / step)))


def _ranked(values: NDArray[Any]) -> NDArray[np.intp]:
    """`(row, n)` whole numbers that are equal where the values are so but for rounding."""
    order = np.argsort(values, 0)
    rises = np.diff(np.take_along_axis(values, order, 0), axis=0, prepend=-np.inf) > 0.01
    return np.take_along_axis(np.cumsum(rises, 0), np.argsort(order, 0), 0)


def _check_signal(readouts: Readouts, image: Rows, points: Points, name: str) -> None:
    """Another sequence can have as many samples. The signal must lie where this one crosses DC."""
    slices = np.unique(readouts.table["slice"][image])
    rows = image[readouts.table["slice"][image] == slices[len(slices) // 2]]
    rows = rows[:: len(rows) // _MOST_READOUTS + 1]
    radii = [np.linalg.norm(line, axis=1) for line in points(rows)]
    powers = [
        np.square(np.abs(samples[:, first : first + len(radius)]), dtype=float).sum(0)
        for samples, first, radius in zip(
            readouts.source(rows), readouts.table["discard_first"][rows], radii, strict=True
        )
    ]
    radius, power = np.concatenate(radii), np.concatenate(powers)
    is_near = radius < 0.2 * radius.max()
    is_dark = is_near.any() and power[is_near].mean() < 0.5 * power[~is_near].mean()
    # Every spoke or arm crosses DC, and of Cartesian lines only one does.
    crests = np.sort([line.max() for line, at in zip(powers, radii, strict=True) if at.min() < 0.5])
    if is_dark or (len(crests) > 0.9 * len(rows) and crests[len(crests) // 2] < 1e-3 * crests[-3:][0]):
        raise Refusal(
            f"its signal does not lie where {name} crosses the centre of k-space, so that sequence does not "
            "fit it; pass this scan's own with --trajectory"
        )
