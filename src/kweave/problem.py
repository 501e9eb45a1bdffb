"""What a reconstructor asks for, and what it is given."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from kweave.errors import KweaveError
from kweave.operators import Acs, Sampling, Sense
from kweave.physics.coils import mix_coils


@dataclass(frozen=True)
class Needs:
    """How a reconstructor wants its samples prepared."""

    maps: Literal["espirit", "lowres"] | None = "espirit"
    """How coil maps are estimated, unless the caller gives some."""
    sets: int = 1
    """The most sets of maps that it takes, 1 or 2."""
    acs: bool = False
    """It calibrates on the ACS itself."""
    real_image: bool = False
    """The maps carry the image's smooth phase, even given ones, so that the image is nearly real."""
    whiten: bool = False
    """The coils are whitened if there is a noise scan."""
    coils: int | None = None
    """More coils than this are compressed to this many virtual ones."""
    columns: bool = False
    """A scan that skips rows is transposed, so that aliasing always runs along W."""
    keep_samples: bool = False
    """The measured samples are put back into its result, for every one of the scan's own coils."""
    any_trajectory: bool = False
    """It takes non-Cartesian samples too."""

    def __post_init__(self) -> None:
        if self.maps not in ("espirit", "lowres", None) or self.sets not in (1, 2):
            raise KweaveError(
                'these needs are not valid; give maps "espirit", "lowres" or None, and 1 or 2 sets'
            )


UNFOLDING = Needs(
    sets=2, real_image=True, whiten=True, coils=12, columns=True, keep_samples=True, any_trajectory=True
)
"""What the default model, `sense` and `cs` need."""


@dataclass(frozen=True, eq=False)
class Undo:
    """The way back from a problem's coils and units to the scan's."""

    scale: Tensor
    """`(batch, 1, 1, 1)`."""
    unmixing: Tensor | None
    """`(batch, coil, virtual coil)`."""
    transposed: bool
    measured: tuple[Sampling, Tensor] | None
    """The sampling, and the zero-filled coil images over `scale`, if the samples are to be put back."""

    def __call__(self, coil_images: Tensor) -> Tensor:
        """Coil images `(batch, virtual coil, H, W)` to `(batch, coil, H, W)`."""
        coil_images = coil_images.mT if self.transposed else coil_images
        if self.measured is None:
            return mix_coils(self.unmixing, coil_images) * self.scale
        sampling, zero_filled = self.measured
        filling = mix_coils(self.unmixing, coil_images - sampling.normal(coil_images))
        return filling.add_(zero_filled).mul_(self.scale)


@dataclass(frozen=True, eq=False)
class Problem:
    """Samples, prepared as a reconstructor needs them. Their zero-filled image peaks at 1."""

    samples: Tensor
    """Complex64 `(batch, coil, H, W)` and zero off the mask, or `(batch, coil, readout, sample)`."""
    sampling: Sampling
    maps: Tensor | None
    """`(batch, set, coil, H, W)`, if they were needed or given."""
    reference: Acs | None
    """A separate calibration scan, if there is one."""
    is_calibrated: bool
    """False if the reconstructor needs an ACS and there is too little, so that its maps are guesses."""
    undo: Undo = field(repr=False)

    @cached_property
    def operator(self) -> Sense:
        """The SENSE operator of these maps."""
        if self.maps is None:
            raise KweaveError("this reconstructor's needs ask for no coil maps; set needs = Needs()")
        return Sense(self.sampling, self.maps)

    @cached_property
    def zero_filled(self) -> Tensor:
        """`A^H y`, an image `(batch, set, H, W)`."""
        return self.operator.adjoint(self.samples)

    @cached_property
    def acs(self) -> Acs:
        """The separate calibration scan, or else the scan's own fully sampled block."""
        return self.reference or self.sampling.acs(self.samples)

    @cached_property
    def noise(self) -> Tensor:
        """An upper bound on the noise, `(batch, 1, 1, 1)`: the size of the outermost tenth of the samples."""
        samples, outer = self.samples.detach(), self.sampling.outermost(0.1)
        power = ((samples.real**2 + samples.imag**2).mean(1, keepdim=True) * outer).sum((2, 3), keepdim=True)
        return (power / outer.sum((2, 3), keepdim=True).clamp_min(1)).sqrt().clamp(1e-3, 1)

    def split(self, share: float = 0.25, seed: int = 0) -> tuple["Problem", "Problem"]:
        """This problem with the kept samples, and with the held-back ones, as in SSDU. Both keep its maps.

        Args:
            share: of the readouts outside the ACS to hold back.
            seed: decides which.
        """
        kept, hidden = (
            replace(self, sampling=part, samples=self.samples * (part.gain / (self.sampling.gain + 1e-30)))
            for part in self.sampling.split(share, seed)
        )
        return kept, hidden

    def misfit(self, coil_images: Tensor) -> Tensor:
        """The mean squared error of coil images `(batch, coil, H, W)` on the samples, `(batch, 1, 1, 1)`."""
        return self.sampling.misfit(coil_images, self.samples)

    def refined(self, prior: Tensor, steps: int) -> Tensor:
        """Improve an image `(batch, set, H, W)` by CG-SENSE, as far as the noise allows.

        The part of its misfit that noise does not explain is its own error. The ratio of the two is the
        weight that, on average, never amplifies more noise than it removes error.

        Args:
            prior: the image to start from.
            steps: of conjugate gradients, in the final solve.
        """
        sense, samples = self.operator, self.samples
        noise = sense.noise_variance(sense.fit(prior, self.zero_filled, 1e-4, steps=30), samples)
        noise = torch.where(noise.isfinite(), noise, self.noise**2)
        error = samples.shape[1] * (sense.misfit(prior, samples) - noise)
        return sense.fit(prior, self.zero_filled, torch.where(error > noise, noise / error, 1), steps)
