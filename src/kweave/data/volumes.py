"""The volumes of a folder, under a protocol. Samples are read a slice at a time, and no file stays open."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import h5py

from kweave.acquisition import Scan, Slice
from kweave.data.protocols import PAPER, RAW, DatasetName, Preparation, Protocol, prepare
from kweave.errors import KweaveError
from kweave.io import find_scans, read


@dataclass
class Selection:
    """Which slices of a folder to use, and how to read them."""

    protocol: Protocol | None = None
    """`raw` keeps measured k-space; `paper` makes it from magnitude images. The default suits the files."""
    dataset: DatasetName | None = None
    """Choose and size the slices as HiFi-MambaV2 does for this dataset."""
    pattern: str | None = None
    """Use only the files that match, such as `*_t2.nii.gz`."""
    trim: int | None = None
    """Drop this many slices at each end of a volume."""
    size: int | None = None
    """Crop or pad images to this side. Measured k-space under `raw` keeps its size."""
    axes: str | None = None
    """The axes of bare arrays, such as `slice,coil,y,x`."""
    key: str | None = None
    """The array to read, where a file has several."""
    domain: Literal["image", "kspace"] | None = None
    """What bare arrays hold."""
    centring: str | None = None
    """The FFT convention of bare k-space: `centred`, `fftshift`, `fft2` or `corner`."""
    cartesian: bool = False
    """Skip the test that the samples are one Cartesian image."""
    trajectory: str | None = None
    """Where measured samples lie: a spec such as `radial:golden`, a Pulseq `.seq`, or a file of arrays."""
    matrix: tuple[int, int] | None = None
    """The image size of non-Cartesian scans."""
    trajectory_units: str | None = None
    """The trajectory's units, such as `cycles/pixel`, where they cannot be worked out."""
    correct_delays: bool = True
    """Move radial spokes by the gradient delays that their samples show."""
    ghost_reference: str | None = None
    """An EPI scan's reference with no phase encoding."""

    def preparation(self) -> Preparation:
        """The dataset's settings, with those given here laid over them."""
        if (self.trim or 0) < 0 or (self.size is not None and not 8 <= self.size <= 4096):
            raise KweaveError("trim or size is out of range; give a trim from 0 and a size from 8 to 4096")
        preset = (PAPER if self.protocol == "paper" else RAW)[self.dataset]
        return replace(
            preset,
            pattern=self.pattern or preset.pattern,
            key=self.key or preset.key,
            size=self.size or preset.size,
            trim=preset.trim if self.trim is None else self.trim,
            middle=preset.middle if self.trim is None else None,
        )


@dataclass(frozen=True, eq=False)
class Volume:
    """One file's chosen slices."""

    name: str
    """Its path within the folder."""
    path: Path
    protocol: Protocol
    indices: tuple[int, ...]
    preparation: Preparation
    scan: Scan

    @property
    def own_peak(self) -> bool:
        return self.preparation.own_peak

    @property
    def phase_axis(self) -> str | None:
        """That of the scanner, under the protocol that keeps its k-space."""
        return self.scan.phase_axis if self.protocol == "raw" else None

    def matrix(self, plane: Slice) -> tuple[int, ...]:
        """(H, W) of the coil images of one of its planes."""
        return plane.mask.shape if plane.trajectory is None else self.scan.matrix

    def plane(self, index: int) -> Slice:
        """Slice `index` of the scan, with its truth as `target` unless it is undersampled."""
        return prepare(self.scan, index, self.protocol, self.preparation)


def open_volumes(path: str | PathLike[str], selection: Selection | None = None) -> list[Volume]:
    """The volumes in a folder and its subfolders, or in one file, by name."""
    root, selection = Path(path).expanduser(), selection or Selection()
    if not root.exists():
        raise KweaveError("no such file or folder; check the path", root)
    preparation = selection.preparation()
    volumes = []
    for file in find_scans(root) if root.is_dir() else [root]:
        if file != root and not file.match(preparation.pattern):
            continue
        if preparation.contrast and attribute(file, "acquisition") != preparation.contrast:
            continue
        scan = read(
            file,
            selection.axes or preparation.axes,
            preparation.key,
            selection.domain or preparation.domain,
            centring=selection.centring,
            cartesian=selection.cartesian,
            trajectory=selection.trajectory,
            matrix=selection.matrix,
            trajectory_units=selection.trajectory_units,
            correct_delays=selection.correct_delays,
            ghost_reference=selection.ghost_reference,
        )
        name = file.name if file == root else file.relative_to(root).as_posix()
        protocol = selection.protocol or ("paper" if scan.simulated else "raw")
        if indices := _chosen_slices(scan, preparation):
            volumes.append(Volume(name, file, protocol, indices, preparation, scan))
    if not volumes:
        raise KweaveError("no slices here fit the selection; check the dataset, pattern and trim", root)
    return volumes


def attribute(path: Path, name: str) -> str | None:
    """A text attribute of an HDF5 file, as fastMRI and M4Raw store them."""
    if not h5py.is_hdf5(path):
        return None
    try:
        with h5py.File(path) as file:
            value = file.attrs.get(name)
    except OSError as error:
        raise KweaveError("this HDF5 file is damaged; copy it again", path) from error
    return value.decode(errors="replace") if isinstance(value, bytes) else value and str(value)


def _chosen_slices(scan: Scan, preparation: Preparation) -> tuple[int, ...]:
    depth = scan.axes["slice"]
    kept = min(preparation.middle or depth, depth - 2 * preparation.trim)
    first = (depth - kept) // 2
    return tuple(index for index in range(len(scan)) if first <= index % depth < first + kept)
