"""Networks as a user would write them."""

import torch
from torch import nn

from kweave.physics.fft import ifftc, rss


class Plain(nn.Module):
    """Magnitude in and out, with dropout, and an expert that only some samples reach."""

    def __init__(self, width=4, dropout=0.2):
        super().__init__()
        layers = (nn.Conv2d(1, width, 3, padding=1), nn.Dropout(dropout), nn.Conv2d(width, 1, 3, padding=1))
        self.blocks = nn.ModuleList([nn.Sequential(*layers)])
        self.rare = nn.Parameter(torch.zeros(1))
        self.never = nn.Parameter(torch.ones(2, 2))

    def forward(self, kspace, mask):
        image = rss(ifftc(kspace))[:, None]
        result = image + self.blocks[0](image)
        chosen = image[..., :16, :].mean((1, 2, 3)) > image[..., 16:, :].mean((1, 2, 3))
        return result + self.rare * chosen[:, None, None, None] if chosen.any() else result


class Coils(nn.Module):
    """Complex coil images in and out, through one complex weight and a filter."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(1 + 0j))
        self.filter = nn.Conv2d(1, 1, 3, padding=1, bias=False)
        nn.init.zeros_(self.filter.weight)

    def forward(self, kspace, mask):
        coils = ifftc(kspace)
        size = coils.abs().flatten(0, 1)[:, None]
        return self.gain * coils * (1 + self.filter(size).view(coils.shape))
