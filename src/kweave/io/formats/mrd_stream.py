"""ISMRMRD (MRD version 1) as a binary stream: numbered messages, of which we need the header and readouts."""

import math
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.arrays.scans import Options
from kweave.io.formats import ismrmrd
from kweave.io.formats.ismrmrd_header import Header
from kweave.io.formats.ismrmrd_records import Records
from kweave.io.formats.mrd_signatures import Message
from kweave.io.guards import check_limit, damaged
from kweave.io.readouts.table import Rows

_COUNTERS = "kspace_encode_step_1 kspace_encode_step_2 average slice contrast phase repetition set segment"
HEAD = np.dtype(
    [
        *[("version", "<u2"), ("flags", "<u8")],
        *[(name, "<u4") for name in ("measurement_uid", "scan_counter", "acquisition_time_stamp")],
        ("physiology_time_stamp", "<u4", 3),
        *[(name, "<u2") for name in ("number_of_samples", "available_channels", "active_channels")],
        ("channel_mask", "<u8", 16),
        *[(name, "<u2") for name in ("discard_pre", "discard_post", "center_sample", "encoding_space_ref")],
        *[("trajectory_dimensions", "<u2"), ("sample_time_us", "<f4")],
        *[(name, "<f4", 3) for name in ("position", "read_dir", "phase_dir", "slice_dir")],
        ("patient_table_position", "<f4", 3),
        ("idx", [*[(name, "<u2") for name in _COUNTERS.split()], ("user", "<u2", 8)]),
        *[("user_int", "<i4", 8), ("user_float", "<f4", 8)],
    ]
)
"""The header of an acquisition."""

_MOST_HEADER_BYTES = 2**26
_VALUE_BYTES = {1: 2, 2: 2, 3: 4, 4: 4, 5: 4, 6: 8, 7: 8, 8: 16}  # By data type.
_INT = 4


def read(path: Path, options: Options) -> Scan:
    xml, heads, starts, message = None, bytearray(), [], None
    size = path.stat().st_size
    with path.open("rb") as file:
        while file.tell() < size:
            (message,) = _unpack(file, "<H")
            if message == Message.ACQUISITION:
                (head,) = _unpack(file, f"{HEAD.itemsize}s")
                heads += head
                starts.append(file.tell())
                file.seek(4 * sum(_lengths(np.frombuffer(head, HEAD)[0])), 1)
            elif message == Message.HEADER:
                if xml is not None:
                    raise KweaveError("it holds several streams, one after another; give each its own file")
                (length,) = _unpack(file, "<I")
                check_limit(length, _MOST_HEADER_BYTES, "bytes of header")
                xml = file.read(length)
            else:
                _skip(file, message)
    if message != Message.CLOSE or xml is None:
        raise damaged("the stream stops before its closing message")
    table = np.frombuffer(heads, HEAD)
    records = Records(table, partial(_field, path, table, np.array(starts)))
    return scan_of(Header(xml), records, options)


def scan_of(header: Header, records: Records, options: Options) -> Scan:
    """A stream need not hold raw data: a reconstruction writes one too."""
    if len(records.heads) == 0:
        raise KweaveError("this MRD stream holds no readouts; pass the raw data, not a reconstruction of it")
    return ismrmrd.scan_of(header, records, options)


def _lengths(head: Any) -> tuple[int, int]:
    """How many numbers a readout's trajectory and its samples have. They follow the head in this order."""
    n_samples = int(head["number_of_samples"])
    return n_samples * int(head["trajectory_dimensions"]), 2 * n_samples * int(head["active_channels"])


def _field(
    path: Path, heads: NDArray[Any], starts: NDArray[Any], name: str, rows: Rows
) -> Iterator[NDArray[np.float32]]:
    with path.open("rb") as file:
        for row in rows:
            n_traj, n_data = _lengths(heads[row])
            before, length = (0, n_traj) if name == "traj" else (n_traj, n_data)
            file.seek(starts[row] + 4 * before)
            yield np.frombuffer(file.read(4 * length), "<f4", length)


def _skip(file: IO[bytes], message: int) -> None:
    match message:
        case Message.CLOSE:
            pass
        case Message.CONFIG_FILE:
            file.seek(1024, 1)
        case Message.CONFIG_TEXT | Message.TEXT:
            file.seek(_unpack(file, "<I")[0], 1)
        case Message.WAVEFORM:
            file.seek(4 * math.prod(_unpack(file, "<28x2H8x")), 1)
        case Message.IMAGE:
            data_type, *shape, attribute_bytes = _unpack(file, "<2xH12x3H12xH162xQ")
            file.seek(attribute_bytes, 1)
            _skip_values(file, data_type, math.prod(shape))
        case Message.ARRAY:
            data_type, n_axes = _unpack(file, "<H2xH")
            _skip_values(file, data_type, math.prod(_unpack(file, f"<{n_axes}Q")))
        case _:
            raise damaged(f"the stream has a message of the unknown kind {message}")


def _skip_values(file: IO[bytes], data_type: int, count: int) -> None:
    file.seek(count * _VALUE_BYTES[data_type], 1)
    if data_type == _INT:  # The Python library writes these with 8 bytes, and then no message follows yet.
        is_wide = _unpack(file, "<H")[0] not in list(Message)
        file.seek(4 * count * is_wide - 2, 1)


def _unpack(file: IO[bytes], layout: str) -> tuple[Any, ...]:
    try:
        return struct.unpack(layout, file.read(struct.calcsize(layout)))
    except struct.error as error:
        raise damaged("the stream stops inside a message") from error
