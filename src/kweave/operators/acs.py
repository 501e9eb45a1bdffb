"""The autocalibration signal (ACS): the fully sampled block of k-space from which coils are calibrated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kweave.physics.coverage import Region, is_enough_acs

ACS_SIDE = 32
"""Sensitivities are smooth: samples beyond this many along a side add time and anatomy, not accuracy."""
_BLIND_REACH = 8  # lines on each side of DC that stand in where there is no ACS
_ECHO_SLIP = 2  # samples by which the peak of a centred scan may miss DC


@dataclass(frozen=True, eq=False)
class Acs:
    """Cartesian k-space with its fully sampled block. `Cartesian.acs` makes one.

    Args:
        kspace: complex `(batch, coil, H, W)`, on the image's grid.
        regions: the rows and the columns of each sample's block.
    """

    kspace: Tensor
    regions: Sequence[Region]

    @property
    def is_enough(self) -> bool:
        """Whether every sample's block is large enough to say anything of the coils."""
        return all(is_enough_acs(region, self.kspace.shape[2:]) for region in self.regions)

    @property
    def holds_echo(self) -> bool:
        """Whether every block surrounds the echo too, and so shows the image's own smooth phase."""
        return self.is_enough and all(
            _margin(run, at) > 0
            for region, echo in zip(self.regions, self.echoes, strict=True)
            for run, at in zip(region, echo, strict=True)
        )

    @property
    def widths(self) -> list[int]:
        """Each block's lines along its narrower axis."""
        return [min(run.stop - run.start for run in region) for region in self.regions]

    @cached_property
    def echoes(self) -> list[tuple[int, ...]]:
        """Each sample's centre: DC, or its strongest sample if the block lies around that instead."""
        echoes = []
        for kspace, region in zip(self.kspace, self.regions, strict=True):
            dc = tuple(size // 2 for size in kspace.shape[1:])
            is_centred = all(
                abs(run.start + run.stop - 2 * at) <= _ECHO_SLIP for run, at in zip(region, dc, strict=True)
            )
            if is_centred or not is_enough_acs(region, kspace.shape[1:]):
                echoes.append(dc)
                continue
            strength = kspace[:, *region].abs().sum(0)
            peak = map(int, torch.unravel_index(strength.argmax(), strength.shape))
            echoes.append(tuple(map(_better_centre, region, dc, peak)))
        return echoes

    def coil_images(self, side: int = ACS_SIDE) -> Tensor:
        """Low-resolution coil images `(batch, coil, H, W)`, from at most `side` lines along an axis."""
        sources = zip(self.kspace, self.regions, self.echoes, strict=True)
        return torch.stack([_lowres(*source, side) for source in sources])

    def blocks(self, side: int = ACS_SIDE) -> list[Tensor]:
        """Each sample's block `(coil, h, w)`, cut to at most `side` samples about its echo."""
        return [
            kspace[:, *(_near(run, at, side) for run, at in zip(region, echo, strict=True))]
            for kspace, region, echo in zip(self.kspace, self.regions, self.echoes, strict=True)
        ]


def _lowres(kspace: Tensor, region: Region, echo: tuple[int, ...], side: int) -> Tensor:
    """Low-resolution coil images of one `(coil, H, W)`."""

    def tapered_transform(run: slice, centre: int, size: int) -> tuple[slice, Tensor]:
        """The few lines that count, and their columns of the inverse DFT: far less work than an FFT."""
        reach = (
            min(centre - run.start, run.stop - centre) + 1 if run.start <= centre < run.stop else _BLIND_REACH
        )
        # As smooth along the short axis as along the long one, down to an eighth of its lines.
        reach = min(reach, side // 2 + 1, max(side // 2 * size // max(kspace.shape[1:]), size // 16) + 1)
        taken = slice(max(centre - reach + 1, 0), centre + reach)
        position = torch.arange(size, device=kspace.device) - size // 2
        angle = position[:, None] * position[taken] % size * (2 * math.pi / size)
        taper = torch.cos((position[taken] + size // 2 - centre) * (math.pi / 2 / reach))
        return taken, (torch.exp(1j * angle) * taper / size**0.5).to(kspace)

    (rows, down), (columns, across) = map(tapered_transform, region, echo, kspace.shape[1:])
    return down @ kspace[:, rows, columns] @ across.T


def _near(run: slice, at: int, side: int) -> slice:
    return slice(max(run.start, at - side // 2), min(run.stop, at + (side + 1) // 2))


def _margin(run: slice, at: int) -> int:
    """How many of the block's lines lie on the short side of `at`."""
    return min(at - run.start, run.stop - 1 - at)


def _better_centre(run: slice, dc: int, peak_in_run: int) -> int:
    peak = run.start + peak_in_run
    return peak if abs(peak - dc) > _ECHO_SLIP and _margin(run, peak) > _margin(run, dc) else dc
