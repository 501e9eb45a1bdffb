"""Layers on channels-last tensors. Each takes a faster way for large float32 tensors on a CPU."""

import ctypes
import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

# A smaller tensor would never repay the second or so that compiling a kernel takes, once for each install.
LARGE = 2**18
# MKL, behind `F.linear`, leaves AVX-512 unused on AMD processors; oneDNN, behind convolutions, does not.
PREFER_CONVOLUTION = torch.backends.cpu.get_cpu_capability() == "AVX512"


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not (PREFER_CONVOLUTION and _is_large_on_cpu(x, max(weight.shape))):
        return F.linear(x, weight, bias)
    column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(column, weight[..., None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.gelu(x + bias)`. It may overwrite `x` where no gradient is needed."""
    if not _can_fuse(x):
        return F.gelu(x if bias is None else x + bias.to(x.dtype))
    from kweave.kernels.cpu.activation import BiasGelu

    bias = x.new_zeros(x.shape[-1]) if bias is None else bias
    return BiasGelu.apply(x.reshape(1, -1, x.shape[-1]), bias, not torch.is_grad_enabled()).view(x.shape)


def norm_gelu(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """GELU after a group norm with one group. It may overwrite `x` where no gradient is needed."""
    if not _can_fuse(x):
        return F.gelu(F.group_norm(x.movedim(-1, 1), 1, weight, bias, eps)).movedim(1, -1)
    from kweave.kernels.cpu.activation import NormGelu

    return NormGelu.apply(x.flatten(1, -2), weight, bias, eps, not torch.is_grad_enabled()).view(x.shape)


@cache
def reuse_freed_memory() -> None:
    """Have glibc keep up to 2 GB of freed memory for this process, as torch's CUDA allocator would.

    By default it hands each large tensor back to the system, and faulting the pages in again for the next
    one can take longer than the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def _is_large_on_cpu(x: Tensor, channels: int) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * channels >= LARGE * x.shape[-1]
    )


def _can_fuse(x: Tensor) -> bool:
    return _is_large_on_cpu(x, x.shape[-1]) and x.shape[-1] % 16 == 0 and x.stride(-1) == 1
