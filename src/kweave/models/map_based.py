"""What the default model, `sense` and `cs` share: everything around one coil-combined image."""

import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.consistency import replace_measured
from kweave.physics.coils import SMALLEST_CENTRE, compression, espirit_sets, mix_coils, rephased_maps
from kweave.physics.coverage import coverage, line_axis
from kweave.physics.encoding import Encoding
from kweave.physics.fft import fftc, ifftc, rss

VIRTUAL_COILS = 12


class MapBased(Reconstructor):
    """Compresses the coils, finds their maps, calls `estimate`, and puts the measured samples back.

    The result does not depend on which combinations of coils come in, so they may be whitened first.
    """

    n_sets = 2
    """The most sets of maps that `estimate` takes."""

    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        """The complex image `(batch, set, H, W)`. The first is nearly real: the maps hold its phase."""
        raise NotImplementedError

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        virtual, maps, reference, to_physical = _virtual_coils(kspace, mask, maps, calibration, self.n_sets)
        encoding = Encoding(mask, maps)
        if reference is not None:
            encoding, virtual = _with_centre(encoding, virtual, reference)
        coil_images = encoding.expand(self.estimate(encoding, virtual))
        return replace_measured(mix_coils(to_physical, coil_images), kspace, mask)


def estimate_maps(kspace: Tensor, mask: Tensor, calibration: Tensor | None, n_sets: int = 2) -> Tensor:
    """The maps that a `MapBased` model finds, for the scan's own coils: `(batch, set, coil, H, W)`."""
    _, maps, _, to_physical = _virtual_coils(kspace, mask, None, calibration, n_sets)
    return _mix_sets(to_physical, maps)


def _virtual_coils(
    kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None, n_sets: int
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """K-space, sets of maps and calibration of at most `VIRTUAL_COILS` coils, and the matrix back."""
    matrix = None
    if kspace.shape[1] > VIRTUAL_COILS:
        matrix = compression(kspace, mask, calibration)[:, :VIRTUAL_COILS]
    kspace = mix_coils(matrix, kspace)
    calibration = None if calibration is None else mix_coils(matrix, calibration)
    if maps is None:
        maps = espirit_sets(kspace, mask, calibration, n_sets)
    else:
        maps = maps if maps.ndim == 5 else maps.expand(len(kspace), *maps.shape[-3:])[:, None]
        maps = _mix_sets(matrix, maps[:, :n_sets]).expand(len(kspace), -1, *kspace.shape[1:])
        first = rephased_maps(maps[:, 0], kspace, mask)[:, None]
        second = (
            maps[:, 1:] / rss(maps[:, :1]).clamp_min(1e-30)[:, :, None] * first.ne(0).any(2, keepdim=True)
        )
        maps = torch.cat([first, second], 1) if second.any() else first
    return kspace, maps, calibration, None if matrix is None else matrix.mH


def _mix_sets(matrix: Tensor | None, maps: Tensor) -> Tensor:
    return mix_coils(None if matrix is None else matrix[:, None], maps)


@torch.no_grad()
def _with_centre(encoding: Encoding, kspace: Tensor, reference: Tensor) -> tuple[Encoding, Tensor]:
    """Solve for the centre of k-space where only a reference scan has one, as GRAPPA would.

    Without it the strongest aliasing takes hundreds of steps to clear, and is unlike any in training.
    """
    masks = encoding.mask[:, 0].cpu().numpy()
    if kspace.shape[1] == 1 or any(min(coverage(mask).calibration) >= SMALLEST_CENTRE for mask in masks):
        return encoding, kspace
    # The reference starts the solve, at the scale that fits. The worse it fits, the less it counts.
    prior = encoding.combine(ifftc(reference))
    predicted = encoding.forward(prior)
    overlap, energy = ((predicted.conj() * x).sum((1, 2, 3), keepdim=True) for x in (kspace, predicted))
    prior = prior * overlap / energy.real.clamp_min(1e-30)
    solved = fftc(encoding.expand(wiener(encoding, kspace, prior, steps=150)))
    rows, columns = (
        (torch.arange(size, device=kspace.device) - size // 2).abs()
        <= (max(size // 20, 2) if line_axis(masks[0]) in (axis, None) else size)
        for axis, size in enumerate(masks[0].shape)
    )
    filled = encoding.mask | (rows[:, None] & columns)
    return Encoding(filled, encoding.maps), torch.where(encoding.mask, kspace, solved * filled)


def wiener(encoding: Encoding, kspace: Tensor, prior: Tensor, steps: int) -> Tensor:
    """Improve `prior` as far as the noise allows.

    The part of its misfit that noise does not explain is its own error. The ratio of the two is the weight
    that, on average, never amplifies more noise than it removes error.
    """
    zero_filled = encoding.adjoint(kspace)
    noise = encoding.noise_variance(encoding.fit(prior, zero_filled, 1e-4, steps=30), kspace)
    noise = torch.where(noise.isfinite(), noise, noise_level(kspace, encoding.mask) ** 2)
    error = kspace.shape[1] * (encoding.misfit(prior, kspace) - noise)
    return encoding.fit(prior, zero_filled, torch.where(error > noise, noise / error, 1), steps)


@torch.no_grad()
def noise_level(kspace: Tensor, mask: Tensor) -> Tensor:
    """An upper bound on the noise, `(batch, 1, 1, 1)`: the size of the outermost tenth of the samples."""
    y, x = (torch.linspace(-1, 1, size, device=kspace.device) for size in kspace.shape[-2:])
    radius = torch.where(mask, y[:, None] ** 2 + x**2, torch.nan).flatten(1)
    outer = radius >= radius.nanquantile(0.9, 1, keepdim=True)
    power = (kspace.real**2 + kspace.imag**2).mean(1).flatten(1)
    return ((power * outer).sum(1) / outer.sum(1).clamp_min(1)).sqrt().clamp(1e-3, 1)[:, None, None, None]
