"""Standard output and error that outlive their reader, as in `kweave recon scans -o out | head`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kweave.errors import KweaveError


class _Stream:
    """Drops what a closed pipe will not take, and keeps any other failure for the end of the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                self.failure = error
            with Path(os.devnull).open("w") as nowhere:  # Python flushes once more when it exits.
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def lasting_streams() -> Iterator[None]:
    """Printing never stops the work in this block. Output lost to a full disk is an error after it."""
    out: Any = sys.stdout and _Stream(sys.stdout)
    err: Any = sys.stderr and _Stream(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            print(end="", flush=True)
    if out and out.failure:
        raise KweaveError(f"cannot write ({out.failure.strerror}); send it elsewhere", "standard output")
