"""Networks by name. The table is fixed, so a name from a recipe or a checkpoint imports only our own code."""

import dataclasses
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, get_args, get_type_hints

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from kweave.errors import KweaveError

# Limits on our own networks, far above any published size. A slip or a damaged file meets them at once.
MAX_OPTION, MAX_TIMES_DEFAULT = 2048, 128
"""A whole-number option may reach the first, or the second times its default, whichever is more."""
MAX_WEIGHTS, MAX_TENSORS = 2_000_000_000, 10_000


class Entry(NamedTuple):
    """Where a network lives, as `module:Name` under `kweave`, and the options that its name stands for.

    The network is built as `Net(config)`; the annotation of that argument names its config dataclass.
    """

    network: str
    preset: str | None = None


MODELS: Mapping[str, Entry] = {
    "hifi-mamba-v2": Entry("models.hifi.network:HiFiMamba"),
    "hifi-mamba-v1": Entry("models.hifi.network:HiFiMamba", "models.hifi.config:V1"),
    "unrolled": Entry("models.unrolled.network:Unrolled"),
    "unet": Entry("models.rivals.unet:UNet"),
    "ista-net-plus": Entry("models.rivals.ista:IstaNetPlus"),
    "lmo": Entry("models.rivals.lmo:Lmo"),
    "reconformer": Entry("models.rivals.reconformer:ReconFormer"),
    "fps-former": Entry("models.rivals.fpsformer:FpsFormer"),
    "e2e-varnet": Entry("models.rivals.varnet:VarNet"),
    "zero-filled": Entry("models.classical.zero_filled:ZeroFilled"),
    "sense": Entry("models.classical.sense:CgSense"),
    "grappa": Entry("models.classical.grappa:Grappa"),
    "cs": Entry("models.classical.cs:CompressedSensing"),
}


def build_model(name: str, /, **options: Any) -> Any:
    """Make a freshly initialised reconstructor, such as `build_model("hifi-mamba-v2", patch_size=2)`.

    Args:
        name: a key of `MODELS`, such as `unrolled`, `hifi-mamba-v2`, `e2e-varnet` or `sense`.
        options: fields of that network's config dataclass. The classical methods take only `weight`.

    Returns:
        A `Reconstructor`, on the CPU and in training mode.
    """
    return build_from(MODELS, name, options)


def build_from(table: Mapping[str, Entry], name: str, options: Mapping[str, Any]) -> Any:
    """Make the network that `table` lists under `name`, with `options` laid over its preset."""
    if name not in table:
        raise KweaveError(f"there is no model {name!r}; choose from {', '.join(table)}")
    entry = table[name]
    preset = _resolve(entry.preset) if entry.preset else {}
    model = construct(_resolve(entry.network), {**preset, **options}, name)
    model.registered_name = name
    return model


def construct(network: type[nn.Module], options: Mapping[str, Any], name: str) -> Any:
    """Call `network(config)` with its config dataclass made from `options`, or `network()` if it has none."""
    config_class = get_type_hints(network.__init__).get("config")
    if config_class is None:
        if options:
            raise KweaveError(f"{name} takes no options; remove {next(iter(options))!r}")
        return network()
    config = _config(config_class, options, name)
    if network.__module__.startswith("kweave.") and _exceeds_defaults(config, name):
        with torch.device("meta"), _counted(name):  # A trial that allocates nothing.
            network(config)
    return network(config)


def describe(model: nn.Module, table: Mapping[str, Entry] = MODELS) -> tuple[str, dict[str, Any]] | None:
    """The name and the complete options that rebuild `model`, or None if `table` does not list its class."""
    home = f"{type(model).__module__}:{type(model).__qualname__}"
    names = [name for name, entry in table.items() if f"kweave.{entry.network}" == home]
    if not names:
        return None
    config: Any = getattr(model, "config", None)
    return getattr(model, "registered_name", names[0]), dataclasses.asdict(config) if config else {}


def _resolve(location: str) -> Any:
    module, attribute = location.split(":")
    return getattr(import_module(f"kweave.{module}"), attribute)


def _exceeds_defaults(config: Any, name: str) -> bool:
    """Whether any count is above its default. One that is above its limit is refused."""
    exceeds = False
    for key, default in vars(type(config)()).items():
        counts, usual = _counts(getattr(config, key)), _counts(default)
        limit = max(MAX_OPTION, MAX_TIMES_DEFAULT * max(usual, default=0))
        if max(counts, default=0) > limit:
            raise KweaveError(f"{name}'s option {key!r} is {max(counts):,}; give at most {limit:,}")
        exceeds |= len(counts) > len(usual) or any(map(operator.gt, counts, usual))
    return exceeds


def _counts(value: Any) -> list[int]:
    """The whole numbers in an option, at any depth."""
    if isinstance(value, dict | list | tuple):
        return [n for item in (value.values() if isinstance(value, dict) else value) for n in _counts(item)]
    return [value] if type(value) is int else []


@contextmanager
def _counted(name: str) -> Iterator[None]:
    """Stop the building of a network as soon as it is too large."""
    n_weights = n_tensors = 0

    def count(_module: nn.Module, _key: str, tensor: Tensor | None) -> None:
        nonlocal n_weights, n_tensors
        if tensor is not None and tensor.is_meta:  # Other threads' networks are not on trial.
            n_weights, n_tensors = n_weights + tensor.numel(), n_tensors + 1
        if n_weights > MAX_WEIGHTS or n_tensors > MAX_TENSORS:
            raise KweaveError(
                f"{name} would have over {MAX_WEIGHTS:,} weights or {MAX_TENSORS:,} tensors; "
                "give smaller widths or fewer layers"
            )

    with (
        hooks.register_module_parameter_registration_hook(count),
        hooks.register_module_buffer_registration_hook(count),
    ):
        yield


def _config(config_class: Any, options: Mapping[str, Any], name: str) -> Any:
    from jsonargparse import ArgumentError, ArgumentParser

    hints = get_type_hints(config_class)
    parser = ArgumentParser(exit_on_error=False)
    for key, value in options.items():
        if key not in hints:
            raise KweaveError(f"{name} has no option {key!r}; choose from {', '.join(hints)}")
        if value is None and type(None) not in get_args(hints[key]):
            raise KweaveError(f"{name}'s option {key!r} is empty; give it a value")
        parser.add_argument(f"--{key}", type=hints[key])
    try:
        checked = parser.parse_object(dict(options), defaults=False)
    except ArgumentError as error:
        raise KweaveError(f"{name} cannot take these options ({error}); correct the value") from error
    return config_class(**checked.as_dict())
