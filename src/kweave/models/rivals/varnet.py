"""E2E-VarNet (Sriram et al. 2020): U-Net cascades in k-space, with learned coil maps."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import from_channels, to_channels
from kweave.models.rivals.parts import Sizes
from kweave.models.rivals.unet import StandardisedUNet
from kweave.physics.coils import normalise_maps
from kweave.physics.coverage import calibration_region
from kweave.physics.encoding import Encoding
from kweave.physics.fft import fftc, ifftc

_MULTIPLE = 16  # fastMRI's VarNet pads to this, whatever its depth


@dataclass(frozen=True)
class VarNetConfig(Sizes):
    cascades: int = 12
    width: int = 18
    map_width: int = 8
    levels: int = 4


class VarNet(Reconstructor):
    """Each cascade is `k <- k - step M (k - y) - F S U(S* F^-1 k)`."""

    def __init__(self, config: VarNetConfig) -> None:
        super().__init__()
        self.config = config
        self.map_network = StandardisedUNet(2, config.map_width, config.levels, multiple=_MULTIPLE)
        self.cascades = nn.ModuleList(
            StandardisedUNet(2, config.width, config.levels, multiple=_MULTIPLE)
            for _ in range(config.cascades)
        )
        self.steps = nn.Parameter(torch.ones(config.cascades))

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        if maps is None:
            centre = ifftc(kspace * _centre(mask) if calibration is None else calibration)
            maps = from_channels(self.map_network(to_channels(centre.flatten(0, 1)[:, None]))).view_as(kspace)
        encoding = Encoding(mask, normalise_maps(maps))
        estimate = kspace
        for cascade, step in zip(self.cascades, self.steps, strict=True):
            correction = from_channels(cascade(to_channels(encoding.combine(ifftc(estimate)))))
            estimate = estimate - step * mask * (estimate - kspace) - fftc(encoding.expand(correction))
        return ifftc(estimate)


def _centre(mask: Tensor) -> Tensor:
    """The fully sampled centre of each mask."""
    centres = np.zeros(mask.shape, bool)
    for centre, taken in zip(centres[:, 0], mask[:, 0].cpu().numpy(), strict=True):
        centre[calibration_region(taken)] = True
    return torch.from_numpy(centres).to(mask.device)
