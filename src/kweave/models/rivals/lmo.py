"""LMO, the Linear Mamba Operator (Li et al. 2025): magnitude features, each kept consistent with the data."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import SenseSteps
from kweave.models.cost import uncounted
from kweave.models.mamba import CausalScan
from kweave.models.rivals.parts import ChannelNorm, Sizes, conv, hard_consistency
from kweave.problem import Needs, Problem


@dataclass(frozen=True)
class LmoConfig(Sizes):
    blocks: int = 16
    """HiFi-MambaV2's Table V has 16; LMO's own paper has 6."""
    width: int = 64
    state: int = 16


class Lmo(Reconstructor):
    """Lifts the zero-filled magnitude to features, and adds their projection back to it."""

    needs = Needs(maps="lowres")

    def __init__(self, config: LmoConfig) -> None:
        super().__init__()
        self.config = config
        self.consistency = hard_consistency()
        self.lift, self.project = conv(1, config.width), conv(config.width, 1)
        self.blocks = nn.ModuleList(Block(config.width, config.state) for _ in range(config.blocks))

    def solve(self, problem: Problem) -> Tensor:
        data = self.consistency(problem)
        image = data.start.abs()
        features = self.lift(image)
        for block in self.blocks:
            features = block(features, data)
        return data.coil_images(data.step(image + self.project(features), 0))


class Block(nn.Module):
    """A band-limited convolution for detail, and a scan in both directions for context."""

    def __init__(self, width: int, state: int) -> None:
        super().__init__()
        inner = 2 * width
        self.local = nn.Sequential(
            conv(width, width), nn.BatchNorm2d(width), SmoothReLU(), conv(width, width), nn.BatchNorm2d(width)
        )
        self.gate = nn.Sequential(
            ChannelNorm(width), conv(width, inner), nn.SiLU(), conv(inner, inner), nn.SiLU()
        )
        self.norm = nn.LayerNorm(width)
        # The published cost leaves out everything that the authors' fused Mamba kernel does.
        self.expand = uncounted(nn.Linear(width, 2 * inner, bias=False))
        self.ahead, self.behind = (
            uncounted(CausalScan(inner, state, math.ceil(width / 16))) for _ in range(2)
        )
        self.project = uncounted(nn.Linear(inner, width, bias=False))

    def forward(self, features: Tensor, data: SenseSteps) -> Tensor:
        features = _consistent(features, data)
        local = features + self.local(features)
        u, z = self.expand(self.norm(local.flatten(2).mT)).chunk(2, -1)  # (batch, H W, inner)
        scanned = (self.ahead(u) + self.behind(u.flip(1)).flip(1)) * F.silu(z)
        context = self.project(scanned * self.gate(local).flatten(2).mT)
        return _consistent(features + context.mT.view_as(features), data)


class SmoothReLU(nn.Module):
    """LeakyReLU at twice the resolution, so that its harmonics are filtered out rather than aliased."""

    def forward(self, x: Tensor) -> Tensor:
        places = (torch.arange(8, device=x.device) - 3.5) / 2
        taps = places.sinc() * (places / 2).sinc()  # a Lanczos window
        low_pass = (taps.outer(taps) / taps.sum() ** 2).expand(x.shape[1], 1, -1, -1)
        fine = F.conv_transpose2d(x, 4 * low_pass, stride=2, padding=3, groups=x.shape[1])
        return F.conv2d(F.leaky_relu(fine), low_pass, stride=2, padding=3, groups=x.shape[1])


def _consistent(features: Tensor, data: SenseSteps) -> Tensor:
    """Treat every channel as the image: put the measured samples back, and take the magnitude."""
    images = torch.vmap(data.step, (1, None), 1)(features.float()[:, :, None], 0)
    return images[:, :, 0].abs().contiguous(memory_format=torch.channels_last)
