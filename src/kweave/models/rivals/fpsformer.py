"""FPS-Former (Meng et al. 2025): a U of frequency and window attention, with no data consistency."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.base import Reconstructor
from kweave.models.consistency import from_channels, to_channels
from kweave.models.rivals.parts import (
    ChannelNorm,
    Sizes,
    conv,
    from_windows,
    hard_consistency,
    run_padded,
    to_windows,
)
from kweave.problem import Needs, Problem

_WINDOW = 8
_DEPTHS = (1, 2, 2, 1)
_BLURS = ((3, 1.6), (5, 1.6 * 2 ** (1 / 3)))  # kernel and sigma


@dataclass(frozen=True)
class FpsFormerConfig(Sizes):
    width: int = 48
    mixer_steps: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_multiple("width", 2)


class FpsFormer(Reconstructor):
    """Adds a residual to the zero-filled image."""

    needs = Needs(maps="lowres")

    def __init__(self, config: FpsFormerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.consistency = hard_consistency()  # only to combine the coils, and to expand them again
        self.network = nn.Sequential(
            _conv(2, width, 3),
            Mixer(width, config.mixer_steps),
            Level(width, 0),
            Mixer(2 * width, config.mixer_steps),
            _conv(2 * width, 2, 3),
        )

    def solve(self, problem: Problem) -> Tensor:
        data = self.consistency(problem)
        residual = run_padded(self.network, to_channels(data.start), 2 ** (len(_DEPTHS) - 1))
        return data.coil_images(data.start + from_channels(residual))


class Level(nn.Module):
    """One level of the U, with all that lie below it. The top level gives twice its width."""

    def __init__(self, width: int, level: int) -> None:
        super().__init__()
        is_last = level + 2 == len(_DEPTHS)
        self.encode = _blocks(width, level)
        self.below = nn.Sequential(
            _conv(width, width // 2, 3),
            nn.PixelUnshuffle(2),
            (_blocks if is_last else Level)(2 * width, level + 1),
            _conv(2 * width, 4 * width, 3),
            nn.PixelShuffle(2),
        )
        self.decode = (
            nn.Sequential(_conv(2 * width, width), _blocks(width, level)) if level else _blocks(2 * width, 0)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.encode(x)
        return self.decode(torch.cat([self.below(x), x], 1))


class Block(nn.Module):
    """A blend of spatial and frequency attention, then a feed-forward network at two scales."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, hidden = heads, 4 * width
        self.norm = ChannelNorm(width)
        self.qkv, self.project = _conv(width, 9 * width), _conv(3 * width, width)
        self.frequency_query = conv(width, width, 1)
        self.blend = nn.Parameter(torch.empty(2, width, 1, 1).uniform_(-(0.5**0.5), 0.5**0.5))
        self.expand = nn.Sequential(ChannelNorm(width), _conv(width, hidden))
        self.first, self.second = (nn.ModuleList(_depthwise(hidden, k) for k in (3, 5)) for _ in range(2))
        self.contract = _conv(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = x + self.blend[0] * self._spatial(normed) + self.blend[1] * self._frequency(normed)
        hidden = self.expand(x)
        halves = zip(*(layer(hidden).relu().chunk(2, 1) for layer in self.first), strict=True)
        # Depthwise, then a sum of neighbours: a convolution with two channels a group, only faster.
        filtered = [layer(torch.cat(half, 1)) for layer, half in zip(self.second, halves, strict=True)]
        return x + self.contract(torch.cat([f[:, ::2] + f[:, 1::2] for f in filtered], 1).relu())

    def _spatial(self, x: Tensor) -> Tensor:
        # The authors hash tokens into buckets, but a bucket holds a whole window, so nothing changes.
        q, k, v = to_windows(self.qkv(x), 3 * self.heads, _WINDOW).chunk(3, 1)
        return self.project(
            from_windows(F.scaled_dot_product_attention(q, k, v, scale=1), _WINDOW, *x.shape[2:])
        )

    def _frequency(self, x: Tensor) -> Tensor:
        context, sharp = _self_affinity(x).softmax(-1), x  # (batch, channel, channel)
        for kernel, sigma in _BLURS:
            taps = torch.signal.windows.gaussian(kernel, std=sigma, device=x.device)
            weight = (taps.outer(taps) / taps.sum() ** 2).expand(x.shape[1], 1, -1, -1)
            blurred = F.conv2d(sharp, weight, padding=kernel // 2, groups=x.shape[1])
            context, sharp = context + _self_affinity(sharp - blurred), blurred
        return (self.frequency_query(x).flatten(2).mT.softmax(-1) @ context).mT.view_as(x)


class Mixer(nn.Module):
    """Residual steps of eight filters each, weighted by what the whole image looks like."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(nn.Linear(width, 16 * steps), nn.ReLU(), nn.Linear(16 * steps, 8 * steps))
        self.enter = _conv(width, width)
        self.steps = nn.ModuleList(MixerStep(width) for _ in range(steps))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.weigh(x.mean((2, 3))).unflatten(1, (-1, 8)).softmax(-1)
        x = self.enter(x).relu()
        for step, weight in zip(self.steps, weights.unbind(1), strict=True):
            x = x + step(x, weight)  # both terms are already rectified
        return x


class MixerStep(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

        def separable(kernel: int, dilation: int = 1) -> nn.Sequential:
            return nn.Sequential(_depthwise(width, kernel, dilation), _conv(width, width))

        self.filters = nn.ModuleList(
            [
                *(nn.Sequential(separable(kernel), nn.ReLU(), separable(kernel)) for kernel in (1, 3, 5, 7)),
                *(separable(kernel, 2) for kernel in (3, 5, 7)),
                nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            ]
        )
        self.join = _conv(8 * width, width)

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        outputs = [f(x) * w[:, None, None, None] for f, w in zip(self.filters, weights.T, strict=True)]
        return self.join(torch.cat(outputs, 1)).relu()


def _blocks(width: int, level: int) -> nn.Module:
    return nn.Sequential(*(Block(width, heads=2**level) for _ in range(_DEPTHS[level])))


def _conv(n_in: int, n_out: int, kernel: int = 1) -> nn.Conv2d:
    return conv(n_in, n_out, kernel, bias=False)


def _depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, 1, kernel // 2 * dilation, dilation, groups=width, bias=False)


def _self_affinity(band: Tensor) -> Tensor:
    pixels = band.flatten(2)
    return pixels.softmax(-1) @ pixels.mT
