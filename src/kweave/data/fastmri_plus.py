"""The fastMRI+ knee labels (Zhao et al. 2022), on the split of ASSDM and HieraSample."""

import re
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from kweave.data.labels import UNGRADED, Row, Table, read_cells, whole_number
from kweave.errors import KweaveError, concerning
from kweave.io import read

Pathology = Literal["acl", "cartilage"]
SIDE = 320

# The milder grade, then the worse.
GRADES = {
    "acl": ("ligament - acl low grade sprain", "ligament - acl high grade sprain"),
    "cartilage": ("cartilage - partial thickness loss/defect", "cartilage - full thickness loss/defect"),
}


def _volumes(numbers: str) -> frozenset[str]:
    return frozenset(f"file{1_000_000 + int(number)}" for number in numbers.split())


TEST = _volumes(
    """108 190 277 476 697 818 899 903 972 990 1057 1064 1090 1126 1144 1184 1221 1338 1339 1365 1429 1497
    1651 1655 1668 1689 1726 1759 1834 1851 1862 1893 1930 1968 1995 2007 2021 2067 2159 2252 2340 2351 2382
    2389 2417 2436 2451 2546 2570"""
)
UNUSED = _volumes(
    """220 296 371 499 563 592 632 708 743 829 1082 1108 1114 1186 1200 1209 1288 1295 1327 1378 1424 1426
    1434 1470 1561 1605 1629 1630 1636 1638 1699 1739 1770 1800 1847 1856 1873 1991 1993 2004 2024 2045 2063
    2069 2087 2094 2097 2133 2143 2154 2166 2221 2225 2243 2269 2283 2293 2298 2334 2363 2369 2399 2425 2432
    2434 2441 2455 2474 2492 2494 2531 2545 2568"""
)


class Finding(NamedTuple):
    """One row of `knee.csv`."""

    where: str
    volume: str
    label: str
    """In lower case."""
    slice: int | None
    """None for a finding about the whole study."""
    box: tuple[slice, slice] | None  # type: ignore[valid-type]
    """Rows and columns of the stored 320 x 320 image."""


def read_findings(path: str | PathLike[str]) -> list[Finding]:
    """Read `knee.csv`. Its boxes were drawn upside down, and are turned the right way up here."""
    path, findings = Path(path).expanduser(), []
    box_keys = ("x", "y", "width", "height")
    names = {name: name for name in ("file", "slice", "study_level", "label", *box_keys)}
    with concerning(path):
        for where, cells in read_cells(path, names):
            index = box = None
            if cells["study_level"].casefold() != "yes":
                index = whole_number(cells["slice"], "slice", where)
            if all(cells[key] for key in box_keys):
                x, y, width, height = (_signed(cells[key], key, where) for key in box_keys)
                box = slice(max(SIDE - y - height, 0), SIDE - y), slice(max(x, 0), x + width)
            findings.append(Finding(where, cells["file"].casefold(), cells["label"].casefold(), index, box))
    return findings


def graded_slices(findings: list[Finding], pathology: Pathology) -> dict[str, dict[int, tuple[int, str]]]:
    """For each volume, the slices with this pathology: their worst grade, and its row."""
    grades: dict[str, dict[int, tuple[int, str]]] = defaultdict(dict)
    for finding in findings:
        if finding.label in GRADES[pathology] and finding.slice is not None:
            slices, graded = grades[finding.volume], (GRADES[pathology].index(finding.label), finding.where)
            slices[finding.slice] = max(slices.get(finding.slice, graded), graded)
    return grades


def read_fastmri_plus(path: str | PathLike[str], folder: str | PathLike[str], pathology: Pathology) -> Table:
    """Label every slice of the knees in a fastMRI folder. A volume counts as a patient, as in the paper.

    Args:
        folder: holds `singlecoil_train` and `singlecoil_val`, or the multi-coil pair, or is one of them.
    """
    path, folder = Path(path).expanduser(), Path(folder).expanduser()
    grades, rows = graded_slices(read_findings(path), pathology), []
    for volume, (file, split) in _knees(folder).items():
        n_slices = len(read(file))
        for index, (_, where) in grades[volume].items():
            if index >= n_slices:
                raise KweaveError(f"{where}: {volume} has only {n_slices} slices; check the folder", path)
        for index in range(n_slices):
            grade, where = grades[volume].get(index, (UNGRADED, f"{volume}, slice {index}"))
            rows.append(Row(where, file, volume, index, int(grade != UNGRADED), grade, split))
    return Table(path, rows)


def _signed(cell: str, column: str, where: str) -> int:
    """A few boxes start outside the image."""
    return whole_number(cell.removeprefix("-"), column, where) * (-1 if cell.startswith("-") else 1)


def _knees(folder: Path) -> dict[str, tuple[Path, str]]:
    """Each volume's file and split. fastMRI+ reviewed all of fastMRI's train and val knees, and no others."""
    knees: dict[str, tuple[Path, str]] = {}
    for file in sorted([*folder.glob("file1??????.h5"), *folder.glob("*/file1??????.h5")]):
        part = re.search(r"(train|val)(_batch_\d+)?$", file.absolute().parent.name.casefold())
        if file.stem in UNUSED or not (part or file.stem in TEST):
            continue
        if file.stem in knees:
            raise KweaveError(f"{file.name} is here twice; give a folder with one track of fastMRI", folder)
        knees[file.stem] = file, part[1] if part and file.stem not in TEST else "test"
    if not knees:
        raise KweaveError(
            "there are no fastMRI knees here; give the folder that holds singlecoil_train and singlecoil_val",
            folder,
        )
    return knees
