"""Labelled slices as single-channel k-space, for classifiers and samplers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.data.batches import Batch, Draw
from kweave.data.fastmri_plus import Pathology, read_fastmri_plus
from kweave.data.labels import Columns, Row, Table, read_table
from kweave.data.protocols import Preparation, prepare
from kweave.errors import KweaveError
from kweave.io import read
from kweave.physics.fft import fftc, ifftc, resize_centred
from kweave.progress import track

Source = Literal["magnitude", "raw"]
MAX_CACHE_BYTES = 2**30


@dataclass
class Labels:
    """Where the labelled slices are, and how to read them."""

    table: str | None = None
    """A CSV file with a row for each slice, or fastMRI+'s `knee.csv`."""
    columns: Columns = field(default_factory=Columns)
    fastmri: str | None = None
    """With `knee.csv`: the folder that holds fastMRI's `singlecoil_train` and `singlecoil_val`."""
    pathology: Pathology | None = None
    """With `knee.csv`: what to diagnose."""
    axes: str | None = None
    """The axes of bare arrays, such as `slice,y,x`."""
    key: str | None = None
    """The array to read, where a file has several."""
    domain: Literal["image", "kspace"] | None = None
    """What bare arrays hold."""
    centring: str | None = None
    """The FFT convention of bare k-space: `centred`, `fftshift`, `fft2` or `corner`."""
    cartesian: bool = False
    """Skip the test that the samples are one Cartesian image."""

    def read(self) -> Table:
        if self.table is None:
            raise KweaveError("there are no labels; give a CSV file as data.table")
        if self.fastmri is None:
            return read_table(self.table, self.columns)
        if self.pathology is None:
            raise KweaveError("fastMRI+ needs a pathology; choose acl or cartilage", self.table)
        return read_fastmri_plus(self.table, self.fastmri, self.pathology)


def single_channel(scan: Scan, index: int, size: int | None, source: Source) -> Slice:
    """A fully sampled slice as one channel on the image's own grid, with a peak of 1."""
    plane = prepare(scan, index, "paper" if source == "magnitude" else "raw", Preparation(size=size))
    if plane.target is None:
        raise KweaveError("this scan is undersampled, so samples cannot be chosen; use a full one", scan.path)
    if source == "magnitude":
        return plane
    if scan.n_coils > 1:
        raise KweaveError(f"source raw needs one coil, not {scan.n_coils}; use source magnitude", scan.path)
    image = resize_centred(ifftc(plane.kspace), (size, size) if size else plane.target.shape)
    image /= np.abs(image).max() or 1
    return Slice(fftc(image), np.ones(image.shape[1:], bool), target=np.abs(image[0]))


class LabelledSlices:
    """Rows of a table as samples: the centre of `kspace`, the `labels`, and the scan's `matrix`.

    Every row is checked against its file at once. Slices are kept in memory while they fit.

    Args:
        side: how much of k-space to keep, where the matrix has that much.
    """

    def __init__(
        self, labels: Labels, rows: Sequence[Row], side: int, size: int | None, source: Source
    ) -> None:
        self.labels, self.rows, self.side, self.size, self.source = labels, rows, side, size, source
        self._open: tuple[Path, Scan] | None = None
        self._cache: dict[int, dict[str, Any]] = {}
        keeps = len(rows) * 8 * min(side, size or side) ** 2 <= MAX_CACHE_BYTES
        for index in track(sorted(range(len(rows)), key=lambda index: rows[index].file), "Reading"):
            self._scan(rows[index])
            if keeps:
                self._cache[index] = self[Draw(index)]
        self._open = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        if draw.index in self._cache:
            return self._cache[draw.index]
        row = self.rows[draw.index]
        kspace: NDArray = self.plane(row).kspace[0]
        centre = resize_centred(kspace, [min(self.side, length) for length in kspace.shape])
        return {
            "name": row.where,
            "index": draw.index,
            "kspace": torch.from_numpy(centre.astype(np.complex64)),
            "labels": torch.tensor([row.disease, row.severity]),
            # Carried as a shape, so that batches never mix matrices and no device is asked for it.
            "matrix": torch.empty((0, *kspace.shape)),
        }

    def plane(self, row: Row) -> Slice:
        """A row's whole k-space and image."""
        scan = self._scan(row)
        try:
            return single_channel(scan, row.slice, self.size, self.source)
        except KweaveError as error:
            raise KweaveError(f"{row.where}: {error}", self.labels.table) from error

    def _scan(self, row: Row) -> Scan:
        labels = self.labels
        if self._open is None or self._open[0] != row.file:
            try:
                self._open = (
                    row.file,
                    read(
                        row.file,
                        axes=labels.axes,
                        key=labels.key,
                        domain=labels.domain,
                        centring=labels.centring,
                        cartesian=labels.cartesian,
                    ),
                )
            except KweaveError as error:
                raise KweaveError(f"{row.where}: {error}", labels.table) from error
        scan = self._open[1]
        if scan.readouts:
            raise KweaveError(
                f"{row.where}: {row.file.name} is not Cartesian, as samplers need; leave it out",
                labels.table,
            )
        if row.slice >= len(scan):
            raise KweaveError(
                f"{row.where}: slice {row.slice} is out of range, as {row.file.name} has {len(scan)}; "
                "count slices from 0",
                labels.table,
            )
        return scan


def matrix_of(batch: Batch) -> tuple[int, int]:
    """(H, W) of the scans of a batch."""
    return batch["matrix"].shape[-2:]
