"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import zipfile
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy_format

from kweave.acquisition import Image, Scan
from kweave.errors import KweaveError
from kweave.io.arrays.layout import label
from kweave.io.arrays.scans import array_scan, with_key
from kweave.io.arrays.stored import PackedArray, RawArray, Stored
from kweave.io.arrays.variables import Variables, choose
from kweave.io.options import Options
from kweave.io.trajectories.arrays import container_scan


def variables(path: Path) -> Variables:
    """The arrays in the file, unread."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            array = RawArray(path, *_header(file))
            if array.dtype.hasobject:
                raise KweaveError("it holds pickled Python objects; save one numeric array with numpy.save")
            array.check_fills(path.stat().st_size)
            return {"array": array}
    found: dict[str, Stored] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                found[member.removesuffix(".npy")] = PackedArray(path, *_header(file), member=member)
    return {name: array for name, array in found.items() if array.dtype.kind in "biufc"}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], int, Literal["C", "F"]]:
    """Shape, type, offset and order."""
    is_first_version = npy_format.read_magic(file) == (1, 0)
    parse = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    shape, is_fortran, dtype = parse(file)
    return shape, dtype, file.tell(), "F" if is_fortran else "C"


def read(path: Path, options: Options) -> Scan:
    arrays = variables(path)
    if scan := container_scan(path, arrays, options, "numpy", "NumPy"):
        return scan
    if list(arrays) == ["array"]:
        return array_scan(label(arrays["array"], options.axes, "numpy"), options, "NumPy")
    name, array = choose(arrays, options.key)
    return with_key(array_scan(label(array, options.axes, "numpy"), options, "NumPy"), name, arrays, options)


def write(image: Image, path: Path) -> None:
    data = np.ascontiguousarray(image.data)
    with path.open("wb") as file:  # `numpy.save` does not notice if a full disk drops the last bytes.
        npy_format.write_array_header_1_0(file, npy_format.header_data_from_array_1_0(data))
        file.write(data.data)
