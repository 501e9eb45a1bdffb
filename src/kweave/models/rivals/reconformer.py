"""ReconFormer (Guo et al. 2023): recurrent window attention at three scales, with shared weights."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.models.base import Reconstructor
from kweave.models.consistency import from_channels, to_channels
from kweave.models.rivals.parts import (
    ChannelNorm,
    Sizes,
    conv,
    from_windows,
    hard_consistency,
    pad_to,
    to_windows,
)
from kweave.problem import Needs, Problem

History = tuple[Tensor, Tensor] | None
"""A layer's queries and keys from earlier iterations, whose product is its running logits."""


@dataclass(frozen=True)
class ReconFormerConfig(Sizes):
    iterations: int = 5
    width: int = 24
    """Of the finest unit. The others have twice and four times as many channels."""
    heads: int = 6
    window: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_multiple("heads", 3)
        self.require_multiple("width", self.heads)
        if self.iterations < 2:
            raise KweaveError("attention starts in the second iteration; give 2 iterations or more")


class State(NamedTuple):
    features: Tensor
    histories: list[History]


class ReconFormer(Reconstructor):
    """Each iteration runs the three units in series and merges their images."""

    needs = Needs(maps="lowres")

    def __init__(self, config: ReconFormerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.consistency = hard_consistency()
        coarse, middle = 4 * width, 2 * width
        halve, double = nn.Conv2d(coarse, coarse, 4, 2, 1), nn.ConvTranspose2d(coarse, coarse, 4, 2, 1)
        enlarge = nn.Sequential(nn.Upsample(scale_factor=1.5), conv(width, width))
        shrink = nn.Sequential(conv(width, width), nn.Upsample(scale_factor=1 / 1.5))
        self.units = nn.ModuleList(
            [
                Unit(coarse, 2, halve, double, config),
                Unit(middle, 1, conv(middle, middle), conv(middle, middle), config),
                Unit(width, 1, enlarge, shrink, config),
            ]
        )
        self.merge = nn.Sequential(
            conv(6, width), nn.ReLU(), conv(width, width), nn.ReLU(), conv(width, width), conv(width, 2)
        )

    def solve(self, problem: Problem) -> Tensor:
        data = self.consistency(problem)
        image, (height, width) = data.start, data.start.shape[-2:]
        states: list[State | None] = [None] * len(self.units)
        for _ in range(self.config.iterations):
            images = []
            for index, unit in enumerate(self.units):
                output, states[index] = unit(pad_to(to_channels(image), 2), states[index])
                image = data.step(from_channels(output[..., :height, :width]), 0)
                images.append(image)
            image = data.step(from_channels(self.merge(pad_to(to_channels(torch.cat(images, 1)), 1))), 0)
        return data.coil_images(image)


class Unit(nn.Module):
    """`state <- PReLU(encode(image) + transform(state))`, decoded to the next image."""

    def __init__(
        self, width: int, depth: int, enter: nn.Module, leave: nn.Module, config: ReconFormerConfig
    ) -> None:
        super().__init__()
        self.encode = nn.Sequential(conv(2, width), nn.ReLU(), enter)
        self.decode = nn.Sequential(leave, nn.ReLU(), conv(width, 2))
        self.first_norm, self.last_norm = ChannelNorm(width), ChannelNorm(width)
        self.layers = nn.ModuleList(Layer(width, index % 2 == 1, config) for index in range(2 * depth))
        self.stage_ends = nn.ModuleList(conv(width, width) for _ in range(2))
        self.activation = nn.PReLU()

    def forward(self, image: Tensor, state: State | None) -> tuple[Tensor, State]:
        features = self.encode(image)
        histories: list[History] = list(state.histories) if state else [None] * len(self.layers)
        if state:
            x = stage_input = self.first_norm(state.features)
            for index, layer in enumerate(self.layers):
                x, histories[index] = layer(x, histories[index])
                stage, remainder = divmod(index + 1, len(self.layers) // 2)
                if not remainder:
                    x = stage_input = stage_input + self.stage_ends[stage - 1](x)
            features = features + self.last_norm(x)
        features = self.activation(features)
        return self.decode(features), State(features, histories)


class Layer(nn.Module):
    """A Swin layer whose heads see three scales, and whose logits are a running mean over iterations."""

    offsets: Tensor

    def __init__(self, width: int, shifted: bool, config: ReconFormerConfig) -> None:
        super().__init__()
        self.heads, self.window = config.heads, config.window
        self.shift = config.window // 2 if shifted else 0
        pair = 2 * width // 3  # the queries and keys of one scale
        self.norm = ChannelNorm(width)
        self.scales = nn.ModuleList(
            [conv(width, pair, 1), _bottleneck(width, pair, 3, 4), _bottleneck(width, pair, 5, 8)]
        )
        self.value, self.project = conv(width, width, 1), conv(width, width, 1)
        self.mlp = nn.Sequential(
            ChannelNorm(width), conv(width, 2 * width, 1), nn.GELU(), conv(2 * width, width, 1)
        )
        self.memory = nn.Parameter(torch.tensor(0.25))
        span = 2 * config.window - 1
        self.position_bias = nn.Parameter(0.02 * torch.randn(config.heads, span**2))
        places = (torch.arange(config.window)[:, None] * span + torch.arange(config.window)).flatten()
        self.register_buffer("offsets", places[:, None] - places + span**2 // 2, persistent=False)

    def forward(self, x: Tensor, history: History) -> tuple[Tensor, History]:
        normed = self.norm(x)
        queries, keys = zip(*(scale(normed).chunk(2, 1) for scale in self.scales), strict=True)
        # Shifted windows wrap around the edge unmasked: an image made by an FFT is periodic.
        q, k, v = (
            to_windows(torch.cat(parts, 1).roll((-self.shift, -self.shift), (2, 3)), self.heads, self.window)
            for parts in (queries, keys, [self.value(normed)])
        )
        depth = v.shape[-1]
        if history:
            # Side by side, old and new give the weighted sum of their logits, which need not be stored.
            q = torch.cat([self.memory * history[0], (1 - self.memory) * q], -1)
            k = torch.cat([history[1], k], -1)
        bias = self.position_bias[None, :, self.offsets]
        padded = F.pad(v, (0, q.shape[-1] - depth))  # the fused kernels need one depth throughout
        mixed = F.scaled_dot_product_attention(q, k, padded, bias, scale=depth**-0.5)[..., :depth]
        x = x + self.project(from_windows(mixed, self.window, *x.shape[2:]).roll((self.shift,) * 2, (2, 3)))
        return x + self.mlp(x), (q, k)


def _bottleneck(n_in: int, n_out: int, kernel: int, reduction: int) -> nn.Sequential:
    narrow, activation = max(n_out // reduction, 1), nn.LeakyReLU(0.2)
    return nn.Sequential(
        conv(n_in, narrow, kernel),
        activation,
        conv(narrow, narrow, 1),
        activation,
        conv(narrow, n_out, kernel),
    )
