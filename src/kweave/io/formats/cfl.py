"""BART's pair of files: dimensions in .hdr, and column-major complex64 samples in .cfl."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Image, Scan
from kweave.errors import KweaveError
from kweave.io.arrays import evidence
from kweave.io.arrays.layout import Labelled, label, placed
from kweave.io.arrays.scans import array_scan
from kweave.io.arrays.stored import RawArray, Stored
from kweave.io.arrays.variables import Variables
from kweave.io.cartesian import off_grid, refusal
from kweave.io.guards import damaged
from kweave.io.options import Options
from kweave.io.trajectories.arrays import samples_scan

_N_DIMS = 16
MAP_DIM = 4
_DIMS = {"coil": 3, "echo": 5, "set": 6, "frame": 10, "repetition": 11, "slab": 12, "slice": 13}


def pair(path: Path) -> tuple[Path, Path]:
    """The .cfl and the .hdr file, given either."""
    samples, header = (".CFL", ".HDR") if path.suffix.isupper() else (".cfl", ".hdr")
    return (
        (path.with_suffix(samples), path)
        if path.suffix.lower() == ".hdr"
        else (path, path.with_suffix(header))
    )


def variables(path: Path) -> Variables:
    """The file's one array, without its trailing dimensions of 1."""
    samples, header = pair(path)
    if not header.exists():
        header = header.with_suffix(header.suffix.swapcase())
    if not (samples.exists() and header.exists()):
        raise KweaveError(
            f"BART data is a pair of files, {' and '.join(p.name for p in pair(path))}; one is missing"
        )
    with header.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(2**20).splitlines() if line.strip()]
    sizes = lines[lines.index("# Dimensions") + 1] if "# Dimensions" in lines else lines[1]
    shape = [int(word) for word in sizes.split()]
    while len(shape) > 1 and shape[-1] == 1:
        shape.pop()
    array = RawArray(samples, tuple(shape), np.dtype("<c8"), order="F")
    if min(shape) < 1 or samples.stat().st_size != array.end:
        raise damaged(f"its size does not fit the dimensions {array.shape} in {header.name}")
    return {"array": array}


def labelled(array: Stored) -> Labelled:
    """Name the axes as BART does. Three spatial axes are 3D k-space with the readout first."""
    shape = (*array.shape, 1, 1)
    spatial = [axis for axis in range(3) if shape[axis] > 1]
    if len(spatial) < 2:
        raise KweaveError(f"dimensions {array.shape} hold no Cartesian plane; name the axes with --axes")
    names = {dim: name for name, dim in _DIMS.items()} | dict(zip(spatial[::-1], "xyz", strict=False))
    if len(spatial) == 3 and math.prod(shape[13:14]) > 1:
        raise KweaveError("it holds several 3D slabs; split them with `bart slice 13`")
    return Labelled(
        array, tuple(names.get(axis, "") if size > 1 else "" for axis, size in enumerate(array.shape))
    )


def read(path: Path, options: Options) -> Scan:
    array = variables(path)["array"]
    if options.trajectory is not None:
        return samples_scan((not options.axes and _readouts(array)) or array, options, "matlab", "BART")
    named = label(array, options.axes, "matlab") if options.axes else _checked(labelled(array), options)
    scan = array_scan(named, options, "BART")
    if options.axes:
        return scan
    dims = {"slice" if name == "z" else name: dim for dim, name in enumerate(named.names[:3]) if name}
    return replace(scan, header={"bart_dims": dims})


def _readouts(array: Stored) -> Labelled | None:
    """Name the axes of BART's non-Cartesian `(1, sample, spoke, coil, ...)`, if the array is that."""
    names = {dim: name for name, dim in _DIMS.items()} | {1: "x", 2: "y"}
    long_dims = [dim for dim, size in enumerate(array.shape) if size > 1]
    if 1 not in long_dims or not names.keys() >= set(long_dims):
        return None
    return placed(array, {dim: names[dim] for dim in long_dims})


def _checked(named: Labelled, options: Options) -> Labelled:
    shape = named.array.shape
    for dim, (name, size) in enumerate(zip(named.names, shape, strict=True)):
        if size > 1 and not name:
            raise KweaveError(f"dimension {dim} of {shape} has no meaning here; name the axes with --axes")
    named.check_size()
    if "z" in named.names:
        stack = Labelled(named.array, ("y", "x", "slice", *named.names[3:]))
        planes = stack.probe("slice")
        # A trajectory is (3, sample, spoke), and a stack of stars is k-space along dimension 2 as well.
        views = (planes, Labelled(named.array, ("coil", "y", "x", *[""] * (len(shape) - 3))).probe())
        for view in () if options.cartesian else views[: 1 + (shape[0] == 3)]:
            if found := off_grid(view):
                raise refusal(found)
        in_plane = evidence.domain_of(planes) == "kspace" and not any(evidence.in_corner(planes))
        if in_plane and not evidence.is_encoded(planes):
            coil = ",coil" * (named.size("coil") > 1)
            other = "" if coil else ", y,x,coil"
            raise KweaveError(
                f"BART takes {shape} for 3D k-space, but dimension 2 does not look like k-space; "
                f"pass --axes y,x,slice{coil}{other} or z,y,x{coil}"
            )
    return named


def write(image: Image, path: Path) -> None:
    # An image of a BART scan keeps the scan's dimensions, so that BART can compare the two.
    dims = _DIMS | {"y": 0, "x": 1, "map": MAP_DIM} | image.header.get("bart_dims", {})
    _write_array(image.data, [dims[name] for name in (*image.axes, "y", "x")], path, dict(image.provenance))


def _write_array(array: NDArray[Any], dims: Sequence[int], path: Path, provenance: dict[str, Any]) -> None:
    samples, header = pair(path)
    sizes = dict(zip(dims, array.shape, strict=True))
    text = "# Dimensions\n" + " ".join(str(sizes.get(dim, 1)) for dim in range(_N_DIMS)) + "\n"
    header.write_text(text + (f"# Creator\nkweave {json.dumps(provenance)}\n" if provenance else ""))
    samples.write_bytes(np.ascontiguousarray(array.transpose(np.argsort(dims)[::-1]), "<c8").data)
