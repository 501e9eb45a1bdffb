"""PNG: a picture to look at. Several slices are tiled, in reading order."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Picture
from PIL.PngImagePlugin import PngInfo

from kweave.acquisition import Image
from kweave.io.arrays.variables import Variables


def variables(path: Path) -> Variables:
    """The grey levels, for a mask."""
    with Picture.open(path) as picture:
        return {"array": np.asarray(picture.convert("L"))}


def white_level(magnitudes: NDArray[Any]) -> float:
    """The value to show as white. A few bright pixels, in fat or by a coil, must not darken the rest."""
    return float(np.percentile(magnitudes[magnitudes > 0], 99.9)) if magnitudes.any() else 1.0


def write(image: Image, path: Path) -> None:
    height, width = image.shape[-2:]
    planes = np.abs(image.data).reshape(-1, height, width)
    white = white_level(planes)
    columns = math.ceil(math.sqrt(len(planes)))
    rows = math.ceil(len(planes) / columns)
    tiles = np.zeros((rows * columns, height, width), np.uint8)
    for tile, plane in zip(tiles, planes, strict=False):
        tile[:] = np.rint(255 * (np.minimum(plane, white) / white))
    sheet = tiles.reshape(rows, columns, height, width).swapaxes(1, 2).reshape(rows * height, -1)
    text = PngInfo()
    text.add_text("white", repr(white))
    text.add_text("provenance", json.dumps(dict(image.provenance)))
    Picture.fromarray(sheet).save(path, "PNG", pnginfo=text, compress_level=3)
