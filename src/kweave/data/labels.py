"""Tables that give slices a diagnosis."""

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from kweave.errors import KweaveError, concerning

LABELS = ("disease", "severity")
UNGRADED = -1
"""The severity of a slice without disease, or without a grade."""
MAX_BYTES = 2**28
MAX_TITLE_LINES = 50

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


@dataclass
class Columns:
    """The table's name for each column, in any letter case."""

    file: str = "file"
    """The scan, relative to the table."""
    patient: str = "patient"
    slice: str = "slice"
    """Counted from 0."""
    disease: str = "disease"
    """0 or 1."""
    severity: str = "severity"
    """0 or 1 on slices with disease, else empty. `none` if the table has no grades."""
    split: str = "split"
    """train, val or test."""


class Row(NamedTuple):
    """One labelled slice."""

    where: str
    """Its place in the table, for messages."""
    file: Path
    patient: str
    slice: int
    disease: int
    severity: int
    split: str


@dataclass(frozen=True)
class Table:
    """Labelled slices, checked for what would make a score wrong."""

    path: Path
    rows: Sequence[Row]

    def __post_init__(self) -> None:
        patients: dict[str, Row] = {}
        slices: dict[tuple[Path, int], Row] = {}
        files = {file: file.resolve() for file in {row.file for row in self.rows} if _exists(file)}
        with concerning(self.path):
            for row in self.rows:
                if row.file not in files:
                    raise KweaveError(f"{row.where}: there is no {row.file}; give it relative to the table")
                if (first := patients.setdefault(row.patient.casefold(), row)).split != row.split:
                    raise KweaveError(
                        f"{row.where}: patient {row.patient} is in {row.split} here and in {first.split} "
                        f"at {first.where}; keep each patient in one split"
                    )
                if (first := slices.setdefault((files[row.file], row.slice), row)) is not row:
                    raise KweaveError(f"{row.where}: this slice is also at {first.where}; list it once")
        for split in dict.fromkeys(row.split for row in self.rows):
            self.split(split)

    def split(self, name: str, label: str = "disease") -> list[Row]:
        """The rows of a split that have this label. Both of its classes must occur."""
        rows = [row for row in self.rows if row.split == name and getattr(row, label) != UNGRADED]
        if not rows:
            raise KweaveError(f"no row of the {name} split has a {label}; add some", self.path)
        if len({getattr(row, label) for row in rows}) == 1:
            raise KweaveError(
                f"{rows[0].where}: this and all other rows of the {name} split have {label} "
                f"{getattr(rows[0], label)}; it needs both classes",
                self.path,
            )
        return rows


def read_table(path: str | PathLike[str], columns: Columns | None = None) -> Table:
    """Read a CSV file of labelled slices."""
    path, names = Path(path).expanduser(), dataclasses.asdict(columns or Columns())
    optional = ["severity"] if names["severity"] == "severity" else []
    if names["severity"].casefold() == "none":
        del names["severity"]
    spellings: dict[str, str] = {}
    rows = []
    with concerning(path):
        for where, cells in read_cells(path, names, optional):
            for key in ("file", "patient"):
                if not cells[key]:
                    raise KweaveError(f"{where}: {names[key]} is empty; fill it in")
            if (split := _SPLITS.get(cells["split"].casefold())) is None:
                raise KweaveError(
                    f"{where}: {names['split']} is {cells['split']!r}; write train, val or test"
                )
            disease = _binary(cells["disease"], names["disease"], where)
            graded = disease and cells.get("severity", "").casefold() not in _BLANKS
            severity = _binary(cells["severity"], names["severity"], where) if graded else UNGRADED
            file = path.parent / cells["file"].replace("\\", "/")
            patient = spellings.setdefault(cells["patient"].casefold(), cells["patient"])
            index = whole_number(cells["slice"], names["slice"], where)
            rows.append(Row(where, file, patient, index, disease, severity, split))
    return Table(path, rows)


def read_cells(
    path: Path, names: Mapping[str, str], optional: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and its trimmed cells, for the columns that `names` maps our keys to."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise KweaveError("this is too large for a table of labels (256 MB); check the path")
        text = path.read_text("utf-8-sig")
        delimiter, header_line, header = _header(text, names)
        for key, name in names.items():
            if (n_found := header.count(name.casefold())) > 1 or not (n_found or key in optional):
                raise KweaveError(
                    f"row {header_line}: there are {n_found} columns named {name!r}; "
                    f"have one, or name the {key} column by option"
                )
        places = {
            key: header.index(name.casefold()) for key, name in names.items() if name.casefold() in header
        }
        for line, cells in itertools.islice(_lines(text, delimiter), header_line, None):
            if any(cells[len(header) :]):
                raise KweaveError(f"row {line} has more cells than the header; quote any {delimiter!r} in it")
            if any(cells):
                cells += [""] * (len(header) - len(cells))
                yield f"row {line}", {key: cells[place] for key, place in places.items()}
    except OSError as error:
        raise KweaveError(f"cannot read this table ({error.strerror}); check the path") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise KweaveError("this is not a table in UTF-8 text; save it as CSV UTF-8") from error


def whole_number(cell: str, column: str, where: str) -> int:
    """A count from 0, which a spreadsheet may have given one or two zero decimals."""
    if not (match := re.fullmatch(r"\+?([0-9]{1,9})([.,]00?)?", cell)):
        raise KweaveError(f"{where}: {column} is {cell!r}; write a whole number from 0")
    return int(match[1])


def _binary(cell: str, column: str, where: str) -> int:
    if cell.casefold() in _TRUTHS:
        return _TRUTHS[cell.casefold()]
    if not re.fullmatch(r"[01]([.,]00?)?", cell):
        raise KweaveError(f"{where}: {column} is {cell!r}; write 0 or 1")
    return int(cell[0])


def _header(text: str, names: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """The delimiter, number and cells of the first line with the most of the wanted names."""
    wanted = {name.casefold() for name in names.values()}
    candidates = [
        (delimiter, line, [cell.casefold() for cell in cells])
        for delimiter in ",;\t|"
        for line, cells in itertools.islice(_lines(text[:65536], delimiter), MAX_TITLE_LINES)
    ]
    return max(candidates, key=lambda found: len(wanted.intersection(found[2])), default=(",", 1, []))


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((line, [cell.strip() for cell in cells]) for line, cells in enumerate(reader, 1))


def _exists(file: Path) -> bool:
    try:
        return file.exists() or file.with_name(f"{file.name}.cfl").exists()
    except OSError:  # A cell too long to be a name.
        return False
