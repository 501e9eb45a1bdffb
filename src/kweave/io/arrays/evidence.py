"""What the samples of a bare array say about it: image or k-space, where its centre is, and coils or not.

Every function takes one plane as `(channel, H, W)` and does not depend on its scale.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.physics.fft import centre_window, fftc, ifftc, resize_centred

Pair = tuple[bool, bool]


def normalised(plane: NDArray[Any]) -> NDArray[np.complex64]:
    """`plane` with a peak of 1, so that its squares neither overflow nor vanish."""
    parts = np.array(plane, np.complex64, order="C").view(np.float32)
    parts[~np.isfinite(parts)] = 0
    # Real division: a complex one goes through the reciprocal, which overflows for the smallest peaks.
    parts /= np.abs(parts).max() or 1
    return parts.view(np.complex64)


def _power(plane: NDArray[Any]) -> NDArray[Any]:
    return (plane.real**2 + plane.imag**2).sum(0)


def despiked_power(plane: NDArray[Any]) -> tuple[NDArray[Any], tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The power on the rows and columns that hold samples, without spikes; and those rows and columns."""
    power = _power(plane)
    rows, columns = (np.flatnonzero(power.max(axis) > 1e-12 * power.max()) for axis in (1, 0))
    power = power[np.ix_(rows, columns)]
    for axis in (0, 1):  # The median of each sample and its two neighbours.
        before, after = np.roll(power, 1, axis), np.roll(power, -1, axis)
        power = np.clip(power, np.minimum(before, after), np.maximum(before, after))
    return power, (rows, columns)


def _near(size: int, corner: bool) -> NDArray[np.intp]:
    """The quarter of an axis around its middle, or around its ends."""
    middle = np.arange(size)[centre_window(size, max(size // 4, 1))]
    return (middle - size // 2) % size if corner else middle


def _peak_share(power: NDArray[Any]) -> float:
    """The share of all power in the brightest sample of those that could be DC."""
    rows, columns = (np.r_[_near(size, False), _near(size, True)] for size in power.shape)
    return float(power[np.ix_(rows, columns)].max() / (power.sum() or 1))


def domain_of(plane: NDArray[Any]) -> str | None:
    """`kspace`, `image`, or None for noise and zeros. K-space is the more sharply peaked of an FFT pair."""
    strongest = plane[[np.abs(plane).sum((1, 2)).argmax()]]
    here, there = _peak_share(_power(strongest)), _peak_share(_power(fftc(strongest)))
    chance = 20 / strongest.size  # The brightest of n noise samples has about log(n) / n of the power.
    if here > max(there, chance):
        return "kspace"
    return "image" if there > max(3 * here, chance) else None


def in_corner(kspace: NDArray[Any]) -> Pair:
    """Whether DC lies at the ends, and not in the middle, of each axis."""
    power = _power(kspace) ** 2  # Squared again, so that the peak outweighs any noise floor.
    rows, columns = (
        bool(profile[_near(len(profile), True)].sum() > 3 * profile[_near(len(profile), False)].sum())
        for profile in (power.sum(1), power.sum(0))
    )
    return rows, columns


def _low_resolution(kspace: NDArray[Any], side: int) -> NDArray[Any]:
    height, width = (min(size, side) for size in kspace.shape[-2:])
    taper = np.outer(*(np.cos(np.pi * (np.arange(size) / size - 0.5)) for size in (height, width)))
    return resize_centred(kspace, (height, width)) * taper


def is_split(kspace: NDArray[Any], presumed: bool) -> Pair:
    """Whether the image of centred `kspace` is cut in two along each axis, as when an `fftshift` is left out.

    A split image has background across its middle and anatomy at its edges or, if anatomy fills the field,
    a seam across its middle. An axis that shows neither follows the other axis, and failing that, `presumed`.
    """
    power = _power(ifftc(_low_resolution(kspace, 64)))
    verdicts = [_background_in_middle(profile) for profile in (power.sum(1), power.sum(0))]
    if verdicts == [None, None]:
        image = np.sqrt(_power(ifftc(kspace)))
        verdicts = [_seam_in_middle(image), _seam_in_middle(image.T)]
    fallback = next((verdict for verdict in verdicts if verdict is not None), presumed)
    rows, columns = (fallback if verdict is None else verdict for verdict in verdicts)
    return rows, columns


def _background_in_middle(profile: NDArray[Any]) -> bool | None:
    edge, middle = profile[0], profile[len(profile) // 2]
    is_telling = min(edge, middle) < 0.1 * max(edge, middle) and max(edge, middle) > 0.5 * profile.mean()
    return bool(edge > middle) if is_telling else None


def _seam_in_middle(image: NDArray[Any]) -> bool | None:
    jumps = np.abs(image - np.roll(image, 1, 0)).sum(1)
    edge, middle = jumps[0], jumps[len(jumps) // 2]
    is_telling = max(edge, middle) > 1.5 * max(min(edge, middle), np.percentile(jumps, 95))
    return bool(middle > edge) if is_telling else None


def _unexplained(channels: NDArray[Any]) -> float:
    """The share of power in `(..., channel, sample)` blocks that one component a block leaves over."""
    power = np.linalg.svd(channels, compute_uv=False) ** 2
    return float(power[..., 1:].sum() / (power.sum() or 1))


def coil_score(plane: NDArray[Any]) -> float:
    """Near 0 if the channels are coils, and near 1 if they are slices, frames, copies or noise.

    Coils see the same edges under smooth weights: patch by patch they are multiples of one picture, and
    over the whole field they are not. The score is the misfit of the first account over that of the second.
    """
    kspace = fftc(plane) if domain_of(plane) == "image" else plane
    kspace = np.fft.fftshift(kspace, [axis for axis, corner in enumerate(in_corner(kspace), 1) if corner])
    centre = resize_centred(_low_resolution(kspace, 24), (48, 48))
    frequency = np.arange(48) - 24
    edges = ifftc(centre * np.hypot(frequency[:, None], frequency))
    patches = edges.reshape(-1, 12, 4, 12, 4).transpose(1, 3, 0, 2, 4).reshape(144, -1, 16)
    images = ifftc(centre)
    # Echoes differ by a smooth phase too, but unlike coils they are bright in the same places.
    if _unexplained(np.abs(images).reshape(len(plane), -1)) < 0.02:
        return 1.0
    return _unexplained(patches) / _unexplained(edges.reshape(len(plane), -1))


def is_encoded(kspace: NDArray[Any]) -> bool:
    """Whether the channels are a third axis of k-space, with the signal packed about one of them."""
    power = np.abs(kspace).max((1, 2)) ** 2
    return bool(len(power) >= 4 and power.max() > 8 * np.median(power[power > 0] if power.any() else power))
