"""A user's own network: find its class, build it, and give it the reconstructor's interface."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.models.base import Reconstructor
from kweave.models.registry import construct
from kweave.physics.fft import ifftc, rss
from kweave.problem import Needs, Problem

ModelClass = Callable[..., nn.Module] | str
"""A class, a function that returns a network, or where to find one: `file.py:Name` or `module:Name`."""


class Wrapped(Reconstructor):
    """A plain `network(kspace, mask)` that returns an image `(batch, H, W)` or coil images."""

    needs = Needs(maps=None)

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.training = network.training

    def solve(self, problem: Problem) -> Tensor:
        kspace = problem.samples
        result = self.network(kspace, problem.sampling.mask)
        if result.is_complex() and result.shape == kspace.shape:
            return result
        image_shape = (len(kspace), *kspace.shape[-2:])
        if result.squeeze(1).shape != image_shape:
            raise KweaveError(
                f"{type(self.network).__name__} returned shape {tuple(result.shape)}; "
                f"return an image {image_shape} or complex coil images {tuple(kspace.shape)}"
            )
        # One image says nothing about the coils, so it borrows their zero-filled weights and phases.
        coils = ifftc(kspace)
        coils = torch.where(rss(coils)[:, None] > 0, coils, 1)
        return result.squeeze(1).abs()[:, None] * (coils / rss(coils)[:, None])

    def auxiliary_loss(self) -> Tensor | float:
        return getattr(self.network, "auxiliary_loss", float)()


def as_reconstructor(network: nn.Module) -> Reconstructor:
    """`network` itself if it is a reconstructor, or else a wrapper that shares its weights."""
    return network if isinstance(network, Reconstructor) else Wrapped(network)


def build_own(model_class: ModelClass, options: Mapping[str, Any]) -> Reconstructor:
    """Call the class with `options` as keywords, or as the fields of its `config` dataclass."""
    make: Any = _find(model_class) if isinstance(model_class, str) else model_class
    name = getattr(make, "__name__", "the model")
    try:
        takes_config = "config" in getattr(make.__init__, "__annotations__", ())
        network = construct(make, options, name) if takes_config else make(**options)
    except TypeError as error:
        raise KweaveError(f"cannot build {name} ({error}); check its options") from error
    if not isinstance(network, nn.Module):
        raise KweaveError(f"{name} does not make a torch.nn.Module; name your network's class")
    vars(network)["built_with"] = dict(options)
    return as_reconstructor(network)


def _find(location: str) -> Any:
    home, _, name = location.rpartition(":")
    if not home:
        raise KweaveError(f"{location!r} does not name a class; write it as file.py:Name or module:Name")
    try:
        if not home.endswith(".py"):
            return getattr(import_module(home), name)
        spec: Any = importlib.util.spec_from_file_location(f"_kweave_own_{Path(home).stem}", home)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(home).resolve().parent))  # For the modules beside it.
        spec.loader.exec_module(module)
        return getattr(module, name)
    except (AttributeError, ImportError, OSError, SyntaxError) as error:
        raise KweaveError(f"cannot import {name} ({error}); check the file and the name", home) from error
