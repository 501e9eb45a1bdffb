"""Receive coils: sensitivity maps from the fully sampled centre of k-space, whitening and compression."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kweave.physics.coverage import calibration_region
from kweave.physics.fft import rss

# Sensitivities are smooth: samples beyond this many add time and anatomy, not accuracy.
_CALIBRATION_SIDE = 32
SMALLEST_CENTRE = 3  # lines; fewer say nothing of coils or phase
_KERNEL_SIDE = 6
_EIGEN_GRID_SIDE = 64


def normalise_maps(maps: Tensor) -> Tensor:
    """Scale `(..., coil, H, W)` to a root-sum-of-squares of 1, leaving zeros as they are."""
    norm = rss(maps).unsqueeze(-3)
    return maps * torch.where(norm > 0, norm, 1).reciprocal()


@torch.no_grad()
def lowres_maps(kspace: Tensor, mask: Tensor, calibration: Tensor | None = None) -> Tensor:
    """Low-resolution coil images over their root-sum-of-squares, `(batch, coil, H, W)`.

    They carry the image's own smooth phase, so the image that they encode is nearly real.
    """
    return torch.stack([_lowres(*source) for source in _sources(kspace, mask, calibration)])


@torch.no_grad()
def espirit_maps(kspace: Tensor, mask: Tensor, calibration: Tensor | None = None) -> Tensor:
    """ESPIRiT maps `(batch, coil, H, W)` (Uecker et al. 2014), with the smooth phase of the image.

    They are not cropped to the anatomy. With one coil, or a centre too small to calibrate on, they are
    the low-resolution maps.
    """
    maps = []
    for samples, rows, columns in _sources(kspace, mask, calibration):
        centre, estimate = samples[:, rows, columns], _lowres(samples, rows, columns)
        if len(centre) > 1 and min(centre.shape[1:]) >= SMALLEST_CENTRE and centre.any():
            with torch.autocast(kspace.device.type, enabled=False):
                estimate = _leading_eigenvectors(centre / centre.abs().max(), estimate)
        maps.append(estimate)
    # A separate reference scan has a phase of its own.
    return rephased_maps(torch.stack(maps), kspace, mask) if calibration is not None else torch.stack(maps)


@torch.no_grad()
def rephased_maps(maps: Tensor, kspace: Tensor, mask: Tensor) -> Tensor:
    """Any maps, normalised and given the smooth phase of this scan's image.

    A scan with no centre of its own shows only an aliased phase, so there the maps keep theirs.
    """
    rephased = []
    for own, (samples, rows, columns) in zip(
        normalise_maps(maps).expand_as(kspace), _sources(kspace, mask, None), strict=True
    ):
        has_centre = min(samples[:, rows, columns].shape[1:]) >= SMALLEST_CENTRE
        rephased.append(_align_phase(own, _lowres(samples, rows, columns)) if has_centre else own)
    return torch.stack(rephased)


@torch.no_grad()
def compression(kspace: Tensor, mask: Tensor, calibration: Tensor | None = None) -> Tensor:
    """Unitary `(batch, virtual coil, coil)` matrices, with the strongest virtual coil first."""
    centres = (
        samples[:, rows, columns] if rows.stop > rows.start else samples
        for samples, rows, columns in _sources(kspace, mask, calibration)
    )
    return torch.stack([_principal_components(centre).mH for centre in centres])


def whitening(noise: Tensor) -> Tensor:
    """The `(coil, coil)` matrix that makes the noise of `(coil, sample)` equal and uncorrelated."""
    noise = noise.to(torch.complex128)
    variances, vectors = torch.linalg.eigh(noise @ noise.mH)
    # A dead or duplicated channel has no noise, and must not be amplified without bound.
    gains = (variances / variances.mean()).clamp_min(1e-2).rsqrt()
    return ((vectors * gains) @ vectors.mH).to(torch.complex64)


def mix_coils(matrix: Tensor | None, data: Tensor) -> Tensor:
    """Apply `(..., new coil, coil)` to `(..., coil, H, W)`. None leaves the coils as they are."""
    return data if matrix is None else (matrix @ data.flatten(-2)).unflatten(-1, data.shape[-2:])


def _sources(kspace: Tensor, mask: Tensor, calibration: Tensor | None) -> list[tuple[Tensor, slice, slice]]:
    """For each sample: the k-space to calibrate on, and the rows and columns of its centre."""
    if calibration is not None:
        kspace, mask = calibration, (calibration != 0).any(1, keepdim=True)
    sources = []
    for samples, taken in zip(
        kspace, mask.expand(len(kspace), 1, *kspace.shape[2:]).cpu().numpy(), strict=True
    ):
        rows, columns = (
            slice(
                max(run.start, size // 2 - _CALIBRATION_SIDE // 2),
                min(run.stop, size // 2 + _CALIBRATION_SIDE // 2),
            )
            for run, size in zip(calibration_region(taken[0]), taken.shape[1:], strict=True)
        )
        sources.append((samples, rows, columns))
    return sources


def _lowres(samples: Tensor, rows: slice, columns: slice) -> Tensor:
    """Low-resolution maps of one `(coil, H, W)`. With no centre, whatever lies near DC stands in."""

    def tapered_transform(run: slice, size: int) -> tuple[slice, Tensor]:
        """The few lines that count, and their columns of the inverse DFT: far less work than an FFT."""
        reach = min(size // 2 - run.start, run.stop - size // 2) + 1 if run.stop > run.start else 8
        lines = slice(max(size // 2 - reach + 1, 0), size // 2 + reach)
        position = torch.arange(size, device=samples.device) - size // 2
        angle = position[:, None] * position[lines] % size * (2 * math.pi / size)
        return lines, torch.exp(1j * angle) * torch.cos(position[lines] * (math.pi / 2 / reach)) / size**0.5

    (rows, down), (columns, across) = map(tapered_transform, (rows, columns), samples.shape[1:])
    maps = normalise_maps(down.to(samples) @ samples[:, rows, columns] @ across.to(samples).T)
    return torch.where(maps.ne(0).any(0), maps, len(samples) ** -0.5)


def _align_phase(maps: Tensor, reference: Tensor) -> Tensor:
    """Turn each pixel's vector of coils so that its inner product with the reference is positive."""
    phase = (maps.conj() * reference).sum(-3, keepdim=True).sgn()
    return maps * torch.where(phase == 0, 1, phase)


