"""Read the readouts of one image and lay them on the k-space grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Slice
from kweave.io.arrays.volumes import BLOCK_SAMPLES, Planes, readout_image
from kweave.io.readouts.grids import Axes
from kweave.io.readouts.table import Rows, Source
from kweave.physics.fft import resize_centred


@dataclass(frozen=True, eq=False)
class Assembler:
    """`Scan.load` for a file of readouts."""

    source: Source
    table: NDArray[Any]
    places: NDArray[np.int32]
    """(row, 3): the k-space index of each readout's line, partition and first sample."""
    groups: list[Rows]
    """The rows of each 2D slice or 3D volume."""
    references: list[Rows]
    """The rows from which each takes its coil maps, if not from its own."""
    n_coils: int
    axes: Axes
    width: int
    """W of a slice. In 2D, less than the readout's size if its oversampling is removed here."""

    def __call__(self, index: int) -> Slice:
        read, _, partitions = self.axes
        if partitions.size == 1:
            kspace, mask = self._slice(self.groups[index])
            reference = self.references[index]
            return Slice(kspace, mask, self._slice(reference)[0] if len(reference) else None)
        volume, position = divmod(index, read.crop)
        planes = _planes(self, volume)[position].reshape(-1, self.n_coils)
        n_image = len(self.groups[volume])
        kspace, mask = self._plane(self.groups[volume], planes[:n_image])
        reference = self.references[volume]
        return Slice(kspace, mask, self._plane(reference, planes[n_image:])[0] if len(reference) else None)

    def _trimmed(self, rows: Rows) -> Iterator[tuple[slice, NDArray[np.complex64]]]:
        """Each readout's place along the readout axis, and its samples there."""
        facts = self.table[["discard_first", "discard_last", "reversed"]][rows].tolist()
        starts = self.places[rows, 2].tolist()
        for samples, start, (first, last, is_reversed) in zip(self.source(rows), starts, facts, strict=True):
            if is_reversed:
                samples = samples[:, ::-1]
            first = max(first, -start)
            stop = max(min(samples.shape[1] - last, self.axes[0].size - start), first)
            yield slice(start + first, start + stop), samples[:, first:stop]

    def _slice(self, rows: Rows) -> tuple[NDArray[np.complex64], NDArray[np.bool_]]:
        read, lines, _ = self.axes
        measured, ranks = np.unique(self.places[rows, 0], return_inverse=True)
        total = np.zeros((self.n_coils, len(measured), read.size), np.complex64)
        count = np.zeros(total.shape[1:], np.float32)
        for rank, (span, samples) in zip(ranks.tolist(), self._trimmed(rows), strict=True):
            total[:, rank, span] += samples
            count[rank, span] += 1
        if count.max() > 1:
            total /= np.maximum(count, 1)
        taken = count > 0
        if self.width < read.size:
            taken = taken[:, np.arange(self.width) * read.size // self.width]
        kspace = np.zeros((self.n_coils, lines.size, self.width), np.complex64)
        for coil, samples in zip(kspace, total, strict=True):  # One coil fits in the cache.
            coil[measured] = _narrowed(samples, self.width) * taken if self.width < read.size else samples
        mask = np.zeros(kspace.shape[1:], bool)
        mask[measured] = taken
        return kspace, mask

    def _plane(self, rows: Rows, values: NDArray[Any]) -> tuple[NDArray[np.complex64], NDArray[np.bool_]]:
        """Average `values (row, coil)` into the plane of the two phase-encode axes."""
        shape = self.axes[1].size, self.axes[2].size
        points = np.ravel_multi_index(tuple(self.places[rows, :2].T), shape)
        count = np.bincount(points, minlength=shape[0] * shape[1])
        kspace = np.zeros((self.n_coils, len(count)), np.complex64)
        for total, coil in zip(kspace, values.T / count[points].astype(np.float32), strict=True):
            np.add.at(total, points, coil)
        return kspace.reshape(-1, *shape), count.reshape(shape) > 0

    def blocks(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        """The readouts of `rows` as `(row x coil, sample)`, on the readout's final grid."""
        read = self.axes[0]
        step = max(BLOCK_SAMPLES // (self.n_coils * read.grid), 1)
        for part in np.split(rows, range(step, len(rows), step)):
            block = np.zeros((len(part) * self.n_coils, read.size), np.complex64)
            targets = block.reshape(len(part), self.n_coils, -1)
            for target, (span, samples) in zip(targets, self._trimmed(part), strict=True):
                target[:, span] = samples
            yield resize_centred(block, (len(block), read.grid))


def _narrowed(kspace: NDArray[np.complex64], width: int) -> NDArray[Any]:
    """The k-space of the central `width` pixels along the last axis."""
    positions = np.fft.ifftshift(np.arange(width) - width // 2)
    image = readout_image(kspace, positions)
    image *= np.exp(2j * np.pi * positions * (width // 2) / width).astype(np.complex64)
    return np.fft.fft(image, norm="ortho")


@lru_cache(maxsize=1)
def _planes(assembler: Assembler, volume: int) -> Planes:
    rows = np.r_[assembler.groups[volume], assembler.references[volume]]
    return Planes(assembler.blocks(rows), len(rows) * assembler.n_coils, assembler.axes[0].crop)
