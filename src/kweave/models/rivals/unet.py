"""fastMRI's U-Net baseline (Zbontar et al. 2018): magnitude in, magnitude out, no data consistency."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.rivals.parts import Sizes, conv
from kweave.physics.coils import normalise_maps
from kweave.physics.fft import ifftc, rss
from kweave.problem import Needs, Problem

_CLAMP = 6.0  # standard deviations, as fastMRI limits its U-Net's input


@dataclass(frozen=True)
class UNetConfig(Sizes):
    width: int = 32
    levels: int = 4
    """How many times the resolution is halved and the width doubled."""


class UNet(Reconstructor):
    """Cleans the root-sum-of-squares. Each coil keeps its share and phase from the zero-filled image."""

    needs = Needs(maps=None)

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config = config
        self.network = StandardisedUNet(1, config.width, config.levels, clamp=_CLAMP)

    def solve(self, problem: Problem) -> Tensor:
        zero_filled = ifftc(problem.samples)
        return normalise_maps(zero_filled) * self.network(rss(zero_filled)[:, None])


class StandardisedUNet(nn.Module):
    """A U-Net that works on each channel at zero mean and unit variance, and undoes that afterwards.

    It pads as fastMRI's code does. Images too small for that code are zero-padded until they fit.

    Args:
        clamp: limit the input to this many standard deviations.
        multiple: zero-pad the input evenly, until each side is a multiple of this.
    """

    def __init__(
        self, n_channels: int, width: int, levels: int, clamp: float = torch.inf, multiple: int = 1
    ) -> None:
        super().__init__()
        self.clamp, self.multiple = clamp, multiple
        widths = [width << level for level in range(levels + 1)]
        self.encoders = nn.ModuleList(_block(*pair) for pair in pairwise([n_channels, *widths]))
        self.enlargers = nn.ModuleList(
            _activated(nn.ConvTranspose2d(2 * n, n, 2, stride=2, bias=False)) for n in widths[-2::-1]
        )
        self.decoders = nn.ModuleList(_block(2 * n, n) for n in widths[-2::-1])
        self.output = conv(width, n_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        variance, mean = torch.var_mean(x, (2, 3), correction=int(height * width > 1), keepdim=True)
        deviation = (variance + 1e-12).sqrt()
        x = ((x - mean) / deviation).clamp(-self.clamp, self.clamp)
        rows, columns = self._padding(height, width)
        top, left = rows // 2, columns // 2
        x = F.pad(x, (left, columns - left, top, rows - top)).contiguous(memory_format=torch.channels_last)
        return self._unet(x)[..., top : top + height, left : left + width] * deviation + mean

    def _padding(self, height: int, width: int) -> tuple[int, int]:
        """How many rows and columns to add."""
        cell = 2 ** len(self.decoders)
        rows, columns = (max(side + -side % self.multiple, cell) for side in (height, width))
        if max(rows, columns) < 2 * cell:  # The bottleneck's norm needs more than one pixel.
            columns = 2 * cell
        return rows - height, columns - width

    def _unet(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(F.avg_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarger, decoder in zip(self.enlargers, self.decoders, strict=True):
            x, skip = enlarger(x), skips.pop()
            if x.shape != skip.shape:  # Pooling dropped the last row or column of an odd side.
                x = F.pad(x, (0, skip.shape[3] % 2, 0, skip.shape[2] % 2), "reflect")
            x = decoder(torch.cat([x, skip], 1))
        return self.output(x)


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels), nn.LeakyReLU(0.2, inplace=True))


def _block(n_in: int, n_out: int) -> nn.Sequential:
    return _activated(conv(n_in, n_out, bias=False)) + _activated(conv(n_out, n_out, bias=False))
