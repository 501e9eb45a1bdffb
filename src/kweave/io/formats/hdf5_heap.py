"""Variable-length values of an HDF5 file, read in place: "Global Heap" in the file format specification.

The library loads (and leaks) every readout of an ISMRMRD file when asked only for their headers, and on a
damaged heap it can loop for ever.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import damaged

REFERENCE = np.dtype([("length", "<u4"), ("heap", "<u8"), ("number", "<u4")])
"""What a dataset holds in place of each value."""

_HEAP_HEADER = struct.Struct("<4s4xQ")
_OBJECT_HEADER = struct.Struct("<H6xQ")


def has_usual_addresses(file: h5py.File) -> bool:
    """Whether `REFERENCE` describes this file."""
    return (file.userblock_size, file.id.get_create_plist().get_sizes()) == (0, (8, 8))


def contents(path: Path, references: NDArray[Any], itemsize: int) -> Iterator[bytes]:
    """The bytes of each value."""
    with path.open("rb", buffering=0) as stream:
        heaps: dict[int, dict[int, tuple[int, int]]] = {}
        for length, heap, number in references.tolist():
            if length and heap not in heaps:
                heaps[heap] = _objects(stream, heap)
            start, size = heaps[heap][number] if length else (0, 0)
            if size != length * itemsize:
                raise damaged("a value's length does not fit its place in the file")
            stream.seek(start)
            yield stream.read(size)


def text(dataset: h5py.Dataset, path: Path) -> bytes:
    """The one string in `dataset`."""
    offset = dataset.id.get_offset()
    if dataset.dtype.hasobject and offset is not None and has_usual_addresses(dataset.file):
        return b"".join(contents(path, np.fromfile(path, REFERENCE, 1, offset=offset), 1))
    return bytes(np.ravel(dataset[()])[0])


def _objects(stream: IO[bytes], address: int) -> dict[int, tuple[int, int]]:
    """The start and the size of each object in the heap at `address`."""
    file_size = stream.seek(0, 2)
    stream.seek(address)
    signature, size = _HEAP_HEADER.unpack(stream.read(_HEAP_HEADER.size))
    if signature != b"GCOL" or address + size > file_size:
        raise damaged("a value is not where the file says")
    objects = {}
    at, end = address + _HEAP_HEADER.size, address + size
    while at + _OBJECT_HEADER.size <= end:
        stream.seek(at)
        number, size = _OBJECT_HEADER.unpack(stream.read(_OBJECT_HEADER.size))
        at += _OBJECT_HEADER.size
        if number == 0 or at + size > end:  # Object 0 is the free space at the end.
            break
        objects[number] = at, size
        at += -(-size // 8) * 8
    return objects
