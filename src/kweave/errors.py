"""The one error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike


class KweaveError(ValueError):
    """A problem that the user can fix. It reads as one line: `file: cause; remedy`.

    Args:
        message: the cause and the remedy.
        path: the file that it concerns, if any.
    """

    def __init__(self, message: str, path: str | PathLike[str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.path = path

    def __str__(self) -> str:
        text = self.message if self.path is None else f"{self.path}: {self.message}"
        return " ".join(line.strip() for line in text.splitlines())


@contextmanager
def concerning(path: str | PathLike[str] | None) -> Iterator[None]:
    """Name `path` in any error from this block that names no file yet."""
    try:
        yield
    except KweaveError as error:
        error.path = error.path or path
        raise
