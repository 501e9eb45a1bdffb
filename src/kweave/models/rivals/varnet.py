"""E2E-VarNet (Sriram et al. 2020): U-Net cascades in k-space, with learned coil maps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import from_channels, to_channels
from kweave.models.rivals.parts import Sizes
from kweave.models.rivals.unet import StandardisedUNet
from kweave.operators import Acs, Sense
from kweave.physics.coils import normalise_maps
from kweave.physics.fft import fftc, ifftc
from kweave.problem import Needs, Problem

_MULTIPLE = 16  # fastMRI's VarNet pads to this, whatever its depth


@dataclass(frozen=True)
class VarNetConfig(Sizes):
    cascades: int = 12
    width: int = 18
    map_width: int = 8
    levels: int = 4


class VarNet(Reconstructor):
    """Each cascade is `k <- k - step M (k - y) - F S U(S* F^-1 k)`."""

    needs = Needs(maps=None)

    def __init__(self, config: VarNetConfig) -> None:
        super().__init__()
        self.config = config
        self.map_network = StandardisedUNet(2, config.map_width, config.levels, multiple=_MULTIPLE)
        self.cascades = nn.ModuleList(
            StandardisedUNet(2, config.width, config.levels, multiple=_MULTIPLE)
            for _ in range(config.cascades)
        )
        self.steps = nn.Parameter(torch.ones(config.cascades))

    def solve(self, problem: Problem) -> Tensor:
        kspace, maps = problem.samples, problem.maps
        if maps is None:
            centre = ifftc(_blocks_alone(problem.acs))
            maps = from_channels(self.map_network(to_channels(centre.flatten(0, 1)[:, None]))).view_as(kspace)
        sense = Sense(problem.sampling, normalise_maps(maps))
        estimate = kspace
        for cascade, step in zip(self.cascades, self.steps, strict=True):
            correction = from_channels(cascade(to_channels(sense.combine(ifftc(estimate)))))
            misfit = problem.sampling.mask * (estimate - kspace)
            estimate = estimate - step * misfit - fftc(sense.expand(correction))
        return ifftc(estimate)


def _blocks_alone(acs: Acs) -> Tensor:
    """K-space with nothing but each sample's fully sampled block."""
    centres = torch.zeros_like(acs.kspace)
    for index, (rows, columns) in enumerate(acs.regions):
        centres[index, :, rows, columns] = acs.kspace[index, :, rows, columns]
    return centres
