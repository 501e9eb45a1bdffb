"""The numeric arrays of a Level 5 MAT-file (`save -v6` and `-v7`), after MathWorks' "MAT-File Format".

SciPy's reader crashes or hangs the interpreter on some damaged files, and loads every variable whole.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kweave.io.arrays.stored import Parts, RawArray, Stored
from kweave.io.guards import damaged

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_CELL, _STRUCT, _NUMERIC = 1, 2, range(6, 16)
_IS_COMPLEX = 0x800


@dataclass(frozen=True)
class _Element:
    kind: int
    start: int
    end: int
    buffer: Any
    byte_order: str
    path: Path | None
    """The file, if `buffer` is that file and not something unpacked from it."""

    @property
    def content(self) -> bytes:
        return bytes(self.buffer[self.start : self.end])

    def children(self) -> Iterator["_Element"]:
        at = self.start
        while at + 8 <= self.end:
            kind, size = struct.unpack_from(f"{self.byte_order}II", self.buffer, at)
            if kind >> 16:  # Up to four bytes are packed into the tag itself.
                kind, size, start, at = kind & 0xFFFF, kind >> 16, at + 4, at + 8
            else:
                start, at = at + 8, at + 8 + size + (0 if kind == _COMPRESSED else -size % 8)
            if start + size > min(at, self.end):
                raise damaged("a variable runs past its end")
            yield replace(self, kind=kind, start=start, end=start + size)

    def integers(self) -> list[int]:
        return np.frombuffer(self.content, f"{self.byte_order}i4").tolist()

    def array(self, shape: tuple[int, ...]) -> Stored:
        dtype = np.dtype(self.byte_order + _NUMBERS[self.kind])
        if min(shape) < 0 or math.prod(shape) * dtype.itemsize != self.end - self.start:
            raise damaged(f"an array does not fill its shape {shape}")
        if self.path:
            return RawArray(self.path, shape, dtype, self.start, "F")
        return np.ndarray(shape, dtype, self.buffer, self.start, order="F")


def variables(path: Path) -> dict[str, Stored]:
    """Arrays inside structs are named `struct.field`, and those inside cells `cell.1`."""
    buffer = np.memmap(path, mode="r")
    byte_order = {b"IM": "<", b"MI": ">"}.get(bytes(buffer[_HEADER_BYTES - 2 : _HEADER_BYTES]))
    if byte_order is None:
        raise damaged("it has no header of MATLAB 5 or later")
    found: dict[str, Stored] = {}
    for element in _Element(0, _HEADER_BYTES, len(buffer), buffer, byte_order, path).children():
        if element.kind == _COMPRESSED:
            unpacked = zlib.decompress(buffer[element.start : element.end].data)
            element = next(_Element(0, 0, len(unpacked), unpacked, byte_order, None).children())
        found.update(_arrays(element, None))
    return found


def _arrays(matrix: _Element, name: str | None) -> Iterator[tuple[str, Stored]]:
    if matrix.kind != _MATRIX:
        raise damaged("a variable is of no known kind")
    if matrix.start == matrix.end:
        return
    parts = matrix.children()
    flags = next(parts).integers()[0]
    kind = flags & 0xFF
    if kind not in (_CELL, _STRUCT, *_NUMERIC):  # Text, sparse matrices, objects and functions.
        return
    shape, own_name = tuple(next(parts).integers()), next(parts).content.decode()
    name = name or own_name
    if kind in _NUMERIC:
        real = next(parts).array(shape)
        if name:  # MATLAB keeps the insides of objects in a nameless array.
            yield name, Parts(real, next(parts).array(shape)) if flags & _IS_COMPLEX else real
        return
    fields = [""]
    if kind == _STRUCT:
        width, text = next(parts).integers()[0], next(parts).content
        fields = [
            "." + text[at : at + width].split(b"\0")[0].decode() for at in range(0, len(text), width or 1)
        ]
    for number, entry in enumerate(parts):
        item, field = divmod(number, len(fields))
        yield from _arrays(entry, name + f".{item + 1}" * (math.prod(shape) > 1) + fields[field])
