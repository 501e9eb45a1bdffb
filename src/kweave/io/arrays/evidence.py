"""What the samples of a bare array say about it: image or k-space, where its centre is, and coils or not.

Every function takes one plane as `(channel, H, W)` and does not depend on its scale.
"""

from typing import Any, NamedTuple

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
    """`kspace`, `image`, `either`, or None for noise and zeros.

    K-space is the more sharply peaked of an FFT pair, unless the object is a few pixels wide. So an image
    must also have a transform that falls off as that of anatomy does.
    """
    strongest = plane[[np.abs(plane).sum((1, 2)).argmax()]]
    here, there = _peak_share(_power(strongest)), _peak_share(_power(fftc(strongest)))
    chance = 20 / strongest.size  # The brightest of n noise samples has about log(n) / n of the power.
    if here > max(there, chance):
        return "kspace"
    if there <= max(3 * here, chance):
        return None
    if any(np.count_nonzero(np.diff(np.flatnonzero(strongest[0].any(axis))) > 1) > 8 for axis in (0, 1)):
        return "kspace"  # Lines are skipped.
    # BART stores magnitudes as complex numbers. A constant one is the k-space of a point.
    is_magnitude = not strongest.imag.any() and 0 <= strongest.real.min() < 0.5 * strongest.real.max()
    return "image" if is_magnitude or _falls_steadily(strongest[0]) else "either"


def _falls_steadily(image: NDArray[Any]) -> bool:
    """Whether the transform loses power octave by octave. A tiny object is flat, and then ends at once."""
    window = np.outer(*(np.hanning(size + 2)[1:-1] for size in image.shape))  # Or the borders add a tail.
    power = np.abs(np.fft.fft2(image * window)) ** 2
    power = np.roll(power, np.negative(np.unravel_index(power.argmax(), power.shape)), (0, 1))
    rows, columns = (np.fft.fftfreq(size, 1 / size) for size in power.shape)
    octave = np.log2(np.hypot(rows[:, None], columns).clip(1, 32)).astype(int).ravel()
    means = np.bincount(octave, power.ravel())[:5] / np.bincount(octave)[:5] + 1e-10 * power.max()
    falls = means[:-1] / means[1:]
    if len(falls) < 3:
        return False
    # Anatomy loses a factor of about 8 an octave, and more in the first.
    return bool(falls[0] * falls[1] > 6 and 1.5 < falls[-1] < 30 and falls.max() < 1000 and falls[2] < 100)


def in_corner(kspace: NDArray[Any]) -> Pair:
    """Whether DC lies at the ends, and not in the middle, of each axis."""
    power, lines = despiked_power(kspace)

    def wraps(profile: NDArray[Any], taken: NDArray[np.intp], size: int) -> bool:
        middle = profile[np.isin(taken, _near(size, False))].max(initial=0)
        # Partial Fourier with no padding has DC near one end too, but the other end is dark.
        dimmer, brighter = sorted((profile[:2].max(), profile[-2:].max()))
        is_bright = brighter > max(4 * middle, 0.05 * profile.max()) and dimmer > 0.03 * brighter
        return bool(is_bright and np.isin(taken[[0, -1]], _near(size, True)).all())

    if not power.size:
        return False, False
    return wraps(power.max(1), lines[0], kspace.shape[1]), wraps(power.max(0), lines[1], kspace.shape[2])


def _low_resolution(kspace: NDArray[Any], side: int) -> NDArray[Any]:
    height, width = (min(size, side) for size in kspace.shape[-2:])
    taper = np.outer(*(np.cos(np.pi * (np.arange(size) / size - 0.5)) for size in (height, width)))
    return resize_centred(kspace, (height, width)) * taper


class Look(NamedTuple):
    """How an image lies along one axis."""

    is_split: bool
    """It runs on across the edges, and has background or a seam in the middle."""
    is_clear: bool
    """The seam is sharp; or the edges cut an object at its widest, and do not just graze two of them."""


