"""Networks that score the points of k-space.

Each is called with the classifiers' features `(batch, labels, positions, channels)` and the mask so far
`(batch, side, side)`, and returns logits of the mask's shape.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from kweave.models.mamba import MambaBlock
from kweave.sampling.config import SamplerConfig


class HieraPolicy(nn.Module):
    """A Mamba branch over patches of the features, and a CNN branch that also sees the mask."""

    def __init__(self, config: SamplerConfig, side: int, n_labels: int) -> None:
        super().__init__()
        width, cnn = config.width, config.cnn_width
        n_tokens = (config.features[0] // config.patch[0]) * (2 * config.features[1] // config.patch[1])
        self.embed = nn.Conv2d(n_labels, width, config.patch, config.patch)
        self.position = nn.Parameter(0.02 * torch.randn(n_tokens, width))
        blocks = (MambaBlock(width, state=8, expansion=1.5) for _ in range(config.mamba_blocks))
        self.mamba = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.pool = nn.Linear(width, 1)
        self.map_side = side if config.decoder == "dense" else side // 8
        last = nn.Linear(config.hidden, self.map_side**2, bias=False)
        self.decoder = nn.Sequential(nn.Linear(width, config.hidden), nn.GELU(), last)
        self.preference = nn.Parameter(torch.zeros(side * side))
        convs = (nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise((n_labels + 1, cnn, cnn, cnn // 2)))
        self.cnn = nn.Sequential(*(layer for conv in convs for layer in (conv, nn.GELU())))
        self.fuse = nn.Conv2d(1 + cnn // 2, 1, 1)
        with torch.no_grad():  # The untrained logits are `preference`: uniform, unless it is set.
            last.weight.zero_()
            self.fuse.weight.zero_()[0, 0] = 1

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        size = mask.shape[1:]
        tokens = self.mamba(self.embed(features).flatten(2).mT + self.position)
        pooled = (self.pool(tokens).softmax(1) * tokens).sum(1)
        decoded = self.decoder(pooled).view(-1, 1, self.map_side, self.map_side)
        decoded = interpolate(decoded, size, mode="bilinear") + self.preference.view(size)
        local = torch.cat([interpolate(features, size, mode="bilinear"), mask[:, None]], 1)
        local = self.cnn(local.contiguous(memory_format=torch.channels_last))
        # Logits stay float32 under autocast: bfloat16 would leave most of them tied.
        with torch.autocast("cuda" if mask.is_cuda else "cpu", enabled=False):
            return self.fuse(torch.cat([decoded.float(), local.float()], 1))[:, 0]


class AssdmPolicy(nn.Module):
    """ASSDM's CNN, which scores columns."""

    def __init__(self, config: SamplerConfig, side: int, n_labels: int) -> None:
        super().__init__()
        widths = [n_labels, *(config.cnn_width << level for level in range(5))]
        layers: list[nn.Module] = []
        for level, (channels, width) in enumerate(pairwise(widths)):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.InstanceNorm2d(width), nn.ReLU()]
            layers += [nn.Dropout(0.2), *([nn.MaxPool2d(2)] if level else [])]
        n_features = widths[-1] * (config.features[0] // 16) * (2 * config.features[1] // 16)
        layers.append(nn.Flatten())
        for inputs, outputs in pairwise((n_features, config.hidden, config.hidden)):
            layers += [nn.Linear(inputs, outputs), nn.LeakyReLU()]
        self.network = nn.Sequential(*layers, nn.Linear(config.hidden, side))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.network(features).float()[:, None].expand(mask.shape)


class Loupe(nn.Module):
    """LOUPE: one learned mask for every slice."""

    def __init__(self, config: SamplerConfig, side: int, n_labels: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.empty(side * side).uniform_(0.01, 0.99).logit() / 5)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.logits.view(mask.shape[1:]).expand(mask.shape)

    def relaxed(self, n_samples: int) -> Tensor:
        """A random, differentiable mask `(side²,)` whose probabilities add up to `n_samples`."""
        p, share = torch.sigmoid(5 * self.logits), n_samples / len(self.logits)
        mean = p.mean()
        p = torch.where(mean >= share, p * share / mean, 1 - (1 - p) * (1 - share) / (1 - mean))
        return torch.sigmoid(12 * (p - torch.rand_like(p)))


POLICIES = {"hierasample": HieraPolicy, "assdm": AssdmPolicy, "loupe": Loupe}
