"""Radial and spiral trajectories, made from a spec such as `radial:golden,spokes=32` or `spiral:4,arms=8`.

Angles run from the x axis towards the y axis, as those of `bart traj -r` do.

References:
    Winkelmann et al., An optimal radial profile order based on the golden ratio, IEEE TMI 2007.
    Wundrak et al., Golden ratio sparse MRI using tiny golden angles, Magn Reson Med 2016.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_POINTS = 2**25
_OPTIONS: dict[str, dict[str, type]] = {
    "radial": {
        "spokes": int,
        "start": float,
        "span": float,
        "oversampling": float,
        "centre": float,
        "frames": str,
    },
    "spiral": {"arms": int, "start": float, "oversampling": float},
}


@dataclass(frozen=True)
class TrajectorySpec:
    """A parsed `radial[:ORDER][,option=value...]` or `spiral[:RATE][,option=value...]`."""

    kind: str
    count: int | None = None
    """Spokes or arms."""
    start: float = 0
    """The angle of the first readout, in degrees."""
    increment: float | None = None
    """Degrees from one readout to the next. By default they divide `span` evenly."""
    span: float = 180
    oversampling: float | None = None
    """Samples along a readout for each step of the grid."""
    centre: float | None = None
    """The sample of a spoke that lies at DC, counted from 0. By default it is `samples // 2`."""
    rate: float = 1
    """Steps of the grid between neighbouring turns of a spiral."""
    frames: str = "continue"
    """Whether a measured series turns on from frame to frame, or has the `same` spokes in each."""

    def diameter(self, n_samples: int) -> float:
        """Samples across k-space along a spoke. An asymmetric echo reaches the edge on its long side only."""
        centre = n_samples // 2 if self.centre is None else self.centre
        is_asymmetric = abs(centre - n_samples / 2) > n_samples / 16
        return 2 * max(centre, n_samples - centre) if is_asymmetric else n_samples


def is_spec(value: object) -> bool:
    """Whether `value` is meant as a trajectory spec, and not as a file or an array."""
    return isinstance(value, str) and bool(re.match(r"\s*(radial|spiral)\s*([:,]|$)", value, re.IGNORECASE))


def parse_trajectory(text: str) -> TrajectorySpec:
    """Read and check a trajectory spec."""
    head, *options = text.lower().replace(" ", "").split(",")
    kind, _, argument = head.partition(":")
    if kind not in _OPTIONS:
        raise KweaveError(f"{text!r} is not a trajectory spec; write radial, radial:golden or spiral")
    words = dict(option.replace("center", "centre").partition("=")[::2] for option in options)
    if unknown := words.keys() - _OPTIONS[kind].keys():
        raise KweaveError(
            f"trajectory {text!r} has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS[kind])}"
        )
    try:
        values: dict[str, Any] = {name: _OPTIONS[kind][name](word) for name, word in words.items()}
        values["count"] = values.pop("spokes" if kind == "radial" else "arms", None)
        if kind == "radial":
            values["increment"] = _increment(argument, values.get("span", 180))
        else:
            values |= {"rate": float(argument.removesuffix("x") or 1), "span": 360}
    except ValueError as error:
        examples = "radial, radial:golden,spokes=32, radial:tiny7, radial:137.5 or spiral:2,arms=8"
        raise KweaveError(f"trajectory {text!r} is not understood; write it like {examples}") from error
    spec = TrajectorySpec(kind, **values)
    for valid, rule in (
        (
            all(math.isfinite(value) for value in values.values() if isinstance(value, float)),
            "finite numbers",
        ),
        (spec.count is None or spec.count >= 1, "1 or more spokes or arms"),
        (0 < abs(spec.span) <= 360, "a span of up to 360 degrees"),
        (spec.oversampling is None or 0.25 <= spec.oversampling <= 16, "an oversampling from 0.25 to 16"),
        (spec.frames in ("continue", "same"), "frames=continue or frames=same"),
        (spec.rate >= 1, "a rate of 1 or more"),
    ):
        if not valid:
            raise KweaveError(f"trajectory {text!r} is out of range; give {rule}")
    return spec


def make_trajectory(
    spec: str | TrajectorySpec, matrix: Sequence[int], readouts: Sequence[int] | None = None
) -> NDArray[np.float32]:
    """Make the trajectory of a spec.

    Args:
        spec: such as `radial`, `radial:golden,spokes=32` or `spiral:4,arms=8`.
        matrix: `(H, W)` of the image, whose pixels are square. Readouts reach the edge of its k-space,
            unless `readouts` and the spec's `oversampling` together fix the length of a spoke.
        readouts: `(readout, sample)` of measured data. Without it, the spec's count is taken, or else
            enough spokes for Nyquist's limit or 16 arms, and readouts are oversampled twice.

    Returns:
        `(readout, sample, 2)`: each sample's (y, x) in cycles per field of view.
    """
    spec = parse_trajectory(spec) if isinstance(spec, str) else spec
    side = max(matrix)
    count, n_samples = readouts or _counts(spec, side)
    if spec.count not in (None, count):
        raise KweaveError(f"the trajectory spec has {spec.count} readouts and the scan {count}; correct it")
    if min(*matrix, count, n_samples) < 1 or count * n_samples > _MAX_POINTS:
        raise KweaveError(
            f"cannot make {count:,} readouts of {n_samples:,} samples; check the spec and the matrix"
        )
    increment = spec.span / count if spec.increment is None else spec.increment
    angles = np.radians(spec.start + increment * np.arange(count))
    first = _spoke(spec, side, n_samples) if spec.kind == "radial" else _arm(spec, side, count, n_samples)
    points = np.exp(1j * angles)[:, None] * first  # x + iy, in cycles per pixel
    return (np.stack([points.imag, points.real], -1) * matrix).astype(np.float32)


def _increment(order: str, span: float) -> float | None:
    if order in ("", "even"):
        return None
    if named := re.fullmatch(r"golden|tiny([1-9]\d*)", order):
        return span / (_GOLDEN_RATIO + int(named[1] or 1) - 1)
    return float(order)


def _counts(spec: TrajectorySpec, side: int) -> tuple[int, int]:
    oversampling = spec.oversampling or 2
    if spec.kind == "radial":
        return spec.count or math.ceil(math.pi / 2 * side), round(oversampling * side)
    arms = spec.count or 16
    return arms, math.ceil(oversampling * _arm_lengths(spec, side, arms)[1][-1]) + 1


def _spoke(spec: TrajectorySpec, side: int, n_samples: int) -> NDArray[Any]:
    centre = n_samples // 2 if spec.centre is None else spec.centre
    if not 0 <= centre < n_samples:
        raise KweaveError(f"centre={centre:g} is not among {n_samples} samples; count it from 0")
    diameter = spec.oversampling * side if spec.oversampling else spec.diameter(n_samples)
    return (np.arange(n_samples) - centre) / diameter


def _arm_lengths(spec: TrajectorySpec, side: int, arms: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Angles along an Archimedean arm, and its length up to each in steps of the grid."""
    pitch = arms * spec.rate / (2 * math.pi)  # The radius gained in a radian.
    angles = np.linspace(0, side / 2 / pitch, 2**14)
    return angles, pitch / 2 * (angles * np.hypot(1, angles) + np.arcsinh(angles))


def _arm(spec: TrajectorySpec, side: int, arms: int, n_samples: int) -> NDArray[Any]:
    """From DC outwards at constant speed, as under a limit on the gradient's strength."""
    angles, lengths = _arm_lengths(spec, side, arms)
    turned = np.interp(np.linspace(0, lengths[-1], n_samples), lengths, angles)
    return 0.5 * turned / angles[-1] * np.exp(1j * turned)
