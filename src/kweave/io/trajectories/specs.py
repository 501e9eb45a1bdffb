"""A trajectory spec, fitted to measured samples."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.arrays.evidence import normalised
from kweave.io.trajectories.given import Trajectory
from kweave.io.trajectories.units import Matrix
from kweave.physics.trajectories import TrajectorySpec, make_trajectory, parse_trajectory

_SERIES = ("repetition", "frame")


def spec_trajectory(
    text: str, samples: NDArray[Any], axes: Mapping[str, int], matrix: Matrix | None
) -> tuple[Trajectory, dict[str, Any]]:
    """The trajectory of a spec for slices like `(coil, readout, sample)`, and what was chosen for it."""
    spec, (count, n_samples) = parse_trajectory(text), samples.shape[1:]
    chosen: dict[str, Any] = {}
    power = (np.abs(normalised(samples[:: len(samples) // 8 + 1])) ** 2).sum(0)
    power = power[power.any(1)] if power.any() else power
    crests = np.sort(power.max(1))  # The two largest may be spikes.
    if crests[len(crests) // 4] < 1e-3 * crests[-3:][0]:
        raise KweaveError(
            f"many of its readouts do not cross DC, so they are not those of {text}; "
            "check --axes, or leave --trajectory out if the scan is Cartesian"
        )
    if spec.kind == "radial":
        spec = replace(spec, centre=_centre(power) if spec.centre is None else spec.centre)
        chosen["centre_sample"] = spec.centre
    matrix = matrix or _matrix(spec, n_samples)
    # A fixed increment, such as the golden angle, runs on from frame to frame.
    runs_on = spec.increment is not None and spec.frames == "continue"
    series = [size if runs_on and name in _SERIES else 1 for name, size in axes.items()]
    if (n_frames := math.prod(series)) > 1:
        chosen["spokes_continue_over"] = [name for name, size in zip(axes, series, strict=True) if size > 1]
    starts = spec.start + np.arange(n_frames) * count * (spec.increment or 0)
    points = [make_trajectory(replace(spec, start=start), matrix, (count, n_samples)) for start in starts]
    return Trajectory(np.reshape(points, (*series, count, n_samples, 2)), text, "cycles/fov"), chosen


def _centre(power: NDArray[Any]) -> int:
    """The sample at DC. A peak near the middle is a delayed one, and is left to the fit of the delays."""
    profile, middle = np.median(power, 0), power.shape[1] // 2
    peak = int(profile.argmax())
    return peak if profile[peak] > 4 * np.median(profile) and abs(peak - middle) > 2 else middle


def _matrix(spec: TrajectorySpec, n_samples: int) -> Matrix:
    if spec.kind == "spiral":
        raise KweaveError("a spiral spec does not give the size of the image; pass --matrix H W")
    side = 2 * math.ceil(spec.diameter(n_samples) / (spec.oversampling or 1) / 2)
    return side, side
