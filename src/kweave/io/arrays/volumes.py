"""3D Cartesian k-space as 2D problems: transform the readout, and keep a plane for each position."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.arrays.stored import Scratch

BLOCK_SAMPLES = 2**22
"""How many samples a reader should handle at once."""


def readout_image(kspace: NDArray[np.complex64], positions: NDArray[Any]) -> NDArray[Any]:
    """`ifftc` along the last axis at `positions`, counted from the centre, without its costly shifts."""
    size = kspace.shape[-1]
    image = np.fft.ifft(kspace, norm="ortho").take(positions, -1)
    image *= np.exp(-2j * np.pi * positions * (size // 2) / size).astype(np.complex64)
    return image


class Planes:
    """The readouts of one volume after their inverse FFT, stored so that one position is quick to fetch."""

    def __init__(self, blocks: Iterable[NDArray[np.complex64]], n_rows: int, n_kept: int) -> None:
        """`blocks` are `(row, sample)` and add up to `n_rows` rows. `n_kept` central positions are kept."""
        self._n_kept = n_kept
        self._rows: list[int] = []
        self._scratch = Scratch(self._transformed(blocks), 8 * n_rows * n_kept)

    def _transformed(self, blocks: Iterable[NDArray[np.complex64]]) -> Iterator[memoryview]:
        for block in blocks:
            self._rows.append(len(block))
            positions = np.arange(self._n_kept) - self._n_kept // 2
            with np.errstate(over="ignore", invalid="ignore"):
                kept = readout_image(block, positions)
            if not np.isfinite(kept).all():  # The FFT's sums overflow long before its result does.
                kept = readout_image(block / 2**16, positions) * 2**16
            yield np.ascontiguousarray(kept.T).data

    def __getitem__(self, position: int) -> NDArray[np.complex64]:
        """The value of every row at `position`."""
        plane = np.empty(sum(self._rows), np.complex64)
        done = 0
        for rows in self._rows:
            offset = 8 * (done * self._n_kept + position * rows)
            plane[done : done + rows] = self._scratch.view(np.complex64, offset, rows)
            done += rows
        return plane
