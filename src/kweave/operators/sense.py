"""The SENSE operator, and the least-squares solve that is built on it."""

from functools import cached_property

import torch
from torch import Tensor

from kweave.operators.normal import Normal, combine, expand
from kweave.operators.sampling import Sampling
from kweave.operators.solvers import conjugate_gradient

_LEAST_SPARE = 0.3  # With a smaller share of the samples to spare, a misfit says little of the noise.
_LEAST_VARIANCE = 1e-12


class Sense:
    """`A = M F S`: from an image `(batch, set, H, W)`, through the coils, to their samples.

    Args:
        sampling: where the samples lie.
        maps: complex `(batch, coil, H, W)`, or `(batch, set, coil, H, W)`. Where anatomy folds over, a pixel
            holds two places, and each has its own set of maps.

    References:
        Pruessmann et al. 2001, "Advances in sensitivity encoding with arbitrary k-space trajectories".
    """

    def __init__(self, sampling: Sampling, maps: Tensor) -> None:
        self.sampling = sampling
        self.maps = (maps if maps.ndim == 5 else maps[:, None]).contiguous()

    def expand(self, image: Tensor) -> Tensor:
        """`S x`: an image `(batch, set, H, W)` to its coil images `(batch, coil, H, W)`."""
        return expand(self.maps, image)

    def combine(self, coil_images: Tensor) -> Tensor:
        """`S^H`: coil images `(batch, coil, H, W)` to an image `(batch, set, H, W)`."""
        return combine(self.maps.conj(), coil_images)

    def forward(self, image: Tensor) -> Tensor:
        """`A x`: the samples of an image `(batch, set, H, W)`."""
        return self.sampling.forward(self.expand(image))

    def adjoint(self, samples: Tensor) -> Tensor:
        """`A^H y`: the zero-filled image `(batch, set, H, W)` of `samples`."""
        return self.combine(self.sampling.adjoint(samples))

    def normal(self, image: Tensor) -> Tensor:
        """`A^H A x` for an image `(batch, set, H, W)`: several times faster than the two in turn."""
        return self._normal.unpack(self._normal(self._normal.pack(image.to(self.maps.dtype))))

    @cached_property
    def norm_bound(self) -> Tensor:
        """No eigenvalue of `A^H A` is above this, `(batch, 1, 1, 1)`. Its inverse is a safe gradient step."""
        # Gershgorin's bound on each pixel's set-by-set Gram matrix.
        gram = torch.stack([self.combine(own).abs() for own in self.maps.unbind(1)])
        return gram.sum(0).amax((1, 2, 3), keepdim=True) * self.sampling.norm_bound

    def fit(
        self,
        prior: Tensor,
        zero_filled: Tensor,
        weight: Tensor | float,
        steps: int,
        variance: Tensor | None = None,
    ) -> Tensor:
        """CG-SENSE: the image `x` that minimises `|A x - y|^2 + weight |x - prior|^2 / variance`.

        Args:
            prior: the image `(batch, set, H, W)` that the solve starts from and is drawn to.
            zero_filled: `A^H y`.
            weight: lambda, as a number or one for each sample.
            steps: of conjugate gradients. With one coil of unit magnitude and no `variance`, one is exact.
            variance: complex, like `prior`: how uncertain each pixel's real and imaginary parts are.
        """
        normal = self._normal
        weight = weight.reshape(-1, 1) if isinstance(weight, Tensor) else weight
        start = normal.pack(prior)
        # The variance is the preconditioner too, so the first steps go where the prior is least sure.
        scale = None if variance is None else normal.pack(variance)
        weight = weight if scale is None else weight / (scale + _LEAST_VARIANCE)
        residual = normal.pack(zero_filled) - normal(start)
        change = conjugate_gradient(lambda x: normal(x) + weight * x, residual, steps, scale)
        return normal.unpack(start + change)

    def misfit(self, image: Tensor, samples: Tensor) -> Tensor:
        """The mean of `|A x - y|^2` over the samples, `(batch, 1, 1, 1)`."""
        return self.sampling.misfit(self.expand(image), samples)

    def noise_variance(self, solution: Tensor, samples: Tensor) -> Tensor:
        """The noise that a least-squares `solution`'s misfit implies, `(batch, 1, 1, 1)`.

        It is infinite if few samples are to spare.
        """
        unknowns = self.maps.ne(0).any(2).sum((1, 2, 3))[:, None, None, None]
        spare = 1 - unknowns / (self.sampling.count * samples.shape[1])
        return torch.where(spare >= _LEAST_SPARE, self.misfit(solution, samples) / spare, torch.inf)

    @cached_property
    def _normal(self) -> Normal:
        return self.sampling.normal_with(self.maps)
