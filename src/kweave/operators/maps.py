"""Coil sensitivity maps from the ACS."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kweave.errors import KweaveError
from kweave.operators.acs import ACS_SIDE, Acs
from kweave.physics.coils import eigenvectors, normalise_maps, principal_components
from kweave.physics.coverage import is_enough_acs
from kweave.physics.fft import largest_part, rss

_EIGEN_GRID_SIDE = 64


def lowres_maps(acs: Acs, acs_side: int = ACS_SIDE) -> Tensor:
    """Low-resolution coil images over their root-sum-of-squares.

    They carry the image's own smooth phase, so the image that they encode is nearly real.

    Args:
        acs: of k-space `(batch, coil, H, W)`.
        acs_side: the most samples to use along a side.

    Returns:
        Maps `(batch, coil, H, W)`.
    """
    maps = normalise_maps(acs.coil_images(acs_side))
    return torch.where(maps.ne(0).any(1, keepdim=True), maps, maps.shape[1] ** -0.5)


def espirit(
    acs: Acs,
    sets: int = 2,
    *,
    acs_side: int = ACS_SIDE,
    kernel_side: int = 6,
    threshold: float = 0.0045,
    crop: float = 0.0,
    second_set: tuple[float, float] = (0.6, 0.95),
) -> Tensor:
    """ESPIRiT maps: at each pixel, the leading eigenvectors of the projection onto the ACS's patches.

    The first set has a root-sum-of-squares of 1 and the image's smooth phase. With one coil, or too little
    ACS, it is `lowres_maps`. The second is zero except where one set cannot explain the ACS, as under
    fold-over; it is left out if it is zero everywhere.

    Args:
        acs: of k-space `(batch, coil, H, W)`.
        sets: at most this many, 1 or 2.
        acs_side: the most samples to use along a side.
        kernel_side: of a patch. It shrinks to about a third of a narrow ACS.
        threshold: singular values below this share of the largest, or near the noise, are dropped.
        crop: the maps are zero where the first eigenvalue is below this, from 0 to 1.
        second_set: the second set fades in between these ratios of its eigenvalue to the first's.

    Returns:
        Maps `(batch, set, coil, H, W)`.

    References:
        Uecker et al. 2014, "ESPIRiT: an eigenvalue approach to autocalibrating parallel MRI".
    """
    if sets not in (1, 2) or min(acs_side, kernel_side) < 2:
        raise KweaveError("ESPIRiT takes 1 or 2 sets, and sides of 2 or more; correct the value")
    maps = []
    for block, region, lowres in zip(
        acs.blocks(acs_side), acs.regions, lowres_maps(acs, acs_side), strict=True
    ):
        if len(block) == 1 or not is_enough_acs(region, lowres.shape[1:]) or not block.any():
            maps.append(lowres[None])
            continue
        block = block * largest_part(block).reciprocal()
        with torch.autocast(block.device.type, enabled=False):
            operators = _pixel_operators(block, kernel_side, threshold, lowres.shape[1:])
            # Two sets for two coils would constrain nothing.
            fade = second_set if sets > 1 and len(block) > 2 else None
            maps.append(_eigenmaps(operators, principal_components(block.detach()), lowres, crop, fade))
    return pad_sequence(maps, batch_first=True)


def aligned(maps: Tensor, reference: Tensor) -> Tensor:
    """Turn each pixel's vector of coils so that its inner product with the reference is positive."""
    phase = (maps.conj() * reference).sum(-3, keepdim=True).sgn()
    return maps * torch.where(phase == 0, 1, phase)


def _eigenmaps(
    operators: Tensor, components: Tensor, lowres: Tensor, crop: float, fade: tuple[float, float] | None
) -> Tensor:
    """Maps `(set, coil, H, W)`: eigenvectors on the coarse grid, interpolated to that of `lowres`."""
    size = lowres.shape[1:]
    first, value = _power_iteration(operators, _resampled(lowres, operators.shape[2:]))
    # The strongest virtual coil gives them a phase that is smooth enough to interpolate.
    smooth = aligned(first, components[:, 0, None, None])
    maps = [aligned(normalise_maps(_resampled(smooth, size)), lowres)]
    if fade:
        second, lesser = _power_iteration(operators, components[:, 1, None, None], first)
        second = second * ((lesser / value.clamp_min(1e-6) - fade[0]) / (fade[1] - fade[0])).clamp(0, 1)
        if second.any():
            strongest = principal_components(second.detach())[:, 0, None, None]
            second = _resampled(aligned(second, strongest), size)
            # Interpolation tilts it towards the first, which would raise the operator's norm above 1.
            maps.append(second - maps[0] * (maps[0].conj() * second).sum(0))
    return (
        torch.stack(maps) * (_resampled(value[None] + 0j, size).real >= crop) if crop else torch.stack(maps)
    )


def _power_iteration(
    operator: Tensor, vectors: Tensor, excluded: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each pixel's leading eigenvector at right angles to `excluded`, and its eigenvalue."""
    for _ in range(8):
        product = (operator * vectors).sum(1)
        if excluded is not None:
            product = product - excluded * (excluded.conj() * product).sum(0)
        vectors = normalise_maps(product)
    return vectors, rss(product)


def _pixel_operators(block: Tensor, kernel_side: int, threshold: float, size: torch.Size) -> Tensor:
    """The projection onto the span of the block's patches, at each coarse pixel: `(coil, coil, h, w)`."""
    n_coils, grid = len(block), [min(side, _EIGEN_GRID_SIDE) for side in size]
    height, width = (min(kernel_side, max(side // 3 + 1, 2 + (side > 3))) for side in block.shape[1:])
    patches = block.unfold(1, height, 1).unfold(2, width, 1).permute(0, 3, 4, 1, 2).flatten(0, 2).flatten(1)
    energies, basis = eigenvectors(patches @ patches.mH)
    # Keep what stands above both a share of the strongest component and the noise, which most of the rest is.
    noise = energies[-min(patches.shape) :].quantile(0.25)
    least = torch.maximum(threshold**2 * energies[-1], (8 * noise).clamp_max(0.02 * energies[-1]))
    basis = basis[:, energies >= least]
    projection = (basis @ basis.mH).reshape(n_coils, height, width, n_coils, height, width)

    def waves(kernel: int, side: int, points: int) -> Tensor:
        """(kernel * kernel, points): the phase of each pair of kernel taps at each coarse pixel."""
        position = ((torch.arange(points) + 0.5) * side / points - 0.5 - side // 2) / side
        lag = (torch.arange(kernel)[:, None] - torch.arange(kernel)).flatten()
        return (torch.exp(2j * math.pi * lag[:, None] * position) / kernel).to(block)

    pairs = projection.permute(0, 3, 1, 4, 2, 5).reshape(n_coils, n_coils, height**2, width**2)
    return waves(height, size[0], grid[0]).T @ (pairs @ waves(width, size[1], grid[1]))


def _resampled(images: Tensor, size: torch.Size) -> Tensor:
    """Bilinear resampling of complex `(n, H, W)`."""
    parts = (
        F.interpolate(part[None], tuple(size), mode="bilinear")[0] for part in (images.real, images.imag)
    )
    return torch.complex(*parts)
