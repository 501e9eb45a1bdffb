"""Samples along any 2D trajectory."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from kweave.errors import KweaveError
from kweave.operators.acs import ACS_SIDE, Acs
from kweave.operators.maps import espirit
from kweave.operators.normal import Normal, Toeplitz
from kweave.operators.nufft import Nufft
from kweave.operators.sampling import Sampling
from kweave.operators.sense import Sense
from kweave.operators.solvers import conjugate_gradient
from kweave.physics.coverage import hold_back_readouts
from kweave.physics.fft import centre_window, fftc, ifftc, resize_centred, rss

_FILLED = 0.85  # the share of its cells that a block's samples must stand for, to count as ACS
_DENSITY_STEPS = 5
_CENTRE_GRID = 48
_MOST_FUSED = 1024  # pixels along a side; the kernel keeps a padded line on its stack
_WEIGHT, _STEPS = 1e-3, 20  # of the solve that widens the ACS
_FEWEST_READOUTS, _RUN = 4, 16  # With fewer readouts than that, runs of this many samples are held back.


class NonCartesian(Sampling):
    """`W^(1/2) F`: the non-uniform FFT, times the root of the density weights.

    Its samples are `(batch, coil, readout, sample)`: multiply measured ones by `gain` first. Then `adjoint`
    is gridding, and `normal` is close to a projection, as for a Cartesian mask, so solvers converge as fast.

    Args:
        trajectory: `(readout, sample, 2)`, as (y, x) in cycles per field of view. The batch shares it.
        shape: (H, W) of the images.
        mask: boolean `(readout, sample)`: which samples count. All by default.
        weights: `(readout, sample)`, or 1 for the plain transform. By default `density_weights`.
        device: that of the samples.
    """

    def __init__(
        self,
        trajectory: ArrayLike,
        shape: tuple[int, int],
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.trajectory, self.shape = np.asarray(trajectory, np.float64), (shape[0], shape[1])
        if self.trajectory.shape[2:] != (2,) or not np.isfinite(self.trajectory).all():
            raise KweaveError("a trajectory holds finite (y, x) pairs; pass (readout, sample, 2)")
        self._taken = np.broadcast_to(True if mask is None else mask, self.trajectory.shape[:2]).astype(bool)
        self.mask = torch.tensor(self._taken, device=device)[None, None]
        self.weights = np.zeros(self._taken.shape, np.float32)
        """The area of k-space that each sample stands for, in cells of the grid."""
        self.weights[self._taken] = (
            density_weights(self.trajectory[self._taken], self.shape)
            if weights is None
            else np.broadcast_to(weights, self._taken.shape)[self._taken]
        )
        self._nufft = Nufft(self.trajectory[self._taken], self.shape)
        self._splits: dict[tuple[float, int], tuple[NonCartesian, NonCartesian]] = {}

    @cached_property
    def gain(self) -> Tensor:
        return torch.from_numpy(self.weights).sqrt().to(self.mask.device)[None, None]

    @cached_property
    def radii(self) -> Tensor:
        return torch.from_numpy(
            np.linalg.norm(2 * self.trajectory / self.shape, axis=-1).astype(np.float32)
        ).to(self.mask.device)

    @cached_property
    def acceleration(self) -> float:
        """The cells of the grid within the trajectory's reach, for each that its samples stand for."""
        reach = np.abs(self.trajectory[self._taken] / self.shape).max(0)
        reach = (reach.clip(reach.max() / 2) * self.shape).clip(1)  # A lone spoke has no width.
        corner = np.linalg.norm(self.trajectory[self._taken] / reach, axis=1).max()
        share = np.interp(corner, [1, 2**0.5], [math.pi / 4, 1])  # a disc, up to a square
        return max(float(4 * reach.prod() * share / self.weights.sum()), 1.0)

    def forward(self, coil_images: Tensor) -> Tensor:
        values = self._nufft.forward(coil_images)
        samples = values.new_zeros(*values.shape[:-1], *self._taken.shape)
        return samples.masked_scatter_(self.mask, values).mul_(self.gain)

    def adjoint(self, samples: Tensor) -> Tensor:
        taken = self.mask.flatten().nonzero()[:, 0]
        parts = ((coils * self.gain).flatten(-2)[..., taken] for coils in samples.split(4, 1))
        return torch.cat(list(map(self._nufft.adjoint, parts)), 1)

    def normal(self, coil_images: Tensor) -> Tensor:
        return Toeplitz.filtered(coil_images, self._spectrum)

    def normal_with(self, maps: Tensor) -> Normal:
        is_plain = maps.is_cpu and maps.dtype == torch.complex64 and not maps.requires_grad
        if is_plain and max(self.shape) <= _MOST_FUSED and not torch.compiler.is_compiling():
            from kweave.kernels.cpu.toeplitz import FusedToeplitz

            return FusedToeplitz(maps, self._spectrum.real)
        return Toeplitz(maps, self._spectrum)

    @cached_property
    def norm_bound(self) -> float:
        image = torch.randn(
            1, 1, *self.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0)
        )
        image = image.to(self.mask.device)
        for _ in range(15):
            image = self.normal(image / torch.linalg.vector_norm(image))
        return 1.1 * float(torch.linalg.vector_norm(image))  # The iteration comes from below.

    def acs(self, samples: Tensor) -> Acs:
        centre, within, side = self._centre
        zero_filled = centre.adjoint(samples[..., within][:, :, None]).flatten(0, 1)[:, None]
        images = conjugate_gradient(centre.normal, zero_filled, steps=12)
        return _block(images.view(*samples.shape[:2], *centre.shape), side, self.shape)

    def widened_acs(self, samples: Tensor, acs: Acs) -> Acs:
        """Fill the gaps around a narrow `acs` of several coils, by CG-SENSE on a coarse grid.

        Maps from the wider block are far better where few readouts cross the centre.
        """
        centre, within, side = self._centre
        if side >= ACS_SIDE:
            return acs
        narrow = _block(ifftc(resize_centred(acs.kspace, centre.shape)), side, centre.shape)
        sense, zero_filled = Sense(centre, espirit(narrow)), centre.adjoint(samples[..., within][:, :, None])
        prior = sense.combine(narrow.coil_images())
        size = prior.abs() / rss(prior).amax((1, 2)).clamp_min(1e-12).view(-1, 1, 1, 1)
        # The variance sends what is aliased to where there is tissue.
        images = sense.expand(
            sense.fit(prior, sense.combine(zero_filled), _WEIGHT, _STEPS, (size + 0.03) * (1 + 1j))
        )
        # What the first maps could not explain is what the next must learn.
        missed = zero_filled - centre.normal(images)
        images = images + conjugate_gradient(lambda x: centre.normal(x) + 0.05 * x, missed, steps=3)
        return _block(images, ACS_SIDE, self.shape)

    def outside_acs(self) -> Tensor:
        outside = 2 * np.abs(self.trajectory).max(-1) > self._centre[2]
        return self.mask & torch.from_numpy(outside).to(self.mask)

    def held_back(self, rng: np.random.Generator, share: float = 0.25) -> NDArray[np.bool_]:
        """A mask `(readout, sample)` of a random `share` of the readouts, less their samples in the ACS."""
        outer = self.outside_acs()[0, 0].numpy(force=True)
        if outer.any(1).sum() >= _FEWEST_READOUTS:
            return hold_back_readouts(outer, rng, share)[1]
        runs = np.pad(outer.ravel(), (0, -outer.size % _RUN)).reshape(-1, _RUN)
        return hold_back_readouts(runs, rng, share)[1].ravel()[: outer.size].reshape(outer.shape)

    def split(self, share: float = 0.25, seed: int = 0) -> tuple["NonCartesian", "NonCartesian"]:
        if (share, seed) not in self._splits:
            hidden, device = self.held_back(np.random.default_rng(seed), share), self.mask.device
            self._splits[share, seed] = (
                NonCartesian(self.trajectory, self.shape, self._taken & ~hidden, None, device),
                NonCartesian(self.trajectory, self.shape, hidden, self.weights, device),
            )
        return self._splits[share, seed]

    @cached_property
    def _spectrum(self) -> Tensor:
        """The transposed FFT of the point-spread function, on a grid large enough that nothing wraps."""
        grid = tuple(16 * next_fast_len(math.ceil(size / 8), real=True) for size in self.shape)
        wide = Nufft(self.trajectory[self._taken] * grid / self.shape, (grid[0], grid[1]))
        spread = wide.adjoint(torch.from_numpy(self.weights[self._taken] + np.complex64(0)))
        spectrum = torch.fft.fft2(torch.fft.ifftshift(spread), norm="ortho").real / math.prod(self.shape)
        return spectrum.T.contiguous().to(self.mask.device, torch.complex64)

    @cached_property
    def _centre(self) -> tuple["NonCartesian", Tensor, int]:
        """The samples near DC as a sampling of a coarse grid, their mask, and the side of their ACS."""
        grid = tuple(min(size, _CENTRE_GRID) for size in self.shape)
        within = self._taken & (2 * np.abs(self.trajectory) <= grid).all(-1)
        centre = NonCartesian(
            self.trajectory[within][None], (grid[0], grid[1]), None, self.weights[within], self.mask.device
        )
        distance = np.abs(self.trajectory[within]).max(-1)
        areas = np.bincount(distance.round().astype(int), self.weights[within], ACS_SIDE)[
            : ACS_SIDE // 2 + 1
        ].cumsum()
        sides = 2 * np.arange(len(areas)) + 1
        return (
            centre,
            torch.from_numpy(within).to(self.mask.device),
            int(sides[areas >= _FILLED * sides**2].max(initial=0)),
        )


