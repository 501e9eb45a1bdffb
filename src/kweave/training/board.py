"""TensorBoard's event file.

tensorboardX's own writer works in a thread and again at exit, where a full disk cannot become our error.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

_FLUSH_SECONDS = 60


class Board:
    """With no file, it writes nothing."""

    def __init__(self, file: RecordWriter | None) -> None:
        self.file, self.flushed = file, time.monotonic()

    def add_scalar(self, name: str, value: float, step: int) -> None:
        self.add(step=step, summary=summary.scalar(name, value))

    def add_image(self, name: str, picture: NDArray[Any], step: int, dataformats: str) -> None:
        self.add(step=step, summary=summary.image(name, picture, dataformats=dataformats))

    def add(self, **event: Any) -> None:
        if self.file:
            self.file.write(Event(wall_time=time.time(), **event).SerializeToString())
        if time.monotonic() - self.flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self.file:
            self.file.flush()
        self.flushed = time.monotonic()


@contextmanager
def open_board(folder: Path, purge_step: int, writes: bool) -> Iterator[Board]:
    """A new event file, which hides the points of older ones from `purge_step` on."""
    name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
    board = Board(RecordWriter(str(folder / name)) if writes else None)
    try:
        board.add(file_version="brain.Event:2")
        board.add(step=purge_step, session_log=SessionLog(status=SessionLog.START))
        yield board
        board.flush()
    finally:
        if board.file:
            with suppress(OSError):  # It can only fail after another error, which says more.
                board.file.close()
