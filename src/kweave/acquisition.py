"""Samples and images, with their geometry and provenance.

K-space is centred: DC is at `(H // 2, W // 2)`, and the image is its centred orthonormal inverse FFT.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kweave.errors import KweaveError, concerning


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the voxels of a finished image lie."""

    affine: NDArray[np.float64]
    """(4, 4), from voxel `(column, row, slice)` to RAS millimetres, as in NIfTI."""
    oriented: bool = True
    """False when the file gives voxel sizes but no position in the patient."""

    @classmethod
    def from_spacing(cls, slice_: float, row: float, column: float) -> "Geometry":
        """Voxel sizes in millimetres, with no position in the patient."""
        return cls(np.diag([column, row, slice_, 1.0]), oriented=False)

    @property
    def spacing(self) -> tuple[float, float, float]:
        """Millimetres between slices, rows and columns."""
        column, row, slice_ = np.linalg.norm(self.affine[:3, :3], axis=0).tolist()
        return slice_, row, column


@dataclass(frozen=True, eq=False)
class Slice:
    """What was measured of one 2D plane."""

    kspace: NDArray[np.complex64]
    """(coil, H, W), zero where nothing was measured."""
    mask: NDArray[np.bool_]
    """(H, W), true where a sample was measured."""
    calibration: NDArray[np.complex64] | None = None
    """(coil, H, W), reference lines from a separate scan, zero elsewhere. They serve coil maps only."""
    target: NDArray[np.float32] | None = None
    """The magnitude image that the file stores as the truth, if any."""
    trajectory: NDArray[np.float32] | None = None
    """(readout, sample, 2) of a non-Cartesian slice: each sample's (y, x) in cycles per field of view.

    Then `kspace` is (coil, readout, sample) and `mask` (readout, sample). Whole numbers from `-n // 2` are
    the points of the scan's `matrix`, where the samples would equal those of the centred orthonormal FFT.
    """


@dataclass(frozen=True, eq=False)
class Scan:
    """A stack of k-space slices, each read when it is asked for.

    `scan[i]` counts through all leading axes in C order, so the slice axis runs fastest.
    """

    load: Callable[[int], Slice] = field(repr=False)
    axes: Mapping[str, int]
    """Leading axes and their sizes, outermost first. The last is always `slice`."""
    n_coils: int
    matrix: tuple[int, int]
    """(H, W) of each slice's k-space."""
    format: str = "array"
    path: Path | None = None
    grid: tuple[int, int] | None = None
    """Reconstructed k-space is zero-padded to this size, which interpolates the image."""
    crop: tuple[int, int] | None = None
    """The image is then cropped about its centre to this size, which removes oversampling."""
    geometry: Geometry | None = None
    noise: NDArray[np.complex64] | None = field(default=None, repr=False)
    """(coil, sample), from a noise-only scan."""
    simulated: bool = False
    """True when the file holds images, and k-space is their FFT."""
    header: Mapping[str, Any] = field(default_factory=dict)
    """Sequence facts that are safe to pass on, such as the echo time.

    The patient and the study are here, under `identity`, only if `read` was told to keep them.
    """
    notes: tuple[str, ...] = ()
    """Choices that the reader made and the user should hear of. They go into the provenance."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """How the file was taken, as JSON values: such as its axes, domain and centring."""
    phase_axis: Literal["y", "x"] | None = None
    """The phase-encode axis of a slice, if the file says that there is just one."""
    readouts: tuple[int, int] | None = None
    """(readout, sample) of each slice if the scan is not Cartesian. `matrix` is then the image's grid."""
    companions: tuple[Path, ...] = ()
    """The other files that it was read with, such as its trajectory."""

    @property
    def image_size(self) -> tuple[int, int]:
        """(H, W) of the finished image."""
        return self.crop or self.grid or self.matrix

    def __len__(self) -> int:
        return math.prod(self.axes.values())

    def __getitem__(self, index: int) -> Slice:
        index = range(len(self))[index]
        with concerning(self.path):
            plane = self.load(index)
        if not np.isfinite(plane.kspace).all():
            raise KweaveError(f"slice {index} holds NaN or infinite samples; export it again", self.path)
        return plane

    def __iter__(self) -> Iterator[Slice]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True, eq=False)
class Image:
    """A reconstructed volume. `numpy.asarray(image)` gives its data."""

    data: NDArray[Any] = field(repr=False)
    """(..., slice, H, W): float32 magnitude, or complex64."""
    axes: tuple[str, ...] = ("slice",)
    """Names of the axes before H and W."""
    geometry: Geometry | None = None
    header: Mapping[str, Any] = field(default_factory=dict)
    """The scan's `header`."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How it was made, as JSON values: model, mask, acceleration, scores, self-check."""
    source: Path | None = None
    """The scan's file, which `kweave.write` refuses to replace. It is never written into an output."""
    companions: tuple[Path, ...] = ()
    """The other files that it was made from, such as a mask and coil maps. They are kept likewise."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.data, dtype=dtype, copy=copy)
