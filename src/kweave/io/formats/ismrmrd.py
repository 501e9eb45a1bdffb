"""ISMRMRD (MRD) raw data in HDF5."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.io.formats import hdf5_heap
from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.ismrmrd_records import Records, open_records
from kweave.io.guards import damaged
from kweave.io.readouts.grids import Extent
from kweave.io.readouts.sorting import TABLE, Kind, Protocol, to_scan, unsupported

# Flags are numbered from 1.
_NOISE, _CALIBRATION, _CALIBRATION_AND_IMAGE, _REVERSE = 19, 20, 21, 22
_NOT_IMAGE = (23, 24, 26, 27, 28, 29, 30, 31)  # Navigator, phase correction, feedback, dummy, body coil...

_FROM_COUNTERS = {
    "line": "kspace_encode_step_1",
    "partition": "kspace_encode_step_2",
    "repetition": "repetition",
    "set": "set",
    "frame": "phase",
    "echo": "contrast",
    "slice": "slice",
}
_FROM_HEAD = {
    "coils": "active_channels",
    "samples": "number_of_samples",
    "centre": "center_sample",
    "discard_first": "discard_pre",
    "discard_last": "discard_post",
    "position": "position",
}
_IDENTITY = {
    "PatientName": "subjectInformation/patientName",
    "PatientID": "subjectInformation/patientID",
    "PatientBirthDate": "subjectInformation/patientBirthdate",
    "PatientSex": "subjectInformation/patientGender",
    "StudyInstanceUID": "studyInformation/studyInstanceUID",
    "StudyDate": "studyInformation/studyDate",
    "StudyTime": "studyInformation/studyTime",
    "StudyID": "studyInformation/studyID",
    "AccessionNumber": "studyInformation/accessionNumber",
    "FrameOfReferenceUID": "measurementInformation/frameOfReferenceUID",
}


def datasets(file: h5py.File) -> list[str]:
    """The groups that hold acquisitions. There is usually one, named `dataset`."""
    nodes = {name: group.get("data") for name, group in file.items() if isinstance(group, h5py.Group)}
    return [
        name for name, node in nodes.items() if "head" in (getattr(node, "dtype", np.dtype("f")).names or ())
    ]


def read(group: h5py.Group, path: Path, keep_identity: bool) -> Scan:
    if "xml" not in group:
        raise damaged("it has no ISMRMRD header")
    header = Header(hdf5_heap.text(group["xml"], path))
    records = open_records(group["data"], path)
    table = _table(records.heads, header)

    spaces = records.heads["encoding_space_ref"]
    uses = np.bincount(spaces[table["kind"] == Kind.IMAGE], minlength=1)
    encoding = f"encoding[{uses.argmax() + 1}]"
    if uses.argmax() >= max(len(header.texts("encoding")), 1):
        raise damaged("its readouts name an encoding that its header lacks")
    field = header.triple(f"{encoding}/encodedSpace/fieldOfView_mm")
    for space in set(np.unique(spaces).tolist()) - {uses.argmax()}:
        is_alike = np.allclose(
            header.triple(f"encoding[{space + 1}]/encodedSpace/fieldOfView_mm"), field, 0.01
        )
        useful = (Kind.NOISE, Kind.CALIBRATION) if is_alike else (Kind.NOISE,)
        table["kind"][(spaces == space) & ~np.isin(table["kind"], useful)] = Kind.OTHER
    _check_cartesian(header, encoding, records, np.flatnonzero(table["kind"] == Kind.IMAGE))

    facts = header.facts()
    if keep_identity:
        facts["identity"] = {name: header.text(place) for name, place in _IDENTITY.items()}
    scan = to_scan(table, records, _protocol(header, encoding, facts), "ISMRMRD")
    if np.count_nonzero(uses) > 1:
        return replace(scan, notes=(*scan.notes, f"it has several encodings; read number {uses.argmax()}"))
    return scan


def _table(heads: NDArray[Any], header: Header) -> NDArray[Any]:
    def flagged(*flags: int) -> NDArray[np.bool_]:
        return heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) != 0

    table = np.zeros(len(heads), TABLE)
    for name, stored in _FROM_COUNTERS.items():
        table[name] = heads["idx"][stored]
    for name, stored in _FROM_HEAD.items():
        table[name] = heads[stored]
    table["kind"] = np.select(
        [flagged(_NOISE), flagged(*_NOT_IMAGE), flagged(_CALIBRATION) & ~flagged(_CALIBRATION_AND_IMAGE)],
        [Kind.NOISE, Kind.OTHER, Kind.CALIBRATION],
        Kind.IMAGE,
    )
    table["reversed"] = flagged(_REVERSE)
    table["directions"] = np.stack([heads[name] for name in ("read_dir", "phase_dir", "slice_dir")], 1)
    if "siemens" in header.text("acquisitionSystemInformation/systemVendor").lower():
        table["directions"] *= -1  # Siemens' samples have the opposite sign of k, and converters keep it.
    return table


def _check_cartesian(header: Header, encoding: str, records: Records, rows: NDArray[np.intp]) -> None:
    trajectory = header.text(f"{encoding}/trajectory").lower()
    kinds = (header.text(f"{encoding}/trajectoryDescription/identifier"), header.text("*/sequence_type"))
    if trajectory == "epi" or any(kind.lower() in ("epi", "conventionalepi") for kind in kinds):
        raise unsupported("an EPI scan")
    if trajectory in ("radial", "goldenangle", "spiral"):
        raise unsupported(f"a non-Cartesian ({trajectory}) scan")
    names, values = (header.texts(f"userParameters/userParameterLong/{part}") for part in ("name", "value"))
    bands = [
        value
        for name, value in zip(names, values, strict=False)
        if re.search("(?i)multi_?band_?factor", name)
    ]
    if any(float(band) > 1 for band in [*bands, *header.texts(f"{encoding}//multiband_factor")]):
        raise unsupported("a simultaneous multi-slice scan")

    rows = rows[records.heads["trajectory_dimensions"][rows] > 0]
    if len(rows) == 0 and trajectory not in ("cartesian", ""):
        raise unsupported("a non-Cartesian scan")
    rows = rows[:: len(rows) // 16 + 1]
    for head, numbers in zip(records.heads[rows], records.field("traj", rows), strict=True):
        points = numbers.reshape(head["number_of_samples"], -1)
        steps = np.diff(points[head["discard_pre"] : len(points) - head["discard_post"], :2], axis=0)
        even = np.median(steps[:, 0]) * np.eye(steps.shape[1])[0]
        if np.abs(steps - even).max() > 0.05 * abs(even[0]):
            raise unsupported("a non-Cartesian scan (its stored trajectory is not a grid)")


def _protocol(header: Header, encoding: str, facts: dict[str, Any]) -> Protocol:
    encoded, encoded_mm, recon, recon_mm = (
        header.triple(f"{encoding}/{space}/{quantity}")
        for space in ("encodedSpace", "reconSpace")
        for quantity in ("matrixSize", "fieldOfView_mm")
    )
    x, y, z = (Extent(int(encoded[n]), encoded_mm[n], int(recon[n]), recon_mm[n]) for n in range(3))
    line, partition = (
        int(header.number(f"{encoding}/encodingLimits/kspace_encoding_step_{step}/center") or 0)
        for step in (1, 2)
    )
    mode = header.text(f"{encoding}/parallelImaging/calibrationMode").lower()
    return Protocol((x, y, z), (line, partition), mode in ("separate", "external"), facts)
