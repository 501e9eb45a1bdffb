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
from kweave.atomic import replacing
from kweave.errors import KweaveError
from kweave.io.formats import suffix_of


@dataclass(frozen=True)
class Job:
    """One scan of a folder, and its output."""

    source: Path
    output: Path

    def is_done(self, settings: Mapping[str, Any]) -> bool:
        """Whether this output was made from the same input and settings, and is as it was left."""
        return self._record.is_file() and self._record.read_text("ascii", "replace") == self._digest(settings)

    def mark_done(self, settings: Mapping[str, Any]) -> None:
        with replacing(self._record) as scratch:
            scratch.write_text(self._digest(settings))

    @property
    def _record(self) -> Path:
        return self.output.parent / ".kweave" / self.output.name

    def _digest(self, settings: Mapping[str, Any]) -> str:
        facts = [__version__, settings, stamp(self.source), stamp(self.output)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def plan(scans: Sequence[Path], folder: Path, output: Path, format: str) -> list[Job]:
    """Mirror the scans of `folder` in `output`. Under torchrun or SLURM, each process gets its share."""
    if output.resolve() == folder.resolve():
        raise KweaveError("results would be mixed with the scans; choose another output folder", output)
    if output.is_file():
        raise KweaveError("this is a file, and a folder of scans needs a folder; choose another", output)
    if output.resolve().is_relative_to(folder.resolve()):
        scans = [scan for scan in scans if not scan.resolve().is_relative_to(output.resolve())]
    if not scans:
        raise KweaveError("this folder holds no scans that kweave reads; check the path", folder)

    whole = [scan.relative_to(folder).as_posix() if scan != folder else "series" for scan in scans]
    stems = [
        name if scan.is_dir() else name[: len(name) - len(suffix_of(scan))]
        for scan, name in zip(scans, whole, strict=True)
    ]
    # Scans that differ only in suffix or letter case keep their whole names.
    uses = Counter(stem.lower() for stem in stems)
    names = [stem if uses[stem.lower()] == 1 else name for stem, name in zip(stems, whole, strict=True)]
    ending = "" if format == "dicom" else f".{format}"
    jobs = [Job(scan, output / f"{name}{ending}") for scan, name in zip(scans, names, strict=True)]
    inputs = {scan.resolve() for scan in scans}
    if clash := next((job.output for job in jobs if job.output.resolve() in inputs), None):
        raise KweaveError("a result would overwrite this scan; choose another output folder", clash)
    rank, n_processes = place()
    return jobs[rank::n_processes]


def stamp(path: Path) -> list[tuple[int, int]]:
    """The sizes and modification times of a file and its BART header, or of a folder's files."""
    files = sorted(path.iterdir()) if path.is_dir() else [path, path.with_suffix(".hdr")]
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def place() -> tuple[int, int]:
    """This process's rank, and the number of processes. SLURM's step variables exist only under srun."""
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1