def _block(coil_images: Tensor, side: int, shape: tuple[int, int]) -> Acs:
    """The central `side` lines of the k-space of coarse images, as the ACS of a grid of `shape`."""
    region = tuple(centre_window(size, min(side, size)) for size in shape)
    return Acs(resize_centred(fftc(coil_images), shape), [region] * len(coil_images))


def density_weights(points: NDArray[Any], shape: tuple[int, int]) -> NDArray[np.float32]:
    """The area of k-space that each sample stands for, in cells of the grid.

    Neighbours count by the squared spectrum of the field of view. So a sample stands for at most one cell,
    and the gaps of an undersampled scan stay empty, as they do on a grid.

    Args:
        points: `(point, 2)`, as (y, x) in cycles per field of view.
        shape: (H, W) of the images.

    Returns:
        Weights `(point,)`.

    References:
        Pipe and Menon 1999, "Sampling density compensation in MRI: rationale and an iterative numerical
        solution". Johnson and Pipe 2009, "Convolution kernel design and efficient algorithm for sampling
        density correction".
    """
    wide = Nufft(2 * points, (2 * shape[0], 2 * shape[1]), tolerance=1e-3)
    y, x = (1 - (torch.arange(2 * size) - size).abs() / size for size in shape)
    overlap = 4 * y[:, None] * x  # of the field of view with its shifted self
    weights = torch.ones(len(points))
    for _ in range(_DENSITY_STEPS * bool(len(points))):
        weights = weights / wide.forward(overlap * wide.adjoint(weights + 0j)).real.maximum(weights)
    return weights.numpy()
