"""Files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kweave.errors import KweaveError


def located(path: str | os.PathLike[str]) -> Path:
    """The folder entry that a write to `path` replaces: absolute, with no `..` and no link on the way to it.

    Folders that do not exist yet count as made, so `new/../scan.npy` is `scan.npy`.
    """
    path = Path(path).expanduser()
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`; on success, move what was written into place.

    Companions written beside the scratch path, such as BART's `.hdr`, move with it. Write through Python's
    file objects: `ndarray.tofile`, and so `numpy.save`, can lose the last bytes without an error.
    """
    target = located(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kweave-", dir=target.parent) as name:
            scratch = Path(name)
            try:
                yield scratch / target.name
            except KweaveError as error:
                if error.path and Path(error.path).parent == scratch:  # from a write nested in this one
                    error.path = Path(path).parent / Path(error.path).name
                raise
            _move_all(scratch, target.parent)
    except OSError as error:
        raise KweaveError(f"cannot write ({error.strerror or error}); choose another output", path) from error


def _move_all(scratch: Path, folder: Path) -> None:
    """Whatever can go wrong is tried before the first move, so that old and new files are never mixed."""
    entries = sorted(scratch.iterdir())
    for entry in entries:
        if (folder / entry.name).is_dir():
            raise KweaveError("this is a folder, and the output is a file; move it", folder / entry.name)
    for file in filter(Path.is_file, scratch.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream)  # A network disk or a quota may report that it is full only now.
    for entry in entries:
        entry.replace(folder / entry.name)
