"""The SENSE normal operator as solvers see it: a map from real vectors to real vectors."""

from typing import Protocol

import torch
from torch import Tensor


class Normal(Protocol):
    """`A^H A` on real `(batch, n)` tensors, whose layout is its own."""

    def pack(self, image: Tensor) -> Tensor: ...

    def unpack(self, packed: Tensor) -> Tensor: ...

    def __call__(self, packed: Tensor) -> Tensor: ...


class _Plain:
    """A normal operator in plain torch, for any device."""

    def __init__(self, maps: Tensor) -> None:
        self.maps, self.conjugate_maps = maps, maps.conj().resolve_conj()

    def pack(self, image: Tensor) -> Tensor:
        return torch.view_as_real(image.resolve_conj()).flatten(1)

    def unpack(self, packed: Tensor) -> Tensor:
        return torch.view_as_complex(packed.reshape(len(packed), -1, *self.maps.shape[-2:], 2))


class CoilFilter(_Plain):
    """Each coil image is filtered by `weights`, in FFT order along `axes`."""

    def __init__(self, maps: Tensor, weights: Tensor, axes: list[int]) -> None:
        super().__init__(maps)
        self.weights, self.axes = weights, axes

    def __call__(self, packed: Tensor) -> Tensor:
        spectrum = torch.fft.fftn(expand(self.maps, self.unpack(packed)), dim=self.axes).mul_(self.weights)
        return self.pack(
            combine(self.conjugate_maps, torch.fft.ifftn(spectrum, dim=self.axes, norm="forward"))
        )


class Toeplitz(_Plain):
    """Each coil image is zero-padded, filtered by `spectrum` (which is transposed), and cropped.

    References:
        Fessler et al. 2005, "Toeplitz-based iterative image reconstruction for MRI with correction for
        magnetic field inhomogeneity".
    """

    def __init__(self, maps: Tensor, spectrum: Tensor) -> None:
        super().__init__(maps)
        self.spectrum = spectrum

    def __call__(self, packed: Tensor) -> Tensor:
        return self.pack(
            combine(self.conjugate_maps, self.filtered(expand(self.maps, self.unpack(packed)), self.spectrum))
        )

    @staticmethod
    def filtered(coil_images: Tensor, spectrum: Tensor) -> Tensor:
        height, width = coil_images.shape[-2:]
        parts = []
        # On a CPU, one coil fits in the cache.
        for coil in coil_images.split(1, 1) if coil_images.is_cpu else [coil_images]:
            # An axis at a time, so that no row of zeros is transformed, nor any that is then cropped.
            wide = torch.fft.fft(torch.fft.fft(coil, len(spectrum)).mT, spectrum.shape[1]).mul_(spectrum)
            rows = torch.fft.ifft(wide, norm="forward")[..., :height].mT
            parts.append(torch.fft.ifft(rows, norm="forward")[..., :width])
        return torch.cat(parts, 1)


def expand(maps: Tensor, image: Tensor) -> Tensor:
    """`(batch, set, coil, H, W)` times `(batch, set, H, W)`, summed over the sets."""
    first, *others = (own * part[:, None] for own, part in zip(maps.unbind(1), image.unbind(1), strict=True))
    return sum(others, first)


def combine(conjugate_maps: Tensor, coil_images: Tensor) -> Tensor:
    """`(batch, set, coil, H, W)` times `(batch, coil, H, W)`, summed over the coils."""
    return torch.stack([(own * coil_images).sum(1) for own in conjugate_maps.unbind(1)], 1)