def _principal_components(samples: Tensor) -> Tensor:
    """Coil weights as columns, strongest first, of `(coil, ...)`."""
    flat = samples.flatten(1) / samples.abs().max().clamp_min(1e-30)
    return torch.linalg.eigh(flat @ flat.mH).eigenvectors.flip(1)


def _leading_eigenvectors(centre: Tensor, lowres: Tensor) -> Tensor:
    """Power iteration on a coarse grid, from the low-resolution maps and with their phase."""
    size = lowres.shape[1:]
    grid = [min(side, _EIGEN_GRID_SIDE) for side in size]
    operator = _image_space_operator(centre, size, grid)  # (coil, coil, h, w)
    vectors = _resample(lowres, grid)
    for _ in range(8):
        vectors = normalise_maps((operator * vectors).sum(1))
    # The strongest virtual coil gives them a phase that is smooth enough to interpolate.
    vectors = _align_phase(vectors, _principal_components(centre)[:, :1, None])
    return _align_phase(normalise_maps(_resample(vectors, size)), lowres)


def _image_space_operator(centre: Tensor, size: torch.Size, grid: list[int]) -> Tensor:
    """The projection onto the span of the centre's patches, as a coil-by-coil matrix at each pixel."""
    n_coils = len(centre)
    height, width = (min(_KERNEL_SIDE, max(side // 3 + 1, 2 + (side > 3))) for side in centre.shape[1:])
    patches = centre.unfold(1, height, 1).unfold(2, width, 1).permute(0, 3, 4, 1, 2).flatten(0, 2).flatten(1)
    energies, basis = torch.linalg.eigh(patches @ patches.mH)
    # Keep what stands above both a share of the strongest component and the noise, which most of the rest is.
    noise = energies[-min(patches.shape) :].quantile(0.25)
    basis = basis[:, energies >= torch.maximum(2e-5 * energies[-1], 8 * noise).clamp_max(0.02 * energies[-1])]
    projection = (basis @ basis.mH).reshape(n_coils, height, width, n_coils, height, width)

    def waves(kernel: int, side: int, points: int) -> Tensor:
        """(kernel * kernel, points): the phase of each pair of kernel taps at each coarse pixel."""
        position = ((torch.arange(points) + 0.5) * side / points - 0.5 - side // 2) / side
        lag = (torch.arange(kernel)[:, None] - torch.arange(kernel)).flatten()
        return (torch.exp(2j * math.pi * lag[:, None] * position) / kernel).to(centre)

    pairs = projection.permute(0, 3, 1, 4, 2, 5).reshape(n_coils, n_coils, height**2, width**2)
    return waves(height, size[0], grid[0]).T @ (pairs @ waves(width, size[1], grid[1]))


def _resample(images: Tensor, size: torch.Size | list[int]) -> Tensor:
    """Bilinear resampling of complex `(n, H, W)`."""
    parts = (
        F.interpolate(part[None], tuple(size), mode="bilinear")[0] for part in (images.real, images.imag)
    )
    return torch.complex(*parts)
