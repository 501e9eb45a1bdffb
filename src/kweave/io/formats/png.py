"""PNG: a picture to look at. Several slices are tiled, in reading order."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image as Picture
from PIL.PngImagePlugin import PngInfo

from kweave.acquisition import Image
from kweave.io.arrays.variables import Variables


def variables(path: Path) -> Variables:
    """The grey levels, for a mask."""
    with Picture.open(path) as picture:
        return {"array": np.asarray(picture.convert("L"))}


def write(image: Image, path: Path) -> None:
    height, width = image.shape[-2:]
    planes = np.abs(image.data).reshape(-1, height, width)
    # A few bright pixels, in fat or next to a coil, should not darken the rest.
    white = float(np.percentile(planes[planes > 0], 99.9)) if planes.any() else 1.0
    columns = math.ceil(math.sqrt(len(planes)))
    rows = math.ceil(len(planes) / columns)
    tiles = np.zeros((rows * columns, height, width), np.uint8)
    for tile, plane in zip(tiles, planes, strict=False):
        tile[:] = np.rint(255 * np.minimum(plane / white, 1))
    sheet = tiles.reshape(rows, columns, height, width).swapaxes(1, 2).reshape(rows * height, -1)
    text = PngInfo()
    text.add_text("white", repr(white))
    text.add_text("provenance", json.dumps(dict(image.provenance)))
    Picture.fromarray(sheet).save(path, "PNG", pnginfo=text, compress_level=3)
