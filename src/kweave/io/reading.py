"""Open a scan in any format, and find the scans in a folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.arrays import Options
from kweave.io.formats import existing, format_of, module, named_format
from kweave.io.guards import Guarded, parsing


def read(
    path: str | os.PathLike[str],
    axes: str | Sequence[str] | None = None,
    key: str | None = None,
    domain: str | None = None,
    keep_identity: bool = False,
) -> Scan:
    """Open a scan. Its samples are read later, a slice at a time.

    Args:
        path: a file, or a folder that holds a DICOM series.
        axes: the axes of a bare array, such as `"coil,y,x"`, where they cannot be known.
        key: which array, DICOM series or twix measurement to take from a file that has several.
        domain: `"kspace"` or `"image"`, to overrule what the samples suggest.
        keep_identity: carry the patient and the study into DICOM output.
    """
    path = Path(path)
    with parsing(path):
        found = existing(path)
        name = "dicom" if found.is_dir() else format_of(found)
        if name in (None, "png"):
            raise KweaveError(
                "this is not a scan format that kweave reads; use ISMRMRD or fastMRI .h5, Siemens .dat, "
                "BART .cfl, .npy, .npz, .mat, NIfTI or DICOM"
            )
        scan = module(name).read(found, Options(axes, key, domain, keep_identity))
    return replace(scan, load=Guarded(scan.load, found), path=found)


def find_scans(folder: str | os.PathLike[str]) -> list[Path]:
    """The scans in `folder` and below it, in order. A folder of DICOM slices counts as one scan."""
    scans = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        dicom_files = []
        for path in (Path(parent, name) for name in names if not name.startswith(".") and name != "DICOMDIR"):
            name = named_format(path)
            is_readable = path.is_file() and os.access(path, os.R_OK)
            if name == "dicom" or (name is None and is_readable and format_of(path) == "dicom"):
                dicom_files.append(path)
            elif name not in (None, "png") and path.suffix.lower() != ".hdr":
                scans.append(path)
        if len(dicom_files) > 1 and module("dicom").are_whole_series(dicom_files):
            scans += dicom_files
        elif dicom_files:
            scans.append(Path(parent))
    return sorted(scans)
