"""Multiply-accumulates (MACs), counted as the `thop` profiler does, which is what papers print as "FLOPs".

Convolution and linear modules count in full, layer, batch and instance norms 4 an element, and average
pooling 1. Scans, FFTs, attention products, group norms and fixed filters are not counted.
"""

import math
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

_counting = ContextVar("counting", default=False)


def counting() -> bool:
    """True inside `count_macs`, when a fused path must give way to the one that calls its sub-modules."""
    return _counting.get()


def uncounted(module: Module) -> Module:
    """Leave a module out of the count, as published figures do with the projections that feed a scan."""
    for layer in module.modules():
        vars(layer)["uncounted"] = True
    return module


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: nn.Module, shape: tuple[int, ...]) -> int:
    """The multiply-accumulates of one call of `model(kspace, mask)`.

    Args:
        model: any reconstructor. One with no weights counts 0.
        shape: of a slice, `(H, W)` or `(coil, H, W)`.
    """
    parameter = next(model.parameters(), None)
    if parameter is None:
        return 0
    total = 0

    def add(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal total
        total += 0 if hasattr(module, "uncounted") else _layer_macs(module, inputs, output)

    shape = (1, 1, *shape)[-4:]
    kspace = torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    with ExitStack() as stack, torch.no_grad():
        stack.callback(_counting.reset, _counting.set(True))
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
            stack.enter_context(module.register_forward_hook(add))
        model.eval()(kspace.to(parameter.device), torch.ones(1, 1, *shape[2:], dtype=torch.bool))
    return total


def _layer_macs(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> int:
    if isinstance(module, nn.Linear):
        return output.numel() * module.in_features
    if isinstance(module, nn.modules.conv._ConvNd):
        # thop charges a transposed convolution by its output too, which overstates a strided one.
        return output.numel() * module.in_channels // module.groups * math.prod(module.kernel_size)
    if isinstance(module, nn.LayerNorm | nn.modules.batchnorm._NormBase):
        return output.numel() * (2 if module.weight is None else 4)
    if isinstance(module, nn.AdaptiveAvgPool2d):
        return inputs[0].numel()
    return output.numel() if isinstance(module, nn.AvgPool2d) else 0
