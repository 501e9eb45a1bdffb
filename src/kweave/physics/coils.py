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
_SECOND_SET_RATIOS = (0.6, 0.95)  # The second set fades in as its eigenvalue nears the first's.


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


def espirit_maps(kspace: Tensor, mask: Tensor, calibration: Tensor | None = None) -> Tensor:
    """The first of `espirit_sets`, `(batch, coil, H, W)`."""
    return espirit_sets(kspace, mask, calibration, 1)[:, 0]


@torch.no_grad()
def espirit_sets(kspace: Tensor, mask: Tensor, calibration: Tensor | None = None, n_sets: int = 2) -> Tensor:
    """ESPIRiT maps `(batch, set, coil, H, W)` (Uecker et al. 2014).

    The first set has the smooth phase of the image, and is not cropped to the anatomy. With one coil, or a
    centre too small to calibrate on, it is the low-resolution maps. The second fades to zero except where
    one set cannot explain the centre, as under fold-over. It is left out if it is zero everywhere.
    """
    maps = kspace.new_zeros(len(kspace), n_sets, *kspace.shape[1:])
    for own, (samples, rows, columns) in zip(maps, _sources(kspace, mask, calibration), strict=True):
        centre, own[0] = samples[:, rows, columns], _lowres(samples, rows, columns)
        if len(centre) > 1 and min(centre.shape[1:]) >= SMALLEST_CENTRE and centre.any():
            with torch.autocast(kspace.device.type, enabled=False):
                _calibrate(centre / centre.abs().max(), own)
    if calibration is not None:  # A separate reference scan has a phase of its own.
        maps[:, 0] = rephased_maps(maps[:, 0], kspace, mask)
    return maps if maps[:, 1:].any() else maps[:, :1]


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
        # The short side of a strip, as in training, must not get a finer phase than a whole image would.
        reach = min(reach, _CALIBRATION_SIDE // 2 * size // min(max(samples.shape[1:]), 256) + 1)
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


def _calibrate(centre: Tensor, maps: Tensor) -> None:
    """Replace low-resolution maps `(set, coil, H, W)` by eigenvectors, found on a coarse grid."""
    size = maps.shape[2:]
    grid = [min(side, _EIGEN_GRID_SIDE) for side in size]
    operator = _image_space_operator(centre, size, grid)  # (coil, coil, h, w)
    first, first_value = _power_iteration(operator, _resample(maps[0], grid))
    # The strongest virtual coil gives them a phase that is smooth enough to interpolate.
    components = _principal_components(centre)
    first = _align_phase(first, components[:, :1, None])
    maps[0] = _align_phase(normalise_maps(_resample(first, size)), maps[0])
    if len(maps) > 1 and len(centre) > 2:  # Two sets for two coils would constrain nothing.
        start = components[:, 1:4].sum(1)[:, None, None]
        second, value = _power_iteration(operator, start, first)
        low, high = _SECOND_SET_RATIOS
        second = second * ((value / first_value.clamp_min(1e-6) - low) / (high - low)).clamp(0, 1)
        if second.any():
            maps[1] = _resample(_align_phase(second, _principal_components(second)[:, :1, None]), size)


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
