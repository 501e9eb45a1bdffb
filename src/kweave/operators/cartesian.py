"""Samples on a grid: the FFT and a mask."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kweave.errors import KweaveError
from kweave.operators.acs import Acs
from kweave.operators.normal import CoilFilter, Normal
from kweave.operators.sampling import Sampling
from kweave.physics.coverage import Region, calibration_region, hold_back, line_axis
from kweave.physics.fft import fftc, ifftc
from kweave.physics.masks import Mask

_FUSED_WIDTHS = range(32, 1025)  # A longer line would crowd a thread's stack.


class Cartesian(Sampling):
    """`M F`: the centred orthonormal FFT, and a mask. Its samples are `(batch, coil, H, W)`.

    Args:
        mask: boolean `(H, W)` or `(batch, 1, H, W)`, as an array or a tensor on the samples' device.
    """

    def __init__(self, mask: Tensor | Mask) -> None:
        mask = (mask if isinstance(mask, Tensor) else torch.tensor(mask)).bool()
        if mask.ndim != 2 and (mask.ndim != 4 or mask.shape[1] != 1):
            raise KweaveError(
                f"a mask cannot have shape {tuple(mask.shape)}; pass (H, W) or (batch, 1, H, W)"
            )
        self.mask = mask if mask.ndim == 4 else mask[None, None]
        self.shape = (mask.shape[-2], mask.shape[-1])

    def forward(self, coil_images: Tensor) -> Tensor:
        return fftc(coil_images).mul_(self.mask)

    def adjoint(self, samples: Tensor) -> Tensor:
        return ifftc(samples * self.mask, overwrite=True)

    def normal(self, coil_images: Tensor) -> Tensor:
        return ifftc(self.forward(coil_images), overwrite=True)

    def acs(self, samples: Tensor) -> Acs:
        return Acs(samples, self.regions * (len(samples) // len(self.mask)))

    def outside_acs(self) -> Tensor:
        outside = self.mask.clone()
        for mask, region in zip(outside, self.regions, strict=True):
            mask[:, *region] = False
        return outside

    @property
    def transposed(self) -> "Cartesian | None":
        return Cartesian(self.mask.mT) if all(axis == 0 for axis in self.line_axes) else None

    def split(self, share: float = 0.25, seed: int = 0) -> tuple["Cartesian", "Cartesian"]:
        rng = np.random.default_rng(seed)
        kept = np.stack([hold_back(pattern, rng, share)[0] for pattern in self._patterns])
        mask = torch.from_numpy(kept[:, None]).to(self.mask.device)
        return Cartesian(mask), Cartesian(self.mask & ~mask)

    @cached_property
    def regions(self) -> list[Region]:
        """The rows and the columns of each mask's ACS."""
        return [calibration_region(pattern) for pattern in self._patterns]

    @cached_property
    def line_axes(self) -> list[int | None]:
        """For each mask, 0 if it skips whole rows, 1 if whole columns, and None if single points."""
        return [line_axis(pattern) for pattern in self._patterns]

    @property
    def radii(self) -> Tensor:
        y, x = (torch.linspace(-1, 1, size, device=self.mask.device) for size in self.shape)
        return torch.hypot(y[:, None], x)

    def normal_with(self, maps: Tensor) -> Normal:
        # F^H M F is a circular convolution: it needs no shifts, and no FFT along an axis where M is constant.
        mask = self.mask
        for axis in (-2, -1):
            if bool((mask == mask.narrow(axis, 0, 1)).all()):
                mask = mask.narrow(axis, 0, 1)
        axes = [axis for axis in (-2, -1) if mask.shape[axis] > 1] or [-1]
        weights = torch.fft.ifftshift(mask, (-2, -1)) / math.prod(maps.shape[axis] for axis in axes)
        is_plain = maps.is_cpu and maps.dtype == torch.complex64 and not maps.requires_grad
        fits = axes == [-1] and maps.shape[-1] in _FUSED_WIDTHS
        if is_plain and fits and not torch.compiler.is_compiling():
            from kweave.kernels.cpu.line_filter import LineFilter

            return LineFilter(maps, weights[:, 0, 0].expand(len(maps), maps.shape[-1]))
        return CoilFilter(maps, weights.to(maps.dtype), axes)

    @cached_property
    def _patterns(self) -> Mask:
        return self.mask[:, 0].cpu().numpy()
