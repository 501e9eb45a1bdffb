"""Slices as samples for a reconstructor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from kweave.acquisition import Slice
from kweave.data.batches import Draw
from kweave.data.protocols import from_image
from kweave.data.simulated import simulate_sample
from kweave.data.volumes import Volume
from kweave.errors import concerning
from kweave.measurement import acceleration_of, make_pattern, plain_coil_images, shared_sampling, undersampled
from kweave.physics.coils import whitening
from kweave.physics.coverage import hold_back
from kweave.physics.fft import rss
from kweave.physics.simulation import Simulation

CACHE_BYTES = 2**30
"""The most that a process keeps of compressed files, which are unpacked whole to reach one slice."""


class SliceSet:
    """Every chosen slice of some volumes, or an evenly spaced `limit` of them.

    A sample has all the measured `kspace` `(coil, H, W)` and the `mask` `(1, H, W)` of what the model may
    see. A fully sampled slice adds its `target`, and an undersampled one the `hidden` points `(1, H, W)`.
    That may have `calibration` lines too. Each is scaled to a peak of 1, so that all weigh alike. A scan
    with noise samples adds its `whitening`. A non-Cartesian sample has `(readout, sample)` for `(H, W)`, and
    adds its `trajectory`, its `matrix` and, with a target, the true `coil_images`.
    """

    def __init__(
        self,
        volumes: Sequence[Volume],
        masks: Sequence[str],
        simulation: Simulation | None = None,
        limit: int | None = None,
        turn: bool = False,
    ) -> None:
        self.volumes, self.masks, self.simulation, self.turn = volumes, masks, simulation, turn
        # One array, since a forked worker would copy a list of objects page by page.
        slices = np.array([(n, index) for n, volume in enumerate(volumes) for index in volume.indices])
        count = min(limit or len(slices), len(slices))
        self.slices = slices[(2 * np.arange(count) + 1) * len(slices) // (2 * count)]
        self._cache: dict[int, dict[int, Slice | np.ndarray]] = {}
        self._room = CACHE_BYTES

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        number, index = self.slices[draw.index].tolist()
        volume = self.volumes[number]
        with concerning(volume.path):
            plane = self._plane(number, index)
            sample = (self._held_back if plane.target is None else self._masked)(plane, volume, draw)
        is_measured = volume.protocol == "raw" or volume.own_peak
        if is_measured and not self.simulation and (mixing := whitening(volume.scan.noise)) is not None:
            sample["whitening"] = mixing
        return {"name": f"{volume.path}, slice {index}", **sample}

    def _plane(self, number: int, index: int) -> Slice:
        if number not in self._cache:
            self._cache[number] = self._unpacked(number)
        plane = self._cache[number].get(index)
        if plane is None:
            return self.volumes[number].plane(index)
        return plane if isinstance(plane, Slice) else from_image(plane)

    def _unpacked(self, number: int) -> dict[int, Any]:
        """A compressed volume's slices, while there is room. With a random order, evicting gains nothing."""
        volume = self.volumes[number]
        if volume.path.suffix.lower() not in (".gz", ".npz", ".mat") or h5py.is_hdf5(volume.path):
            return {}
        indices = self.slices[self.slices[:, 0] == number, 1].tolist()
        images_only = volume.protocol == "paper" and volume.scan.simulated and not volume.own_peak
        side = volume.preparation.size if volume.scan.simulated else None
        pixels = side**2 if side else math.prod(volume.scan.matrix)
        size = len(indices) * pixels * (4 if images_only else 8 * volume.scan.n_coils + 5)
        if size > self._room:
            return {}
        self._room -= size
        return {i: volume.plane(i).target if images_only else volume.plane(i) for i in indices}

    def _masked(self, plane: Slice, volume: Volume, draw: Draw) -> dict[str, Any]:
        assert plane.target is not None
        if self.turn:
            plane = from_image(_turned(plane.target, draw.rng()))
        assert plane.target is not None
        if self.simulation:
            plane, pattern = simulate_sample(
                plane.target, self.simulation, self.masks, draw.rng(), draw.step_rng()
            )
        else:
            spec = self.masks[int(draw.step_rng().integers(len(self.masks)))]
            pattern = make_pattern(spec, plane, volume.phase_axis, int(draw.rng().integers(2**63)))
        assert plane.target is not None
        matrix, taken = volume.matrix(plane), undersampled(plane, pattern)
        gain = 1 / (plane.target.max() or 1)
        sample = _measured(taken, matrix, gain) | {"target": plane.target * gain}
        if taken.trajectory is not None:
            sample["coil_images"] = plain_coil_images(plane, matrix) * gain
        return sample | {"acceleration": acceleration_of(plane, matrix, pattern) if taken.mask.any() else 1.0}

    def _held_back(self, plane: Slice, volume: Volume, draw: Draw) -> dict[str, Any]:
        matrix = volume.matrix(plane)
        if plane.trajectory is None:
            kept, hidden = hold_back(plane.mask, draw.rng())
        else:
            hidden = shared_sampling(plane.trajectory, plane.mask, matrix).held_back(draw.rng())
            kept = plane.mask & ~hidden
        gain = 1 / (float(rss(plain_coil_images(plane, matrix)).max()) or 1)
        sample = _measured(replace(plane, mask=kept), matrix, gain)
        sample |= {"hidden": hidden[None], "acceleration": acceleration_of(plane, matrix)}
        return sample if plane.calibration is None else sample | {"calibration": plane.calibration * gain}


def _measured(plane: Slice, matrix: tuple[int, ...], gain: float) -> dict[str, Any]:
    sample = {"kspace": plane.kspace * gain, "mask": plane.mask[None]}
    return (
        sample
        if plane.trajectory is None
        else sample | {"trajectory": plane.trajectory, "matrix": np.array(matrix)}
    )


def _turned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of the mirrorings and quarter turns that keep the shape."""
    down, across, transposed = rng.choice([1, -1], 3)
    image = image.T if transposed < 0 and len(image) == len(image.T) else image
    return image[::down, ::across].copy()
