"""A compact HiFi-MambaV2 for real raw data: any coil count, size and Cartesian mask."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.models.consistency import from_channels, to_channels
from kweave.models.hifi.blocks import channels_first, channels_last
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.moe import balance_loss
from kweave.models.hifi.unit import Unit
from kweave.models.map_based import MapBased, noise_level, wiener
from kweave.physics.coverage import line_axis
from kweave.physics.encoding import Encoding

_PATCH = 8  # pixels along each side of a unit's token
HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class CompactConfig:
    """Sizes of `CompactHiFi`."""

    groups: int = 6
    unit_every: int = 2
    """Every this many groups, one has a HiFi-MambaV2 unit."""
    fine_width: int = 32
    """Channels at half resolution."""
    width: int = 48
    """Channels at a quarter and an eighth of the resolution."""
    state: int = 8
    solver_steps: int = 4
    """Conjugate-gradient steps of each data consistency, with more than one coil."""


class CompactHiFi(MapBased):
    """HiFi-MambaV2's units on 8x8 patches, between convolutions that keep the fine detail.

    As in the paper, features pass from group to group, with data consistency after each. Unlike there, the
    image passes too, and data consistency is a least-squares solve with ESPIRiT maps.
    """

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.config = config
        self.groups = nn.ModuleList(
            Group(config, index % config.unit_every == 0) for index in range(config.groups)
        )
        # The log of each solve's trust in the network, as an offset and a slope on the log noise level.
        self.trust_offset = nn.Parameter(torch.full((config.groups + 1,), -2.5))
        self.trust_slope = nn.Parameter(torch.full((config.groups + 1,), 0.7))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        mask = encoding.mask
        if all(line_axis(taken[0]) == 0 for taken in mask.cpu().numpy()):
            # Turned, so that the network only ever meets aliasing along its rows.
            return self.estimate(Encoding(mask.mT, encoding.maps.mT), kspace.mT).mT
        zero_filled = encoding.adjoint(kspace)
        noise = noise_level(kspace, mask)
        trust = torch.exp(self.trust_offset + self.trust_slope * torch.log(noise / 0.01)[..., None])
        steps = 1 if kspace.shape[1] == 1 else self.config.solver_steps
        fast = HAS_BFLOAT16 and kspace.is_cpu and not torch.is_grad_enabled()

        prior, features = zero_filled, None
        for index, group in enumerate(self.groups):
            image = encoding.fit(prior, zero_filled, trust[..., index], steps)
            with torch.autocast("cpu", torch.bfloat16) if fast else nullcontext():
                update, features = group(image, image - prior, noise, features)
            prior = image + update
        image = encoding.fit(prior, zero_filled, trust[..., -1], steps)
        return image if self.training else _converged_if_clean(encoding, kspace, zero_filled, image)

    def auxiliary_loss(self) -> Tensor | float:
        return balance_loss(self)


def _converged_if_clean(encoding: Encoding, kspace: Tensor, zero_filled: Tensor, image: Tensor) -> Tensor:
    """Finish the solve where the coils determine the image far better than the network's few steps did."""
    if kspace.shape[1] == 1:
        return image
    probe = encoding.fit(image, zero_filled, 1e-4, steps=4)
    clean = encoding.noise_variance(probe, kspace) < encoding.misfit(image, kspace)
    return torch.where(clean, wiener(encoding, kspace, image, steps=50), image) if clean.any() else image


class Group(nn.Module):
    """One step of the unrolled network: down to a quarter of the resolution, and up again."""

    def __init__(self, config: CompactConfig, has_unit: bool) -> None:
        super().__init__()
        fine, width = config.fine_width, config.width
        self.embed = nn.Conv2d(5, fine, 4, stride=2, padding=1, bias=False)
        self.fine_in, self.fine_out = Residual(fine), nn.Conv2d(fine, fine, 3, padding=1, bias=False)
        self.down = nn.Conv2d(fine, width, 2, stride=2, bias=False)
        context = UnitConfig(width=width, state=config.state, crm_expansion=2, dropout=0.0)
        self.middle = nn.Sequential(
            Residual(width), Coarse(width, Unit(context) if has_unit else None), Residual(width)
        )
        self.up = nn.ConvTranspose2d(width, fine, 2, stride=2, bias=False)
        self.unembed = nn.Conv2d(fine, 2 * 2 * 2, 1, bias=False)
        nn.init.zeros_(self.unembed.weight)  # training starts from plain SENSE

    def forward(
        self, image: Tensor, correction: Tensor, noise: Tensor, carried: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return a change to complex `image` `(batch, 1, H, W)`, and features for the next group.

        `correction` is what data consistency last changed, which shows where the network was wrong.
        """
        height, width = image.shape[-2:]
        inputs = torch.cat(
            [to_channels(image), 4 * to_channels(correction), 4 * noise.expand(image.shape)], 1
        )
        inputs = F.pad(4 * inputs, (0, -width % _PATCH, 0, -height % _PATCH))
        fine = self.embed(inputs.contiguous(memory_format=torch.channels_last))
        fine = self.fine_in(fine if carried is None else fine + carried)
        fine = fine + self.up(self.middle(self.down(fine)))
        fine = fine + self.fine_out(fine.relu())
        update = F.pixel_shuffle(self.unembed(fine), 2)[..., :height, :width]
        return from_channels(update / 16), fine / 2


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
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)
