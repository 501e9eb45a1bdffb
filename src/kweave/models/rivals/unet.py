"""fastMRI's U-Net baseline (Zbontar et al. 2018): magnitude in, magnitude out, no data consistency."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.rivals.parts import Sizes, conv, run_padded
from kweave.physics.coils import normalise_maps
from kweave.physics.fft import ifftc, rss


@dataclass(frozen=True)
class UNetConfig(Sizes):
    width: int = 32
    levels: int = 4
    """How many times the resolution is halved and the width doubled."""


class UNet(Reconstructor):
    """Cleans the root-sum-of-squares. Each coil keeps its share and phase from the zero-filled image."""

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config = config
        self.network = StandardisedUNet(1, config.width, config.levels)

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        zero_filled = ifftc(kspace)
        return normalise_maps(zero_filled) * self.network(rss(zero_filled)[:, None])


class StandardisedUNet(nn.Module):
    """A U-Net that works on each channel at zero mean and unit variance, and undoes that afterwards."""

    def __init__(self, n_channels: int, width: int, levels: int) -> None:
        super().__init__()
        widths = [width << level for level in range(levels + 1)]
        self.encoders = nn.ModuleList(_block(*pair) for pair in pairwise([n_channels, *widths]))
        self.enlargers = nn.ModuleList(
            _activated(nn.ConvTranspose2d(2 * n, n, 2, stride=2, bias=False)) for n in widths[-2::-1]
        )
        self.decoders = nn.ModuleList(_block(2 * n, n) for n in widths[-2::-1])
        self.output = conv(width, n_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
        deviation, multiple = (variance + 1e-12).sqrt(), 2 ** len(self.decoders)
        # The bottleneck's norm needs more than one pixel.
        return run_padded(self._unet, (x - mean) / deviation, multiple, 2 * multiple) * deviation + mean

    def _unet(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for encoder in self.encoders:
            skips.append(encoder(F.avg_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarger, decoder in zip(self.enlargers, self.decoders, strict=True):
            x = decoder(torch.cat([enlarger(x), skips.pop()], 1))
        return self.output(x)


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels), nn.LeakyReLU(0.2, inplace=True))


def _block(n_in: int, n_out: int) -> nn.Sequential:
    return _activated(conv(n_in, n_out, bias=False)) + _activated(conv(n_out, n_out, bias=False))
