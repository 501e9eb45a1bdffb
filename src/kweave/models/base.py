"""The interface that every reconstructor shares."""

import torch
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.operators import Cartesian
from kweave.physics.fft import rss
from kweave.prepare import prepare
from kweave.problem import Needs, Problem


class Reconstructor(nn.Module):
    """Turns undersampled k-space into an image. A subclass implements `solve`, and may declare `needs`.

    Training, evaluation and `kweave recon` all build its `Problem` with `kweave.prepare.prepare`.
    """

    needs = Needs()
    """By default one set of ESPIRiT maps, for the scan's own coils."""

    def solve(self, problem: Problem) -> Tensor:
        """Return complex coil images `(batch, coil, H, W)`, for the coils and the scale of `problem`."""
        raise NotImplementedError

    def auxiliary_loss(self) -> Tensor | float:
        """The model's own weighted loss terms from its latest call in training mode."""
        return 0.0

    def coil_images(
        self, kspace: Tensor, mask: Tensor, maps: Tensor | None = None, calibration: Tensor | None = None
    ) -> Tensor:
        """Reconstruct complex coil images `(batch, coil, H, W)`, in the units of `kspace`.

        Args:
            kspace: complex `(batch, coil, H, W)`, centred.
            mask: boolean `(W,)`, `(H, W)` or `(batch, 1, H, W)`.
            maps: coil maps `(batch, coil, H, W)` or `(batch, set, coil, H, W)`, in place of estimated ones.
            calibration: k-space `(batch, coil, H, W)` of a separate reference scan, zero outside its lines.
        """
        problem = prepare(kspace, Cartesian(_broadcast_mask(mask, kspace)), self.needs, maps, calibration)
        return problem.undo(self.solve(problem))

    def forward(self, kspace: Tensor, mask: Tensor) -> Tensor:
        """Reconstruct the root-sum-of-squares `(batch, H, W)`, in the units of `kspace`.

        Args:
            kspace: complex `(batch, coil, H, W)`, centred.
            mask: boolean `(W,)`, `(H, W)` or `(batch, 1, H, W)`.
        """
        return rss(self.coil_images(kspace, mask))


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
