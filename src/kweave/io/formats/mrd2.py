"""MRD version 2, binary or NDJSON, in any release's schema."""

import json
from array import array
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.arrays.scans import Options
from kweave.io.formats.ismrmrd_records import Records
from kweave.io.formats.mrd2_translation import head_of, header_of
from kweave.io.formats.mrd_stream import HEAD, scan_of
from kweave.io.formats.yardl import Cursor, Located, Schema
from kweave.io.guards import damaged
from kweave.io.readouts.table import Rows

_ARRAYS = {"data": "complexfloat32", "trajectory": "float32"}
_Steps = Iterator[tuple[str, Any]]


def read(path: Path, options: Options) -> Scan:
    header, heads, starts = None, bytearray(), array("q")
    with path.open("rb") as file:
        is_binary = file.peek(5).startswith(b"yardl")
        schema, steps = _binary(file) if is_binary else _ndjson(file)
        if schema.protocol["name"] != "Mrd":
            raise KweaveError(f"it holds {schema.protocol['name']}, not an MRD scan; pass the raw data")
        flags = {flag["symbol"]: flag["value"] for flag in schema.types["AcquisitionFlags"]["values"]}
        for step, value in steps:
            if step == "header":
                header = value
            elif readout := _readout(value):
                samples, points = readout["data"], readout["trajectory"]
                # Before 2.1, a readout has no `head` around its fields.
                heads += head_of(readout.get("head", readout), samples.shape, points.shape, flags)
                starts.extend((samples.start, points.start))
        if file.read(1):
            raise KweaveError("more follows the end of its stream; give each stream its own file")
    if header is None:
        raise KweaveError("this MRD stream has no header; export it again with one")
    table = np.frombuffer(heads, HEAD)
    field = partial(_field, path, is_binary, table, np.reshape(starts, (-1, 2)))
    return scan_of(header_of(header), Records(table, field), options)


def _binary(file: IO[bytes]) -> tuple[Schema, _Steps]:
    cursor = Cursor(file)
    _check_version(int.from_bytes(cursor.take(9)[5:], "little"))
    schema = Schema(json.loads(cursor.text()))
    return schema, schema.steps(cursor)


def _ndjson(file: IO[bytes]) -> tuple[Schema, _Steps]:
    def steps() -> _Steps:
        for line in filter(bytes.strip, file):
            ((step, value),) = json.loads(line).items()
            for item in value.values() if step == "data" else ():
                for name in _ARRAYS.keys() & item.keys():  # An array is found again by its line.
                    if "shape" in item[name]:
                        shape = tuple(item[name]["shape"])
                        item[name] = Located(_ARRAYS[name], shape, file.tell() - len(line))
            yield step, value

    first = json.loads(file.readline())["yardl"]
    _check_version(first["version"])
    return Schema(first["schema"]), steps()


def _check_version(version: int) -> None:
    if version != 1:
        raise KweaveError(f"it is in Yardl's encoding {version}, and kweave reads 1; convert it to ISMRMRD")


def _readout(item: dict[str, Any]) -> dict[str, Any] | None:
    """The acquisition in an item of the stream. None for waveforms, images and the like."""
    ((tag, value),) = item.items()
    if tag.lower() in ("acquisitionbucket", "recondata"):
        raise KweaveError(f"its readouts are part-way through a reconstruction ({tag}); pass the raw data")
    if tag.lower() != "acquisition":
        return None
    if any(value[name].items != items or len(value[name].shape) != 2 for name, items in _ARRAYS.items()):
        raise KweaveError(
            "its schema stores samples in a way that kweave does not know; convert it to ISMRMRD"
        )
    for name in value.keys() - {"head", *_ARRAYS} if "head" in value else ():
        if value[name] and all(getattr(value[name], "shape", ())):
            raise KweaveError(f"its readouts carry `{name}`, which kweave cannot apply; export it without")
    return value


def _field(
    path: Path, is_binary: bool, heads: NDArray[Any], starts: NDArray[Any], name: str, rows: Rows
) -> Iterator[NDArray[np.float32]]:
    """`starts` is `(row, 2)`: of the samples and of the trajectory."""
    is_traj = name == "traj"
    with path.open("rb") as file:
        for row in rows:
            head = heads[row]
            n_samples = int(head["number_of_samples"])
            n_each = int(head["trajectory_dimensions"]) if is_traj else 2 * int(head["active_channels"])
            file.seek(starts[row, int(is_traj)])
            if is_binary:
                numbers = np.frombuffer(file.read(4 * n_each * n_samples), "<f4")
            else:
                (readout,) = json.loads(file.readline())["data"].values()
                numbers = np.array(readout["trajectory" if is_traj else "data"]["data"], np.float32).ravel()
            if len(numbers) != n_each * n_samples:
                raise damaged("a readout's length does not fit its header")
            yield numbers.reshape(n_each, n_samples).T.ravel() if is_traj else numbers
