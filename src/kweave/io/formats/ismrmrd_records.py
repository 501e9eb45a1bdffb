"""The acquisition records of an ISMRMRD file: all headers at once, and samples a few readouts at a time.

The usual, uncompressed layout is read in place. Any other goes through the HDF5 library in small blocks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kweave.io.formats import hdf5_heap
from kweave.io.guards import damaged
from kweave.io.readouts.table import Rows

_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Records:
    """Call it with rows to read their samples."""

    heads: NDArray[Any]
    """`(row,)`, with the fields of ISMRMRD 1's acquisition header."""
    field: Callable[[str, Rows], Iterator[NDArray[np.float32]]]
    """Each row's `traj` `(sample, dimension)` or `data` `(coil, sample, 2)`, flat. It can be pickled."""

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        shapes = self.heads[["active_channels", "number_of_samples"]][rows].tolist()
        for (n_coils, n_samples), numbers in zip(shapes, self.field("data", rows), strict=True):
            if len(numbers) != 2 * n_coils * n_samples:
                raise damaged("a readout's length does not fit its header")
            yield numbers.view(np.complex64).reshape(n_coils, n_samples)


def _through_library(path: Path, dataset: str, name: str, rows: Rows) -> Iterator[NDArray[np.float32]]:
    with h5py.File(path) as file:
        records = file[dataset]
        yield from (np.asarray(records[row][name]).astype(np.float32) for row in rows)


def _in_place(path: Path, references: NDArray[Any], name: str, rows: Rows) -> Iterator[NDArray[np.float32]]:
    for content in hdf5_heap.contents(path, references[name][rows], 4):
        yield np.frombuffer(content, "<f4")


def open_records(dataset: h5py.Dataset, path: Path) -> Records:
    """Read the headers of the acquisitions in `dataset`."""
    stored = dataset.id.get_type()
    if dataset.ndim != 1 or len(dataset) > path.stat().st_size // 16:
        raise damaged("it declares more readouts than it can hold")
    stretches = _stretches(dataset)
    if stretches is None:
        blocks = (dataset[start : start + _BLOCK]["head"].copy() for start in range(0, len(dataset), _BLOCK))
        heads = np.concatenate([np.empty(0, dataset.dtype["head"]), *blocks])
        return Records(heads, partial(_through_library, path, dataset.name))
    names = ["head", "traj", "data"]
    layout = np.dtype(
        {
            "names": names,
            "formats": [dataset.dtype["head"], hdf5_heap.REFERENCE, hdf5_heap.REFERENCE],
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
    return Records(records["head"].copy(), partial(_in_place, path, records[["traj", "data"]].copy()))


def _stretches(dataset: h5py.Dataset) -> list[tuple[int, int]] | None:
    """The start and the size of each run of records in the file, or None if they cannot be read in place."""
    is_plain = (
        all(h5py.check_vlen_dtype(dataset.dtype[name]) == np.dtype("<f4") for name in ("traj", "data"))
        and dataset.id.get_create_plist().get_nfilters() == 0
        and hdf5_heap.has_usual_addresses(dataset.file)
    )
    if is_plain and dataset.chunks and hasattr(dataset.id, "chunk_iter"):
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        size = dataset.chunks[0] * dataset.id.get_type().get_size()
        return [(chunk.byte_offset, size) for chunk in sorted(chunks)]
    offset = dataset.id.get_offset() if is_plain else None
    return None if offset is None else [(offset, len(dataset) * dataset.id.get_type().get_size())]
