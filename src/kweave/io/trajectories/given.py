"""What `--trajectory` names, as positions that fit the samples."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.arrays.stored import Stored, whole
from kweave.io.arrays.variables import choose_companion, named
from kweave.io.formats import arrays_in, existing, format_of
from kweave.io.guards import MAX_SLICE_SAMPLES, check_limit, parsing
from kweave.physics.trajectories import is_spec

TRAJECTORY_NAMES = "traj|coord|k_?loc"


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Positions in k-space, as their source gives them."""

    points: NDArray[Any]
    """(..., readout, sample, 2 or 3): along the image's y, its x, and kz. `...` broadcasts to `Scan.axes`."""
    source: str
    """For `Scan.reading`, such as `stored` or a file's name."""
    units: str | None = None
    """One of `units.UNITS` if the source defines them. Otherwise they are worked out."""


def is_sequence(value: object) -> bool:
    """Whether `--trajectory` names a Pulseq file."""
    return isinstance(value, str | os.PathLike) and Path(value).suffix.lower() == ".seq"


def given_trajectory(value: Any, readouts: Sequence[int], axes: Mapping[str, int]) -> Trajectory:
    """The array, or the file of arrays, that `value` is, for slices of `readouts` = `(readout, sample)`."""
    found = opened(value)
    return Trajectory(fitted(found.points, readouts, axes), found.source, found.units)


def opened(value: Any) -> Trajectory:
    """The array that `value` is or names, as `(..., readout, sample, 2 or 3)`."""
    if not isinstance(value, str | os.PathLike):
        return Trajectory(in_order(np.asarray(value)), "array")
    if is_spec(value) or is_sequence(value):
        raise KweaveError(f"{value} cannot order the samples of this file; pass --trajectory as an array")
    path, variable = Path(value), None
    file, _, name = str(value).rpartition(":")
    if file and not path.expanduser().exists():
        path, variable = Path(file), name
    with parsing(path):
        if not path.suffix and not any(Path(f"{path}{end}").expanduser().exists() for end in ("", ".cfl")):
            raise KweaveError("this is no trajectory file or spec; give a file, radial[:golden] or spiral")
        arrays = arrays_in(path)
        array = named(arrays, variable) if variable else _only(arrays, path)
        check_limit(math.prod(array.shape), MAX_SLICE_SAMPLES, "numbers in its trajectory")
        source = path.name + (f":{variable}" if variable else "")
        if format_of(existing(path)) != "cfl" or array.shape[0] != 3:
            return Trajectory(in_order(whole(array)), source)
        points = whole(array).real.transpose(sorted(range(len(array.shape)), key=_bart_rank))
        points = points.reshape(*(size for size in points.shape[:-1] if size > 1), 3)
        if not np.isfinite(points).all():
            raise not_finite()
        points = points if points.ndim > 2 else _in_readouts(points.reshape(-1, 3))
        return Trajectory(points, source, "cycles/fov" if np.abs(points).max() > 3.45 else None)


def _bart_rank(dim: int) -> int:
    """Sorts BART's `(3, sample, spoke, ...)` as `(*Scan.axes, spoke, sample, 3)`."""
    order = (11, 6, 10, 5, 12, 13, 2, 1, 0)
    return order.index(dim) if dim in order else -dim


def _only(arrays: Mapping[str, Stored], path: Path) -> Stored:
    try:
        return choose_companion(arrays, TRAJECTORY_NAMES)
    except KweaveError as error:
        listing = error.message.rpartition(";")[0]
        raise KweaveError(f"{listing}; name the trajectory, as --trajectory {path.name}:VARIABLE") from None


