"""Layers on channels-last tensors.

Each has a fused kernel for large float32 tensors on a CPU whose channels fill whole vectors, and is plain
torch otherwise. The kernels are imported on first use, as Numba is slow to load.
"""

import ctypes
import platform

import torch
import torch.nn.functional as F
from torch import Tensor

LARGE = 2**18  # elements; fewer would not repay compiling a kernel, though that happens once an install
_CACHED_WEIGHTS = 2**17  # elements; more would leave the cache, and need a matrix library's blocking
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if weight.numel() > _CACHED_WEIGHTS or not _can_fuse(x, weight.shape[1], len(weight)):
        return F.linear(x, weight, bias)
    from kweave.kernels.cpu.product import Product

    return Product.apply(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])


def gelu(x: Tensor) -> Tensor:
    """`F.gelu`. It may overwrite `x` when gradients are off."""
    if not _can_fuse(x, x.shape[-1]):
        return F.gelu(x)
    from kweave.kernels.cpu.activation import Gelu

    return Gelu.apply(x.flatten(0, -2)[None], not torch.is_grad_enabled()).view(x.shape)


def norm_gelu(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """GELU after a group norm with one group. It may overwrite `x` when gradients are off."""
    if not _can_fuse(x, len(weight)):
        return F.gelu(F.group_norm(x.movedim(-1, 1), 1, weight, bias, eps)).movedim(1, -1)
    from kweave.kernels.cpu.activation import NormGelu

    return NormGelu.apply(x.flatten(1, -2), weight, bias, eps, not torch.is_grad_enabled()).view(x.shape)


def reuse_freed_memory(training: bool = False) -> None:
    """Have glibc keep up to 2 GB of freed memory for this process, as torch's CUDA allocator would.

    By default it hands each large tensor back to the system, and faulting the pages in again for the next
    one can take longer than the arithmetic. The change lasts, so only the commands and `train` make it.

    Args:
        training: tensors over 32 MB still go back. The graph's small nodes would split their blocks, and
            triple the peak memory.
    """
    if _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _GLIBC.mallopt(_MMAP_THRESHOLD, 2**25 if training else 2**31 - 1)


def _can_fuse(x: Tensor, n_in: int, n_out: int = 0) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.numel() * max(n_in, n_out) >= LARGE * n_in
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and (x.shape[-1], x.stride(-1), n_in % 16, n_out % 16) == (n_in, 1, 0, 0)
    )
