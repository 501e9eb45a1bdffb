"""What the default model, `sense` and `cs` share: everything around one coil-combined image."""

import torch
from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.models.consistency import replace_measured
from kweave.physics.coils import compression, espirit_maps, mix_coils, rephased_maps
from kweave.physics.encoding import Encoding

VIRTUAL_COILS = 12


class MapBased(Reconstructor):
    """Compresses the coils, finds their maps, calls `estimate`, and puts the measured samples back.

    The result does not depend on which combinations of coils come in, so they may be whitened first.
    """

    def estimate(self, encoding: Encoding, kspace: Tensor) -> Tensor:
        """The complex image `(batch, 1, H, W)`. Its smooth phase is in the maps, so it is nearly real."""
        raise NotImplementedError

    def solve(self, kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None) -> Tensor:
        virtual, maps, to_physical = _virtual_coils(kspace, mask, maps, calibration)
        encoding = Encoding(mask, maps)
        coil_images = encoding.expand(self.estimate(encoding, virtual))
        return replace_measured(mix_coils(to_physical, coil_images), kspace, mask)


def estimate_maps(kspace: Tensor, mask: Tensor, calibration: Tensor | None) -> Tensor:
    """The maps that a `MapBased` model finds, for the scan's own coils: `(batch, coil, H, W)`."""
    _, maps, to_physical = _virtual_coils(kspace, mask, None, calibration)
    return mix_coils(to_physical, maps)


def _virtual_coils(
    kspace: Tensor, mask: Tensor, maps: Tensor | None, calibration: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """K-space and maps of at most `VIRTUAL_COILS` coils, and the matrix that undoes any compression."""
    matrix = None
    if kspace.shape[1] > VIRTUAL_COILS:
        matrix = compression(kspace, mask, calibration)[:, :VIRTUAL_COILS]
        kspace = mix_coils(matrix, kspace)
        maps, calibration = (None if x is None else mix_coils(matrix, x) for x in (maps, calibration))
    maps = espirit_maps(kspace, mask, calibration) if maps is None else rephased_maps(maps, kspace, mask)
    return kspace, maps, None if matrix is None else matrix.mH


@torch.no_grad()
def noise_level(kspace: Tensor, mask: Tensor) -> Tensor:
    """An upper bound on the noise, `(batch, 1, 1, 1)`: the size of the outermost tenth of the samples."""
    y, x = (torch.linspace(-1, 1, size, device=kspace.device) for size in kspace.shape[-2:])
    radius = torch.where(mask, y[:, None] ** 2 + x**2, torch.nan).flatten(1)
    outer = radius >= radius.nanquantile(0.9, 1, keepdim=True)
    power = (kspace.real**2 + kspace.imag**2).mean(1).flatten(1)
    return ((power * outer).sum(1) / outer.sum(1).clamp_min(1)).sqrt().clamp(1e-3, 1)[:, None, None, None]
