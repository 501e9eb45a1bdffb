"""Keep each subject on one side of a split."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kweave.data.volumes import Volume, attribute
from kweave.errors import KweaveError
from kweave.io import read

_NAMES = (
    r"(?i)(?<![a-z])(?:sub|subj|subject|pat|patient|case|volunteer)[-_ ]?(\d+)",
    r"^([^/]+)/",  # A folder each.
    r"([^_.]*\d\d[^_.]*)",  # `ms01_t1`, `t1_ms01`, `scan_001`
    r"([^_.]*\d[^_.]*)",
    r"([^.]*)",
)


def subjects(volumes: Sequence[Volume], pattern: str | None = None) -> list[str]:
    """Each volume's subject: by `pattern` if given, else by the file's patient ID, else by its path."""
    if pattern:
        return [_matched(pattern, volume) for volume in volumes]
    common = Path(os.path.commonpath([Path(volume.name).parent for volume in volumes]))
    names = [Path(volume.name).relative_to(common).as_posix() for volume in volumes]
    return [
        _patient_id(volume) or next(m[1] for rule in _NAMES if (m := re.search(rule, name)))
        for volume, name in zip(volumes, names, strict=True)
    ]


def split_by_subject(
    volumes: Sequence[Volume], val_fraction: float, pattern: str | None = None
) -> tuple[list[Volume], list[Volume]]:
    """Training and validation volumes. The split ignores the run's seed, so that runs can be compared."""
    owners = subjects(volumes, pattern)
    distinct = sorted(set(owners))
    if len(distinct) < 2:
        raise KweaveError(
            "all the files seem to be of one subject, so none is left for validation; "
            "give --data.val, or a regular expression that finds the subject in a name with --data.subject"
        )
    n_val = min(max(round(val_fraction * len(distinct)), 1), len(distinct) - 1)
    held_out = set(np.random.default_rng(0).permutation(distinct)[:n_val])
    train = [volume for volume, owner in zip(volumes, owners, strict=True) if owner not in held_out]
    val = [volume for volume, owner in zip(volumes, owners, strict=True) if owner in held_out]
    return train, val


def _patient_id(volume: Volume) -> str | None:
    """It only groups files, and is never stored."""
    if volume.scan.format.startswith(("DICOM", "ISMRMRD", "Siemens")):
        header = read(volume.path, key=volume.preparation.key, keep_identity=True).header
        return header["identity"].get("PatientID")
    return attribute(volume.path, "patient_id")


def _matched(pattern: str, volume: Volume) -> str:
    try:
        match = re.search(pattern, volume.name)
    except re.error as error:
        raise KweaveError(f"data.subject is not a regular expression ({error}); correct it") from error
    if not match:
        raise KweaveError(f"data.subject {pattern!r} is not found in this name; widen it", volume.path)
    return match[match.lastindex or 0]
