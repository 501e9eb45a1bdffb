"""The scan's learned parameters, and the standard Mamba block."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, silu

from kweave.kernels import scan

_INITIAL_STEPS = (1e-3, 1e-1)


class ScanParameters(nn.Module):
    """A selective scan with its decay rates, skip weights and step projection.

    They are bare parameters, not layers, so that no network-wide initialiser overwrites them.
    """

    def __init__(self, channels: int, state: int, rank: int) -> None:
        super().__init__()
        step = torch.empty(channels).uniform_(*map(math.log, _INITIAL_STEPS)).exp()
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))
        self.step_weight = nn.Parameter(torch.empty(channels, rank).uniform_(-(rank**-0.5), rank**-0.5))
        self.step_bias = nn.Parameter(step.expm1().log())  # the inverse of softplus

    def forward(self, u: Tensor, delta_low: Tensor, B: Tensor, C: Tensor, z: Tensor | None = None) -> Tensor:
        """`u` and `z` are `(batch, L, E)`, `delta_low` is `(batch, L, rank)`, B and C `(batch, L, N)`."""
        delta, A = linear(delta_low, self.step_weight), -self.A_log.float().exp()
        return scan(u, delta, A, B, C, self.D, z, self.step_bias, delta_softplus=True)


class MambaBlock(nn.Module):
    """The causal block of Gu and Dao (2023), with its norm and residual, on `(batch, L, width)`."""

    def __init__(self, width: int, state: int = 16, expansion: float = 2.0) -> None:
        super().__init__()
        channels, rank = round(expansion * width), math.ceil(width / 16)
        self.sizes = [rank, state, state]
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * channels, bias=False)
        self.conv = nn.Conv2d(
            channels, channels, (1, 4), groups=channels
        )  # 2D, as only that has channels last
        self.select = nn.Linear(channels, sum(self.sizes), bias=False)
        self.scan = ScanParameters(channels, state, rank)
        self.project = nn.Linear(channels, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        u, z = self.expand(self.norm(x)).chunk(2, -1)
        u = silu(self.conv(pad(u, (0, 0, 3, 0))[:, None].permute(0, 3, 1, 2))[:, :, 0].mT)
        return x + self.project(self.scan(u, *self.select(u).split(self.sizes, -1), z))
