"""Coil sensitivity maps, estimated from the fully sampled centre of k-space."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kweave.physics.coverage import calibration_region
from kweave.physics.fft import ifftc, rss

# Sensitivities are smooth: samples beyond this many add time and anatomy, not accuracy.
_CALIBRATION_SIDE = 32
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
def espirit_maps(
    kspace: Tensor, mask: Tensor, calibration: Tensor | None = None, n_sets: int = 1
) -> tuple[Tensor, Tensor]:
    """ESPIRiT maps `(batch, set, coil, H, W)` and their eigenvalues `(batch, set, H, W)` (Uecker 2014).

    An eigenvalue is near 1 wherever its set holds signal. Like `lowres_maps`, the maps carry the image's
    smooth phase; they fall back to those with one coil, or a centre too small to calibrate on.
    """
    maps = kspace.new_zeros((len(kspace), n_sets, *kspace.shape[1:]))
    values = torch.zeros_like(maps[:, :, 0].real)
    with torch.autocast(kspace.device.type, enabled=False):
        for index, (samples, rows, columns) in enumerate(_sources(kspace, mask, calibration)):
            lowres, centre = _lowres(samples, rows, columns), samples[:, rows, columns]
            if len(centre) == 1 or min(centre.shape[1:]) < 3 or not centre.any():
                maps[index, 0], values[index, 0] = lowres, 1
                continue
            vectors, values[index] = _eigenmaps(centre, lowres, n_sets)
            phase = (vectors.conj() * lowres).sum(1, keepdim=True).sgn()
            maps[index] = vectors * torch.where(phase == 0, 1, phase)
    return maps, values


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

    def taper(run: slice, size: int) -> Tensor:
        distance = torch.arange(size, device=samples.device) - size // 2
        reach = min(size // 2 - run.start, run.stop - size // 2) + 1 if run.stop > run.start else 8
        return torch.cos(distance.clamp(-reach, reach) * (math.pi / 2 / reach)).clamp_min(0)

    maps = normalise_maps(
        ifftc(samples * (taper(rows, samples.shape[1])[:, None] * taper(columns, samples.shape[2])))
    )
    return torch.where(maps.ne(0).any(0), maps, len(samples) ** -0.5)


def _eigenmaps(centre: Tensor, lowres: Tensor, n_sets: int) -> tuple[Tensor, Tensor]:
    """Leading eigenvectors `(set, coil, H, W)` of ESPIRiT's operator, found on a coarse grid."""
    size = lowres.shape[1:]
    grid = [min(side, _EIGEN_GRID_SIDE) for side in size]
    operator = _image_space_operator(centre / centre.abs().max(), size, grid)  # (coil, coil, h, w)
    # Eigenvectors have an arbitrary phase. Tying it to the strongest virtual coil lets them be interpolated.
    flat = centre.flatten(1) / centre.abs().max()
    virtual_coils = torch.linalg.eigh(flat @ flat.mH).eigenvectors.flip(1).T[..., None, None]
    vectors, values = [], []
    for index in range(n_sets):
        vector = _resample(lowres, grid) if index == 0 else virtual_coils[index].expand(-1, *grid)
        for _ in range(12):
            product = (operator * vector).sum(1)
            vector = normalise_maps(product)
        value = rss(product)
        operator = operator - value * vector[:, None] * vector.conj()
        phase = (virtual_coils[0] * vector.conj()).sum(0).sgn()
        vectors.append(_resample(vector * phase, size))
        values.append(_resample(value[None], size)[0])
    return normalise_maps(torch.stack(vectors)), torch.stack(values)


def _image_space_operator(centre: Tensor, size: torch.Size, grid: list[int]) -> Tensor:
    """The projection onto the span of the centre's patches, as a coil-by-coil matrix at each pixel."""
    n_coils = len(centre)
    height, width = (min(_KERNEL_SIDE, side // 2 + 1) for side in centre.shape[1:])
    patches = centre.unfold(1, height, 1).unfold(2, width, 1).permute(0, 3, 4, 1, 2).flatten(0, 2).flatten(1)
    energies, basis = torch.linalg.eigh(patches @ patches.mH)
    # Keep what stands above both a share of the strongest component and the noise, which most of the rest is.
    noise = energies[-min(patches.shape) :].quantile(0.25)
    basis = basis[:, energies >= torch.maximum(4e-4 * energies[-1], 4 * noise).clamp_max(0.02 * energies[-1])]
    projection = (basis @ basis.mH).reshape(n_coils, height, width, n_coils, height, width)

    def waves(kernel: int, side: int, points: int) -> Tensor:
        """(kernel * kernel, points): the phase of each pair of kernel taps at each coarse pixel."""
        position = ((torch.arange(points) + 0.5) * side / points - 0.5 - side // 2) / side
        lag = (torch.arange(kernel)[:, None] - torch.arange(kernel)).flatten()
        return (torch.exp(2j * math.pi * lag[:, None] * position) / kernel).to(centre)

    pairs = projection.permute(0, 3, 1, 4, 2, 5).reshape(n_coils, n_coils, height**2, width**2)
    return waves(height, size[0], grid[0]).T @ (pairs @ waves(width, size[1], grid[1]))


def _resample(images: Tensor, size: torch.Size | list[int]) -> Tensor:
    """Bilinear resampling of `(n, H, W)`, real or complex."""
    if images.is_complex():
        return torch.complex(_resample(images.real, size), _resample(images.imag, size))
    return F.interpolate(images[None], tuple(size), mode="bilinear")[0]
