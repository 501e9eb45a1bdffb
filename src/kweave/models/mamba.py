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


class SequenceFilter(nn.Conv1d):
    """A depthwise filter that keeps the length, on `(batch, L, channel)`.

    It adds shifted copies, which is several times faster than torch's convolution on few channels.
    """

    def __init__(
        self, channels: int, taps: int, dilation: int = 1, causal: bool = False, bias: bool = True
    ) -> None:
        super().__init__(channels, channels, taps, dilation=dilation, groups=channels, bias=bias)
        reach = (taps - 1) * dilation
        self.zeros = (reach, 0) if causal else (reach // 2, reach - reach // 2)

    def forward(self, x: Tensor) -> Tensor:
        padded, (first, *later) = pad(x, (0, 0, *self.zeros)), self.weight[:, 0].T.contiguous().to(x.dtype)
        y = padded[:, : x.shape[1]] * first
        for index, tap in enumerate(later, 1):
            y.addcmul_(padded.narrow(1, index * self.dilation[0], x.shape[1]), tap)
        return y if self.bias is None else y.add_(self.bias)


class CausalScan(nn.Module):
    """The middle of a Mamba block: filter `(batch, L, channels)`, derive the step, B and C, and scan."""

    def __init__(self, channels: int, state: int, rank: int) -> None:
        super().__init__()
        self.sizes = [rank, state, state]
        self.conv = SequenceFilter(channels, 4, causal=True)
        self.select = nn.Linear(channels, sum(self.sizes), bias=False)
        self.scan = ScanParameters(channels, state, rank)

    def forward(self, u: Tensor, z: Tensor | None = None) -> Tensor:
        u = silu(self.conv(u))
        return self.scan(u, *self.select(u).split(self.sizes, -1), z)


class MambaBlock(nn.Module):
    """The causal block of Gu and Dao (2023), with its norm and residual, on `(batch, L, width)`."""

    def __init__(self, width: int, state: int = 16, expansion: float = 2.0) -> None:
        super().__init__()
        channels = round(expansion * width)
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * channels, bias=False)
        self.mixer = CausalScan(channels, state, math.ceil(width / 16))
        self.project = nn.Linear(channels, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.mixer(*self.expand(self.norm(x)).chunk(2, -1)))
