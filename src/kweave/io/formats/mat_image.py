"""Write an image as a Level 5 MAT-file, whose opening text says how to read it back."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from kweave.acquisition import Image
from kweave.errors import KweaveError
from kweave.io.arrays.scans import Options

_NAME = "reconstruction"
_TEXT_BYTES = 116
_OPENING = "MATLAB 5.0 MAT-file, kweave"
_MAX_BYTES = 2**31 - 2**10  # MATLAB loads no larger variable from this version of the format.


def write(image: Image, path: Path) -> None:
    """`(..., slice, H, W)` becomes MATLAB's `(H, W, slice, ...)`, so that `(:, :, k)` is a picture."""
    from scipy.io import savemat

    if image.data.nbytes > _MAX_BYTES:
        raise KweaveError("a .mat file holds at most 2 GB of pixels; write .h5, which MATLAB's h5read opens")
    axes = ",".join(("y", "x", *image.axes[::-1]))
    variables: dict[str, Any] = {
        _NAME: image.data.T.swapaxes(0, 1),
        "axis_names": axes,  # `axes` would hide MATLAB's function.
        "provenance": json.dumps(dict(image.provenance)),
    }
    if image.geometry:
        slice_, row, column = image.geometry.spacing
        variables["spacing_mm"] = [row, column, slice_]
    if image.geometry and image.geometry.oriented:
        variables["affine"] = image.geometry.affine
    # A complex array that kweave did not make may be k-space.
    kind = "image" if image.provenance or image.data.dtype.kind != "c" else "array"
    with path.open("wb") as file:
        savemat(file, variables)
        file.seek(0)
        file.write(f"{_OPENING} {kind} {axes}".ljust(_TEXT_BYTES).encode()[:_TEXT_BYTES])


def stated_options(path: Path, options: Options) -> Options:
    """`options`, with what the user left open taken from the opening text of a file that kweave wrote."""
    with path.open("rb") as file:
        stated = re.match(rf"{_OPENING} (image|array) (\S+)", file.read(_TEXT_BYTES).decode("latin-1"))
    if not stated or options.key not in (None, _NAME):
        return options
    domain = options.domain or ("image" if stated[1] == "image" else None)
    return replace(options, key=_NAME, axes=options.axes or stated[2], domain=domain)
