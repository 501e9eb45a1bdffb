"""One cascade of the default network: a small multi-scale CNN."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.hifi.blocks import channels_first, channels_last
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.unit import Unit
from kweave.models.unrolled.config import UnrolledConfig

_PATCH = 8  # pixels along each side of the coarsest level's cell
HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

Features = tuple[Tensor | None, Tensor | None]
"""What one cascade hands the next, at full and at half resolution."""


class Cascade(nn.Module):
    """Down to an eighth of the resolution, and up again."""

    def __init__(self, config: UnrolledConfig, has_unit: bool) -> None:
        super().__init__()
        fine, width = config.fine_width, config.width
        n_inputs, n_outputs = (8, 6) if config.local_trust else (5, 2)
        self.embed = nn.Conv2d(n_inputs, fine, 4, stride=2, padding=1, bias=False)
        self.fine_in, self.fine_out = Residual(fine), _convolution(fine)
        self.down = nn.Conv2d(fine, width, 2, stride=2, bias=False)
        context = UnitConfig(width=width, state=config.state, crm_expansion=2, dropout=0.0)
        self.middle = nn.Sequential(
            Residual(width), Coarse(width, Unit(context) if has_unit else None), Residual(width)
        )
        self.up = nn.ConvTranspose2d(width, fine, 2, stride=2, bias=False)
        self.unembed = nn.Conv2d(fine, n_outputs * 2 * 2, 1, bias=False)
        nn.init.zeros_(self.unembed.weight)  # training starts from plain SENSE
        self.full = FullLevel(n_inputs, config.full_width, fine, n_outputs) if config.full_width else None

    def forward(self, inputs: Tensor, carried: Features) -> tuple[Tensor, Features]:
        """From `(batch, channel, H, W)` to the same with other channels, and features to carry on."""
        height, width = inputs.shape[-2:]
        inputs = F.pad(inputs, (0, -width % _PATCH, 0, -height % _PATCH))
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        full, fine = carried[0], _plus(self.embed(inputs), carried[1])
        if self.full:
            full = self.full.before(_plus(self.full.embed(inputs), full))
            fine = fine + self.full.down(full)
        fine = self.fine_in(fine)
        # Rounding the finest level too would move the result by over 0.02 dB.
        fast = HAS_BFLOAT16 and fine.is_cpu and not torch.is_grad_enabled()
        with torch.autocast("cpu", torch.bfloat16) if fast else nullcontext():
            fine = fine + self.up(self.middle(self.down(fine)))
        fine = self.fine_out(fine.relu()).add_(fine)
        outputs = F.pixel_shuffle(self.unembed(fine), 2)
        if self.full:
            full = _plus(F.pixel_shuffle(self.full.up(fine), 2), full)
            full = self.full.after(full.relu()).add_(full)
            outputs, full = outputs + self.full.unembed(full), full / 2
        return outputs[..., :height, :width].contiguous(), (full, fine / 2)


def _plus(features: Tensor, carried: Tensor | None) -> Tensor:
    return features if carried is None else features + carried


class FullLevel(nn.Module):
    """A cascade's layers at full resolution. They start silent, so a trained network can grow them."""

    def __init__(self, n_inputs: int, width: int, fine: int, n_outputs: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(n_inputs, width, 3, padding=1, bias=False)
        self.before, self.after = Residual(width), _convolution(width)
        self.down = nn.Conv2d(width, fine, 2, stride=2, bias=False)
        self.up = nn.Conv2d(fine, width * 2 * 2, 1, bias=False)
        self.unembed = nn.Conv2d(width, n_outputs, 1, bias=False)
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.unembed.weight)


class Coarse(nn.Module):
    """A residual branch on 8x8 patches, which sees far: a HiFi-MambaV2 unit, or else two convolutions."""

    def __init__(self, width: int, unit: Unit | None) -> None:
        super().__init__()
        self.down = nn.Conv2d(width, width, 2, stride=2, bias=False)
        self.body = unit or Residual(width)
        self.up = nn.ConvTranspose2d(width, width, 2, stride=2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        patches = self.down(x)
        if isinstance(self.body, Unit):
            return x + self.up(channels_first(self.body(channels_last(patches))))
        return x + self.up(self.body(patches))


class Residual(nn.Module):
    """Two 3x3 convolutions and a skip. With no biases, they treat dim and bright regions alike."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width), _convolution(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


def _convolution(width: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, padding=1, bias=False)
