"""Find the scans in a folder, and account for everything else in it."""

import os
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from kweave.errors import KweaveError
from kweave.io.formats import format_of, module, named_format
from kweave.io.formats.cfl import pair

# What kweave, DICOM media and operating systems keep for themselves.
_HOUSEKEEPING = (".kweave", "._", ".DS_Store", "__MACOSX", "lost+found", "DICOMDIR", "Thumbs.db")
_NAMED = 20


@dataclass
class Contents:
    """What a folder and those below it hold. Paths go through the folder as it was named."""

    scans: list[Path] = field(default_factory=list)
    """In order. A folder of DICOM slices counts as one scan."""
    unreadable: list[KweaveError] = field(default_factory=list)
    """Broken links, and folders and files that cannot be opened. Any of them may be a scan."""
    others: dict[Path, str] = field(default_factory=dict)
    """What is not a scan, and why."""

    def notes(self) -> list[str]:
        """A line for each folder and reason, that names the `others`."""
        groups: dict[tuple[Path, str], list[str]] = {}
        for path, reason in sorted(self.others.items()):
            groups.setdefault((path.parent, reason), []).append(path.name)
        return [
            f"left out of {folder} ({why}): {', '.join(names)}" for (folder, why), names in groups.items()
        ]


def find_scans(folder: str | os.PathLike[str]) -> list[Path]:
    """The scans in `folder` and below it, in order. A part that cannot be read is an error."""
    contents = survey(folder)
    if contents.unreadable:
        raise contents.unreadable[0]
    return contents.scans


def left_out(path: str | os.PathLike[str]) -> list[str]:
    """A sentence on what `find_scans` passes over, if `path` is a folder and there is any."""
    folder = Path(path).expanduser()
    names = [other.relative_to(folder).as_posix() for other in sorted(survey(folder).others)]
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return [f"Not taken as scans: {', '.join(names[:_NAMED])}{more}."] if names else []


def survey(folder: str | os.PathLike[str]) -> Contents:
    """Sort all that lies below `folder`. Links are followed, and each folder is entered once."""
    root, contents = Path(folder), Contents()
    entered: dict[Path, Path] = {}
    waiting = deque([root])
    while waiting:
        parent = waiting.popleft()
        real = parent.resolve()
        if real in entered:
            contents.others[parent] = f"the same folder as {entered[real]}"
        elif parent != root and parent.is_symlink() and _leads_up(parent, root):
            contents.others[parent] = "a link to a folder above it"
        else:
            entered[real] = parent
            for child in _sort_entries(parent, contents):
                # Links wait until the end, so that a folder goes by its own name if it has one here.
                (waiting.append if child.is_symlink() else waiting.appendleft)(child)
    contents.scans.sort()
    return contents


def _leads_up(link: Path, root: Path) -> bool:
    """Whether a link goes to a folder around it or around `root`, which would take in their neighbours."""
    return any(start.resolve().is_relative_to(link.resolve()) for start in (link.parent, root))


def sequence_beside(scan: Path) -> Path | None:
    """The Pulseq file with the stem of this file of readouts, if there is one."""
    if scan.is_dir() or named_format(scan) not in ("twix", "hdf5", "mrd_stream", "mrd2", None):
        return None
    return next(filter(Path.is_file, map(scan.with_suffix, (".seq", ".SEQ"))), None)


def is_dicom(path: Path) -> bool:
    """Whether this is a DICOM file that can be opened, whatever its name."""
    return path.is_file() and os.access(path, os.R_OK) and format_of(path) == "dicom"


def dicom_files(folder: Path) -> list[Path]:
    """The DICOM files in the folder, or else those below it."""
    found: list[Path] = []
    for parent, _, names in os.walk(folder):
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        # A slice that cannot be opened must fail its series, and not shorten it.
        found += (file for file in files if is_dicom(file) or _is_lost_slice(file))
        if found and Path(parent) == folder:
            break
    return found


def _is_lost_slice(path: Path) -> bool:
    return named_format(path) == "dicom" and not os.access(path, os.R_OK)


def _sort_entries(folder: Path, contents: Contents) -> list[Path]:
    """Add the files of one folder to `contents`, and return its folders."""
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith(_HOUSEKEEPING))
    except OSError as error:
        contents.unreadable.append(_unreadable(folder, error))
        return []
    folders, slices = [], []
    for path in entries:
        try:
            kind = _kind(path)
        except OSError as error:
            contents.unreadable.append(_unreadable(path, error))
            continue
        if kind == "folder":
            folders.append(path)
        elif kind == "dicom":
            slices.append(path)
        elif kind in (None, "png", "hidden"):
            contents.others[path] = "hidden" if kind == "hidden" else "not a scan by its name"
        elif kind != "partner":
            contents.scans.append(path)
    for scan in set(contents.scans).intersection(entries):
        if sequence := sequence_beside(scan):
            contents.others.pop(sequence, None)
    if len(slices) > 1 and module("dicom").are_whole_series(slices):
        contents.scans += slices
    elif slices:
        contents.scans.append(folder)
    return folders


def _kind(path: Path) -> str | None:
    """`hidden`, `folder`, `partner` for a BART header, or the format."""
    if path.name.startswith("."):
        return "hidden"
    path.stat()  # Raises for a broken link.
    if path.is_dir():
        return "folder"
    if path.suffix.lower() == ".hdr":
        samples = pair(path)[0]
        if samples.exists() or samples.with_suffix(samples.suffix.swapcase()).exists():
            return "partner"
    if name := named_format(path):
        return name
    name = format_of(path) if path.is_file() else None
    # Bruker's parameter files have no suffix, and the error for their samples speaks for them.
    return name if name in ("dicom", "mrd_stream", "mrd2") or (name == "foreign" and path.suffix) else None


def _unreadable(path: Path, error: OSError) -> KweaveError:
    if not isinstance(error, PermissionError) and path.is_symlink():
        return KweaveError(f"this link to {path.readlink()} leads nowhere; mend or remove it", path)
    return KweaveError(f"cannot read ({error.strerror}); check its permissions", path)
