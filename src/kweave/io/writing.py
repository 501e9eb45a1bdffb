"""Write an image in the format that its name asks for, whole or not at all."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kweave.acquisition import Image
from kweave.atomic import located, replacing
from kweave.errors import KweaveError, concerning
from kweave.io.formats import module, named_format, suffix_of
from kweave.io.inputs import Inputs
from kweave.io.readouts.sorting import COUNTERS

FORMATS = ("nii", "nii.gz", "h5", "npy", "cfl", "mat", "png", "dicom")
"""Output formats. Each but `dicom`, which is a folder, is also the suffix of its files."""

PathLike = str | os.PathLike[str]


def write(image: Image | ArrayLike, path: PathLike, format: str | None = None) -> None:
    """Write an image in the format that the suffix names. No file that it was made from is ever replaced.

    Args:
        image: an `Image`, or an array `(..., H, W)`.
        path: a `.nii`, `.nii.gz`, `.h5`, `.npy`, `.cfl`, `.mat` or `.png` file.
        format: `"dicom"` to fill the folder `path` with a series.
    """
    path = Path(path).expanduser()
    with concerning(path):
        image = _as_image(image)
        check_output(path, format)
        Inputs([image.source, *image.companions]).protect(path)
        if format == "dicom":
            module("dicom_series").write(image, path)
        else:
            name = named_format(path)
            with replacing(path) as scratch:
                module("mat_image" if name == "mat" else name).write(image, scratch)


def check_output(path: PathLike, format: str | None = None) -> None:
    """Refuse an output that cannot be written. Call it before long work."""
    path = Path(path).expanduser()
    if format not in (None, *FORMATS):
        raise KweaveError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}", path)
    if format is None and named_format(path) == "dicom":
        raise KweaveError("a DICOM series is a folder; name one, and pass --format dicom", path)
    if format != "dicom":
        check_suffix(path, [format] if format else FORMATS[:-1])
    target = located(path)
    if target.exists() and target.is_dir() != (format == "dicom"):
        found, wanted = ("folder", "file") if target.is_dir() else ("file", "folder")
        raise KweaveError(f"this is a {found}, and the output is a {wanted}; choose another output", path)
    _check_writable(target, path)


def check_folder(folder: PathLike, names: Collection[str], inputs: Inputs) -> None:
    """Refuse a folder for the files `names` if they cannot be written, or would replace one of `inputs`."""
    target = located(folder)
    if target.exists() and not target.is_dir():
        raise KweaveError("this is a file, and the results need a folder; choose another output", folder)
    _check_writable(target, folder)
    inputs.protect(*(Path(folder, name) for name in names))


def _check_writable(target: Path, path: PathLike) -> None:
    home = target if target.is_dir() else next(folder for folder in target.parents if folder.exists())
    if not (home.is_dir() and os.access(home, os.W_OK)):
        raise KweaveError(f"cannot write in {home}; choose another output", path)


def check_suffix(path: Path, formats: Collection[str]) -> None:
    """Refuse a name that ends in none of `formats`."""
    if suffix_of(path)[1:] not in formats:
        suffixes = ", ".join(f".{name}" for name in formats)
        raise KweaveError(f"cannot write this kind of file; end the name in {suffixes}", path)


def _as_image(image: Image | ArrayLike) -> Image:
    data = np.asarray(image)
    if (
        data.dtype.kind not in "biufc"
        or not 2 <= data.ndim <= len(getattr(image, "axes", ())) + 7
        or data.size == 0
    ):
        raise KweaveError(
            f"an array of {data.dtype.name} {data.shape} is not an image; pass (..., H, W) numbers"
        )
    data = data.astype(np.complex64 if data.dtype.kind == "c" else np.float32, copy=False)
    if not np.isfinite(data).all():
        raise KweaveError("the image holds NaN or infinite values, and was not written; check the input")
    data = data[None] if data.ndim == 2 else data
    if not isinstance(image, Image):
        image = Image(data)
    axes = image.axes if len(image.axes) == data.ndim - 2 else COUNTERS[2 - data.ndim :]
    return replace(image, data=data, axes=axes)
