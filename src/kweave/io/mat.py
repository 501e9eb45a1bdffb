"""MATLAB files, v5 to v7 through SciPy and v7.3 through HDF5. Axes are as MATLAB indexes them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.io.arrays import Options, array_scan
from kweave.io.layout import label
from kweave.io.stored import Index, Stored, whole
from kweave.io.variables import Variables, choose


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
        from kweave.io import hdf5

        return {name.replace("/", "."): _Reversed(array) for name, array in hdf5.variables(path).items()}
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        contents = loadmat(file)
    return dict(
        entry for name, value in contents.items() if name[:2] != "__" for entry in _arrays(name, value)
    )


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Stored]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.hasobject:  # A struct or a cell array.
        for number, entry in enumerate(value.ravel("F"), 1):
            stem = name if value.size == 1 else f"{name}.{number}"
            if value.dtype.names is None:
                yield from _arrays(stem, entry)
            for field in value.dtype.names or ():
                yield from _arrays(f"{stem}.{field}", entry[field])


def read(path: Path, options: Options) -> Scan:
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
