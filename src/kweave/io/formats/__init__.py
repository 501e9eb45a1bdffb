"""Which module handles a file."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from kweave.errors import KweaveError
from kweave.io.arrays.variables import Variables
from kweave.io.formats import foreign
from kweave.io.formats.mrd_signatures import stream_format

_MODULES = {
    ".npy": "npy",
    ".npz": "npy",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".mrd": "hdf5",
    ".ismrmrd": "hdf5",
    ".mat": "mat",
    ".cfl": "cfl",
    ".hdr": "cfl",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".dat": "twix",
    ".dcm": "dicom",
    ".ima": "dicom",
    ".png": "png",
}
_SIGNATURES = (
    (0, b"\x93NUMPY", "npy"),
    (0, b"MATLAB", "mat"),
    (0, b"\x89HDF", "hdf5"),
    (0, b"\x89PNG", "png"),
    (128, b"DICM", "dicom"),
)


def suffix_of(path: Path) -> str:
    """The suffix in lower case, with `.nii.gz` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def named_format(path: Path) -> str | None:
    """The name of the module that the file's name calls for. See `format_of`."""
    return _MODULES.get(suffix_of(path)) or ("foreign" if foreign.advice_by_name(path) else None)


def format_of(path: Path) -> str | None:
    """The name of the module that reads this file or folder, from its first bytes or else from its name.

    It is `foreign` for a scanner format that kweave only knows: that module's `read` names the converter.
    """
    if path.is_dir():
        return "foreign" if foreign.advice(path) else "dicom"
    if named_format(path) == "cfl":  # Bare samples can spell anything.
        return "cfl"
    with path.open("rb") as file:
        start = file.read(132)
    signed = next((name for at, signature, name in _SIGNATURES if start.startswith(signature, at)), None)
    signed = signed or stream_format(path)
    if signed in (None, "hdf5") and foreign.advice(path):
        return "foreign"
    return signed or named_format(path)


def module(name: str | None) -> ModuleType:
    return import_module(f"kweave.io.formats.{name}")


def existing(path: Path) -> Path:
    """`path` from the root, so that it outlives a change of directory. BART names need no suffix."""
    path = path.expanduser().absolute()
    if not path.exists() and Path(f"{path}.cfl").is_file():
        return Path(f"{path}.cfl")
    if not path.exists():
        raise KweaveError("no such file; check the path")
    if not path.is_dir() and not (path.is_file() and path.stat().st_size):
        raise KweaveError("the file is empty; copy or export it again")
    return path


def arrays_in(path: Path) -> Variables:
    """The arrays in a file that holds a mask or coil maps."""
    path = existing(path)
    name = format_of(path)
    if name not in ("npy", "hdf5", "mat", "cfl", "png"):
        raise KweaveError("this is not a file of arrays; use .npy, .cfl, .mat or .h5")
    return module(name).variables(path)
