"""What every sampling offers."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from kweave.operators.acs import Acs
from kweave.operators.normal import Normal


class Sampling(ABC):
    """Where the samples lie, as a linear map from coil images `(batch, coil, H, W)` to them.

    A subclass implements the abstract methods, and sets `shape` and `mask`. Its samples are
    `(batch, coil, ...)`, with two further axes.
    """

    shape: tuple[int, int]
    """(H, W) of the images."""
    mask: Tensor
    """Boolean `(batch, 1, ...)`, in the samples' layout: which were measured."""

    @abstractmethod
    def forward(self, coil_images: Tensor) -> Tensor:
        """Coil images `(batch, coil, H, W)` to their samples."""

    @abstractmethod
    def adjoint(self, samples: Tensor) -> Tensor:
        """Samples to zero-filled coil images `(batch, coil, H, W)`."""

    def normal(self, coil_images: Tensor) -> Tensor:
        """`adjoint(forward(coil_images))`."""
        return self.adjoint(self.forward(coil_images))

    @abstractmethod
    def normal_with(self, maps: Tensor) -> Normal:
        """`normal` between maps `(batch, set, coil, H, W)` and their adjoint, in its fastest form."""

    @abstractmethod
    def outside_acs(self) -> Tensor:
        """A mask of the samples that lie outside the fully sampled centre."""

    @abstractmethod
    def acs(self, samples: Tensor) -> Acs:
        """The fully sampled centre of each of `samples`."""

    @abstractmethod
    def split(self, share: float = 0.25, seed: int = 0) -> tuple["Sampling", "Sampling"]:
        """The kept and the held-back samples, as in SSDU. Whole readouts go together.

        Args:
            share: of the readouts outside the ACS to hold back.
            seed: decides which.

        References:
            Yaman et al. 2020, "Self-supervised learning of physics-guided reconstruction neural networks
            without fully sampled reference data".
        """

    @property
    @abstractmethod
    def radii(self) -> Tensor:
        """Each sample's distance from DC, where the edge of the grid is at 1."""

    @property
    def transposed(self) -> "Sampling | None":
        """The sampling of the transposed images, if this one skips whole rows."""
        return None

    @property
    def gain(self) -> Tensor:
        """The factor that `forward` puts on each sample. It is 0 off the mask."""
        return self.mask

    @property
    def norm_bound(self) -> float:
        """No eigenvalue of `normal` is above this."""
        return 1.0

    @property
    def count(self) -> Tensor:
        """The samples of each coil, `(batch, 1, 1, 1)`."""
        return self.mask.sum((2, 3), keepdim=True)

    def misfit(self, coil_images: Tensor, samples: Tensor) -> Tensor:
        """The mean squared error of `forward(coil_images)` on `samples`, `(batch, 1, 1, 1)`."""
        error = torch.view_as_real(self.forward(coil_images) - samples).square().flatten(1).sum(1)
        return error.view(-1, 1, 1, 1) / (self.count * samples.shape[1]).clamp_min(1)

    def outermost(self, share: float) -> Tensor:
        """A mask of this share of the samples: those furthest from DC."""
        radii = torch.where(self.mask, self.radii, -1)
        counts = ((self.count.flatten() - 1) * share).long().clamp_min(0) + 1
        least = [
            each.flatten().topk(count, sorted=False).values.min()
            for each, count in zip(radii, counts.tolist(), strict=True)
        ]
        return self.mask & (radii >= torch.stack(least).view(-1, 1, 1, 1))
