"""What the rivals share. Features are `(batch, channel, h, w)`, stored channels-last for speed."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kweave.errors import KweaveError
from kweave.models.consistency import SenseConsistency


@dataclass(frozen=True)
class Sizes:
    """A config whose every field is a count."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise KweaveError(f"{name} cannot be {value}; give 1 or more")

    def require_multiple(self, name: str, factor: int) -> None:
        if getattr(self, name) % factor:
            raise KweaveError(f"{name} cannot be {getattr(self, name)}; give a multiple of {factor}")


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def conv(n_in: int, n_out: int, kernel: int = 3, bias: bool = True) -> nn.Conv2d:
    """A convolution that keeps the size."""
    return nn.Conv2d(n_in, n_out, kernel, padding=kernel // 2, bias=bias)


def hard_consistency() -> SenseConsistency:
    """A unit gradient step. With one coil, that is exactly putting the measured samples back."""
    return SenseConsistency(1).requires_grad_(False)


def pad_to(x: Tensor, multiple: int, least: int = 1) -> Tensor:
    """Zero-pad the bottom and right until each side is a `multiple`, and at `least` that long."""
    rows, columns = (max(side + -side % multiple, least) - side for side in x.shape[-2:])
    padded = F.pad(x, (0, columns, 0, rows)) if rows or columns else x
    return padded.contiguous(memory_format=torch.channels_last)


def run_padded(network: Callable[[Tensor], Tensor], x: Tensor, multiple: int = 1, least: int = 1) -> Tensor:
    """Run a network that needs certain sizes on an image of any size."""
    return network(pad_to(x, multiple, least))[..., : x.shape[-2], : x.shape[-1]]


def to_windows(x: Tensor, heads: int, window: int) -> Tensor:
    """Features to `(batch * windows, heads, window², channel / heads)`."""
    pixels = pad_to(x, window).unflatten(3, (-1, window)).unflatten(2, (-1, window)).unflatten(1, (heads, -1))
    return pixels.permute(0, 3, 5, 1, 4, 6, 2).flatten(4, 5).flatten(0, 2)


def from_windows(windows: Tensor, window: int, height: int, width: int) -> Tensor:
    """The inverse of `to_windows`."""
    grid = (-1, -(-height // window), -(-width // window))
    pixels = windows.unflatten(2, (window, window)).unflatten(0, grid).permute(0, 1, 4, 2, 5, 3, 6)
    return pixels.flatten(5).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)[..., :height, :width]
