"""The small parts of a unit. Features are channels-last, `(batch, h, w, channel)`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.kernels.layers import gelu
from kweave.models.hifi.layers import Depthwise, NormGelu, Pointwise


def channels_first(x: Tensor) -> Tensor:
    """A `(batch, channel, h, w)` view, for torch's convolutions."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    """The inverse of `channels_first`."""
    return x.permute(0, 2, 3, 1)


class LSGP(nn.Module):
    """Lightweight SE-guided global context path (Eq. 7)."""

    def __init__(self, width: int, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.squeeze = Pointwise(width, max(width // 8, 1), bias=False)
        self.excite = Pointwise(max(width // 8, 1), width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.excite(self.squeeze(x.mean((1, 2), keepdim=True)).relu()).sigmoid()
        return x * (gate + 1 if self.residual else gate)


class CRM(nn.Module):
    """Condition refinement module: a residual, inverted bottleneck."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        hidden = width * expansion
        self.expand = Pointwise(width, hidden, bias=False)
        self.norm1 = NormGelu(hidden)
        self.depthwise = Depthwise(hidden, bias=False)
        self.norm2 = NormGelu(hidden)
        self.project = Pointwise(hidden, width, bias=False)
        nn.init.trunc_normal_(self.depthwise.weight, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm2(self.depthwise(self.norm1(self.expand(x))))
        return x + gelu(self.project(hidden))


class DFSA(nn.Module):
    """Dual-frequency self-attention: a gate for each channel (V2), or for each pixel and channel (v1)."""

    def __init__(self, width: int, pooled: bool) -> None:
        super().__init__()
        self.pooled = pooled
        self.mix = nn.Conv2d(width, width, 1)
        self.depthwise = Depthwise(width)

    def forward(self, x: Tensor) -> Tensor:
        query = channels_first(x.mean((1, 2), keepdim=True) if self.pooled else x)
        return x * self.depthwise(gelu(channels_last(self.mix(query)))).sigmoid()


def sflap_low(x: Tensor) -> Tensor:
    """SF-Lap's low band (Eq. 3): a binomial blur, halved and enlarged again. The high band is the rest."""
    height, width, channels = x.shape[1:]
    taps = x.new_tensor([1, 4, 6, 4, 1]) / 16
    # Reflection needs three pixels.
    low = F.pad(channels_first(x), (2, 2, 2, 2), mode="reflect" if min(height, width) > 2 else "replicate")
    low = F.conv2d(low, taps.expand(channels, 1, 1, 5), stride=(1, 2), groups=channels)
    low = F.conv2d(low, taps[:, None].expand(channels, 1, 5, 1), stride=(2, 1), groups=channels)
    return channels_last(F.interpolate(low, (height, width), mode="bilinear"))


def haar_low(x: Tensor) -> Tensor:
    """v1's low band: the orthonormal Haar LL band, which is twice the block mean, enlarged again."""
    low = 2 * F.avg_pool2d(channels_first(x), 2, ceil_mode=True)
    return channels_last(F.interpolate(low, x.shape[1:3], mode="bilinear"))


def drop_path(x: Tensor, rate: float) -> Tensor:
    """Drop whole samples of a residual branch."""
    if rate == 0:
        return x
    kept = torch.rand(len(x), 1, 1, 1, device=x.device) >= rate  # `bernoulli` would recompile for each rate
    return x * (kept / (1 - rate)).to(x.dtype)
