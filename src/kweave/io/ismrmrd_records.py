"""The acquisition records of an ISMRMRD file: all headers at once, and samples a few readouts at a time.

HDF5 keeps each readout's samples in a heap, and the library loads (and leaks) them all even when only
the headers are asked for. So the usual, uncompressed layout is read in place, as HDF5's file format
specification describes it under "Global Heap". Any other layout goes through the library in small blocks.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.io.assembly import Rows
from kweave.io.guards import damaged

_REFERENCE = np.dtype([("length", "<u4"), ("heap", "<u8"), ("number", "<u4")])
_HEAP_HEADER = struct.Struct("<4s4xQ")
_OBJECT_HEADER = struct.Struct("<H6xQ")
_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Records:
    """Call it with rows to read their samples."""

    path: Path
    name: str
    heads: NDArray[Any]
    references: NDArray[Any] | None
    """Where each row's `traj` and `data` lie, if they can be read in place."""

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        shapes = self.heads[["active_channels", "number_of_samples"]][rows].tolist()
        for (n_coils, n_samples), numbers in zip(shapes, self.field("data", rows), strict=True):
            if len(numbers) != 2 * n_coils * n_samples:
                raise damaged("a readout's length does not fit its header")
            yield numbers.view(np.complex64).reshape(n_coils, n_samples)

    def field(self, name: str, rows: Rows) -> Iterator[NDArray[np.float32]]:
        if self.references is None:
            with h5py.File(self.path) as file:
                dataset = file[self.name]
                yield from (np.asarray(dataset[row][name]).astype(np.float32) for row in rows)
            return
        with self.path.open("rb", buffering=0) as stream:
            heaps: dict[int, dict[int, tuple[int, int]]] = {}
            for length, heap, number in self.references[name][rows].tolist():
                if length and heap not in heaps:
                    heaps[heap] = _heap_objects(stream, heap)
                start, size = heaps[heap][number] if length else (0, 0)
                if size != 4 * length:
                    raise damaged("a readout's length does not fit its place in the file")
                stream.seek(start)
                yield np.frombuffer(stream.read(size), "<f4", length)


def _heap_objects(stream: IO[bytes], address: int) -> dict[int, tuple[int, int]]:
    """The start and the size of each object in the heap at `address`."""
    file_size = stream.seek(0, 2)
    stream.seek(address)
    signature, size = _HEAP_HEADER.unpack(stream.read(_HEAP_HEADER.size))
    if signature != b"GCOL" or address + size > file_size:
        raise damaged("a readout is not where the file says")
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


def open_records(dataset: h5py.Dataset, path: Path) -> Records:
    """Read the headers of the acquisitions in `dataset`."""
    stored = dataset.id.get_type()
    if dataset.ndim != 1 or len(dataset) > path.stat().st_size // 16:
        raise damaged("it declares more readouts than it can hold")
    stretches = _stretches(dataset)
    if stretches is None:
        blocks = (dataset[start : start + _BLOCK]["head"].copy() for start in range(0, len(dataset), _BLOCK))
        return Records(
            path, dataset.name, np.concatenate([np.empty(0, dataset.dtype["head"]), *blocks]), None
        )
    names = ["head", "traj", "data"]
    layout = np.dtype(
        {
            "names": names,
            "formats": [dataset.dtype["head"], _REFERENCE, _REFERENCE],
            "offsets": [stored.get_member_offset(stored.get_member_index(name.encode())) for name in names],
            "itemsize": stored.get_size(),
        }
    )
    raw = bytearray()
    with path.open("rb", buffering=0) as stream:
        for start, size in stretches:
            stream.seek(start)
            raw += stream.read(size)
    if len(raw) < len(dataset) * layout.itemsize:
        raise damaged("some readouts are missing")
    records = np.frombuffer(raw, layout, len(dataset))
    return Records(path, dataset.name, records["head"].copy(), records[["traj", "data"]].copy())


def _stretches(dataset: h5py.Dataset) -> list[tuple[int, int]] | None:
    """The start and the size of each run of records in the file, or None if they cannot be read in place."""
    file = dataset.file
    is_plain = (
        all(h5py.check_vlen_dtype(dataset.dtype[name]) == np.dtype("<f4") for name in ("traj", "data"))
        and dataset.id.get_create_plist().get_nfilters() == 0
        and (file.userblock_size, file.id.get_create_plist().get_sizes()) == (0, (8, 8))
    )
    if is_plain and dataset.chunks and hasattr(dataset.id, "chunk_iter"):
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        size = dataset.chunks[0] * dataset.id.get_type().get_size()
        return [(chunk.byte_offset, size) for chunk in sorted(chunks)]
    offset = dataset.id.get_offset() if is_plain else None
    return None if offset is None else [(offset, len(dataset) * dataset.id.get_type().get_size())]
