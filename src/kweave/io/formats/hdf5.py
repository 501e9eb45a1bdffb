"""HDF5: arrays read on demand, the choice among the layouts that share the container, and our output."""

import json
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Image, Scan
from kweave.errors import KweaveError
from kweave.io.arrays.layout import label
from kweave.io.arrays.scans import array_scan, with_key
from kweave.io.arrays.stored import Index, RawArray, Stored, value_type, values
from kweave.io.arrays.variables import Variables, choose
from kweave.io.formats import fastmri, hdf5_heap, ismrmrd
from kweave.io.guards import damaged
from kweave.io.options import Options
from kweave.io.trajectories.arrays import container_scan


@dataclass(frozen=True)
class Dataset:
    """An HDF5 dataset. The file is open only during a read, so forked workers share no handle."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> NDArray[Any]:
        with h5py.File(self.path) as file:
            if file[self.name].id.get_storage_size() == 0 and not file[self.name].is_virtual:
                raise damaged(f"the samples of {self.name} were never written")
            return values(np.asarray(file[self.name][index]))


def variables(path: Path) -> Variables:
    """Every numeric array in the file, unread."""
    with h5py.File(path) as file:
        return arrays_in(file, path)


def arrays_in(file: h5py.File, path: Path) -> dict[str, Stored]:
    found: dict[str, Stored] = {}

    def note(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or not node.shape or value_type(node.dtype).kind not in "biufc":
            return
        if node.attrs.get("MATLAB_class") == b"char":
            return
        offset = node.id.get_offset()
        if offset is not None and node.id.get_storage_size() == node.nbytes > 0:
            found[name] = RawArray(path, node.shape, node.dtype, offset)
        else:
            found[name] = Dataset(path, name, node.shape, value_type(node.dtype))

    file.visititems(note)
    return found


def read(path: Path, options: Options) -> Scan:
    with h5py.File(path) as file:
        raw = ismrmrd.datasets(file)
        if raw and (options.key is None or options.key in raw):
            if options.key is None and len(raw) > 1:
                raise KweaveError(f"it holds the ISMRMRD datasets {', '.join(raw)}; pick one with --key")
            return ismrmrd.read(file[options.key or raw[0]], path, options)
        arrays = arrays_in(file, path)
        header = hdf5_heap.text(file["ismrmrd_header"], path) if "ismrmrd_header" in file else None
    if scan := container_scan(path, arrays, options, "numpy", "HDF5"):
        return scan
    if "kspace" in arrays and options.key in (None, "kspace") and options.axes is None:
        return fastmri.read(arrays, header, options)
    name, array = choose(arrays, options.key)
    return with_key(array_scan(label(array, options.axes, "numpy"), options, "HDF5"), name, arrays, options)


def write(image: Image, path: Path, name: str = "reconstruction") -> None:
    buffer = BytesIO()  # HDF5 cannot close a file on a full disk, and may crash at exit.
    with h5py.File(buffer, "w") as file:
        file.create_dataset(name, data=image.data).attrs["axes"] = ",".join((*image.axes, "y", "x"))
        file.attrs["provenance"] = json.dumps(dict(image.provenance))
        if image.geometry:
            file.attrs["spacing_mm"] = image.geometry.spacing
        if image.geometry and image.geometry.oriented:
            file.attrs["affine"] = image.geometry.affine
    path.write_bytes(buffer.getbuffer())
