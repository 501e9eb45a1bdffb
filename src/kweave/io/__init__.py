"""Files to `Scan`, and `Image` to files. NumPy only; a format's library is imported when it is used."""

from kweave.io.arrays.scans import from_array
from kweave.io.finding import find_scans
from kweave.io.inputs import Inputs
from kweave.io.maps import read_maps, write_maps
from kweave.io.masks import read_mask, write_mask
from kweave.io.reading import read
from kweave.io.writing import FORMATS, check_output, write

__all__ = [
    "FORMATS",
    "Inputs",
    "check_output",
    "find_scans",
    "from_array",
    "read",
    "read_maps",
    "read_mask",
    "write",
    "write_maps",
    "write_mask",
]
