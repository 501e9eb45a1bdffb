"""MATLAB files, of which v7.3 is HDF5. Axes are as MATLAB indexes them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.io.arrays.evidence import cannot_be_coils
from kweave.io.arrays.layout import label
from kweave.io.arrays.scans import array_scan, with_key
from kweave.io.arrays.stored import Index, Stored, whole
from kweave.io.arrays.variables import Variables, choose
from kweave.io.formats import mat5, mat_image
from kweave.io.options import Options
from kweave.io.trajectories.arrays import container_scan

_CMRXRECON = re.compile(r"kspace_(?P<single>single_)?(full|sub\d\d)|kus")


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
    if scan := container_scan(path, arrays, options, "matlab", "MATLAB"):
        return scan
    name, array = choose(arrays, options.key)
    known = None if options.axes else _fat_water(name, arrays, options) or _cmrxrecon(name, array, options)
    scan = known or array_scan(label(array, options.axes, "matlab"), options, "MATLAB")
    return with_key(scan, name, {name: array} if known else arrays, options)


def _fat_water(name: str, arrays: Variables, options: Options) -> Scan | None:
    """The struct of the ISMRM fat-water toolbox, with echo times in seconds."""
    echo_times = arrays.get(name.removesuffix("images") + "TE") if name.endswith("images") else None
    if echo_times is None or arrays[name].shape[4:] != (max(echo_times.shape),):
        return None
    labelled = label(arrays[name], "y,x,slice,coil,echo", "matlab")
    scan = array_scan(labelled, options.with_defaults("image"), "MATLAB")
    return replace(scan, header={"echo_time_ms": (1000 * whole(echo_times)).ravel().round(6).tolist()})


def _cmrxrecon(name: str, array: Stored, options: Options) -> Scan | None:
    """The cardiac challenge's variables, readout first. MATLAB drops trailing axes of length 1."""
    if not (match := _CMRXRECON.fullmatch(name)) or array.dtype.kind != "c":
        return None
    names = ["y", "x", *["coil"] * (not match["single"]), "slice", "frame"]
    if len(array.shape) not in (len(names) - 1, len(names)):
        return None
    labelled = label(array, names[: len(array.shape)], "matlab")
    if len(array.shape) == 4 and cannot_be_coils(labelled.probe()):  # Others use these names too.
        return None
    scan = array_scan(labelled, options.with_defaults("kspace", "centred"), "CMRxRecon")
    return replace(scan, phase_axis="x")
