"""What a user may say for the device, the model, the mask and the slices, and what each means."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from kweave import io
from kweave.acquisition import Scan, Slice
from kweave.checkpoint import load_model
from kweave.errors import KweaveError
from kweave.measurement import Pattern, make_pattern
from kweave.models.base import Reconstructor
from kweave.models.classical.config import Regularisation
from kweave.models.own import ModelClass, as_reconstructor
from kweave.physics.coverage import coverage


def choose_device(device: str | torch.device | None) -> torch.device:
    """The named device, or a CUDA GPU if there is one, or the CPU."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise KweaveError(f"there is no device {str(device)!r} here; try cpu") from error


def load_reconstructor(
    source: str | os.PathLike[str], model_class: ModelClass | None = None
) -> Reconstructor:
    """`load_model`, refusing the checkpoint of a classifier or a sampler."""
    network = load_model(source, model_class)
    if not isinstance(network, Reconstructor):
        raise KweaveError("this checkpoint is not a reconstructor; samplers go to `kweave acquire`", source)
    vars(network)["loaded_as"] = Path(source).name
    return network


def choose_model(
    model: str | os.PathLike[str] | nn.Module, device: torch.device, weight: float | None = None
) -> tuple[Reconstructor, str]:
    """A reconstructor ready to run on `device`, and a name for it that holds no folder."""
    network = model if isinstance(model, nn.Module) else load_reconstructor(model)
    name = vars(network).get("loaded_as", type(network).__name__)
    if weight is not None:
        if not isinstance(getattr(network, "config", None), Regularisation):
            raise KweaveError(f"{name} has no weight to set; use --weight with sense, cs or grappa")
        network = type(network)(Regularisation(weight))
    return as_reconstructor(network).to(device).eval(), name


def _is_file(mask: str | os.PathLike[str]) -> bool:
    """Whether text names a file, rather than a spec."""
    return (
        not isinstance(mask, str)
        or Path(mask).exists()
        or (":" not in mask[2:] and "=" not in mask and "." in mask)
    )


def choose_mask(
    mask: str | os.PathLike[str] | ArrayLike, plane: Slice, axis: str | None = None
) -> tuple[Pattern | None, str]:
    """What to keep of slices like `plane`, whose phase-encode axis is `axis`; and a name for that."""
    shape = plane.mask.shape
    if isinstance(mask, str | os.PathLike):
        if _is_file(mask):
            return io.read_mask(mask, (shape[0], shape[1]), axis), "file"
        return make_pattern(str(mask), plane, axis), str(mask)
    array = np.asarray(mask.cpu() if isinstance(mask, torch.Tensor) else mask)
    array = array[:, None] if axis == "y" and array.shape == shape[:1] else array
    try:
        pattern = np.broadcast_to(array != 0, (*[1] * (array.ndim - 2), *shape)).reshape(shape)
    except ValueError as error:
        raise KweaveError(
            f"a mask of shape {array.shape} does not fit the scan; give {shape[1:]} or {shape}"
        ) from error
    if not pattern.any():
        raise KweaveError("the mask is empty; mark the samples to keep with True")
    # Passing undersampled k-space with its own mask is how most programs call a reconstruction.
    if not coverage(plane.mask).fully_sampled and not (plane.mask & ~pattern).any():
        return None, "measured"
    return pattern, "array"


def choose_slices(
    slices: str | slice | Sequence[int] | int | None, scan: Scan
) -> tuple[list[int], list[int]]:
    """The chosen positions along the slice axis, and their indices in the scan over all leading axes."""
    every = range(scan.axes["slice"])
    chosen: list[int] = []
    try:
        for part in _parts(slice(None) if slices is None else slices):
            chosen += every[part] if isinstance(part, slice) else [every[part]]
    except (ValueError, TypeError, IndexError):
        chosen = []
    if not chosen:
        raise KweaveError(
            f"slices {slices!r} are not among this scan's {len(every)}; count from 0, as in 0,4 or 2:8"
        )
    chosen = list(dict.fromkeys(chosen))
    return chosen, [first + index for first in range(0, len(scan), len(every)) for index in chosen]


def _parts(slices: str | slice | Sequence[int] | int) -> Sequence[int | slice]:
    if not isinstance(slices, str):
        return [slices] if isinstance(slices, int | np.integer | slice) else slices
    return [
        slice(*(int(end) if end.strip() else None for end in part.split(":"))) if ":" in part else int(part)
        for part in slices.split(",")
    ]
