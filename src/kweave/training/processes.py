"""Start the processes of a run, and let them talk."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import Tensor, distributed

from kweave.errors import KweaveError
from kweave.training.recipe import Compute

T = TypeVar("T")


def launch(compute: Compute) -> Fabric:
    """Join the processes that torchrun or SLURM started, or start one for each device."""
    n_gpus = torch.cuda.device_count()
    on_gpu = compute.accelerator == "cuda" or (compute.accelerator == "auto" and n_gpus > 0)
    launched = _launched()
    devices, nodes = launched or (compute.devices or (max(n_gpus, 1) if on_gpu else 1), 1)
    if on_gpu and devices > n_gpus:
        raise KweaveError(
            f"{devices} GPUs are needed here, and torch sees {n_gpus}; "
            "start fewer processes, or use --compute.accelerator cpu"
        )
    for name in ("lightning", "lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    fabric = Fabric(
        accelerator="cuda" if on_gpu else "cpu",
        strategy="ddp" if devices * nodes > 1 else "auto",
        devices=devices,
        num_nodes=nodes,
        plugins=None if launched else LightningEnvironment(),
        precision=compute.precision if on_gpu or compute.precision != "16-mixed" else "32",
    )
    fabric.launch()
    return fabric


def gather(fabric: Fabric, value: T) -> list[T]:
    """The `value` of every process, in the order of their ranks."""
    values: list[Any] = [value] * fabric.world_size
    if fabric.world_size > 1:
        distributed.all_gather_object(values, value)
    return values


def together(fabric: Fabric, work: Callable[[], T]) -> list[T]:
    """Gather what `work` returns in each process. If it fails in one, all raise that error."""
    try:
        outcome: Any = work()
    except KweaveError as error:
        outcome = error
    outcomes = gather(fabric, outcome)
    for outcome in outcomes:
        if isinstance(outcome, KweaveError):
            raise outcome
    return outcomes


def add_up(fabric: Fabric, tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over all processes, in one message."""
    if fabric.world_size == 1:
        return
    parts = [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]
    flat = torch.cat([part.flatten() for part in parts])
    distributed.all_reduce(flat)
    for part, total in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
        part.copy_(total.view(part.shape))


def copy_from_first(fabric: Fabric, tensors: Sequence[Tensor]) -> None:
    """Give every process the values that the first one has."""
    if fabric.world_size == 1:
        return
    for tensor in tensors:
        packed = tensor.detach().contiguous()
        distributed.broadcast(packed, 0)
        tensor.detach().copy_(packed)


def _launched() -> tuple[int, int] | None:
    """Processes on this node, and nodes, if a launcher has started them."""
    if TorchElasticEnvironment.detect():
        here = int(os.environ["LOCAL_WORLD_SIZE"])
        return here, int(os.environ["WORLD_SIZE"]) // here
    if int(os.environ.get("SLURM_NTASKS", 1)) > 1 and SLURMEnvironment.detect():
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        return int(os.environ["SLURM_NTASKS"]) // nodes, nodes
    return None
