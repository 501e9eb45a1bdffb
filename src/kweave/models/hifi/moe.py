"""The shared-routed mixture of experts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.hifi.blocks import linear
from kweave.models.hifi.config import UnitConfig


class Expert(nn.Module):
    """A two-layer MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = linear(width, 2 * width)
        self.project = linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(F.gelu(self.expand(x)))


class MixtureOfExperts(nn.Module):
    """Every token goes through the shared experts and one routed expert (Eq. 10-12), then from 2C to C.

    After a call, `choice` is each pixel's expert, `(batch, h, w)`, `shares` is each expert's share of the
    tokens, and `balance_loss` is the unweighted Eq. 14.
    """

    choice: Tensor
    shares: Tensor
    balance_loss: Tensor

    def __init__(self, config: UnitConfig) -> None:
        super().__init__()
        self.config = config
        width = 2 * config.width
        self.router = linear(width, config.experts)
        self.shared = nn.ModuleList(Expert(width) for _ in range(config.shared_experts))
        self.routed = nn.ModuleList(Expert(width) for _ in range(config.experts))
        self.merge = linear(width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        probabilities = self.router(tokens).float().softmax(-1)
        confidence, choice = probabilities.max(-1)
        counts = torch.bincount(choice, minlength=len(self.routed))
        self.choice, self.shares = choice.view(x.shape[:-1]), counts / len(tokens)
        mean = probabilities.mean(0)
        self.balance_loss = (
            len(mean) * (mean * (self.shares if self.config.balance == "switch" else mean)).sum()
        )

        # An expert with no tokens still runs, so its gradient is zero rather than missing, as DDP needs.
        order = choice.argsort(stable=True)
        groups = tokens.index_select(0, order).split(counts.tolist())
        routed = torch.cat([expert(group) for expert, group in zip(self.routed, groups, strict=True)])
        mixed = torch.empty_like(routed).index_copy_(0, order, routed)
        if self.config.gate == "prob":
            mixed = mixed * confidence[:, None].to(mixed.dtype)
        for expert in self.shared:
            mixed = mixed + expert(tokens)
        return self.merge(mixed).unflatten(0, x.shape[:-1])


def balance_loss(model: nn.Module) -> Tensor | float:
    """The weighted mean balance loss of a model's latest call."""
    mixtures = [module for module in model.modules() if isinstance(module, MixtureOfExperts)]
    return sum(moe.config.balance_weight * moe.balance_loss for moe in mixtures) / max(len(mixtures), 1)
