"""Scanner formats that kweave knows and does not read. Each is named, with the converter to use."""

import re
from pathlib import Path
from typing import NoReturn

from kweave.errors import KweaveError

_MRD_2_HDF5 = "this is MRD version 2 in HDF5; convert it to a binary stream with mrd_hdf5_to_stream"
_P_FILE = "this is a GE P-file; convert it to ISMRMRD with ge_to_ismrmrd"
_SCAN_ARCHIVE = "this is a GE ScanArchive; convert it to ISMRMRD with ge_to_ismrmrd"
_PHILIPS_RAW = "this looks like Philips raw data (.raw, .lab, .sin); convert it with philips_to_ismrmrd"
_PHILIPS_LIST = (
    "this looks like a Philips .data/.list export; "
    "export the scan as .raw, .lab and .sin instead, and convert it with philips_to_ismrmrd"
)
_BRUKER = "this is Bruker ParaVision data; convert it to ISMRMRD with bruker_to_ismrmrd, or export DICOM"

_BRUKER_SAMPLES = re.compile(r"fid|ser|rawdata\.job\d+|2dseq")
_BRUKER_PARAMETERS = ("acqp", "method", "visu_pars")
_GE_LOGOS = (b"GE_MED_NMR", b"INVALIDNMR")


def read(path: Path, options: object = None) -> NoReturn:
    """Raise the error that names the format of `path`."""
    raise KweaveError(advice(path) or "this is not a scan format that kweave reads; convert it to ISMRMRD")


def advice(path: Path) -> str | None:
    """`cause; remedy` for a file or folder in a foreign format, and None for any other."""
    if path.is_dir():
        is_bruker = any(_is_bruker_folder(folder) for folder in (path, *path.glob("[0-9]*")))
        return _BRUKER if is_bruker and not any(path.rglob("*.dcm")) else None
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"\x89HDF"):
        return _hdf5_advice(path)
    if any(logo in start for logo in _GE_LOGOS):
        return _P_FILE
    if path.name in _BRUKER_PARAMETERS or (path.suffix == ".dat" and _is_bruker_folder(path.parent)):
        return _BRUKER
    return advice_by_name(path)


def advice_by_name(path: Path) -> str | None:
    """As `advice`, from the names of the file and its neighbours alone."""
    suffix = path.suffix.lower()

    def has(other: str) -> bool:
        return any(path.with_suffix(case).exists() for case in (other, other.upper()))

    if suffix == ".7" and path.stem.upper().startswith("P"):
        return _P_FILE
    if suffix in (".lab", ".sin") or (suffix == ".raw" and not has(".mhd")):  # .mhd marks a MetaImage.
        return _PHILIPS_RAW
    if suffix == ".data" or (suffix == ".list" and has(".data")):
        return _PHILIPS_LIST
    if _BRUKER_SAMPLES.fullmatch(path.name) and not path.with_name("procpar").exists():  # That is Varian's.
        return _BRUKER
    return None


def _is_bruker_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _BRUKER_PARAMETERS)


def _hdf5_advice(path: Path) -> str | None:
    import h5py

    try:
        with h5py.File(path) as file:
            if "Mrd/$yardl_schema" in file:
                return _MRD_2_HDF5
            # Converters often keep the archive's name, so the name needs the archive's own group beside it.
            is_named = path.name.startswith("ScanArchive") and isinstance(file.get("Data"), h5py.Group)
            return _SCAN_ARCHIVE if is_named or "ArchiveMetaData" in file else None
    except (OSError, RuntimeError, KeyError):  # Its reader will name the damage.
        return None
