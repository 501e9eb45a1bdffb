"""HDF5 files with a `kspace` array: fastMRI, M4Raw, which follows it, SKM-TEA and multi-channel CC359."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry, Scan, Slice
from kweave.errors import KweaveError
from kweave.io.arrays.centring import Centring
from kweave.io.arrays.evidence import in_corner
from kweave.io.arrays.layout import Labelled, label
from kweave.io.arrays.scans import Options, array_scan
from kweave.io.arrays.stored import Paired, Stored, whole
from kweave.io.arrays.variables import Variables
from kweave.io.formats import prostate
from kweave.io.formats.ismrmrd_header import Header


def read(arrays: Variables, xml: bytes | None, options: Options) -> Scan:
    kspace = arrays["kspace"]
    shape = kspace.shape
    header = None if xml is None else Header(xml)
    if len(shape) == 5 and "calibration_data" in arrays:
        return _described(prostate.read(arrays, header, options), header)
    if len(shape) == 5 and any(
        arrays[name].shape[:3] == shape[:3] for name in {"maps", "target"} & {*arrays}
    ):
        # The readout is already transformed, so both axes of a slice are phase-encoded.
        labelled = label(kspace, "slice,y,x,echo,coil", "numpy")
        return array_scan(labelled, options.with_defaults("kspace", "centred"), "SKM-TEA")
    if kspace.dtype.kind == "f" and len(shape) == 4 and shape[-1] > 2 and shape[-1] % 2 == 0:
        labelled = Labelled(Paired(kspace, 3), ("slice", "y", "x", "coil"))
        labelled.check_size()
        if ((plane := labelled.probe()).real < 0).any():
            centring = Centring.of(in_corner(plane), (True, True))  # Its images are never shifted.
            scan = array_scan(labelled, options.with_defaults("kspace", str(centring)), "CC359")
            return replace(scan, geometry=Geometry.from_spacing(1, 1, 1))
    is_single_coil = len(shape) - (kspace.dtype.kind != "c") == 3
    if is_single_coil or (xml is not None and len(shape) == 4):
        labelled = label(kspace, "slice,y,x" if is_single_coil else "slice,coil,y,x", "numpy")
    else:
        labelled = label(kspace, None, "numpy")
    matrix = labelled.size("y"), labelled.size("x")

    targets = [arrays.get(name) for name in ("reconstruction_esc", "reconstruction_rss")]
    target = (targets[0] if is_single_coil else None) or targets[1]
    crop = _crop(header, target, labelled)
    if header is None or options.domain == "image":
        scan = array_scan(labelled, options, "fastMRI")
    else:
        # An odd crop of an even side starts one pixel earlier in fastMRI than a crop about DC does.
        rows, columns = (int(size % 2 < kept % 2) for size, kept in zip(matrix, crop or matrix, strict=True))
        scan = array_scan(labelled, options.with_defaults("kspace", "centred"), "fastMRI", (rows, columns))
        scan = replace(scan, phase_axis="x")
    mask = _mask(arrays["mask"], matrix) if "mask" in arrays else None
    if mask is not None:
        scan = replace(scan, reading={**scan.reading, "mask": "stored"})
    return replace(_described(scan, header), load=_Slices(scan.load, mask, target), crop=crop)


def _described(scan: Scan, header: Header | None) -> Scan:
    return scan if header is None else replace(scan, header=header.facts(), geometry=_geometry(header))


def _crop(header: Header | None, target: Stored | None, labelled: Labelled) -> tuple[int, int] | None:
    height, width = labelled.size("y"), labelled.size("x")
    if target is not None:
        shape = target.shape
        if len(shape) != 3 or shape[0] != labelled.size("slice") or shape[1] > height or shape[2] > width:
            raise KweaveError(
                f"its target {shape} does not fit its k-space {labelled.array.shape}; "
                "pass --axes to read the k-space alone"
            )
        return shape[1], shape[2]
    if header is None:
        return None
    rows, columns, _ = map(int, header.triple("encoding/reconSpace/matrixSize"))
    if width < columns == rows:  # fastMRI crops a brain narrower than its header to a square.
        rows = width
    return min(rows or height, height), min(columns or width, width)


def _geometry(header: Header) -> Geometry | None:
    size, extent = (header.triple(f"encoding/reconSpace/{name}") for name in ("matrixSize", "fieldOfView_mm"))
    if not all(size[:2] + extent[:2]):
        return None
    # The field of view holds a slice's thickness. M4Raw also gives the distance from one to the next.
    apart = abs(header.number(".//spacingBetweenSlices") or 0) or extent[2] / (size[2] or 1) or 1
    return Geometry.from_spacing(apart, extent[0] / size[0], extent[1] / size[1])


def _mask(stored: Stored, matrix: tuple[int, int]) -> NDArray[np.bool_]:
    shape = tuple(size for size in stored.shape if size > 1)
    if shape not in (matrix[1:], matrix):
        raise KweaveError(
            f"its mask {stored.shape} does not fit its k-space {matrix}; pass --axes to ignore it"
        )
    return whole(stored).reshape(shape) != 0


@dataclass(frozen=True, eq=False)
class _Slices:
    load: Callable[[int], Slice]
    mask: NDArray[np.bool_] | None
    target: Stored | None

    def __call__(self, index: int) -> Slice:
        plane = self.load(index)
        if self.mask is not None:  # The stored mask also covers columns that are only zero padding.
            plane = replace(plane, kspace=plane.kspace * self.mask, mask=plane.mask & self.mask)
        if self.target is not None:
            plane = replace(plane, target=np.abs(self.target[index, :, :]).astype(np.float32, copy=False))
        return plane
