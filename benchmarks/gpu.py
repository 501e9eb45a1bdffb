"""The scan, a V2 training step and a sampling rollout on one NVIDIA GPU. The targets are for an H100.

Times are wall-clock, so they include Python and launch overhead. Memory is the GPU's.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.harness import Measurement, Row, best_seconds
from kweave.errors import KweaveError
from kweave.kernels import scan
from kweave.models.registry import build_model
from kweave.physics.fft import fftc
from kweave.physics.masks import make_mask
from kweave.sampling.config import Preset
from kweave.sampling.rollout import rollout
from kweave.sampling.sampler import build_sampler
from kweave.training.optimizer import Updater
from kweave.training.recipe import Optimizer

Scan = Callable[..., Tensor]


def run() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise KweaveError("torch sees no NVIDIA GPU; run the gpu suite on a machine with one")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    peer = None
    if find_spec("selective_scan_cuda"):  # mamba_ssm can be installed without this, its kernel
        peer = import_module("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
    for batch in 1, 4:
        for dtype in torch.float32, torch.bfloat16:
            yield from scan_rows("cuda", (batch, 102_400, 96, 16), dtype, peer)
    yield from training_rows("cuda", 4, 320, peer)
    yield from rollout_rows("cuda", 50, "paper")


def scan_rows(device: str, shape: tuple[int, ...], dtype: torch.dtype, peer: Scan | None) -> Iterator[Row]:
    """Each kernel gets its own layout. The floor moves every input and output once, at a copy's speed."""
    batch, length, channels, state = shape
    u, delta, z, dy = torch.randn(4, batch, length, channels, device=device, dtype=dtype)
    B, C = torch.randn(2, batch, length, state, device=device, dtype=dtype)
    A = -torch.arange(1.0, state + 1, device=device).repeat(channels, 1)
    D, bias = torch.randn(2, channels, device=device)
    ours = [u, delta, A, B, C, D, z, bias - 4, dy]
    theirs = [x.mT.contiguous() if x.ndim == 3 else x for x in ours]
    # Ten times any cache at the target's sizes.
    source = torch.randn(batch * length * channels * 16, device=device)
    seconds_per_byte = _measure(device, source.clone, calls=10).seconds / (2 * source.nbytes)
    del source

    for passes, backward, n_long, n_short in ("forward", False, 4, 2), ("forward + backward", True, 11, 6):
        what = f"scan {shape}, {str(dtype).removeprefix('torch.')}, {passes}"
        result = _measure(device, _scan_work(scan, ours, backward), calls=20)
        floor = Measurement((n_long * u.nbytes + n_short * B.nbytes) * seconds_per_byte)
        yield Row(what, result, "memory floor", floor, "" if peer else "within 3x")
        if peer:
            yield Row(
                what, result, "mamba_ssm", _measure(device, _scan_work(peer, theirs, backward), 20), "2x"
            )


def training_rows(device: str, batch: int, side: int, peer: Scan | None, **options: Any) -> Iterator[Row]:
    """Loss, gradients and AdamW. Without `mamba_ssm` the baseline has our scan, and no target applies."""
    torch.manual_seed(0)
    model = build_model("hifi-mamba-v2", **options).to(device).train()
    updater = Updater(model, Optimizer())
    truth = torch.rand(batch, side, side, device=device)
    kspace = fftc(truth[:, None].to(torch.complex64))
    mask = torch.from_numpy(make_mask("equispaced:4", (side, side))).to(device)

    def step(bfloat16: bool) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            loss = (model(kspace, mask) - truth).abs().mean() + model.auxiliary_loss()
        loss.backward()
        updater.step(0, 1e-4, updater.unscaled_norm())

    with mock.patch("kweave.models.mamba.scan", _channels_last(peer)) if peer else nullcontext():
        baseline = _measure(device, lambda: step(False))
    what = f"V2 P2 training step, {batch} x {side}x{side}, bf16-mixed"
    against = ("float32, mamba_ssm", baseline, "2x") if peer else ("float32, our scan", baseline, "")
    yield Row(what, _measure(device, lambda: step(True)), *against)
    model.compile()
    yield Row(f"{what}, torch.compile", _measure(device, lambda: step(True)), *against)


def rollout_rows(device: str, batch: int, preset: Preset, **options: Any) -> Iterator[Row]:
    """The work does not depend on the weights, so the sampler is untrained."""
    sampler = build_sampler(preset, **options).to(device).eval()
    kspace = fftc(torch.rand(batch, sampler.window, sampler.window, device=device).to(torch.complex64))
    for name, bfloat16 in ("float32", False), ("bf16-mixed", True):
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            whole = _measure(device, lambda: rollout(sampler, kspace), repeats=2)
        per_slice = Measurement(whole.seconds / batch, whole.peak_mb, whole.added_mb)
        yield Row(f"{preset} rollout, {name}, a slice in batches of {batch}", per_slice, target="0.05 s")


def _scan_work(function: Scan, arrays: list[Tensor], backward: bool) -> Callable[[], object]:
    inputs, dy = [x.detach().requires_grad_(backward) for x in arrays[:-1]], arrays[-1]
    if backward:
        return lambda: torch.autograd.grad(function(*inputs, True), inputs, dy)
    return lambda: function(*inputs, True)


def _channels_last(peer: Scan) -> Scan:
    """The peer, where our networks call the scan. Its own transposes count towards its time."""

    def adapted(*inputs: Tensor, delta_softplus: bool) -> Tensor:
        return peer(*(x.mT if x.ndim == 3 else x for x in inputs), delta_softplus).mT

    return adapted


def _measure(device: str, work: Callable[[], object], calls: int = 1, repeats: int = 5) -> Measurement:
    """The time of one call. Several are queued before each wait, so that the wait itself hardly counts."""

    def queue_and_wait() -> None:
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize()

    queue_and_wait()
    if device == "cpu":
        return Measurement(best_seconds(queue_and_wait, repeats) / calls)
    torch.cuda.reset_peak_memory_stats()
    before_mb = torch.cuda.memory_allocated() / 1e6
    seconds = best_seconds(queue_and_wait, repeats) / calls
    peak_mb = torch.cuda.max_memory_allocated() / 1e6
    return Measurement(seconds, peak_mb, peak_mb - before_mb)
