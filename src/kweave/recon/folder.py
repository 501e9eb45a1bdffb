"""A folder of scans: where each result goes, which process makes it, and whether it is already made."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kweave import __version__
from kweave.atomic import located, replacing
from kweave.errors import KweaveError
from kweave.io.finding import Contents, survey
from kweave.io.formats import suffix_of
from kweave.io.inputs import files_of


@dataclass(frozen=True)
class Job:
    """One scan of a folder, and its output."""

    source: Path
    output: Path

    def is_done(self, settings: Mapping[str, Any]) -> bool:
        """Whether this output was made from the same input and settings, and is as it was left."""
        return _read_record(self.output)[:1] == [self._digest(settings)]

    def mark_done(self, settings: Mapping[str, Any]) -> None:
        with replacing(_record(self.output)) as scratch:
            scratch.write_text(f"{self._digest(settings)}\n{_checksum(self.output)}\n")

    def _digest(self, settings: Mapping[str, Any]) -> str:
        facts = [__version__, settings, stamp(self.source), stamp(self.output)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def survey_scans(folder: Path, output: Path) -> Contents:
    """The contents of `folder`, without the results that earlier runs left at or below `output`."""
    contents, home = survey(folder), Path(os.path.realpath(output))
    if folder.resolve().is_relative_to(home):
        return contents

    def is_ours(path: Path) -> bool:
        return located(path).is_relative_to(home) and _is_result(path)

    contents.scans = [scan for scan in contents.scans if not is_ours(scan)]
    contents.others = {path: reason for path, reason in contents.others.items() if not is_ours(path)}
    return contents


def plan(contents: Contents, folder: Path, output: Path, format: str) -> tuple[list[Job], list[KweaveError]]:
    """Jobs that mirror the scans of `folder` in `output`, and an error for all else that may be a scan."""
    root, home = folder.resolve(), Path(os.path.realpath(output))
    if home == root:
        raise KweaveError("results would be mixed with the scans; choose another output folder", output)
    if home.is_file():
        raise KweaveError("this is a file, and a folder of scans needs a folder; choose another", output)
    if not (contents.scans or contents.unreadable):
        raise KweaveError("this folder holds no scans that kweave reads; check the path", folder)

    is_nested = home.is_relative_to(root)
    strays = {scan for scan in contents.scans if is_nested and located(scan).is_relative_to(home)}
    causes = dict.fromkeys(
        sorted(strays), "it lies in the output folder, and is not a result of this command"
    )
    scans, jobs = [scan for scan in contents.scans if scan not in strays], []
    ending = "" if format == "dicom" else f".{format}"
    for scan, name in zip(scans, _names(scans, folder), strict=True):
        job = Job(scan, output / f"{name}{ending}")
        if not is_nested and located(job.output).is_relative_to(root):
            causes[scan] = f"its result, {job.output}, would be mixed with the scans"
        else:
            jobs.append(job)
    errors = [
        KweaveError(f"{cause}; move it, or choose another output", scan) for scan, cause in causes.items()
    ]
    return jobs, [*contents.unreadable, *errors]


def _names(scans: Sequence[Path], folder: Path) -> list[str]:
    """For each scan, a path relative to the output folder that no other has, without a suffix."""
    whole = [scan.relative_to(folder).as_posix() if scan != folder else "series" for scan in scans]
    stems = [
        name if scan.is_dir() else name[: len(name) - len(suffix_of(scan))]
        for scan, name in zip(scans, whole, strict=True)
    ]
    # Scans that would differ only in suffix or letter case keep their whole names.
    uses = Counter(text for pair in zip(stems, whole, strict=True) for text in set(map(str.lower, pair)))
    names = [stem if uses[stem.lower()] == 1 else name for stem, name in zip(stems, whole, strict=True)]
    if folder in scans:  # The slices at the top make way for a folder that is really called `series`.
        while names.count(names[top := scans.index(folder)]) > 1:
            names[top] += "_"
    return names


def _record(output: Path) -> Path:
    return located(output).parent / ".kweave" / output.name


def _read_record(output: Path) -> list[str]:
    """A digest of how the result was made, and a checksum of the result."""
    record = _record(output)
    return record.read_text("ascii", "replace").split() if record.is_file() else []


def _is_result(path: Path) -> bool:
    """Whether a run wrote this. The contents decide, since a scan may have taken a result's name."""
    record = _read_record(path)
    if len(record) == 1:  # Version 0.1 kept no checksum, and wrote its record right after the result.
        return 0 <= _record(path).stat().st_mtime - path.stat().st_mtime < 10
    return bool(record) and record[1] == _checksum(path)


def _checksum(path: Path) -> str:
    total = hashlib.sha256()
    for file in files_of(path):
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def stamp(path: Path) -> list[tuple[int, int]]:
    """The sizes and modification times of a file with its BART header or `.seq`, or of a folder's files."""
    files = (
        sorted(path.iterdir()) if path.is_dir() else [path, *map(path.with_suffix, (".hdr", ".seq", ".SEQ"))]
    )
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def place() -> tuple[int, int]:
    """This process's rank, and the number of processes. SLURM's step variables exist only under srun."""
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1
