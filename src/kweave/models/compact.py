"""A compact HiFi-MambaV2 for real raw data: any coil count, size and Cartesian mask."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.kernels.layers import conv3x3
from kweave.models.consistency import from_channels, replace_measured, to_channels
from kweave.models.hifi.blocks import channels_first, channels_last
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.moe import balance_loss
from kweave.models.hifi.unit import Unit
from kweave.models.map_based import MapBased, noise_level, wiener
from kweave.physics.coverage import line_axis
from kweave.physics.encoding import Encoding
from kweave.physics.fft import rss

_PATCH = 8  # pixels along each side of a unit's token
_DOUBT_RANGE = 5.0  # the most that the log of a pixel's variance departs from 0
_MIRRORED_AXES = ((), (-2, -1), (-2,), (-1,))
HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

Features = tuple[Tensor | None, Tensor | None]
"""What one group hands the next, at full and at half resolution."""


@dataclass(frozen=True)
class CompactConfig:
    """Sizes and switches of `CompactHiFi`."""

    groups: int = 6
    unit_every: int = 2
    """Every this many groups, one has a HiFi-MambaV2 unit. With 0, none has."""
    full_width: int = 0
    """Channels at full resolution. With 0 there is no such level."""
    fine_width: int = 32
    """Channels at half resolution."""
    width: int = 48
    """Channels at a quarter and an eighth of the resolution."""
    state: int = 8
    solver_steps: int = 4
    """Conjugate-gradient steps of each data consistency."""
    local_trust: bool = False
    """Each group also says how sure it is of each pixel, and takes a second set of coil maps."""
    real: bool = False
    """Take every image to be real, as those of the `paper` protocol are."""
    views: int = 1
    """Outside training, average the results of this many mirrored views, from 1 to 4."""

    def __post_init__(self) -> None:
        if not 1 <= self.views <= len(_MIRRORED_AXES):
            raise KweaveError(f"views cannot be {self.views}; give 1 to {len(_MIRRORED_AXES)}")


class CompactHiFi(MapBased):
    """Small multi-scale networks, with or without HiFi-MambaV2's units, between least-squares solves.

    As in the paper, features pass from group to group, with data consistency after each. Unlike there, the
    image passes too, and data consistency is a solve with ESPIRiT maps.
    """

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.config, self.n_sets = config, 1 + config.local_trust
        self.groups = nn.ModuleList(
            Group(config, config.unit_every > 0 and index % config.unit_every == 0)
            for index in range(config.groups)
        )
        # The log of each solve's trust in the network, as an offset and a slope on the log noise level.
        self.trust_offset = nn.Parameter(torch.full((config.groups + 1,), -2.5))
        self.trust_slope = nn.Parameter(torch.full((config.groups + 1,), 0.7))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        if self.config.real and kspace.shape[1] == 1:
            image = self.estimate(Encoding(mask, torch.ones_like(kspace)), kspace)
            return replace_measured(image, kspace, mask)
        return super().solve(kspace, mask, maps, calibration)

    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        mask, config = encoding.mask, self.config
        if all(line_axis(taken[0]) == 0 for taken in mask.cpu().numpy()):
            # Turned, so that the network only ever meets aliasing along its rows.
            return self.estimate(Encoding(mask.mT, encoding.maps.mT), kspace.mT).mT
        zero_filled = encoding.adjoint(kspace)
        noise = noise_level(kspace, mask)
        trust = torch.exp(self.trust_offset + self.trust_slope * torch.log(noise / 0.01)[..., None])
        second_set = rss(encoding.maps[:, 1:]) if zero_filled.shape[1] > 1 else None

        def solved(prior: Tensor, variance: Tensor | None, index: int) -> Tensor:
            steps = 1 if kspace.shape[1] == 1 and variance is None else config.solver_steps
            return encoding.fit(prior, zero_filled, trust[..., index], steps, variance)

        def unrolled(axes: tuple[int, ...]) -> Tensor:
            prior, variance, features = zero_filled, None, (None, None)
            for index, group in enumerate(self.groups):
                image = solved(prior, variance, index)
                inputs = _inputs(image, prior, noise, second_set, config.local_trust)
                outputs, features = group(inputs.flip(axes) if axes else inputs, features)
                prior, variance = _prior(
                    image, (outputs.flip(axes) if axes else outputs).float(), config.real
                )
            return solved(prior, variance, -1)

        views = _MIRRORED_AXES[: 1 if self.training else config.views]
        image = torch.stack([unrolled(axes) for axes in views]).mean(0)
        return image if self.training else _converged_if_clean(encoding, kspace, zero_filled, image)

    def auxiliary_loss(self) -> Tensor | float:
        return balance_loss(self)


def _inputs(image: Tensor, prior: Tensor, noise: Tensor, second_set: Tensor | None, both: bool) -> Tensor:
    """A group's channels. What data consistency last changed shows where the network was wrong."""
    first = image[:, :1]
    channels = [to_channels(first), 4 * to_channels(first - prior[:, :1]), 4 * noise.expand(first.shape)]
    if second_set is not None:
        channels += [4 * to_channels(image[:, 1:]), second_set / 4]
    elif both:
        channels.append(noise.new_zeros(len(first), 3, *first.shape[2:]))
    return 4 * torch.cat(channels, 1)


