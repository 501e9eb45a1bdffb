"""The files that a command reads, which none of its outputs may replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from kweave.atomic import located
from kweave.errors import KweaveError
from kweave.io.finding import dicom_files, is_dicom, sequence_beside
from kweave.io.formats import named_format
from kweave.io.formats.cfl import pair

SERIES_FILES = f"kweave-{'[0-9]' * 6}.dcm"
"""What writing a DICOM series replaces in its folder."""
_RUN_FILES = ("*.safetensors", "run.json", "config.yaml", "metrics.csv")


class Inputs:
    """Files are known by device and inode, so no spelling, link or nesting hides one.

    Entries that name no file, such as None, arrays, modules, mask specs and `sense`, are passed over.

    Args:
        data: scans, masks, maps and tables. A folder stands for its DICOM series.
        models: checkpoints, run folders and `file.py:Name`.
    """

    def __init__(self, data: Iterable[object] = (), models: Iterable[object] = ()) -> None:
        files = [file for path in _paths(data) for file in files_of(path)]
        files += [file for path in _paths(models) for file in _model_files(path)]
        self.files = tuple(dict.fromkeys(files))
        self._known = {_identity(file): file for file in self.files}
        self._known.pop(None, None)

    def protect(self, *outputs: str | os.PathLike[str] | None) -> None:
        """Refuse outputs that would replace an input or each other. A folder is a DICOM series."""
        taken: set[Path] = set()
        for output in filter(None, outputs):
            path = located(output)
            written = pair(path) if named_format(path) == "cfl" else (path,)
            replaced = path.glob(SERIES_FILES) if path.is_dir() else written
            hit = next(filter(None, (self._known.get(_identity(file)) for file in replaced)), None)
            if hit := hit or self._series_in(path):
                raise KweaveError(
                    f"the output would overwrite the input {hit}; choose another output", output
                )
            if taken.intersection(written):
                raise KweaveError("two outputs cannot share a file; rename one", output)
            taken.update(written)

    def _series_in(self, path: Path) -> Path | None:
        """A DICOM input in this folder. A second series beside it would change what the folder reads as."""
        found = (self._known.get(_identity(file)) for file in path.glob("*"))
        return next((file for file in found if file and is_dicom(file)), None)


def files_of(path: Path) -> list[Path]:
    """The files that hold a scan or an array: itself and its `.seq`, a BART pair, or a DICOM series."""
    if path.is_dir():
        return dicom_files(path)
    if not path.exists() and named_format(path) != "cfl":
        path = Path(f"{path}.cfl")  # BART names need no suffix.
    files = [path, *filter(None, [sequence_beside(path)])]
    if named_format(path) == "cfl":
        samples, header = pair(path)
        files = [samples, header, header.with_suffix(header.suffix.swapcase())]
    return [file for file in files if file.exists()]


def _model_files(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for pattern in _RUN_FILES for file in sorted(path.glob(pattern))]
    return [path] if path.exists() else []


def _paths(entries: Iterable[object]) -> Iterable[Path]:
    for entry in entries:
        if isinstance(entry, str | os.PathLike):
            path = Path(entry).expanduser().absolute()
            file = Path(str(path).rpartition(":")[0])  # of `file.py:Name`
            yield file if file.is_file() and not path.exists() else path


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
