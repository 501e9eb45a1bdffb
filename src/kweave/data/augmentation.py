"""Random changes of pose and contrast that leave a diagnosis as it is."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from kweave.errors import KweaveError
from kweave.physics.fft import fftc, ifftc


@dataclass
class Augmentation:
    """The largest change of each kind. The paper uses none."""

    flip: bool = False
    """Mirror left and right."""
    rotation: float = 0.0
    """Degrees."""
    zoom: float = 0.0
    """The log of the scale. Each axis varies by a further half of this."""
    shift: float = 0.0
    """A share of the field of view."""
    gamma: float = 0.0
    """The log of the power that magnitudes are raised to."""
    shading: float = 0.0
    """The log of the gain at the edge of a ramp across the image."""

    def __post_init__(self) -> None:
        if not all(
            0 <= x <= 1 for x in (self.rotation / 180, self.zoom, self.shift, self.gamma, self.shading)
        ):
            raise KweaveError("the augmentation is out of range; give 0 to 180 degrees, and else 0 to 1")

    def __bool__(self) -> bool:
        return self != Augmentation()

    def __call__(self, kspace: Tensor) -> Tensor:
        """Change each slice of complex `(batch, H, W)`."""
        if not self:
            return kspace
        (batch, height, width), device = kspace.shape, kspace.device
        angle, zoom, zoom_x, zoom_y, shift_x, shift_y, gamma, ramp_x, ramp_y, flip = (
            2 * torch.rand(10, batch, 1, 1, device=device) - 1
        )
        y = ((2 * torch.arange(height, device=device) + 1) / height - 1)[:, None]
        x = (2 * torch.arange(width, device=device) + 1) / width - 1
        gain = (self.shading * ramp_x * x).exp() * (self.shading * ramp_y * y).exp()
        x = x * (self.zoom * (zoom + zoom_x / 2)).exp() * (flip.sign() if self.flip else 1)
        y = y * (self.zoom * (zoom + zoom_y / 2)).exp()
        cos, sin = (angle * self.rotation).deg2rad().cos(), (angle * self.rotation).deg2rad().sin()
        source_x, source_y = (
            cos * x + 2 * self.shift * shift_x - sin * y,
            sin * x + 2 * self.shift * shift_y + cos * y,
        )
        channels = torch.view_as_real(ifftc(kspace)).permute(0, 3, 1, 2)
        real, imaginary = grid_sample(
            channels, torch.stack([source_x, source_y], -1), align_corners=False
        ).unbind(1)
        power = (real**2 + imaginary**2).clamp_min(1e-12)
        gain = gain * (power.log() * (self.gamma * gamma).expm1() / 2).exp()
        return fftc(torch.complex(real * gain, imaginary * gain))
