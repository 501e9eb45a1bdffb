"""The HiFi-Mamba block: a scan of the low band whose B and C are steered by the high band."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.kernels.layers import gelu
from kweave.models.cost import uncounted
from kweave.models.hifi.layers import Depthwise, Pointwise
from kweave.models.mamba import ScanParameters, SequenceFilter


class Gate(nn.Module):
    """A gated MLP on one token's B or C."""

    def __init__(self, state: int) -> None:
        super().__init__()
        self.expand = Pointwise(state, 12 * state, bias=False)
        self.project = Pointwise(6 * state, state, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(x).chunk(2, -1)
        return self.project(gelu(gate) * value)


class GuidedMamba(nn.Module):
    """Scans `(batch, h, w, width)` row by row, in one direction."""

    def __init__(self, width: int, state: int, dropout: float) -> None:
        super().__init__()
        inner, rank = 2 * width, math.ceil(width / 16)
        self.sizes = [rank, state, state]  # of the step, B and C
        n_selective = sum(self.sizes)
        self.expand = Pointwise(width, 2 * inner, bias=False)
        self.depthwise = Depthwise(inner)
        self.select = uncounted(nn.Linear(inner, n_selective, bias=False))
        self.guide_expand = Pointwise(width, inner, bias=False)
        self.guide_select = uncounted(nn.Linear(inner, 2 * state, bias=False))
        self.gate_b, self.gate_c = Gate(state), Gate(state)
        self.smooth = SequenceFilter(n_selective, 7, dilation=2, bias=False)
        self.scan = ScanParameters(inner, state, rank)
        self.project = Pointwise(inner, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        u, z = self.expand(x).chunk(2, -1)
        u = F.silu(self.depthwise(u)).flatten(1, 2)  # (batch, L, inner)
        step, b, c = self.select(u).split(self.sizes, -1)
        guide_b, guide_c = self.guide_select(self.guide_expand(guide.flatten(1, 2))).chunk(2, -1)
        selective = torch.cat([step, b + self.gate_b(guide_b), c + self.gate_c(guide_c)], -1)
        step, b, c = self.smooth(selective).split(self.sizes, -1)
        return self.dropout(self.project(self.scan(u, step, b, c, z.flatten(1, 2)))).view_as(x)
