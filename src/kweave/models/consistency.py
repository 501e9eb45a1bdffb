"""Data consistency, and the passage between complex images and a network's real channels."""

import torch
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.physics.coils import lowres_maps, normalise_maps
from kweave.physics.encoding import Encoding
from kweave.physics.fft import fftc, ifftc


def replace_measured(coil_images: Tensor, kspace: Tensor, mask: Tensor) -> Tensor:
    """Hard data consistency: put the measured samples back into complex `(batch, coil, H, W)` images."""
    return ifftc(torch.where(mask, kspace, fftc(coil_images)))


def to_channels(images: Tensor) -> Tensor:
    """Complex `(batch, n, H, W)` to real `(batch, 2n, H, W)`: all real parts, then all imaginary parts."""
    return torch.cat([images.real, images.imag], 1)


def from_channels(channels: Tensor) -> Tensor:
    """The inverse of `to_channels`. The result is complex64 under autocast too."""
    return torch.complex(*channels.float().chunk(2, 1))


class CoilConsistency(nn.Module):
    """The network sees each of a fixed number of coil images, and the measured samples are put back."""

    def __init__(self, n_coils: int) -> None:
        super().__init__()
        self.n_images = n_coils

    def forward(
        self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None
    ) -> "CoilSteps":
        if kspace.shape[1] != self.n_images:
            raise KweaveError(
                f"this model takes {self.n_images} coil(s) but the scan has {kspace.shape[1]}; "
                "use the default model, or one built with consistency='sense'"
            )
        return CoilSteps(kspace, mask)


class SenseConsistency(nn.Module):
    """The network sees one coil-combined image, which takes gradient steps of learned length (Eq. 2)."""

    n_images = 1

    def __init__(self, n_steps: int) -> None:
        super().__init__()
        self.lengths = nn.Parameter(torch.ones(n_steps))

    def forward(
        self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None
    ) -> "SenseSteps":
        if maps is not None:
            maps = normalise_maps(maps)
        elif kspace.shape[1] == 1:
            maps = torch.ones_like(kspace)
        else:
            maps = lowres_maps(kspace, mask, calibration)
        return SenseSteps(Encoding(mask, maps), kspace, self.lengths)


class CoilSteps:
    """`CoilConsistency` for one batch."""

    def __init__(self, kspace: Tensor, mask: Tensor) -> None:
        self.kspace, self.mask = kspace, mask
        self.start = ifftc(kspace)

    def step(self, images: Tensor, index: int) -> Tensor:
        return replace_measured(images, self.kspace, self.mask)

    def coil_images(self, images: Tensor) -> Tensor:
        return images


class SenseSteps:
    """`SenseConsistency` for one batch."""

    def __init__(self, encoding: Encoding, kspace: Tensor, lengths: Tensor) -> None:
        self.encoding, self.lengths = encoding, lengths
        self.start = encoding.adjoint(kspace)

    def step(self, images: Tensor, index: int) -> Tensor:
        return images - self.lengths[index] * (self.encoding.normal(images) - self.start)

    def coil_images(self, images: Tensor) -> Tensor:
        return self.encoding.expand(images)