def _prior(image: Tensor, outputs: Tensor, real: bool) -> tuple[Tensor, Tensor | None]:
    """What a group expects of the image, and the variance of that if it gives one."""
    change, *others = outputs.split(2, 1)
    prior = image[:, :1] + from_channels(change) / 16
    if not others:
        return prior.real + 0j if real else prior, None
    doubt = torch.exp(_DOUBT_RANGE * torch.tanh(torch.cat(others, 1)[:, : 1 + image.shape[1]] / _DOUBT_RANGE))
    if real:
        return prior.real + 0j, doubt[:, :1] + 0j
    variance = from_channels(doubt[:, :2])
    if image.shape[1] == 1:
        return prior, variance
    # The second set has an arbitrary phase, so its image is only scaled, and its two parts are alike.
    kept = torch.sigmoid(others[1][:, 1:] + 1) * image[:, 1:]
    return torch.cat([prior, kept], 1), torch.cat([variance, doubt[:, 2:] * (0.3 + 0.3j)], 1)


def _converged_if_clean(encoding: Encoding, kspace: Tensor, zero_filled: Tensor, image: Tensor) -> Tensor:
    """Finish the solve where the coils determine the image far better than the network's few steps did."""
    if kspace.shape[1] == 1:
        return image
    probe = encoding.fit(image, zero_filled, 1e-4, steps=4)
    clean = encoding.noise_variance(probe, kspace) < encoding.misfit(image, kspace)
    return torch.where(clean, wiener(encoding, kspace, image, steps=50), image) if clean.any() else image


class Group(nn.Module):
    """One step of the unrolled network: down to an eighth of the resolution, and up again."""

    def __init__(self, config: CompactConfig, has_unit: bool) -> None:
        super().__init__()
        fine, width = config.fine_width, config.width
        n_inputs, n_outputs = (8, 6) if config.local_trust else (5, 2)
        self.embed = nn.Conv2d(n_inputs, fine, 4, stride=2, padding=1, bias=False)
        self.fine_in, self.fine_out = Residual(fine), Convolution(fine)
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
        """From `(batch, channel, H, W)` to the same with other channels, and features for the next group."""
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
        fine = self.fine_out(fine, rectify=True, skip=fine)
        outputs = F.pixel_shuffle(self.unembed(fine), 2)
        if self.full:
            full = full + F.pixel_shuffle(self.full.up(fine), 2)
            full = self.full.after(full, rectify=True, skip=full)
            outputs, full = outputs + self.full.unembed(full), full / 2
        return outputs[..., :height, :width].contiguous(), (full, fine / 2)


def _plus(features: Tensor, carried: Tensor | None) -> Tensor:
    return features if carried is None else features + carried


class FullLevel(nn.Module):
    """A group's layers at full resolution. They start silent, so a trained network can grow them."""

    def __init__(self, n_inputs: int, width: int, fine: int, n_outputs: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(n_inputs, width, 3, padding=1, bias=False)
        self.before, self.after = Residual(width), Convolution(width)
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
        self.first, self.second = Convolution(width), Convolution(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), rectify=True, skip=x)


class Convolution(nn.Conv2d):
    """A 3x3 convolution, fused with the ReLU before it and the skip after it."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor, rectify: bool = False, skip: Tensor | None = None) -> Tensor:
        skip = None if skip is None else skip.movedim(1, -1)
        return conv3x3(x.movedim(1, -1), self.weight, rectify, skip).movedim(-1, 1)
