"""Coil sensitivity maps in files."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Image, Scan
from kweave.atomic import replacing
from kweave.errors import KweaveError
from kweave.io.arrays.layout import Labelled
from kweave.io.arrays.stored import Stored
from kweave.io.arrays.variables import choose_companion
from kweave.io.formats import arrays_in, cfl, existing, module, named_format
from kweave.io.guards import parsing
from kweave.io.writing import check_suffix

MAP_FORMATS = ("npy", "cfl", "h5")
ORDERS = (
    ("slice", "coil", "y", "x"),
    ("y", "x", "slice", "coil"),
    ("y", "x", "coil", "slice"),
    ("slice", "y", "x", "coil"),
)
"""The usual axes of an array that goes with a scan."""


@dataclass(frozen=True)
class Maps:
    """The maps of a scan. `maps[i]` reads those of `scan[i]`, as `(coil, H, W)`."""

    labelled: Labelled
    n_slices: int
    path: Path

    def __len__(self) -> int:
        return self.n_slices

    def __getitem__(self, index: int) -> NDArray[np.complex64]:
        return self.sets(index)[0]

    def sets(self, index: int) -> NDArray[np.complex64]:
        """`(set, coil, H, W)`, with the second set if the file has one."""
        place = range(len(self))[index] % self.labelled.size("slice")  # Echoes share their maps.
        with parsing(self.path):
            block = self.labelled.take(("map", "coil", "y", "x"), {"slice": place, "map": slice(2)})
            maps = np.ascontiguousarray(block, np.complex64)
            if not np.isfinite(maps).all():
                raise KweaveError("the coil maps hold NaN or infinite values; estimate them again")
        return maps


def read_maps(path: str | os.PathLike[str], scan: Scan) -> Maps:
    """Open coil maps. They are read later, a slice at a time.

    Args:
        path: an array `(slice, [set,] coil, H, W)`, MATLAB's `(H, W, slice, coil)`, or a BART pair.
        scan: the scan that they must fit.

    Returns:
        Maps whose `[i]` is `(coil, H, W)` for `scan[i]`, and whose `sets(i)` is `(set, coil, H, W)`.
    """
    path = Path(path)
    height, width = scan.matrix
    with parsing(path):
        stored = choose_companion(arrays_in(path), "maps|map|sens|csm")
        for labelled in _readings(stored, scan, named_format(existing(path)) == "cfl"):
            sizes = [labelled.size(name) for name in ("coil", "y", "x")]
            if sizes == [scan.n_coils, height, width] and labelled.size("slice") in (
                len(scan),
                scan.axes["slice"],
            ):
                first = tuple("" if name == "map" else name for name in labelled.names)
                if not Labelled(stored, first).probe().any():
                    raise KweaveError("the coil maps are all zero or NaN; estimate them again")
                return Maps(labelled, len(scan), path)
        raise KweaveError(
            f"the coil maps have shape {stored.shape}, which does not fit the scan; give maps of shape "
            f"(slice, coil, H, W) = {(scan.axes['slice'], scan.n_coils, height, width)}"
        )


def _readings(stored: Stored, scan: Scan, is_bart: bool) -> list[Labelled]:
    """The ways to name the axes of `stored`, likeliest first."""
    if is_bart and sum(size > 1 for size in stored.shape[:3]) >= 2:
        names = ["map" if dim == cfl.MAP_DIM else name for dim, name in enumerate(cfl.labelled(stored).names)]
        return [Labelled(stored, tuple("slice" if name == "z" else name for name in names))]
    if stored.shape[1:] == (2, scan.n_coils, *scan.matrix):
        return [Labelled(stored, ("slice", "map", "coil", "y", "x"))]
    absent = {name for name, size in (("slice", scan.axes["slice"]), ("coil", scan.n_coils)) if size == 1}
    long_axes = [axis for axis, size in enumerate(stored.shape) if size > 1]
    orders = [
        [name for name in order if name not in left]
        for order in ORDERS
        for left in (absent, absent - {"slice"})
    ]
    placements = [
        dict(zip(long_axes, order, strict=True)) for order in orders if len(order) == len(long_axes)
    ]
    return [
        Labelled(stored, tuple(names.get(axis, "") for axis in range(len(stored.shape))))
        for names in placements
    ]


def write_maps(maps: NDArray[np.complex64], path: str | os.PathLike[str], scan: Scan | None = None) -> None:
    """Write coil maps in the format that the suffix names.

    Args:
        maps: complex `(slice, [set,] coil, H, W)`.
        path: a `.npy`, `.cfl` or `.h5` file.
        scan: theirs. If it came from BART, a `.cfl` file takes its dimensions.
    """
    path = Path(path).expanduser()
    check_suffix(path, MAP_FORMATS)
    axes = ("slice", "map", "coil") if np.ndim(maps) == 5 else ("slice", "coil")
    image = Image(np.asarray(maps, np.complex64), axes, header=scan.header if scan else {})
    name = named_format(path)
    with replacing(path) as scratch:
        module(name).write(image, scratch, *(["maps"] if name == "hdf5" else []))
