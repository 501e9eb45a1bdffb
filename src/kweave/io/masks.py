"""Sampling masks in files."""

import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Image
from kweave.atomic import replacing
from kweave.errors import KweaveError
from kweave.io.arrays.stored import whole
from kweave.io.arrays.variables import choose_companion
from kweave.io.formats import arrays_in, existing, module, named_format, suffix_of
from kweave.io.guards import parsing
from kweave.io.mask_table import read_table, write_table
from kweave.io.writing import check_suffix


def read_mask(
    path: str | os.PathLike[str], shape: tuple[int, int], phase_axis: str | None = None
) -> NDArray[np.bool_]:
    """The `(H, W)` mask in a file. A stored `(W,)` selects columns, `(H, 1)` rows, and `(H, W)` points.

    Args:
        path: a `.npy`, `.cfl`, `.png`, `.csv`, `.mat` or `.h5` file.
        shape: (H, W) of the scan's k-space.
        phase_axis: the scan's. If it is `"y"`, a stored `(H,)` selects rows.
    """
    path = Path(path)
    height, width = shape
    with parsing(path):
        is_table = suffix_of(path) == ".csv"
        mask = read_table(existing(path), shape) if is_table else _read_array(path, shape, phase_axis)
        if not mask.any():
            raise KweaveError("the mask is empty; mark the samples to keep with 1")
    return np.broadcast_to(mask, (height, width)).copy()


def _read_array(path: Path, shape: tuple[int, int], phase_axis: str | None) -> NDArray[np.bool_]:
    stored = choose_companion(arrays_in(path), "mask|pattern")
    height, width = shape
    sides = tuple(size for size in stored.shape if size > 1)
    if math.prod(stored.shape) == height * width and sides == tuple(size for size in shape if size > 1):
        target = (height, width)
    elif sides == (height,) and (
        phase_axis == "y" if len(stored.shape) == 1 else stored.shape[-2] == height or height != width
    ):
        target = (height, 1)
    elif sides == (width,):
        target = (1, width)
    else:
        raise KweaveError(
            f"the mask has shape {stored.shape}, and the scan's k-space is {(height, width)}; "
            f"give a mask of shape {(width,)} or {(height, width)}"
        )
    levels = whole(stored).reshape(target)
    kept = levels[levels != 0]
    if not np.isfinite(kept).all() or (kept != kept[:1]).any():
        raise KweaveError("the mask holds more values than 0 and 1; save it as a binary array")
    return levels != 0


def write_mask(mask: NDArray[np.bool_], path: str | os.PathLike[str]) -> None:
    """Write a mask in the format that the suffix names.

    Args:
        mask: boolean `(H, W)`, for centred k-space.
        path: a `.npy`, `.cfl` or `.png` file, or a `.csv` for the encode indices, counted from 0.
    """
    path = Path(path).expanduser()
    check_suffix(path, ("npy", "cfl", "png", "csv"))
    with replacing(path) as scratch:
        if suffix_of(path) == ".csv":
            write_table(mask, scratch)
        else:
            levels = mask if suffix_of(path) == ".npy" else mask.astype(np.float32)
            module(named_format(path)).write(Image(levels, axes=()), scratch)
