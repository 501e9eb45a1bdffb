"""The shared-routed mixture of experts."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from kweave.kernels.layers import gelu, pointwise
from kweave.models.cost import counting
from kweave.models.hifi.blocks import Pointwise
from kweave.models.hifi.config import UnitConfig

Layer = Callable[[Tensor], Tensor]

_CPU_TILE = 8192  # tokens whose hidden features fit a CPU's cache


class Expert(nn.Module):
    """A two-layer MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = Pointwise(width, 2 * width)
        self.project = Pointwise(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(F.gelu(self.expand(x)))

    def followed_by(self, matrix: Tensor) -> Layer:
        """This expert and then `matrix`, which is folded into its second layer."""
        weight, bias = matrix @ self.project.weight, matrix @ self.project.bias
        return lambda x: pointwise(gelu(pointwise(x, self.expand.weight), self.expand.bias), weight, bias)


class MixtureOfExperts(nn.Module):
    """Every token goes through the shared experts and one routed expert (Eq. 10-12), then from 2C to C.

    After a call, `choice` is each pixel's expert, `(batch, h, w)`, `shares` is each expert's share of the
    tokens, and `balance_loss` is the mean over samples of the unweighted Eq. 14.
    """

    choice: Tensor
    shares: Tensor
    balance_loss: Tensor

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
        # Folding `merge` into the experts saves 30 % of each token's work, at the price of 2 x width tokens.
        if len(tokens) < 8 * x.shape[-1] or counting():
            return self.merge(_mix(tokens, choice, gate, self.shared, self.routed)).unflatten(0, x.shape[:-1])
        shared, routed = (
            [e.followed_by(self.merge.weight) for e in kind] for kind in (self.shared, self.routed)
        )
        tile = _CPU_TILE if x.is_cpu else len(tokens)
        tiles = zip(tokens.split(tile), choice.split(tile), gate.split(tile), strict=True)
        mixed = torch.cat([_mix(*parts, shared, routed, multiple=32) for parts in tiles])
        return mixed.add_(self.merge.bias).unflatten(0, x.shape[:-1])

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
    tokens: Tensor,
    choice: Tensor,
    gate: Tensor,
    shared: Iterable[Layer],
    routed: Sequence[Layer],
    multiple: int = 1,
) -> Tensor:
    """The shared experts' sum, plus `gate` times each token's chosen expert.

    Each expert's batch is padded to a `multiple`, as matrix libraries tune and cache a kernel for each shape.
    An expert with no tokens still runs, so its gradient is zero rather than missing.
    """
    ranks = _one_hot(choice, len(routed)).cumsum(1)
    sizes = (ranks[:, -1] + multiple - 1) // multiple * multiple
    slots = (sizes.cumsum(0) - sizes)[choice] + ranks.gather(0, choice[None])[0] - 1
    counts = sizes.tolist()  # the only wait for the device, however many experts there are
    sources = slots.new_zeros(sum(counts)).scatter_(0, slots, torch.arange(len(slots), device=slots.device))
    batches = tokens.index_select(0, sources).split(counts)
    outputs = torch.cat([expert(batch) for expert, batch in zip(routed, batches, strict=True)])
    mixed = outputs.index_select(0, slots) * gate[:, None].to(outputs.dtype)
    for expert in shared:
        mixed += expert(tokens)
    return mixed


def balance_loss(model: nn.Module) -> Tensor | float:
    """The weighted mean balance loss of a model's latest call."""
    mixtures = [module for module in model.modules() if isinstance(module, MixtureOfExperts)]
    return sum(moe.config.balance_weight * moe.balance_loss for moe in mixtures) / max(len(mixtures), 1)
