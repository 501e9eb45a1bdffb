"""The test, shared by all formats, that the samples of a slice are one Cartesian image.

Each sign below is one that the k-space of an image does not show. Noise shows none of them, so it passes.
The helpers look for lines that run along the last axis, and are tried on both orientations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.arrays.evidence import despiked_power, domain_of, in_corner, normalised
from kweave.io.guards import Refusal

_MOST_COILS = 8


def checked(scan: Scan) -> Scan:
    """`scan`, which now refuses to load unless its middle slice can be one Cartesian image.

    The test waits for the first slice, so that opening or describing a scan reads no samples for it.
    """
    if scan.simulated or scan.readouts or "on_grid" in scan.reading:  # A trajectory has placed each sample.
        return scan
    return replace(scan, load=_Checked(scan.load, scan.axes["slice"]))


@dataclass(eq=False)
class _Checked:
    load: Callable[[int], Slice]
    depth: int
    has_passed: bool = False

    def __call__(self, index: int) -> Slice:
        if not self.has_passed:
            middle = index - index % self.depth + self.depth // 2  # Of the same volume, which may be cached.
            plane = self.load(middle)
            if found := fault(plane.kspace):
                raise refusal(found)
            self.has_passed = True
            if middle == index:
                return plane
        return self.load(index)


def refusal(found: str, options: str = "--cartesian") -> KweaveError:
    """The error for samples that look like `found`. `options` are those that overrule it."""
    remedy = (
        "pass the scan, with this as its --trajectory"
        if "trajectory" in found
        else "say where they lie with --trajectory"
    )
    return Refusal(
        f"the samples look like {found}, not one Cartesian image; {remedy}, or pass {options} if they are one"
    )


def fault(kspace: NDArray[Any]) -> str | None:
    """What centred `(coil, H, W)` samples look like, if they cannot be one Cartesian image."""
    kspace = _some_coils(kspace)
    return off_grid(kspace) or _out_of_order(kspace)


def suspected(plane: NDArray[Any]) -> str | None:
    """`fault` for a `(channel, H, W)` plane whose domain and centring are not settled."""
    is_centred_kspace = domain_of(plane) == "kspace" and not any(in_corner(plane))
    return fault(plane) if is_centred_kspace else off_grid(plane)


def off_grid(kspace: NDArray[Any]) -> str | None:
    """The part of `fault` that holds for any centring: spokes, spirals and trajectories."""
    kspace = _some_coils(kspace)
    power, (rows, columns) = despiked_power(kspace)
    if min(power.shape) < 4:
        return None
    raw = (np.abs(kspace) ** 2).sum(0)[np.ix_(rows, columns)]
    found = []
    for axis, taken in enumerate((rows, columns)):
        lines, size = power.swapaxes(0, axis), kspace.shape[1 + axis]
        is_padded = min(taken[0], size - 1 - taken[-1]) > size / 8  # As only a Cartesian grid is.
        if not is_padded and (name := _trajectory(lines) or _ridge(lines, raw.swapaxes(0, axis))):
            found.append(name)
    return found[0] if len(found) == 1 else None  # A cross of thin lines has a ridge along both axes.


def _some_coils(kspace: NDArray[Any]) -> NDArray[np.complex64]:
    return normalised(kspace[:: -(-len(kspace) // _MOST_COILS)])


def _trajectory(power: NDArray[Any]) -> str | None:
    """Positions in k-space start from zero, or pass through it, and grow steadily to the end of each line."""
    profile = np.median(power, 0)
    lowest = int(profile.argmin())
    outwards = np.r_[np.diff(profile[lowest::-1]), np.diff(profile[lowest:])]
    ends = power[:, profile.argmax()]
    is_alike = np.median(ends) > 0.2 * ends.max() and 200 * profile[lowest] < profile.max()
    # Unlike the flanks of a peak that is stored in the corner, the radius is still large halfway out.
    is_gentle = np.median(profile) > 0.1 * profile.max()
    is_steady = (outwards > 0).mean() > 0.8 and max(profile[[1, -2]]) > 0.9 * profile.max()
    if len(profile) >= 16 and is_alike and is_gentle and is_steady:
        return "a trajectory (positions in k-space)"
    return None


def _ridge(power: NDArray[Any], raw: NDArray[Any]) -> str | None:
    """Every spoke or arm crosses DC. Of the lines of an image only one does, and the outer ones are faint."""
    n_lines, n_samples = power.shape
    profile = np.median(power, 0)
    top = int(profile.argmax())
    if n_samples < 16 or profile[top] <= 10 * np.median(profile) or 8 * profile[top] < power.max():
        return None
    if np.roll(profile, -top)[n_samples // 8 : -n_samples // 8].max() > 0.3 * profile[top]:
        return None  # A grid phantom has several ridges.
    if np.count_nonzero(raw > 8 * np.median(raw, 0).max()) > 2:
        return None  # Its harmonics outshine the ridge, and are too many to be spikes.
    crest = power[:, max(top - 2, 0) : top + 3].max(1)
    eighth = max(n_lines // 8, 1)
    outer, inner = np.r_[crest[:eighth], crest[-eighth:]], crest[n_lines // 2 - 1 : n_lines // 2 + 2]
    if np.median(outer) < 0.3 * np.median(inner) or np.percentile(crest, 15) < 0.3 * np.median(crest):
        return None
    if min(top, n_samples - 1 - top) < n_samples / 16:
        return "spiral or centre-out readouts (each starts at the centre of k-space)"
    # A few central lines of a small object are alike too, but its peak is as wide as they are many.
    width = np.count_nonzero(profile > profile[top] / 2)
    if n_lines >= max(2 * width, 8) and 10 * width <= n_samples:
        return "radial spokes or readouts with no phase encoding (each crosses the centre of k-space)"
    return None


def _out_of_order(kspace: NDArray[np.complex64]) -> str | None:
    power, (rows, columns) = despiked_power(kspace)
    if min(power.shape) < 16:
        return None
    measured = kspace[:, rows[:, None], columns]
    views = ((measured, power, rows), (measured.transpose(0, 2, 1), power.T, columns))
    stacked = [_stacked_images(lines.max(1)) for _, lines, _ in views]
    for axis, (samples, lines, taken) in enumerate(views):
        profile, size = lines.max(1), kspace.shape[1 + axis]
        is_centred = profile[abs(taken - size // 2) <= 3].max(initial=0) > 0.01 * profile.max()
        # Bars and tags repeat the peak too. They keep one at DC, and a grid repeats it along both axes.
        is_long = size > 1.4 * kspace.shape[2 - axis]
        if stacked[axis] and not stacked[1 - axis] and (is_long or not is_centred):
            return f"{stacked[axis]} images or echoes, one after another along an axis"
        if (np.diff(taken) > 1).any() or len(taken) < 32:
            continue
        if _starts_at_dc(profile) and not (is_centred and len(taken) < size and _ends_at_dc(taken, size)):
            return "lines in centric order (they start at the centre of k-space)"
        direct, forwards, backwards = _neighbours(samples)
        longest = int(2.7 * size / kspace.shape[2 - axis])  # Allows for oversampling and a short phase FOV.
        if count := _run_length(direct, longest) or _run_length(np.maximum(forwards, backwards), longest):
            return f"{count} echoes or images whose lines take turns"
        # Symmetric anatomy is a little like its own mirror image too, hence the wide margin.
        if _is_above(backwards - forwards, 0.15) or _alternates(samples):
            return "EPI (every other readout runs backwards)"
    return None


def _ends_at_dc(taken: NDArray[np.intp], size: int) -> bool:
    """Whether the lines are half of a zero-filled grid."""
    return bool(abs(taken[[0, -1]] - size // 2).min() <= 3 + size // 40)


def _stacked_images(profile: NDArray[Any]) -> int:
    """Into how many equal parts the lines divide, each with its own DC at the same place; or 0."""
    for count in range(len(profile) // 16, 1, -1):
        if len(profile) % count == 0:
            parts = profile.reshape(count, -1)
            peaks = parts.max(1)
            is_sharp = (peaks > 20 * np.median(parts, 1)).all() and peaks.min() > 0.01 * peaks.max()
            places = parts.argmax(1)
            is_inside = abs(places[0] / parts.shape[1] - 0.5) < 0.4
            if is_sharp and np.ptp(places) <= 4 and (is_inside or _starts_at_dc(parts[0])):
                return count
    return 0


def _starts_at_dc(profile: NDArray[Any]) -> bool:
    """Whether the peak is at one end and the other is dark. Partial Fourier takes more lines beyond DC."""
    for lines in (profile, profile[::-1]):
        is_first = lines.argmax() <= max(len(lines) // 48, 1) and lines.max() > 30 * np.median(lines)
        if is_first and np.median(lines[2:8]) > 10 * np.median(lines[-8:-2]):
            return True
    return False


def _neighbours(samples: NDArray[np.complex64]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """How like the next each line is: in its samples, in its outline, and in its mirrored outline."""
    outlines = np.abs(np.fft.fft(samples))  # Unlike the samples, these do not mind when the echo came.
    outlines -= outlines.mean(2, keepdims=True)
    return _likeness(samples, samples), _likeness(outlines, outlines), _likeness(outlines, _mirror(outlines))


def _likeness(lines: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """The correlation of each of `(coil, line, sample)` with the next of `others`, which have its norms."""
    norms = np.sqrt((np.abs(lines) ** 2).sum((0, 2)))
    return np.abs((lines[:, :-1] * others[:, 1:].conj()).sum((0, 2))) / (norms[:-1] * norms[1:] + 1e-30)


def _is_above(differences: NDArray[Any], margin: float) -> bool:
    """Whether `differences` typically exceed `margin`, and lie six standard errors above zero."""
    is_sure = differences.mean() * len(differences) ** 0.5 > 6 * differences.std()
    return bool(np.median(differences) > margin and is_sure)


def _run_length(likeness: NDArray[Any], longest: int) -> int:
    """The length of the runs of lines that share a phase-encode step, or 0.

    Within a run each line is much like the next. From one run to the next it is not.
    """
    central = likeness[len(likeness) // 4 : -len(likeness) // 4]
    for count in range(2, min(longest, len(central) // 12) + 1):
        runs = central[: len(central) // count * count].reshape(-1, count)
        between, within = runs.T[np.median(runs, 0).argsort()[:2]]
        if np.median(within) > 0.6 and all(map(_is_above, np.array_split(within - between, 2), (0.1, 0.1))):
            return count
    return 0


def _alternates(samples: NDArray[np.complex64]) -> bool:
    """Whether odd lines show, on average, the mirror image of the outline that even lines show."""
    outlines = np.abs(np.fft.fft(samples))
    outlines /= np.sqrt((outlines**2).sum((0, 2), keepdims=True)) + 1e-30
    outlines = np.mean([np.roll(outlines, step, -1) for step in range(-2, 3)], 0)
    first, second, third, fourth = (outlines[:, start::4].mean(1) for start in range(4))
    even, odd = first + third, second + fourth
    scatter = np.hypot(np.linalg.norm(first - third), np.linalg.norm(second - fourth))
    return bool(np.linalg.norm(even - odd) > max(1.7 * np.linalg.norm(even - _mirror(odd)), scatter, 0.05))


def _mirror(outlines: NDArray[Any]) -> NDArray[Any]:
    """Unshifted outlines as a reversed readout would give them."""
    return np.roll(outlines[..., ::-1], 1, -1)
