"""The shared-routed mixture of experts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from kweave.kernels.layers import gelu, linear
from kweave.models.cost import counting
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.layers import Pointwise

Layer = Callable[[Tensor], Tensor]

# Folding `merge` into the experts saves 30 % of each token's work, and costs as much as it saves on two
# tokens a channel.
_FOLD_FROM = 8


class Expert(nn.Module):
    """A two-layer MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Pointwise(width, 2 * width)
        self.project = Pointwise(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(gelu(self.expand(x)))

    def followed_by(self, matrix: Tensor) -> Layer:
        """This expert and then `matrix`, which is folded into its second layer."""
        weight, bias = matrix @ self.project.weight, matrix @ self.project.bias
        return lambda x: linear(gelu(self.expand(x)), weight, bias)


class MixtureOfExperts(nn.Module):
    """Every token goes through the shared experts and one routed expert (Eq. 10-12), then from 2C to C.

    After a call, `choice` is each pixel's expert, `(batch, h, w)`, `shares` is each expert's share of the
    tokens, and `balance_loss` is the mean over samples of the unweighted Eq. 14.
    """

    choice: Tensor
    shares: Tensor
    balance_loss: Tensor
    shared: Any  # lists of experts
    routed: Any

    def __init__(self, config: UnitConfig) -> None:
        super().__init__()
        self.config = config
        width = 2 * config.width
        self.router = Pointwise(width, config.experts)
        self.shared = nn.ModuleList(Expert(width) for _ in range(config.shared_experts))
        self.routed = nn.ModuleList(Expert(width) for _ in range(config.experts))
        self.merge = Pointwise(width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, -2)
        probabilities = self.router(tokens).float().softmax(-1)
        confidence, choice = probabilities.max(-1)
        self._record(probabilities.view(len(x), -1, len(self.routed)), choice.view(x.shape[:-1]))
        gate = confidence if self.config.gate == "prob" else torch.ones_like(confidence)
        if len(tokens) < _FOLD_FROM * x.shape[-1] or counting():
            return self.merge(_mix(tokens, choice, gate, self.shared, self.routed)).unflatten(0, x.shape[:-1])
        shared = [expert.followed_by(self.merge.weight) for expert in self.shared]
        routed = [expert.followed_by(self.merge.weight) for expert in self.routed]
        return _mix(tokens, choice, gate, shared, routed).add_(self.merge.bias).unflatten(0, x.shape[:-1])

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave out the loss, whose graph cannot be copied."""
        return {name: value for name, value in super().__getstate__().items() if name != "balance_loss"}

    def _record(self, probabilities: Tensor, choice: Tensor) -> None:
        shares = _one_hot(choice.flatten(1), len(self.routed)).float().mean(-1).T  # (batch, expert)
        mean = probabilities.mean(1)
        loss = len(self.routed) * (mean * (shares if self.config.balance == "switch" else mean)).sum(1).mean()
        # A recomputed loss would keep all the recomputed activations behind it alive.
        if torch.compiler.is_compiling() or not ModuleTracker().is_bw:
            self.choice, self.shares, self.balance_loss = choice, shares.mean(0), loss


def _one_hot(choice: Tensor, n_experts: int) -> Tensor:
    """With the experts first. Unlike `bincount`, it does not wait for the device."""
    return torch.stack([choice == expert for expert in range(n_experts)])


def _mix(
    tokens: Tensor, choice: Tensor, gate: Tensor, shared: Iterable[Layer], routed: Sequence[Layer]
) -> Tensor:
    """The shared experts' sum, plus `gate` times each token's chosen expert."""
    order = choice.argsort(stable=True)
    counts = _one_hot(choice, len(routed)).sum(1).tolist()  # one wait for the device, however many experts
    # An expert with no tokens still runs, so its gradient is zero rather than missing.
    batches = tokens.index_select(0, order).split(counts)
    outputs = torch.cat([expert(batch) for expert, batch in zip(routed, batches, strict=True)])
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    mixed = outputs.index_select(0, places) * gate[:, None].to(outputs.dtype)
    for expert in shared:
        mixed += expert(tokens)
    return mixed


def balance_loss(model: nn.Module) -> Tensor | float:
    """The weighted mean balance loss of a model's latest call."""
    mixtures = [module for module in model.modules() if isinstance(module, MixtureOfExperts)]
    return sum(moe.config.balance_weight * moe.balance_loss for moe in mixtures) / max(len(mixtures), 1)
