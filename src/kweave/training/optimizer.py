"""AdamW, Muon and the moving average of the weights, with their state as plain tensors."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from kweave.training.recipe import Optimizer

MOMENTUM = 0.95
MIN_MUON_SIDE = 16
"""Narrower matrices are inputs, outputs, routers and depthwise filters, which do better under AdamW."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(..., rows, columns)` near 1, by five Newton-Schulz steps.

    It runs in float32: torch's own Muon uses bfloat16, which most CPUs only emulate.
    """
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp_min(1e-20)
    # Each step multiplies x by a polynomial of its Gram matrix, so only small squares need be touched.
    gram = x @ x.mT
    product = identity = torch.eye(gram.shape[-1], dtype=x.dtype, device=x.device)
    for step in range(5):
        factor = 3.4445 * identity - 4.7750 * gram + 2.0315 * gram @ gram
        product = factor @ product if step else factor
        gram = factor @ gram @ factor if step < 4 else gram
    x = product @ x
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised for each matrix and scaled to the size of an AdamW update."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]  # All of one shape, so one batched product serves them.
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            ahead = torch.stack(
                [w.grad.lerp(self.state[w]["momentum"], MOMENTUM).flatten(1) for w in weights]
            )
            size = 0.2 * max(ahead.shape[1:]) ** 0.5
            for weight, update in zip(weights, orthogonalised(ahead), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)


class Updater:
    """Turns the gradients of a model into its next weights."""

    def __init__(self, model: nn.Module, settings: Optimizer, scaled: bool = False) -> None:
        named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.weights, self.settings = list(named.values()), settings
        self.optimizers = _optimizers(named, settings)
        self.scaler = torch.amp.GradScaler(self.weights[0].device.type, enabled=scaled)
        self.average = [weight.detach().clone() for weight in self.weights] if settings.ema else []

    def gradients(self) -> list[Tensor]:
        """Every gradient. An expert that got no tokens has zeros, so all processes update it alike."""
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return [weight.grad for weight in self.weights if weight.grad is not None]

    def unscaled_norm(self) -> Tensor:
        """Undo float16's loss scale, and return the norm of the gradients."""
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        return nn.utils.get_total_norm(self.gradients(), foreach=True)

    @torch.no_grad()
    def step(self, step: int, rate: float, norm: Tensor) -> None:
        """Apply and clear the gradients. After a float16 overflow, only lower the loss scale."""
        if norm.isfinite():
            if self.settings.clip:
                nn.utils.clip_grads_with_norm_(self.weights, self.settings.clip, norm, foreach=True)
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate
                optimizer.step()
            if self.settings.ema:
                # A short memory at first, so that the initial weights do not linger.
                decay = min(self.settings.ema, step / (step + 9))
                torch._foreach_lerp_(self.average, list[Tensor](self.weights), 1 - decay)
        self.scaler.update()
        for weight in self.weights:
            weight.grad = None

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the model has its averaged weights, if it keeps any."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state(self) -> dict[str, Tensor]:
        """Everything that the next update depends on, apart from the weights."""
        state = {f"average.{n}": tensor for n, tensor in enumerate(self.average)}
        for optimizer in self.optimizers:
            for n, values in optimizer.state_dict()["state"].items():
                state |= {f"{type(optimizer).__name__}.{n}.{key}": value for key, value in values.items()}
        return state

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        for n, tensor in enumerate(self.average):
            tensor.copy_(state[f"average.{n}"])
        for optimizer in self.optimizers:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for name, value in state.items():
                if name.startswith(f"{type(optimizer).__name__}."):
                    _, number, key = name.split(".")
                    weight = weights[int(number)]
                    # Fused AdamW needs each moment laid out in memory as its weight is.
                    like = torch.empty_like(value, device=weight.device) if key == "step" else weight
                    optimizer.state[weight][key] = torch.empty_like(like).copy_(value)

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in zip(self.weights, self.average, strict=False):
            current = weight.clone()
            weight.copy_(average)
            average.copy_(current)


def _optimizers(named: Mapping[str, nn.Parameter], settings: Optimizer) -> list[torch.optim.Optimizer]:
    spared, decayed = [], []
    by_shape: dict[torch.Size, list[nn.Parameter]] = {}
    for name, weight in named.items():
        if weight.ndim < 2 or name.endswith("A_log"):
            spared.append(weight)
        elif settings.name == "muon" and min(weight.shape[:2]) >= MIN_MUON_SIDE and not weight.is_complex():
            by_shape.setdefault(weight.shape, []).append(weight)
        else:
            decayed.append(weight)
    optimizers: list[torch.optim.Optimizer] = []
    if spared or decayed:
        groups: list[dict] = [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]
        fused = not any(weight.is_complex() for weight in named.values())
        optimizers.append(torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=fused))
    if by_shape:
        groups = [{"params": weights} for weights in by_shape.values()]
        optimizers.append(Muon(groups, {"weight_decay": settings.weight_decay}))
    return optimizers
