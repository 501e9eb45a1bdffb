"""Yardl's binary encoding, which MRD version 2 uses, decoded by the schema that each file carries.

mrd-python reads only the schema of its own release, and scanners write with others.
Values come out as in Yardl's NDJSON encoding, but arrays of no fixed shape are only located.
"""

import datetime
import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from kweave.errors import KweaveError
from kweave.io.guards import check_limit, damaged

Decoder = Callable[["Cursor"], Any]

_FIXED = {"bool": "?", "int8": "b", "uint8": "B", "float32": "f", "float64": "d"}
_FIXED |= {"complexfloat32": "ff", "complexfloat64": "dd"}
_UNSIGNED = ("uint16", "uint32", "uint64", "size")
_SIGNED = ("int16", "int32", "int64", "datetime")
_MOST_TEXT_BYTES = 2**26
_MOST_ENTRIES = 2**20
_EPOCH = datetime.datetime(1970, 1, 1)


class Cursor:
    """Reads an open file, never past its end."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size = file, os.fstat(file.fileno()).st_size

    def take(self, n_bytes: int) -> bytes:
        content = self.file.read(n_bytes)
        if len(content) < n_bytes:
            raise damaged("the stream stops before its end")
        return content

    def skip(self, n_bytes: int) -> None:
        if n_bytes > self.size - self.file.tell():
            raise damaged("the stream stops before its end")
        self.file.seek(n_bytes, 1)

    def unsigned(self) -> int:
        """Seven bits a byte, lowest first. The top bit says that more follow."""
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise damaged("a number has no end")

    def signed(self) -> int:
        number = self.unsigned()
        return (number >> 1) ^ -(number & 1)

    def skip_numbers(self, count: int) -> None:
        while count:  # Each takes a byte at least, so this reads no further than the last.
            count -= int(np.count_nonzero(np.frombuffer(self.take(min(count, 2**20)), "u1") < 128))

    def text(self) -> str:
        n_bytes = self.unsigned()
        check_limit(n_bytes, _MOST_TEXT_BYTES, "bytes of text")
        return self.take(n_bytes).decode(errors="replace")

    def entries(self, count: int | None = None) -> range:
        count = self.unsigned() if count is None else count
        check_limit(count, _MOST_ENTRIES, "entries in a list")
        return range(count)


@dataclass(frozen=True)
class Located:
    """An array that was passed over."""

    items: Any
    shape: tuple[int, ...]
    start: int


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.protocol = schema["protocol"]
        self.types = {definition["name"]: definition for definition in schema["types"]}

    def steps(self, cursor: Cursor) -> Iterator[tuple[str, Any]]:
        """The name and the value of each step of the protocol. A stream gives one for each item."""
        for step in self.protocol["sequence"]:
            name, kind = step["name"], step["type"]
            if isinstance(kind, dict) and "stream" in kind:
                item = self._decoder(kind["stream"]["items"], {})
                while count := cursor.unsigned():
                    yield from ((name, item(cursor)) for _ in range(count))
            else:
                yield name, self._decoder(kind, {})(cursor)

    def _decoder(self, kind: Any, bound: Mapping[str, Any]) -> Decoder:
        """`bound` holds the arguments of the generic type around `kind`."""
        match _substituted(kind, bound):
            case None:
                return lambda cursor: None
            case str(name):
                return _primitive(name) or self._named(name, [])
            case {"name": name, "typeArguments": arguments}:
                return self._named(name, [_substituted(argument, bound) for argument in arguments])
            case {"type": inner} if label := kind.get("tag") or kind.get("label"):
                value = self._decoder(inner, bound)
                return lambda cursor: {label: value(cursor)}
            case list(cases):
                options = [self._decoder(case, bound) for case in cases]
                return lambda cursor: options[cursor.take(1)[0]](cursor)
            case {"vector": vector}:
                item, length = self._decoder(vector["items"], bound), vector.get("length")
                return lambda cursor: [item(cursor) for _ in cursor.entries(length)]
            case {"map": {"keys": keys, "values": values}}:
                key, value = self._decoder(keys, bound), self._decoder(values, bound)
                return lambda cursor: {key(cursor): value(cursor) for _ in cursor.entries()}
            case {"array": array}:
                return self._array(_substituted(array["items"], bound), array.get("dimensions"))
        raise KweaveError("its schema has a kind of type that kweave does not know; convert it to ISMRMRD")

    def _named(self, name: str, arguments: list[Any]) -> Decoder:
        definition = self.types[name.rpartition(".")[2]]
        bound = dict(zip(definition.get("typeParameters", ()), arguments, strict=True))
        if "fields" in definition:
            fields = [(field["name"], self._decoder(field["type"], bound)) for field in definition["fields"]]
            return lambda cursor: {name: value(cursor) for name, value in fields}
        if "values" in definition:
            base = self._decoder(definition.get("base", "int32"), {})
            symbols = {entry["value"]: entry["symbol"] for entry in definition["values"]}
            return lambda cursor: symbols.get(number := base(cursor), number)
        return self._decoder(definition["type"], bound)

    def _array(self, items: Any, dimensions: Any) -> Decoder:
        item = self._decoder(items, {})
        if isinstance(dimensions, list) and all("length" in dimension for dimension in dimensions):
            length = math.prod(dimension["length"] for dimension in dimensions)
            return lambda cursor: [item(cursor) for _ in cursor.entries(length)]
        n_axes = len(dimensions) if isinstance(dimensions, list) else dimensions

        def locate(cursor: Cursor) -> Located:
            shape = tuple(cursor.unsigned() for _ in cursor.entries(n_axes))
            start, count = cursor.file.tell(), math.prod(shape)
            if items in tuple(_FIXED):
                cursor.skip(count * struct.calcsize(_FIXED[items]))
            elif items in _UNSIGNED + _SIGNED:
                cursor.skip_numbers(count)
            else:
                for _ in cursor.entries(count):
                    item(cursor)
            return Located(items, shape, start)

        return locate


def _substituted(kind: Any, bound: Mapping[str, Any]) -> Any:
    return bound.get(kind, kind) if isinstance(kind, str) else kind


def _primitive(name: str) -> Decoder | None:
    if name in _FIXED:
        layout = struct.Struct("<" + _FIXED[name])
        number = complex if name.startswith("complex") else float if name.startswith("float") else int
        return lambda cursor: number(*layout.unpack(cursor.take(layout.size)))
    others: dict[str, Decoder] = {
        **dict.fromkeys(_UNSIGNED, Cursor.unsigned),
        **dict.fromkeys(_SIGNED, Cursor.signed),
        "string": Cursor.text,
        "date": lambda cursor: f"{(_EPOCH + datetime.timedelta(days=cursor.signed())).date()}",
        "time": lambda cursor: f"{_EPOCH + datetime.timedelta(seconds=cursor.signed() // 10**9):%H:%M:%S}",
    }
    return others.get(name)
