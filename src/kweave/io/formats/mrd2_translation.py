"""The headers of MRD version 2, restated in version 1's terms."""

import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np

from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.mrd_stream import HEAD
from kweave.io.guards import check_limit, damaged

# Other tags differ in letter case at most, which `Header` ignores.
_TAGS = {
    "fieldOfViewMm": "fieldOfView_mm",
    "flipAngleDeg": "flipAngle_deg",
    "systemFieldStrengthT": "systemFieldStrength_T",
    "h1resonanceFrequencyHz": "H1resonanceFrequency_Hz",
    "sequenceType": "sequence_type",
    "echoSpacing": "echo_spacing",
    "multibandFactor": "multiband_factor",
    **{f"kspaceEncodingStep{n}": f"kspace_encoding_step_{n}" for n in range(3)},
    **{f"user{n}": f"user_{n}" for n in range(8)},
}
_COUNTERS = ("kspaceEncodeStep1", "kspaceEncodeStep2", *(HEAD["idx"].names or ())[2:-1])
_NUMBERS = {
    "discard_pre": "discardPre",
    "discard_post": "discardPost",
    "center_sample": "centerSample",
    "encoding_space_ref": "encodingSpaceRef",
}
_VECTORS = {
    "position": "position",
    "read_dir": "readDir",
    "phase_dir": "phaseDir",
    "slice_dir": "sliceDir",
    "patient_table_position": "patientTablePosition",
    "user_int": "userInt",
    "user_float": "userFloat",
}


def header_of(fields: Mapping[str, Any]) -> Header:
    root = ElementTree.Element("document")
    _append(root, "ismrmrdHeader", fields)
    return Header(ElementTree.tostring(root[0]))


def _append(parent: ElementTree.Element, name: str, value: Any) -> None:
    if isinstance(value, list):
        for entry in value:
            _append(parent, name, entry)
    elif isinstance(value, dict):
        element = ElementTree.SubElement(parent, _TAGS.get(name, name))
        for field in value.items():
            _append(element, *field)
    elif value is not None:
        if isinstance(value, float) and float(np.float32(value)) == value:
            value = np.float32(value)  # Prints as 4.6, not as 4.599999904632568.
        text = re.sub(r"[\x00-\x1f]", " ", str(value))  # XML cannot hold these.
        element = ElementTree.SubElement(parent, _TAGS.get(name, name))
        element.text = text.upper() if name in ("patientGender", "patientPosition") else text


def head_of(
    fields: Mapping[str, Any], samples: tuple[int, ...], points: tuple[int, ...], flags: Mapping[str, int]
) -> bytes:
    """One `HEAD`.

    Args:
        samples: the shape of the data, `(coil, sample)`.
        points: the shape of the trajectory, `(dimension, sample)`.
        flags: the bit of each flag's name.
    """
    n_dimensions = points[0] if all(points) else 0
    if n_dimensions and points[1] != samples[1]:
        raise damaged("a readout's trajectory does not fit its samples")
    numbers = {name: fields.get(stored) or 0 for name, stored in _NUMBERS.items()}
    numbers |= {"active_channels": samples[0], "number_of_samples": samples[1]}
    numbers |= {"trajectory_dimensions": n_dimensions}
    counters, user = [fields["idx"].get(name) or 0 for name in _COUNTERS], fields["idx"]["user"]
    check_limit(len(user), 8, "user counters")
    check_limit(max(*numbers.values(), *counters, *user), 2**16 - 1, "as a readout's size or counter")

    head = np.zeros((), HEAD)
    for name, number in numbers.items():
        head[name] = number
    for name, stored in _VECTORS.items():
        head[name][: len(fields[stored])] = fields[stored][:8]
    head["idx"] = (*counters, user + [0] * (8 - len(user)))
    head["scan_counter"] = fields.get("scanCounter") or 0
    head["sample_time_us"] = fields.get("sampleTimeUs") or (fields.get("sampleTimeNs") or 0) / 1000
    raised = fields["flags"] if isinstance(fields["flags"], list) else [fields["flags"]]
    head["flags"] = sum(flags.get(flag, flag) for flag in raised)  # Names, or the number itself.
    return head.tobytes()
