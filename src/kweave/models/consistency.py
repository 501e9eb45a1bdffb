"""Data consistency, and the passage between complex images and a network's real channels."""

import torch
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.problem import Problem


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

    def forward(self, problem: Problem) -> "CoilSteps":
        if (n_coils := problem.samples.shape[1]) != self.n_images:
            raise KweaveError(
                f"this model takes {self.n_images} coil(s) but the scan has {n_coils}; "
                "use the default model, or one built with consistency='sense'"
            )
        return CoilSteps(problem)


class SenseConsistency(nn.Module):
    """The network sees one coil-combined image, which takes gradient steps of learned length (Eq. 2)."""

    n_images = 1

    def __init__(self, n_steps: int) -> None:
        super().__init__()
        self.lengths = nn.Parameter(torch.ones(n_steps))

    def forward(self, problem: Problem) -> "SenseSteps":
        return SenseSteps(problem, self.lengths)


class CoilSteps:
    """`CoilConsistency` for one batch."""

    def __init__(self, problem: Problem) -> None:
        self.sampling, self.start = problem.sampling, problem.sampling.adjoint(problem.samples)

    def step(self, images: Tensor, index: int) -> Tensor:
        return images - self.sampling.normal(images) + self.start

    def coil_images(self, images: Tensor) -> Tensor:
        return images


class SenseSteps:
    """`SenseConsistency` for one batch."""

    def __init__(self, problem: Problem, lengths: Tensor) -> None:
        self.sense, self.start, self.lengths = problem.operator, problem.zero_filled, lengths

    def step(self, images: Tensor, index: int) -> Tensor:
        return images - self.lengths[index] * (self.sense.normal(images) - self.start)

    def coil_images(self, images: Tensor) -> Tensor:
        return self.sense.expand(images)
