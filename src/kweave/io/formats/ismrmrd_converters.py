"""Where the common converters and datasets depart from ISMRMRD's conventions.

Each is read as its own code writes it, or as its own reader takes it: siemens_to_ismrmrd, the
ge_to_ismrmrd of mridata.org with its reader (MRSRL/mridata-recon), OCMR, and KomaMRI.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.formats.ismrmrd_header import Header
from kweave.io.guards import Refusal
from kweave.io.readouts.corrections import Rephased, Scaled, echo_phases
from kweave.io.readouts.table import COUNTERS, Choices, Kind, Protocol, Rows, Source, ranks_by

_STEPS = {"line": "kspace_encoding_step_1", "partition": "kspace_encoding_step_2"}


def is_siemens(header: Header) -> bool:
    return "siemens" in header.text("acquisitionSystemInformation/systemVendor").lower()


def sort_flag_29(table: NDArray[Any], flagged: NDArray[np.bool_], header: Header, choices: Choices) -> None:
    """Leave out a surface-coil correction scan, but not the image lines that carry the same flag.

    siemens_to_ismrmrd sets the flag on lines taken at another receiver gain, and drops their factors.

    Args:
        table: the readouts, whose `kind` ignores the flag so far. It is changed in place.
        flagged: `(row,)`.
    """
    is_used = np.isin(table["kind"], (Kind.IMAGE, Kind.CALIBRATION))
    flagged, plain = flagged & is_used, ~flagged & is_used
    if not flagged.any():
        return
    shapes, images = ranks_by(table, "coils", "samples"), ranks_by(table, *COUNTERS)
    points = ranks_by(table, "kind", *COUNTERS, "line", "partition")
    alike = flagged & (np.isin(shapes, shapes[plain]) | ~plain.any())
    # A scan of its own measures some of the image's lines again. Lines of the image only fill its gaps.
    fills_gaps = alike.any() and not np.isin(points[alike], points[plain]).any()
    if fills_gaps and np.isin(images[alike], images[plain]).any():
        raise Refusal(
            "some of its image lines were taken at another receiver gain (raw data correction, which "
            "siemens_to_ismrmrd marks with flag 29), and it lacks the factors; pass the twix file instead"
        )
    if fills_gaps and is_siemens(header):
        note = "whole images are marked for raw data correction, whose factors it lacks; they keep their gain"
        choices.add(note, raw_data_correction="no factors")
        flagged &= ~alike
    table["kind"][flagged] = Kind.OTHER


def with_siemens_centre(
    table: NDArray[Any], user: NDArray[Any], protocol: Protocol, choices: Choices
) -> Protocol:
    """siemens_to_ismrmrd works the header's centre out from the matrix, and keeps the scanner's own too.

    Args:
        user: `(row, 8)`, the user counters. 5 and 6 are the centre line and partition.
    """
    centre, is_confirmed = list(protocol.centre), False
    is_image = table["kind"] == Kind.IMAGE
    for index, name in enumerate(_STEPS):
        values, counter = np.unique(user[is_image, 5 + index]).tolist(), table[name][is_image]
        if len(values) == 1 and counter.min() < values[0] <= counter.max():
            is_confirmed |= name == "line"
            if values[0] != centre[index]:
                note = f"its readouts put the centre of k-space at {name} {values[0]}, not {centre[index]}"
                choices.add(f"{note} as its header does; took theirs", **{f"centre_{name}_from": "idx.user"})
                centre[index] = values[0]
    is_confirmed &= tuple(centre) == protocol.centre
    return replace(protocol, centre=(centre[0], centre[1]), measured_centre=is_confirmed)


def corrected_for_ge(
    table: NDArray[Any],
    segments: NDArray[Any],
    source: Source,
    header: Header,
    encoding: str,
    choices: Choices,
) -> Source:
    """Undo GE's chopping, and take the echoes past the encoding limits out of the image, in place.

    Args:
        segments: `(row,)`, each readout's place in its echo train.
    """
    vendor = header.text("acquisitionSystemInformation/systemVendor")
    chop = {"line": header.parameter("ChopY"), "partition": header.parameter("ChopZ")}
    if not re.match(r"(?i)GE(\b|_|MS|HC)|General Electric", vendor) and set(chop.values()) == {None}:
        return source
    # The parameter says whether the scanner's own FFT has to chop. At 0, the RF phase has done so.
    chopped = [name for name, value in chop.items() if value == 0 and table[name].any()]
    if chopped:
        is_odd = np.sum([table[name] for name in chopped], axis=0) % 2 == 1
        source = Scaled(source, is_odd, np.full((1, 1), -1, np.complex64))
        choices.add(
            f"every other {' and '.join(chopped)} was negated, to undo GE's chopping", chopped=chopped
        )

    is_image, beyond = table["kind"] == Kind.IMAGE, {}
    for (name, step), size in zip(
        _STEPS.items(), header.triple(f"{encoding}/encodedSpace/matrixSize")[1:], strict=True
    ):
        limit = header.number(f"{encoding}/encodingLimits/{step}/maximum") or np.inf
        # Some versions of the converter give the number of lines as the limit.
        beyond[name] = is_image & (table[name] > limit - (limit == size))
    extra = beyond["line"] | beyond["partition"]
    if not extra.any():
        return source
    table["kind"][extra] = Kind.OTHER
    choices.add(f"{extra.sum()} readouts past the encoding limits are GE's calibration echoes; left them out")
    if not header.number(f"{encoding}/encodingLimits/segment/maximum"):
        return source
    return _rephased(table, segments, source, np.flatnonzero(extra & ~beyond["partition"]), choices)


def _rephased(
    table: NDArray[Any], segments: NDArray[Any], source: Source, calibration: Rows, choices: Choices
) -> Source:
    """Align the echoes of a fast spin echo scan, by each image's train of `calibration` rows."""
    images, shapes = ranks_by(table, *COUNTERS), ranks_by(table, "coils", "samples")
    echoes = np.full(len(table), -1)
    phases: list[NDArray[np.float64]] = []
    for image in np.unique(images[calibration]):
        train = calibration[images[calibration] == image]
        train = train[np.unique(segments[train], return_index=True)[1]]
        rows = np.flatnonzero((images == image) & (table["kind"] == Kind.IMAGE))
        is_whole = np.isin(segments[rows], segments[train]).all() and np.ptp(shapes[np.r_[rows, train]]) == 0
        found = echo_phases(np.stack(list(source(train)))) if is_whole and len(train) > 1 else None
        if found is not None:
            echoes[rows] = len(phases) + np.searchsorted(segments[train], segments[rows])
            phases += list(found)
    if not phases:
        return source
    count = len(np.unique(images[echoes >= 0]))
    choices.add("the calibration echoes corrected the phase of each echo train", rephased_images=count)
    return Rephased(source, echoes, np.stack(phases))


