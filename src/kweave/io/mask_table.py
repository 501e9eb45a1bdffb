"""A mask as a CSV table of encode indices, counted from 0, under the heading `x`, `y` or both."""

import csv
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError

_OTHER_AXES = ("z", "slice", "frame", "echo", "repetition")


def read_table(path: Path, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """The `(H, W)` mask. Lines above the heading, empty rows and further columns are passed over."""
    names, rows = _cells(path.read_text("utf-8-sig", "replace").lower().splitlines())
    chosen = {
        name: np.array([_index(row[names.index(name)], size, name, line) for line, row in rows.items()], int)
        for name, size in zip("yx", shape, strict=True)
        if name in names
    }
    mask = np.zeros(shape, bool)
    mask[chosen.get("y", slice(None)), chosen.get("x", slice(None))] = True
    for at, name in enumerate(names):
        values = {row[at] for row in rows.values()}
        if name in _OTHER_AXES and len(values) > 1:
            raise KweaveError(
                f"its column {name} holds several masks, and one is needed; keep the rows of one"
            )
        if name not in chosen and len(values) == 2 < len(rows) and mask.all():
            raise KweaveError(
                f"it lists every index, and column {name!r} may mark some; list only those to keep"
            )
    return mask


def write_table(mask: NDArray[np.bool_], path: Path) -> None:
    """Write an `(H, W)` mask, as lines if it consists of lines."""
    if (mask == mask[0]).all():
        heading, selected = "x", mask[0]
    elif (mask == mask[:, :1]).all():
        heading, selected = "y", mask[:, 0]
    else:
        heading, selected = "y,x", mask
    np.savetxt(path, np.argwhere(selected), "%d", ",", header=heading, comments="")


def _cells(lines: list[str]) -> tuple[list[str], dict[int, list[str]]]:
    """The heading, and the rows below it by their line numbers."""
    start, delimiter, names = _heading(lines)
    if max(names.count("x"), names.count("y")) > 1:
        raise KweaveError(f"line {start} names an axis twice; keep one column for each")
    reader, rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), {}
    for cells in reader:
        row, line = [cell.strip() for cell in cells], start + reader.line_num
        if any(row[len(names) :]):
            raise KweaveError(f"line {line} has more cells than the heading; give a row to each sample")
        if any(row) and not row[0].startswith("#") and row != names:
            rows[line] = row + [""] * (len(names) - len(row))
    return names, rows


def _heading(lines: list[str]) -> tuple[int, str, list[str]]:
    """The heading's line number, the delimiter that it shows, and its names."""
    for number, line in enumerate(lines, 1):
        text = line.removeprefix("#")  # as `numpy.savetxt` writes it
        for delimiter in ",;\t|":
            names = [
                cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            ]
            if {"x", "y"} & set(names):
                return number, delimiter, names
        if sorted(text.split()) == ["x", "y"]:
            return number, " ", text.split()
    raise KweaveError("a table of encode indices needs the heading x, y or y,x; add it, and save as UTF-8")


def _index(cell: str, size: int, name: str, line: int) -> int:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = np.nan
    if not number.is_integer():
        raise KweaveError(f"line {line} has {cell!r} for {name}; give whole numbers from 0")
    if not 0 <= number < size:
        raise KweaveError(
            f"line {line} has {name} = {cell}, outside the scan's k-space; count from 0 to {size - 1}"
        )
    return int(number)
