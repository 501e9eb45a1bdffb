"""ISMRMRD (MRD) raw data in HDF5."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.formats import hdf5_heap
from kweave.io.formats import ismrmrd_converters as converters
from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.ismrmrd_records import Records, open_records
from kweave.io.formats.ismrmrd_trajectory import placed_scan
from kweave.io.guards import damaged
from kweave.io.options import Options
from kweave.io.readouts.counters import split_sets
from kweave.io.readouts.grids import Extent
from kweave.io.readouts.table import TABLE, Choices, Kind, Protocol, Readouts, Source, describing

# Flags are numbered from 1.
_NOISE, _CALIBRATION, _CALIBRATION_AND_IMAGE, _REVERSE, _BODY_COIL = 19, 20, 21, 22, 29
_PHASE_CORRECTION = 24
_NOT_IMAGE = (23, 26, 27, 28, 30, 31)  # Navigator, feedback, dummy...

_FROM_COUNTERS = {
    "line": "kspace_encode_step_1",
    "partition": "kspace_encode_step_2",
    "average": "average",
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


def read(group: h5py.Group, path: Path, options: Options) -> Scan:
    if "xml" not in group:
        raise damaged("it has no ISMRMRD header")
    header = Header(hdf5_heap.text(group["xml"], path))
    return scan_of(header, open_records(group["data"], path), options)


def unsorted(path: Path) -> tuple[NDArray[Any], Source]:
    """The table and the samples of the first dataset."""
    with h5py.File(path) as file:
        if not (names := datasets(file)):
            raise KweaveError("it holds no ISMRMRD readouts; pass a twix or ISMRMRD file")
        records = open_records(file[names[0]]["data"], path)
        return _table(records.heads, Header(hdf5_heap.text(file[names[0]]["xml"], path))), records


def scan_of(header: Header, records: Records, options: Options) -> Scan:
    """What the readouts make, whichever container held them."""
    heads, choices = records.heads, Choices()
    table, facts = _table(heads, header), header.facts()
    if options.keep_identity:
        facts["identity"] = {name: header.text(place) for name, place in _IDENTITY.items()}

    with describing(table, "ISMRMRD", facts):
        converters.sort_flag_29(table, _flagged(heads, _BODY_COIL), header, choices)
        encoding = _main_encoding(table, heads["encoding_space_ref"], header, choices)
        source = converters.corrected_for_ge(
            table, heads["idx"]["segment"], records, header, encoding, choices
        )
        converters.discard_pilot_tone(table, header, choices)
        protocol = converters.in_millimetres(table, _protocol(header, encoding, facts), choices)
        user = heads["idx"]["user"]
        if converters.is_siemens(header):
            protocol = converters.with_siemens_centre(table, user, protocol, choices)
        split_sets(table, {f"user[{n}]": values for n, values in enumerate(user.T)}, choices)
        return placed_scan(
            Readouts(table, source, protocol, "ISMRMRD", choices), records, header, encoding, options
        )


def _main_encoding(table: NDArray[Any], spaces: NDArray[Any], header: Header, choices: Choices) -> str:
    """The header's path of the encoding with most image readouts. Those of others are left out, in place."""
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
    if np.count_nonzero(uses) > 1:
        choices.add(f"it has several encodings; read number {uses.argmax()}", encoding=int(uses.argmax()))
    return encoding


def _flagged(heads: NDArray[Any], *flags: int) -> NDArray[np.bool_]:
    return heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) != 0


def _table(heads: NDArray[Any], header: Header) -> NDArray[Any]:
    table = np.zeros(len(heads), TABLE)
    for name, stored in _FROM_COUNTERS.items():
        table[name] = heads["idx"][stored]
    for name, stored in _FROM_HEAD.items():
        table[name] = heads[stored]
    is_reference = _flagged(heads, _CALIBRATION) & ~_flagged(heads, _CALIBRATION_AND_IMAGE)
    kinds = {Kind.NOISE: [_NOISE], Kind.NAVIGATOR: [_PHASE_CORRECTION], Kind.OTHER: list(_NOT_IMAGE)}
    marks = [_flagged(heads, *flags) for flags in kinds.values()]
    table["kind"] = np.select([*marks, is_reference], [*kinds, Kind.CALIBRATION], Kind.IMAGE)
    table["reversed"] = _flagged(heads, _REVERSE)
    table["directions"] = np.stack([heads[name] for name in ("read_dir", "phase_dir", "slice_dir")], 1)
    if converters.is_siemens(header):
        table["directions"] *= -1  # Siemens' samples have the opposite sign of k, and converters keep it.
    return table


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
    return Protocol(
        (x, y, z), (line, partition), mode in ("separate", "external"), facts, measured_centre=False
    )
