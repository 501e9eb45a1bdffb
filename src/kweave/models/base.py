"""The interface that every reconstructor shares."""

import torch
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.kernels.layers import reuse_freed_memory
from kweave.physics.fft import ifftc, rss


class Reconstructor(nn.Module):
    """Turns undersampled k-space into an image. A subclass implements `solve` and nothing else.

    Masking and scaling happen here, so training, evaluation and `kweave recon` all treat a slice alike:
    it is divided by the peak of its zero-filled image, and the result is multiplied back.
    """

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        """Return complex coil images `(batch, coil, H, W)`.

        Args:
            kspace: complex64 `(batch, coil, H, W)`, zero outside the mask, with a zero-filled peak of 1.
            mask: boolean `(batch, 1, H, W)`.
            maps: the caller's coil maps `(batch, coil, H, W)`, if any.
            calibration: k-space `(batch, coil, H, W)` of a separate reference scan, if any.
        """
        raise NotImplementedError

    def auxiliary_loss(self) -> Tensor | float:
        """The model's own weighted loss terms from its latest call in training mode."""
        return 0.0

    def coil_images(
        self, kspace: Tensor, mask: Tensor, maps: Tensor | None = None, calibration: Tensor | None = None
    ) -> Tensor:
        """Complex coil images `(batch, coil, H, W)`, in the units of `kspace`."""
        reuse_freed_memory()
        mask = _broadcast_mask(mask, kspace)
        kspace = torch.where(mask, kspace.to(torch.complex64), 0)
        peak = zero_filled_peak(kspace)
        return self.solve(kspace / torch.where(peak > 0, peak, 1), mask, maps, calibration) * peak

    def forward(self, kspace: Tensor, mask: Tensor) -> Tensor:
        """The magnitude `(batch, H, W)` from k-space `(batch, coil, H, W)` and a mask that fits it."""
        return rss(self.coil_images(kspace, mask))


def zero_filled_peak(kspace: Tensor) -> Tensor:
    """The brightest pixel of each zero-filled image, `(batch, 1, 1, 1)`."""
    return rss(ifftc(kspace.detach())).amax((-2, -1))[:, None, None, None]


def _broadcast_mask(mask: Tensor, kspace: Tensor) -> Tensor:
    if kspace.ndim != 4 or not kspace.is_complex():
        raise KweaveError(
            f"k-space is {kspace.dtype} {tuple(kspace.shape)}; pass a complex (batch, coil, H, W) tensor"
        )
    try:
        return mask.to(kspace.device, torch.bool).expand(kspace.shape)[:, :1]
    except RuntimeError as error:
        raise KweaveError(
            f"a mask of shape {tuple(mask.shape)} does not fit k-space of shape {tuple(kspace.shape)}; "
            "pass (W,), (H, W) or (batch, 1, H, W)"
        ) from error
