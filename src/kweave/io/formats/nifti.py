"""NIfTI-1 and NIfTI-2. A slice is `data[:, :, k].T`."""

import gzip
import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry, Image, Scan
from kweave.errors import KweaveError
from kweave.io.arrays.layout import Labelled, label
from kweave.io.arrays.scans import Options, array_scan, image_scan
from kweave.io.arrays.stored import Index, PackedArray, RawArray, Stored
from kweave.io.guards import damaged

_AXES = ("x", "y", "slice", "echo", "frame", "set", "repetition")
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_QUIET = logging.Logger("nifti", logging.CRITICAL)  # nibabel prints what it mends in a header.


@dataclass(frozen=True)
class _Scaled:
    source: Stored
    slope: float
    intercept: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return self.source[index] * self.slope + self.intercept


def _open(path: Path) -> tuple[Any, Stored]:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_packed else path.open("rb") as stream:
        start = stream.read(540)
    kind: Any = nibabel.Nifti2Header if start[4:7] == b"n+2" else nibabel.Nifti1Header
    if kind is nibabel.Nifti1Header and start[344:347] != b"n+1":
        raise damaged("it has no NIfTI header")
    header = kind(start[: kind.sizeof_hdr], check=False)
    header.check_fix(_QUIET)
    offset = max(header.get_data_offset(), header.single_vox_offset)
    stored = PackedArray if is_packed else RawArray
    array = stored(path, header.get_data_shape(), header.get_data_dtype(), offset, "F")
    if not is_packed:
        array.check_fills(path.stat().st_size)
    slope, intercept = header.get_slope_inter()
    return header, array if slope is None or (slope, intercept) == (1, 0) else _Scaled(
        array, slope, intercept
    )


def read(path: Path, options: Options) -> Scan:
    header, array = _open(path)
    names = (*_AXES[:3], "frame") if len(array.shape) == 4 else _AXES[: len(array.shape)]
    labelled = label(array, options.axes or names, "matlab")
    if options.domain == "kspace":
        return array_scan(labelled, options, "NIfTI")
    scan = image_scan(labelled, "NIfTI")
    return replace(scan, geometry=_geometry(header, labelled))


def _geometry(header: Any, labelled: Labelled) -> Geometry | None:
    names = [*labelled.names, "slice"][:3]
    if set(names) != {"x", "y", "slice"}:
        return None
    oriented = bool(header["sform_code"] or header["qform_code"])
    zooms = [*header.get_zooms(), 1][:3]
    affine = header.get_best_affine() if oriented else np.diag([*zooms, 1.0])
    affine = affine[:, [*map(names.index, ("x", "y", "slice")), 3]].astype(np.float64)
    affine[:3] *= _MILLIMETRES.get(header.get_xyzt_units()[0], 1)
    return Geometry(affine, oriented) if np.isfinite(affine).all() and np.linalg.det(affine) else None


def write(image: Image, path: Path) -> None:
    if image.data.ndim > 7:
        raise KweaveError(f"NIfTI holds at most 7 axes, and the image has {image.data.ndim}; write .h5")
    kind = nibabel.Nifti1Image if max(image.shape) < 2**15 else nibabel.Nifti2Image
    volume = kind(image.data.T, None)
    geometry, header = image.geometry, volume.header
    if geometry:
        header.set_xyzt_units("mm")
        header.set_zooms((*geometry.spacing[::-1], *header.get_zooms()[3:]))
    if geometry and geometry.oriented:
        volume.set_sform(geometry.affine, "scanner")
        directions = geometry.affine[:3, :3] / geometry.spacing[::-1]
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-3):  # A qform cannot hold a shear.
            volume.set_qform(geometry.affine, "scanner")
    header["descrip"] = b"kweave reconstruction, for research only"
    if image.provenance:
        header.extensions.append(
            nibabel.nifti1.Nifti1Extension("comment", json.dumps(dict(image.provenance)).encode())
        )
    is_packed = path.suffix.lower() == ".gz"
    with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if is_packed else path.open("wb") as stream:
        volume.to_stream(stream)
