"""Slices as samples for a reconstructor."""

import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np
import torch

from kweave.acquisition import Slice
from kweave.data.batches import Draw
from kweave.data.protocols import from_image
from kweave.data.simulated import simulate_sample
from kweave.data.volumes import Volume
from kweave.errors import concerning
from kweave.physics.coverage import coverage, hold_back
from kweave.physics.fft import ifftc, rss
from kweave.physics.masks import acceleration, make_mask
from kweave.physics.simulation import Simulation

CACHE_BYTES = 2**30
"""The most that a process keeps of compressed files, which are unpacked whole to reach one slice."""


class SliceSet:
    """Every chosen slice of some volumes, or an evenly spaced `limit` of them.

    A sample has all the measured `kspace` `(coil, H, W)` and the `mask` `(1, H, W)` of what the model may
    see. A fully sampled slice adds its `target`, and an undersampled one the `hidden` points `(1, H, W)`.
    That may have `calibration` lines too. Each is scaled to a peak of 1, so that all weigh alike.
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
            sample = self._held_back(plane, draw) if plane.target is None else self._masked(plane, draw)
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

    def _masked(self, plane: Slice, draw: Draw) -> dict[str, Any]:
        assert plane.target is not None
        if self.turn:
            plane = from_image(_turned(plane.target, draw.rng()))
        kspace, target = plane.kspace, plane.target
        assert target is not None
        if self.simulation:
            kspace, mask = simulate_sample(target, self.simulation, self.masks, draw.rng(), draw.step_rng())
            target, rate = _image(kspace), acceleration(mask)
        else:
            spec = self.masks[int(draw.step_rng().integers(len(self.masks)))]
            mask = make_mask(spec, plane.mask.shape, int(draw.rng().integers(2**63))) & plane.mask
            rate = acceleration(mask[plane.mask]) if mask.any() else 1.0  # Zero padding does not count.
        gain = 1 / (target.max() or 1)
        return {"kspace": kspace * gain, "mask": mask[None], "target": target * gain, "acceleration": rate}

    def _held_back(self, plane: Slice, draw: Draw) -> dict[str, Any]:
        kept, hidden = hold_back(plane.mask, draw.rng())
        gain = 1 / (_image(plane.kspace).max() or 1)
        sample: dict[str, Any] = {"kspace": plane.kspace * gain, "mask": kept[None], "hidden": hidden[None]}
        sample["acceleration"] = coverage(plane.mask).acceleration
        return sample if plane.calibration is None else sample | {"calibration": plane.calibration * gain}


def _turned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of the mirrorings and quarter turns that keep the shape."""
    down, across, transposed = rng.choice([1, -1], 3)
    image = image.T if transposed < 0 and len(image) == len(image.T) else image
    return image[::down, ::across].copy()


def _image(kspace: np.ndarray) -> np.ndarray:
    return rss(ifftc(torch.tensor(kspace))).numpy()