def discard_pilot_tone(table: NDArray[Any], header: Header, choices: Choices) -> None:
    """In OCMR, the pilot tone spoils the first three samples of each readout and the last one."""
    if header.parameter("PilotTone") == 1:
        table["discard_first"] = np.maximum(table["discard_first"], 3)
        table["discard_last"] = np.maximum(table["discard_last"], 1)
        note = "the pilot tone was on; left out the first three samples of each readout and the last"
        choices.add(note, pilot_tone_samples=[3, 1])


def in_millimetres(table: NDArray[Any], protocol: Protocol, choices: Choices) -> Protocol:
    """A field of view below 1 is in metres, as KomaMRI writes it. Positions change in place."""
    if not 0 < max(extent.recon_mm or extent.encoded_mm for extent in protocol.extents[:2]) < 1:
        return protocol
    choices.add("its field of view is below 1 mm; took it as metres", length_unit="m")
    if np.abs(table["position"]).max() < 1:
        table["position"] *= 1000
    # The thickness can be a stand-in of 1.
    x, y, z = (
        replace(extent, encoded_mm=1000 * extent.encoded_mm, recon_mm=1000 * extent.recon_mm)
        if (extent.recon_mm or extent.encoded_mm) < 1
        else extent
        for extent in protocol.extents
    )
    return replace(protocol, extents=(x, y, z))
