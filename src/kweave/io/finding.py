"""Find the scans in a folder."""

import os
from pathlib import Path

from kweave.io.formats import format_of, module, named_format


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
