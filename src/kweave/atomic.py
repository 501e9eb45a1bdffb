"""Files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kweave.errors import KweaveError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`; on success, move what was written into place.

    Companions written beside the scratch path, such as BART's `.hdr`, move with it.
    """
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kweave-", dir=path.parent) as scratch:
            yield Path(scratch) / path.name
            for written in sorted(Path(scratch).iterdir()):
                written.replace(path.parent / written.name)
    except OSError as error:
        raise KweaveError(f"cannot write ({error.strerror or error}); choose another output", path) from error
