"""Arrays that stay on disk until a part is asked for. None keeps a file open between reads."""

import gzip
import io
import math
import tempfile
import weakref
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kweave.errors import KweaveError
from kweave.io.guards import damaged

Index = tuple[int | slice, ...]
IN_MEMORY_BYTES = 2**27
_DEFLATE_LIMIT = 1032  # The most that deflate can expand its input.


class Stored(Protocol):
    """A NumPy array, or what reads like one when given an integer or a slice for every axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Index, /) -> NDArray[Any]: ...


def whole(array: Stored) -> NDArray[Any]:
    """Read all of `array`."""
    return np.asarray(array[(slice(None),) * len(array.shape)])


def joined(real: NDArray[Any], imaginary: NDArray[Any]) -> NDArray[np.complex64]:
    """The complex array with these parts."""
    values = np.empty(np.shape(real), np.complex64)
    values.real, values.imag = real, imaginary
    return values


def value_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that `values` gives: a record of two numbers is how HDF5 and MATLAB keep a complex one."""
    is_pair = dtype.names is not None and len(dtype.names) == 2 and dtype[0].kind in "fi"
    return np.dtype(np.complex64) if is_pair else dtype


def values(array: NDArray[Any]) -> NDArray[Any]:
    """`array`, with records of two numbers made complex."""
    if array.dtype.names is None:
        return array
    real, imaginary = sorted(array.dtype.names, key=lambda name: name.lower().startswith("i"))
    return joined(array[real], array[imaginary])


@dataclass(frozen=True)
class RawArray:
    """Samples that lie end to end in a file."""

    path: Path
    shape: tuple[int, ...]
    stored_type: np.dtype[Any]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    def __post_init__(self) -> None:
        found = self.path.stat().st_size
        if found < self.end:
            raise damaged(f"shape {self.shape} needs {self.end:,} bytes, and it has {found:,}")

    def check_fills(self, length: int) -> None:
        """Refuse a file of `length` bytes with room for a longer axis: its header's shape is wrong."""
        if length - self.end >= (self.end - self.offset) / max((*self.shape, 1)) > 0:
            raise damaged(f"it is longer than shape {self.shape} needs")

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.stored_type.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        return value_type(self.stored_type)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        mapped = np.memmap(self.path, self.stored_type, "r", self.offset, self.shape, self.order)
        return values(np.array(mapped[index]))


@dataclass(frozen=True)
class PackedArray(RawArray):
    """Samples that lie end to end in a gzip file, or in a `member` of a zip file.

    The stream is unpacked once and to its end, since only that verifies its checksum.
    """

    member: str | None = None

    def __post_init__(self) -> None:
        if self.end > _DEFLATE_LIMIT * self.path.stat().st_size:
            raise damaged(f"it is too short to hold shape {self.shape}")

    def __getitem__(self, index: Index) -> NDArray[Any]:
        status = self.path.stat()
        scratch = _unpacked(self, (status.st_mtime_ns, status.st_size, status.st_ino))
        flat = scratch.view(self.stored_type, self.offset, math.prod(self.shape))
        return values(np.array(flat.reshape(self.shape, order=self.order)[index]))


@lru_cache(maxsize=2)
def _unpacked(array: PackedArray, _version: object) -> "Scratch":
    packed = zipfile.Path(array.path, array.member).open("rb") if array.member else gzip.open(array.path)  # noqa: SIM115
    with packed as stream:
        scratch = Scratch(iter(lambda: stream.read(2**24), b""), array.end)
        array.check_fills(stream.tell())
    return scratch


@dataclass(frozen=True)
class Parts:
    """A complex array saved as two real ones."""

    real: Stored
    imaginary: Stored
    dtype = np.dtype(np.complex64)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return joined(self.real[index], self.imaginary[index])


@dataclass(frozen=True)
class Paired:
    """A complex array saved with real and imaginary parts alternating along `axis`, which halves."""

    source: Stored
    axis: int
    dtype = np.dtype(np.complex64)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size // 2 if axis == self.axis else size for axis, size in enumerate(self.source.shape))

    def __getitem__(self, index: Index) -> NDArray[Any]:
        spans = [slice(at, at + 1) if isinstance(at, int) else at for at in index]
        start, stop, _ = spans[self.axis].indices(self.shape[self.axis])
        spans[self.axis] = slice(2 * start, 2 * stop)
        pairs = np.moveaxis(self.source[tuple(spans)], self.axis, 0)
        block = np.moveaxis(joined(pairs[0::2], pairs[1::2]), 0, self.axis)
        return block[tuple(0 if isinstance(at, int) else slice(None) for at in index)]


class Scratch:
    """Bytes that are costly to make and are read in pieces: in memory if few, else in a nameless file."""

    def __init__(self, blocks: Iterable[bytes | memoryview], size: int) -> None:
        self._file: IO[bytes] = io.BytesIO() if size <= IN_MEMORY_BYTES else tempfile.TemporaryFile()  # noqa: SIM115
        if not isinstance(self._file, io.BytesIO):
            weakref.finalize(self, self._file.close)
        for block in blocks:
            if self._file.tell() >= size:
                continue
            try:
                self._file.write(block)
                self._file.flush()
            except OSError as error:
                raise KweaveError(
                    f"it needs {size / 1e9:.1f} GB in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with room"
                ) from error
        if self._file.tell() < size:
            raise damaged(f"it holds {self._file.tell():,} of {size:,} bytes")

    def view(self, dtype: DTypeLike, offset: int, count: int) -> NDArray[Any]:
        """`count` values from byte `offset`. A fresh map piles up no pages, and shares no cursor."""
        if isinstance(self._file, io.BytesIO):
            return np.frombuffer(self._file.getvalue(), dtype, count, offset)
        return np.memmap(self._file, dtype, "r", offset, (count,))
