"""ISTA-Net+ (Zhang and Ghanem 2018): unrolled soft thresholding in a learned transform."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import SenseConsistency, from_channels, to_channels
from kweave.models.rivals.parts import Sizes, conv
from kweave.problem import Needs, Problem

_SYMMETRY_WEIGHT = 0.01


@dataclass(frozen=True)
class IstaConfig(Sizes):
    phases: int = 8
    width: int = 64


class IstaNetPlus(Reconstructor):
    """Each phase is a gradient step on the data, then `x <- x + G(H~(soft(H(D(x)))))`."""

    needs = Needs(maps="lowres")

    def __init__(self, config: IstaConfig) -> None:
        super().__init__()
        self.config = config
        self.consistency = SenseConsistency(config.phases)
        nn.init.constant_(self.consistency.lengths, 0.5)
        self.phases = nn.ModuleList(Phase(config.width) for _ in range(config.phases))
        self._asymmetry: Tensor | float = 0.0

    def solve(self, problem: Problem) -> Tensor:
        data = self.consistency(problem)
        image, self._asymmetry = data.start, 0.0
        for index, phase in enumerate(self.phases):
            image = data.step(image, index)
            residual, asymmetry = phase(to_channels(image))
            image = image + from_channels(residual)
            self._asymmetry = self._asymmetry + asymmetry
        return data.coil_images(image)

    def auxiliary_loss(self) -> Tensor | float:
        return _SYMMETRY_WEIGHT * self._asymmetry


class Phase(nn.Module):
    """Gives the residual and, in training, how far `H~` is from inverting `H`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lift, self.project = _conv(2, width), _conv(width, 2)
        self.transform, self.inverse = (
            nn.Sequential(_conv(width, width), nn.ReLU(inplace=True), _conv(width, width)) for _ in range(2)
        )
        self.threshold = nn.Parameter(torch.tensor(0.01))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | float]:
        features = self.lift(x.contiguous(memory_format=torch.channels_last))
        code = self.transform(features)
        sparse = code.sign() * (code.abs() - self.threshold).relu()
        asymmetry = F.mse_loss(self.inverse(code), features) if self.training else 0.0
        return self.project(self.inverse(sparse)), asymmetry


def _conv(n_in: int, n_out: int) -> nn.Conv2d:
    layer = conv(n_in, n_out, bias=False)
    nn.init.xavier_normal_(layer.weight)
    return layer
