"""Slices as samples for a reconstructor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from kweave.acquisition import Slice
from kweave.data.batches import Draw
from kweave.data.volumes import Volume
from kweave.errors import concerning
from kweave.physics.coverage import hold_back
from kweave.physics.fft import ifftc, rss
from kweave.physics.masks import make_mask

if TYPE_CHECKING:
    from kweave.physics.simulation import Simulation


class SliceSet:
    """Every chosen slice of some volumes, or an evenly spaced `limit` of them.

    A sample has all the measured `kspace` `(coil, H, W)` and the `mask` `(1, H, W)` of what the model may
    see. A fully sampled slice adds its `target`, and an undersampled one the `hidden` points `(1, H, W)`.
    Each is scaled to a peak of 1, so that all weigh alike.
    """

    def __init__(
        self,
        volumes: Sequence[Volume],
        masks: Sequence[str],
        simulation: "Simulation | None" = None,
        limit: int | None = None,
    ) -> None:
        self.volumes, self.masks, self.simulation = volumes, masks, simulation
        # One array, since a forked worker would copy a list of objects page by page.
        slices = np.array([(n, index) for n, volume in enumerate(volumes) for index in volume.indices])
        count = min(limit or len(slices), len(slices))
        self.slices = slices[(2 * np.arange(count) + 1) * len(slices) // (2 * count)]

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        number, index = self.slices[draw.index].tolist()
        volume = self.volumes[number]
        with concerning(volume.path):
            plane = volume.plane(index)
            sample = self._held_back(plane, draw) if plane.target is None else self._masked(plane, draw)
        return {"name": f"{volume.path}, slice {index}", **sample}

    def _masked(self, plane: Slice, draw: Draw) -> dict[str, Any]:
        kspace, target = plane.kspace, plane.target
        assert target is not None
        if self.simulation:
            from kweave.data.simulated import simulate_sample

            kspace, mask = simulate_sample(target, self.simulation, self.masks, draw.rng(), draw.step_rng())
            target = _image(kspace)
        else:
            spec = self.masks[draw.step_rng().integers(len(self.masks))]
            mask = make_mask(spec, plane.mask.shape, int(draw.rng().integers(2**63))) & plane.mask
        peak = target.max() or 1
        return {"kspace": kspace / peak, "mask": mask[None], "target": target / peak}

    def _held_back(self, plane: Slice, draw: Draw) -> dict[str, Any]:
        kept, hidden = hold_back(plane.mask, draw.rng())
        peak = _image(plane.kspace).max() or 1
        return {"kspace": plane.kspace / peak, "mask": kept[None], "hidden": hidden[None]}


def _image(kspace: np.ndarray) -> np.ndarray:
    return rss(ifftc(torch.tensor(kspace))).numpy()
