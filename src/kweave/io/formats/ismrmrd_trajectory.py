"""Where an ISMRMRD file's samples lie: by its counters, its EPI gradient or its stored trajectory."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.io.formats import companions, pulseq
from kweave.io.formats.ismrmrd_converters import is_siemens
from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.ismrmrd_records import Records
from kweave.io.guards import damaged
from kweave.io.options import Options
from kweave.io.readouts.epi import alternating
from kweave.io.readouts.grids import Extent, fit_axis
from kweave.io.readouts.off_grid import off_grid_scan
from kweave.io.readouts.ramps import Lobe, regrid_ramps
from kweave.io.readouts.sorting import to_scan
from kweave.io.readouts.table import Kind, Points, Readouts, Rows, unplaced, unsupported
from kweave.io.readouts.tracing import as_lines
from kweave.io.trajectories.given import not_finite
from kweave.io.trajectories.units import on_matrix

_CURVED = ("radial", "goldenangle", "spiral")


def placed_scan(
    readouts: Readouts, records: Records, header: Header, encoding: str, options: Options
) -> Scan:
    """The scan of the readouts of this `encoding`, by whatever says where they lie."""
    bands = [header.parameter(".*multi_?band_?factor.*"), header.number(f"{encoding}//multiband_factor")]
    if any(band and band > 1 for band in bands):
        raise unsupported("a simultaneous multi-slice scan")
    companions.take_lone_calibration(readouts, options)
    companions.attach_reference(readouts, options)
    table, kind = readouts.table, header.text(f"{encoding}/trajectory").lower()
    image = np.flatnonzero(table["kind"] == Kind.IMAGE)
    rows = image[records.heads["trajectory_dimensions"][image] > 0]
    is_stored = any(numbers.any() for numbers in records.field("traj", rows))  # Zeros are a stand-in.
    sequence = companions.sequence_for(options)
    if sequence and (options.trajectory is not None or not is_stored):
        return pulseq.sequence_scan(sequence, readouts, options, -1 if is_siemens(header) else 1)
    if options.trajectory is not None:
        return off_grid_scan(readouts, options)
    if is_stored and (kind in _CURVED or not _follows_counters(readouts, records, rows)):
        return _traced(readouts, records, options)

    names = (header.text(f"{encoding}/trajectoryDescription/identifier"), header.text("*/sequence_type"))
    words = {kind, *re.findall("[a-z]+", " ".join(names).lower())}
    is_epi = alternating(table).any()
    if kind in _CURVED or (kind not in ("cartesian", "epi", "") and not len(rows) and not is_epi):
        raise unplaced(f"a non-Cartesian ({kind}) scan that stores no trajectory")
    if not is_epi and {"ep", "epi", "conventionalepi"} & words and not is_stored and not options.cartesian:
        raise unplaced("an EPI scan that marks no readout as reversed", "--cartesian if they all run one way")
    if not is_stored and (is_epi or "conventionalepi" in words):
        # Siemens' receiver follows the flat top alone. Its directions are negated in the table.
        off_centre = (table["position"] * table["directions"][:, 0]).sum(1) * is_siemens(header)
        regrid_ramps(readouts, _lobe(readouts, records, header, encoding), off_centre)
    return to_scan(readouts)


def _lobe(readouts: Readouts, records: Records, header: Header, encoding: str) -> Lobe | None:
    """The gradient of a `ConventionalEPI` description, as Gadgetron reads it."""
    place = f"{encoding}/trajectoryDescription/*[name]"
    stated = dict(zip(header.texts(f"{place}/name"), header.texts(f"{place}/value"), strict=True))
    if "rampUpTime" not in stated:
        return None
    up, flat, down, delay, dwell = (
        float(stated.get(name, 0))
        for name in ("rampUpTime", "flatTopTime", "rampDownTime", "acqDelayTime", "dwellTime")
    )
    row = int(np.argmax(readouts.table["kind"] == Kind.IMAGE))
    n_samples = int(readouts.table["samples"][row])
    duration = n_samples * (dwell or float(records.heads["sample_time_us"][row]))
    # The ADC spans the encoded matrix, whether or not the header counts its oversampling.
    x, y, z = readouts.protocol.extents
    is_ramped = up + down > 0 and duration > flat
    if x.encoded and (is_ramped or n_samples > x.encoded):
        x = replace(x, encoded=n_samples, encoded_mm=x.encoded_mm * n_samples / x.encoded)
        readouts.protocol = replace(readouts.protocol, extents=(x, y, z))
    if not is_ramped:
        return Lobe(0, 1, 0, 0, 1)
    return Lobe(up, flat, down, delay or (up + flat + down - duration) / 2, duration)


def _stored(table: NDArray[Any], records: Records, rows: Rows) -> Iterator[NDArray[np.float32]]:
    """`(sample, 3)` of the kept samples, with zeros for missing columns."""
    sizes = table[["samples", "discard_first", "discard_last"]][rows].tolist()
    for (size, first, last), numbers in zip(sizes, records.field("traj", rows), strict=True):
        if not len(numbers) or len(numbers) % size or first + last >= size:
            raise damaged("its trajectory does not fit the samples of some readouts")
        points = numbers.reshape(size, -1)[first : size - last, :3]
        if not np.isfinite(points[:, :2]).all():
            raise not_finite()
        yield np.pad(points, ((0, 0), (0, 3 - points.shape[1]))) if points.shape[1] < 3 else points


def _follows_counters(readouts: Readouts, records: Records, rows: Rows) -> bool:
    """Whether the trajectory is the even grid that the counters give. If so, mark what runs backwards."""
    table = readouts.table
    starts, steps = np.zeros((2, len(rows), 2))
    for index, stored in enumerate(_stored(table, records, rows)):
        points = stored[:, :2]
        starts[index], steps[index] = points[0], (points[-1] - points[0]) / max(len(points) - 1, 1)
        if np.abs(np.diff(points, axis=0) - steps[index]).max(initial=0) > 0.05 * np.linalg.norm(
            steps[index]
        ):
            return False
    step = steps[0] * (-1 if table["reversed"][rows[0]] else 1)
    length = np.linalg.norm(step)
    if length == 0:
        return not steps.any()
    is_backward = steps @ step < 0
    if np.abs(steps - np.outer(1 - 2 * is_backward, step)).max() > 0.05 * length:
        return False
    offsets = starts @ [-step[1], step[0]] / length
    counters = np.stack([np.ones(len(rows)), table["line"][rows], table["partition"][rows]], 1)
    counters[:, 1:] -= counters[:, 1:].mean(0)
    fit = np.linalg.lstsq(counters, offsets, rcond=None)[0]
    if np.abs(offsets - counters @ fit).max() > max(0.25 * np.abs(fit[1:]).max(), 0.05 * length):
        return False
    marked = table.copy()
    marked["reversed"][rows] |= is_backward
    if alternating(marked).any() and np.ptp(offsets) > 0.05 * length:  # EPI's counter may only count echoes.
        return False
    if (marked["reversed"] != table["reversed"]).any():
        table["reversed"] = marked["reversed"]
        note = "its stored trajectory runs backwards in some readouts; reversed them"
        readouts.choices.add(note, reversed_by="traj")
    return True


def _traced(readouts: Readouts, records: Records, options: Options) -> Scan:
    """The scan on its stored trajectory: Cartesian if that is made of the lines of a grid."""
    table, (x, y, z) = readouts.table.copy(), readouts.protocol.extents
    is_bare = (records.heads["trajectory_dimensions"] == 0) & (table["kind"] == Kind.NAVIGATOR)
    readouts.table["kind"][is_bare] = Kind.OTHER
    image = np.flatnonzero(table["kind"] == Kind.IMAGE)
    bounds = np.array([(line.min(0), line.max(0)) for line in _stored(table, records, image)])
    reach = np.abs(bounds[..., :2]).max((0, 1))
    low, high = np.nan_to_num(bounds[..., 2]).T
    is_level, is_counted = (
        (high - low).max() <= 1e-4 * np.abs(high).max(),
        np.ptp(table["partition"][image]) > 0,
    )
    # Weights are never negative, and kz is in any 3D scan.
    is_weight = low.min() >= 0 and high.any() and (is_counted or z.encoded <= 1 or not is_level)
    if is_weight and not is_level:
        note = "took the third column of its trajectory as density weights, which are computed anew"
        readouts.choices.add(note, third_column="weights")
    heights = None
    if is_counted and (is_level or is_weight):
        first, last = int(table["partition"][image].min()), int(table["partition"][image].max())
        heights = table["partition"] - fit_axis(first, last, readouts.protocol.centre[1] or None, z).centre
    elif is_weight or not np.ptp(bounds[..., 2]) > 1e-4 * reach.max():
        heights = np.zeros(len(table))

    def scaled(scales: Any) -> Points:
        def points(rows: Rows) -> Iterator[NDArray[Any]]:
            for row, line in zip(rows, _stored(table, records, rows), strict=True):
                yield scales * (
                    line if heights is None else np.c_[line[:, :2], np.full(len(line), heights[row])]
                )

        return points

    is_straight = (np.ptp(bounds[..., :2], axis=1).max(0) < 0.02 * reach.max()).any()
    if is_straight and x.encoded and y.encoded and reach.all():
        size, field = (y.encoded, x.encoded), (y.encoded_mm, x.encoded_mm)
        corners = bounds[..., 1::-1]
        found, _, facts = on_matrix(
            corners, options.trajectory_units, None, size, field if all(field) else None
        )
        cycles = np.abs(found).max((0, 1))[::-1]
        fields = [*map(_field_of, (x, y), cycles), z.encoded_mm]
        gaps = np.diff(np.unique(low))
        per_z = 1 / gaps[gaps > 0.2 * gaps.max()].min() if heights is None and len(gaps) else 1
        if as_lines(readouts, scaled(np.r_[cycles / reach, per_z]), fields):
            note = "took the place of each line from its stored trajectory"
            readouts.choices.add(note, trajectory="stored", trajectory_units=facts["trajectory_units"])
            return to_scan(readouts)
    scales = np.array([1, 1, 1 if heights is None else reach.max() / max(np.abs(heights[image]).max(), 1)])
    if options.trajectory_units is None and x.recon_mm and abs(2 * reach[0] - x.encoded) < 0.1 * x.encoded:
        # These are cycles per encoded field of view, and the image has the recon one.
        for axis, extent in enumerate((x, y if abs(2 * reach[1] - y.encoded) < 0.1 * y.encoded else x)):
            scales[axis] = extent.recon_mm / extent.encoded_mm if extent.recon_mm * extent.encoded_mm else 1
        if x.encoded_mm > x.recon_mm:
            readouts.choices.reading["trajectory_field_of_view"] = "encoded"
    return off_grid_scan(readouts, options, scaled(scales), "stored")


def _field_of(extent: Extent, reach: float) -> float:
    """The field of view in whose cycles a trajectory reaches so far: the encoded one, or the recon one."""
    share = extent.recon_mm / extent.encoded_mm if extent.recon_mm * extent.encoded_mm else 1
    is_recon = abs(2 * reach - share * extent.encoded) < abs(2 * reach - extent.encoded)
    return extent.recon_mm if is_recon else extent.encoded_mm
