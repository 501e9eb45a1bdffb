"""The unrolled HiFi-Mamba network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import CoilConsistency, SenseConsistency, from_channels, to_channels
from kweave.models.hifi.blocks import channels_first, channels_last
from kweave.models.hifi.config import HiFiConfig
from kweave.models.hifi.layers import Pointwise
from kweave.models.hifi.moe import balance_loss
from kweave.models.hifi.unit import Unit
from kweave.problem import Needs, Problem


class Embed(nn.Module):
    """Real `(batch, c, H, W)` to tokens `(batch, h, w, C)`. Zero padding completes the last patches."""

    def __init__(self, n_channels: int, config: HiFiConfig) -> None:
        super().__init__()
        self.patch = config.patch_size
        self.project = nn.Conv2d(n_channels, config.width, self.patch, stride=self.patch)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        padded = F.pad(image, (0, -width % self.patch, 0, -height % self.patch))
        return self.norm(channels_last(self.project(padded.contiguous(memory_format=torch.channels_last))))


class Unembed(nn.Module):
    """Tokens to complex images `(batch, c / 2, H, W)`."""

    def __init__(self, n_channels: int, config: HiFiConfig) -> None:
        super().__init__()
        self.patch = config.patch_size
        self.project = Pointwise(config.width, n_channels * self.patch**2, bias=False)

    def forward(self, tokens: Tensor, height: int, width: int) -> Tensor:
        image = F.pixel_shuffle(channels_first(self.project(tokens)), self.patch)
        return from_channels(image[..., :height, :width])


class Group(nn.Module):
    """Some units, and the layers that lead to and from the data consistency after them."""

    def __init__(self, n_channels: int, config: HiFiConfig, drop_rates: list[float]) -> None:
        super().__init__()
        self.units = nn.Sequential(*(Unit(config, rate) for rate in drop_rates))
        self.unembed = Unembed(n_channels, config)
        self.embed = Embed(n_channels, config)


class HiFiMamba(Reconstructor):
    """Features, not the image, pass from group to group; data consistency enters them as a residual."""

    def __init__(self, config: HiFiConfig) -> None:
        super().__init__()
        self.config, self.needs = config, Needs(maps="lowres" if config.consistency == "sense" else None)
        self.consistency = (
            SenseConsistency(config.groups + 1)
            if config.consistency == "sense"
            else CoilConsistency(config.n_coils if config.consistency == "stack" else 1)
        )
        n_channels = 2 * self.consistency.n_images
        each, n_units = config.units_per_group, config.units_per_group * config.groups
        rates = [config.drop_path * index / max(n_units - 1, 1) for index in range(n_units)]
        self.embed = Embed(n_channels, config)
        self.groups = nn.ModuleList(
            Group(n_channels, config, rates[first : first + each]) for first in range(0, n_units, each)
        )
        self.norm = nn.LayerNorm(config.width)
        self.unembed = Unembed(n_channels, config)

    def solve(self, problem: Problem) -> Tensor:
        data = self.consistency(problem)
        size = data.start.shape[-2:]
        tokens = self.embed(to_channels(data.start))
        for index, group in enumerate(self.groups):
            assert isinstance(group, Group)
            tokens = group.units(tokens)
            consistent = data.step(group.unembed(tokens, *size), index)
            tokens = tokens + group.embed(F.silu(to_channels(consistent)))
        return data.coil_images(data.step(self.unembed(self.norm(tokens), *size), -1))

    def auxiliary_loss(self) -> Tensor | float:
        return balance_loss(self)
