"""Checkpoints: one safetensors file with the weights and a description of the network.

Loading never unpickles, and never imports a class that the file names.
"""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from kweave import __version__
from kweave.atomic import replacing
from kweave.errors import KweaveError, concerning
from kweave.migration import upgraded_notes
from kweave.models.own import ModelClass, Wrapped, build_own
from kweave.models.registry import MODELS, build_from, describe
from kweave.sampling.registry import NETWORKS

FORMAT_VERSION = 1
DEFAULT = Path(__file__).parent / "weights" / "default.safetensors"
CLASSICAL = ("zero-filled", "sense", "cs", "grappa")

_TABLE = {**MODELS, **NETWORKS}
_OWN = "own"


def save_model(
    model: nn.Module,
    path: str | PathLike[str],
    *,
    training: Mapping[str, Any] | None = None,
    licence: str = "",
    half: bool = False,
) -> None:
    """Write a reconstructor, a classifier or a sampler.

    Args:
        model: one of kweave's networks, or your own.
        path: the `.safetensors` file to write.
        training: how the data were prepared and what they were, as JSON values. It travels with the file.
        licence: the terms of the weights, and the credit for their data.
        half: store matrices and filters as float16, which halves the file. They load as float32.
    """
    network = model.network if isinstance(model, Wrapped) else model
    weights = {key: _halved(value) if half else value for key, value in network.state_dict().items()}
    notes = {"architecture": _architecture(network), "training": dict(training or {}), "licence": licence}
    write_tensors(path, weights, notes)


def load_model(source: str | PathLike[str] = "default", model_class: ModelClass | None = None) -> Any:
    """Load a reconstructor, a classifier or a sampler, on the CPU and in evaluation mode.

    Args:
        source: a checkpoint, a run folder, `default`, `zero-filled`, `sense`, `cs` or `grappa`.
        model_class: for a checkpoint of your own network, its class or `"file.py:Name"`.
    """
    if source in CLASSICAL:
        return build_from(MODELS, str(source), {}).eval()
    path = _locate(source)
    weights, notes = read_tensors(path)
    # Initialising weights that are about to be replaced must not move the caller's random state.
    with concerning(path), torch.random.fork_rng(devices=[]):
        model = _build(notes.get("architecture"), model_class)
        load_weights(model.network if isinstance(model, Wrapped) else model, weights)
    return model.eval()


def read_notes(source: str | PathLike[str] = "default") -> dict[str, Any]:
    """A checkpoint's `architecture`, `training` and `licence`, without its weights.

    Args:
        source: a checkpoint, a run folder or `default`.
    """
    with _opened(_locate(source)) as (_, notes):
        return notes


def load_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Copy `weights` into `model`, which must have exactly those."""
    expected = model.state_dict()
    for key in sorted(expected.keys() | weights.keys()):
        if key not in expected or key not in weights or expected[key].shape != weights[key].shape:
            raise KweaveError(
                f"the weights do not fit {type(model).__name__} at {key!r}; "
                "use the class and options that they were trained with"
            )
        if weights[key].isnan().any():
            raise KweaveError(f"the weights hold NaN at {key!r}; use an earlier checkpoint")
    model.load_state_dict(weights)


def write_tensors(path: str | PathLike[str], tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    """Write tensors and JSON notes, with the format version and a checksum."""
    # Copies, since safetensors takes neither tied nor channels-last weights.
    plain = {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in tensors.items()
    }
    notes = {"format_version": FORMAT_VERSION, "kweave": __version__, "crc32": _checksum(plain), **notes}
    with replacing(path) as scratch:
        scratch.write_bytes(save(plain, {key: json.dumps(value) for key, value in notes.items()}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The inverse of `write_tensors`."""
    with _opened(path) as (file, notes):
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != notes.get("crc32"):
        raise KweaveError("the weights are damaged (wrong checksum); copy the file again", path)
    return tensors, notes


def _locate(source: str | PathLike[str]) -> Path:
    path = DEFAULT if source == "default" else Path(source).expanduser()
    if path.is_dir():
        path /= "best.safetensors"
    if not path.is_file():
        names = ", ".join(("default", *CLASSICAL))
        raise KweaveError(f"no such model; give a checkpoint's path or one of {names}", path)
    return path


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "kweave" not in metadata:
                raise KweaveError("these weights are not from kweave; save them with save_model", path)
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise KweaveError("this checkpoint has a newer format; upgrade kweave", path)
            yield file, upgraded_notes({key: json.loads(value) for key, value in metadata.items()})
    except KweaveError:
        raise
    except (SafetensorError, KeyError, OSError, ValueError) as error:
        raise KweaveError(
            "this is not a readable safetensors checkpoint; copy it again, or use one from `kweave train`",
            path,
        ) from error


def _architecture(network: nn.Module) -> dict[str, Any]:
    if listed := describe(network, _TABLE):
        return {"name": listed[0], "options": listed[1]}
    config: Any = getattr(network, "config", None)
    fields = dataclasses.asdict(config) if dataclasses.is_dataclass(config) else {}  # type: ignore[arg-type]
    return {"name": _OWN, "class": type(network).__name__, "options": getattr(network, "built_with", fields)}


def _build(architecture: Any, model_class: ModelClass | None) -> nn.Module:
    match architecture:
        case {"name": str(name), "options": dict(options)} if name != _OWN:
            return build_from(_TABLE, name, options)
        case {"class": str(name), "options": dict(options)}:
            if model_class is None:
                raise KweaveError(
                    f"this checkpoint is of your own network {name!r}; supply its class, "
                    "with --model-class file.py:Name or load_model(path, model_class)"
                )
            return build_own(model_class, options)
    raise KweaveError("this file describes no network; use a run's best.safetensors or last.safetensors")


def _halved(tensor: Tensor) -> Tensor:
    fits = tensor.dtype == torch.float32 and tensor.ndim > 1 and tensor.half().isfinite().all()
    return tensor.half() if fits else tensor


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, total)
    return total
