"""Which FFT convention stored k-space follows, and how to bring it to the centred one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.arrays import evidence

CONVENTIONS = {
    "centred": (False, False),  # fftshift(fft2(ifftshift(image)))
    "fftshift": (False, True),  # fftshift(fft2(image))
    "fft2": (True, True),  # fft2(image)
    "corner": (True, False),  # fft2(ifftshift(image))
}
"""Whether DC, and whether the image's origin, is the first entry of an axis and not its middle."""


@dataclass(frozen=True)
class Centring:
    """The convention of the y axis, and of the x axis."""

    names: tuple[str, str] = ("centred", "centred")
    offset: tuple[int, int] = (0, 0)
    """Further pixels by which the image is moved along each axis."""

    @classmethod
    def parse(cls, text: str) -> "Centring":
        """One convention for both axes, or two with a comma between them."""
        names = [word.strip().replace("centered", "centred") for word in text.lower().split(",")]
        if len(names) > 2 or not set(names) <= set(CONVENTIONS):
            raise KweaveError(
                f"there is no centring {text!r}; choose {', '.join(CONVENTIONS)}, or one for each of y,x"
            )
        return cls((names[0], names[-1]))

    @classmethod
    def of(cls, corner: evidence.Pair, split: evidence.Pair) -> "Centring":
        """From whether DC, and the image's origin, come first on each axis."""
        names = {firsts: name for name, firsts in CONVENTIONS.items()}
        return cls((names[corner[0], split[0]], names[corner[1], split[1]]))

    def __str__(self) -> str:
        return ",".join(dict.fromkeys(self.names))

    @property
    def corner(self) -> list[bool]:
        return [CONVENTIONS[name][0] for name in self.names]

    @property
    def split(self) -> list[bool]:
        return [CONVENTIONS[name][1] for name in self.names]

    def shifted(self, kspace: NDArray[Any]) -> NDArray[Any]:
        """`(..., H, W)` with DC in the middle."""
        axes = [axis for axis, corner in zip((-2, -1), self.corner, strict=True) if corner]
        return np.fft.fftshift(kspace, axes) if axes else kspace

    def rolled(self, kspace: NDArray[np.complex64]) -> NDArray[np.complex64]:
        """Shifted `(..., H, W)` with its image in place. Unlike a pair of FFTs, a ramp keeps zeros exact."""
        if not any((*self.split, *self.offset)):
            return kspace
        rows, columns = (
            np.exp(-2j * np.pi * (offset - size // 2 * split) * (np.arange(size) - size // 2) / size)
            for size, split, offset in zip(kspace.shape[-2:], self.split, self.offset, strict=True)
        )
        return kspace * np.outer(rows, columns).astype(np.complex64)


class Verdict(NamedTuple):
    """What the samples say of their convention."""

    centring: Centring
    doubt: str | None = None
    """What speaks against it, and the option that settles that."""
    must_ask: bool = False
    """Whether the doubt is too strong for a note."""


def judged(plane: NDArray[Any]) -> Verdict:
    """The convention of `(coil, H, W)`.

    DC in the corner proves that k-space is not centred. Where the anatomy lies proves nothing: a wrapped
    image is also what a correct scan of anatomy at the edges gives.
    """
    corner = evidence.in_corner(plane)
    looks = evidence.looks_split(Centring.of(corner, corner).shifted(plane))
    seen = {look.is_split for look in looks if look is not None}
    if any(corner):
        centring = Centring.of(corner, (False not in seen, False not in seen))
        if len(seen) == 1 or (all(corner) and not seen):
            return Verdict(centring)
        choices = " or ".join(str(Centring.of(corner, (split, split))) for split in (True, False))
        doubt = f"DC is stored first, and the image's centre is unclear; pass --centring {choices}"
        return Verdict(centring, doubt, must_ask=True)
    if True not in seen:
        return Verdict(Centring())
    rows, columns = (look is None or look.is_split for look in looks)
    doubt = (
        "its image runs across the edges, as when an FFT shift is left out; pass --centring "
        f"{Centring.of(corner, (rows, columns))} to join it, or --centring centred if the anatomy lies there"
    )
    split = [look for look in looks if look is not None and look.is_split]
    return Verdict(Centring(), doubt, must_ask=len(split) == 2 or split[0].is_clear)
