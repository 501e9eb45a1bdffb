"""MATLAB files, of which v7.3 is HDF5. Axes are as MATLAB indexes them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.io.arrays.layout import label
from kweave.io.arrays.scans import Options, array_scan
from kweave.io.arrays.stored import Index, Stored, whole
from kweave.io.arrays.variables import Variables, choose
from kweave.io.formats import mat5, mat_image


@dataclass(frozen=True)
class _Reversed:
    """HDF5 sees MATLAB's axes back to front."""

    source: Stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[::-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return self.source[index[::-1]].T


def variables(path: Path) -> Variables:
    """Every numeric array, with those inside structs named `struct.field`."""
    with path.open("rb") as file:
        start = file.read(520)
    if b"\x89HDF" in (start[:4], start[512:516]):
        from kweave.io.formats import hdf5

        return {name.replace("/", "."): _Reversed(array) for name, array in hdf5.variables(path).items()}
    return mat5.variables(path)


def read(path: Path, options: Options) -> Scan:
    options = mat_image.stated_options(path, options)
    arrays = variables(path)
    name, array = choose(arrays, options.key)
    echo_times = arrays.get(name.removesuffix("images") + "TE") if name.endswith("images") else None
    if options.axes is None and echo_times is not None and array.shape[4:] == (max(echo_times.shape),):
        # The struct of the ISMRM fat-water toolbox, with echo times in seconds.
        scan = array_scan(label(array, "y,x,slice,coil,echo", "matlab"), options.domain or "image", "MATLAB")
        return replace(scan, header={"echo_time_ms": (1000 * whole(echo_times)).ravel().round(6).tolist()})
    scan = array_scan(label(array, options.axes, "matlab"), options.domain, "MATLAB")
    if options.key is None and sum(min(other.shape[:2]) > 1 for other in arrays.values()) > 1:
        return replace(scan, notes=(f"read the variable {name}; --key picks another", *scan.notes))
    return scan
