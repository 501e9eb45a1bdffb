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


def depthwise(x: Tensor, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Tensor:
    """Filter each channel of `(batch, h, w, channel)`, keeping the size. `weight` is an odd `nn.Conv2d`'s."""
    if not _can_fuse(x, len(weight)):
        padding = [n_taps // 2 * dilation for n_taps in weight.shape[2:]]
        return F.conv2d(x.movedim(-1, 1), weight, bias, 1, padding, dilation, len(weight)).movedim(1, -1)
    from kweave.kernels.cpu.depthwise import Depthwise

    return Depthwise.apply(x, weight[:, 0].movedim(0, -1).contiguous(), bias, dilation)


def conv3x3(x: Tensor, weight: Tensor, rectify: bool = False, skip: Tensor | None = None) -> Tensor:
    """Convolve `(batch, h, w, channel)`, after a ReLU if `rectify`, keeping the size; then add `skip`."""
    if not _can_fuse(x, weight.shape[1], len(weight), work=16):
        y = F.conv2d((x.relu() if rectify else x).movedim(-1, 1), weight, padding=1).movedim(1, -1)
        return y if skip is None else y.add_(skip)
    from kweave.kernels.cpu.winograd import Convolution

    return Convolution.apply(x, weight, rectify, None if skip is None else skip.contiguous())


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`F.layer_norm` over the channels."""
    if not _can_fuse(x, len(weight)):
        return F.layer_norm(x, weight.shape, weight, bias, eps)
    from kweave.kernels.cpu.layer_norm import LayerNorm

    return LayerNorm.apply(x.flatten(0, -2)[None], weight, bias, eps).view(x.shape)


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


def reuse_freed_memory() -> None:
    """Have glibc keep up to 2 GB of freed memory for this process, as torch's CUDA allocator would.

    By default it hands each large tensor back to the system, and faulting the pages in again for the next
    one can take longer than the arithmetic. While gradients are on, tensors over 32 MB still go back: the
    graph's small nodes would split their blocks, and triple the peak memory.
    """
    if not torch.compiler.is_compiling() and _GLIBC:
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _GLIBC.mallopt(_MMAP_THRESHOLD, 2**25 if torch.is_grad_enabled() else 2**31 - 1)


def _can_fuse(x: Tensor, n_in: int, n_out: int = 0, work: int = 1) -> bool:
    """`work` is a layer's cost for each element, relative to a linear one."""
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and work * x.numel() * max(n_in, n_out) >= LARGE * n_in
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and (x.shape[-1], x.stride(-1), n_in % 16, n_out % 16) == (n_in, 1, 0, 0)
    )