def looks_split(kspace: NDArray[Any]) -> list[Look | None]:
    """How the image of `kspace`, with DC in its middle, lies along y and along x; None if nothing shows."""
    coarse, image = (
        _power(ifftc(_low_resolution(_about_peak(kspace), 64))),
        ifftc(kspace[:: -(-len(kspace) // 8)]),
    )
    return [
        _by_background(coarse) or _by_seam(image),
        _by_background(coarse.T) or _by_seam(image.swapaxes(1, 2)),
    ]


def _by_background(power: NDArray[Any]) -> Look | None:
    profile = power.sum(1)
    edge, middle = profile[0], profile[len(profile) // 2]
    if min(edge, middle) >= 0.1 * max(edge, middle) or max(edge, middle) <= 0.5 * profile.mean():
        return None
    widths = np.count_nonzero(power > 0.15 * power.mean(), axis=1)
    return Look(bool(edge > middle), bool(widths[0] > 0.85 * widths.max()))


def _by_seam(images: NDArray[Any]) -> Look | None:
    """Anatomy that fills the field has its largest jump where its two ends meet."""
    before = np.roll(images, 1, 1)
    ramp = np.exp(1j * np.angle(np.vdot(before, images))).astype(np.complex64)  # From an off-centre echo.
    size, middle = np.sqrt(_power(images)), images.shape[1] // 2
    for change in (np.abs(size - np.roll(size, 1, 0)), np.sqrt(_power(images - ramp * before))):
        jumps = change.mean(1)
        if len(jumps) >= 16 and jumps.argmax() in (0, middle):
            # Ringing spreads a seam over its neighbours.
            others = np.delete(jumps, jumps.argmax() + np.arange(-1, 2))
            if jumps.max() > max(1.1 * others.max(), 0.02 * size.mean()):
                return Look(bool(jumps.argmax() == middle), bool(jumps.max() > 1.3 * others.max()))
    return None


def _unexplained(channels: NDArray[Any]) -> float:
    """The share of power in `(..., channel, sample)` blocks that one component a block leaves over."""
    power = np.linalg.svd(channels, compute_uv=False) ** 2
    return float(power[..., 1:].sum() / (power.sum() or 1))


def coil_score(plane: NDArray[Any]) -> float:
    """Near 0 if the channels are coils, and near 1 if they are slices, frames, copies or noise.

    Coils see the same edges under smooth weights: patch by patch they are multiples of one picture, and
    over the whole field they are not. The score is the misfit of the first account over that of the second.
    """
    centre = _centre(_as_kspace(plane))
    if _are_lit_alike(centre):
        return 1.0
    local, overall = _misfits(centre)
    return local / (overall or 1)


def cannot_be_coils(plane: NDArray[Any]) -> bool:
    """Whether the channels show different edges, beyond what noise or aliasing explains."""
    kspace = _as_kspace(plane)
    if len(kspace) < 3 or min(kspace.shape[1:]) < 32:
        return False
    if not (_power(resize_centred(kspace, (16, 16))) > 1e-12).all():
        return False
    power = _power(kspace)
    noise = 1.5 * np.percentile(power[power > 1e-12], 25)  # Of one point, over all channels.
    centre = _centre(kspace)
    noise_share = noise * _power(_edges(_centre(np.ones((1, 24, 24))))).sum() / _power(_edges(centre)).sum()
    local, overall = _misfits(centre)
    # Coils leave up to 0.1 of the overall misfit, or more if the image folds over; slices 0.4 and more.
    limit = 0.2 if _are_lit_alike(centre) else 0.3
    return bool(local - noise_share > max(limit * overall, 0.005))


def _are_lit_alike(centre: NDArray[Any]) -> bool:
    """Echoes differ by a smooth phase as coils do, but they are bright in the same places."""
    return _unexplained(np.abs(ifftc(centre)).reshape(len(centre), -1)) < 0.02


def _as_kspace(plane: NDArray[Any]) -> NDArray[Any]:
    kspace = fftc(plane) if domain_of(plane) == "image" else plane
    return _about_peak(kspace)


def _about_peak(kspace: NDArray[Any]) -> NDArray[Any]:
    """`kspace` rolled so that a peak far from its middle comes there. The image's magnitude is unchanged."""
    power, lines = despiked_power(kspace)
    if not power.size:
        return kspace
    peak = np.unravel_index(power.argmax(), power.shape)
    steps = [size // 2 - taken[at] for size, taken, at in zip(kspace.shape[1:], lines, peak, strict=True)]
    return np.roll(kspace, [step * (abs(step) > 4) for step in steps], (1, 2))


def _centre(kspace: NDArray[Any]) -> NDArray[Any]:
    return resize_centred(_low_resolution(kspace, 24), (48, 48))


def _edges(centre: NDArray[Any]) -> NDArray[Any]:
    frequency = np.arange(48) - 24
    return ifftc(centre * np.hypot(frequency[:, None], frequency))


def _misfits(centre: NDArray[Any]) -> tuple[float, float]:
    """How far the channels' edges are from multiples of one picture: patch by patch, and as a whole."""
    edges = _edges(centre)
    patches = edges.reshape(-1, 12, 4, 12, 4).transpose(1, 3, 0, 2, 4).reshape(144, -1, 16)
    return _unexplained(patches), _unexplained(edges.reshape(len(edges), -1))


def is_encoded(kspace: NDArray[Any]) -> bool:
    """Whether the channels are a third axis of k-space, with the signal packed about one of them."""
    power = np.abs(kspace).max((1, 2)) ** 2
    return bool(len(power) >= 4 and power.max() > 8 * np.median(power[power > 0] if power.any() else power))