def in_order(array: NDArray[Any]) -> NDArray[Any]:
    """Real `(..., readout, sample, 2 or 3)`, from any layout. The real part is the first component."""
    points = _components_last(array)
    points = points.reshape(*(size for size in points.shape[:-1] if size > 1), -1)
    if not np.isfinite(points).all():
        raise not_finite()
    if points.ndim <= 2:
        return _in_readouts(points.reshape(-1, points.shape[-1]))
    sample = min(range(points.ndim - 1), key=lambda axis: _unlike_readouts(np.moveaxis(points, axis, 0)))
    if sample == 0:  # Column-major, as in MATLAB and BART.
        return np.moveaxis(points.T, 0, -1)
    return np.moveaxis(points, sample, -2)


def not_finite() -> KweaveError:
    return KweaveError("the trajectory holds NaN or infinite values; pass a sound one with --trajectory")


def fitted(points: NDArray[Any], readouts: Sequence[int], axes: Mapping[str, int]) -> NDArray[Any]:
    """`in_order` points as `(*axes, readout, sample, component)`, with 1 for the axes that share them."""
    count, n_samples = readouts
    for order in itertools.permutations(range(points.ndim - 2)) if points.shape[-2] == n_samples else ():
        sizes = [points.shape[axis] for axis in order if points.shape[axis] > 1]
        for shared in itertools.product(*((size, 1) for size in axes.values())):
            if [size for size in (*shared, count) if size > 1] == sizes:
                return points.transpose(*order, -2, -1).reshape(*shared, count, n_samples, -1)
    # One long list of points; or the partitions and the spokes of a stack, on an axis each.
    if points[..., 0].size == count * n_samples and points.shape[-2] % n_samples == 0:
        return points.reshape(*[1] * len(axes), count, n_samples, -1)
    raise KweaveError(
        f"a trajectory of {' x '.join(map(str, points.shape[:-1]))} points does not fit {count} readouts of "
        f"{n_samples} samples; pass the trajectory of this scan"
    )


def _components_last(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "iufc" or not array.size:
        raise KweaveError("the trajectory is not an array of numbers; pass positions in k-space")
    if array.dtype.kind == "c" and array.imag.any():
        return np.stack([array.real, array.imag], -1)
    views = [np.moveaxis(array.real, axis, -1) for axis, size in enumerate(array.shape) if size in (2, 3)]
    if not views or array.ndim < 2:
        raise KweaveError(
            f"a real trajectory of shape {array.shape} has no axis of 2 or 3 components; "
            "stack them, or save them as complex numbers"
        )

    def unevenness(points: NDArray[Any]) -> float:
        """Two or three frames make a short axis too, but only components take each readout equally far."""
        reach = np.linalg.norm(points, axis=-1).max(int(np.argmax(points.shape)) % (points.ndim - 1))
        return round(float(reach.std() / (reach.mean() + 1e-30)), 2)

    return (views[0] if len(views) == 1 else min(views[::-1], key=unevenness)).astype(float)


def _unlike_readouts(lines: NDArray[Any]) -> float:
    """Lowest if the first axis of `lines` is that of the samples. Ties go to the longer axis."""
    lines = lines.reshape(len(lines), -1, lines.shape[-1])[:, :: lines[0].size // 512 + 1]
    bends, steps = (np.abs(np.diff(lines, order, 0)).sum() for order in (2, 1))
    if len(lines) < 4 or not steps:
        return math.inf
    # Even spokes turn smoothly too, but only a readout leads from near DC to the edge.
    radii = np.linalg.norm(lines[..., :2], axis=-1)
    travel = np.ptp(radii, axis=0).min() / (radii.max() + 1e-30)
    return float(min(bends / steps, 1) - 2 * travel * (travel > 0.45) - 1e-6 * len(lines))


def _in_readouts(points: NDArray[Any]) -> NDArray[Any]:
    """A list of points, cut where it jumps if it does so at even intervals."""
    steps = np.linalg.norm(np.diff(points, axis=0), axis=-1)
    jumps = np.flatnonzero(steps > 4 * np.percentile(steps if len(steps) else 0, 80)) + 1
    length = int(np.gcd.reduce([len(points), *jumps]))
    return points.reshape(-1, length if length >= 8 else len(points), points.shape[-1])
