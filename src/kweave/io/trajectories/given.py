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
    return Trajectory(_fitted(found.points, readouts, axes), found.source, found.units)


def opened(value: Any) -> Trajectory:
    """The array that `value` is or names, with its components last and its other axes as they are."""
    if not isinstance(value, str | os.PathLike):
        return Trajectory(components_last(np.asarray(value)), "array")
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
        if format_of(existing(path)) == "cfl" and array.shape[0] == 3:
            return Trajectory(np.moveaxis(whole(array).real, 0, -1), source, "cycles/fov")
        return Trajectory(components_last(whole(array)), source)


def _only(arrays: Mapping[str, Stored], path: Path) -> Stored:
    try:
        return choose_companion(arrays, TRAJECTORY_NAMES)
    except KweaveError as error:
        listing = error.message.rpartition(";")[0]
        raise KweaveError(f"{listing}; name the trajectory, as --trajectory {path.name}:VARIABLE") from None


def components_last(array: NDArray[Any]) -> NDArray[Any]:
    """Real `(..., 2 or 3)`. The first component, or the real part, is along the image's first axis."""
    if array.dtype.kind not in "iufc" or not array.size:
        raise KweaveError("the trajectory is not an array of numbers; pass positions in k-space")
    if array.dtype.kind == "c" and array.imag.any():
        return np.stack([array.real, array.imag], -1)
    short = [axis for axis in (array.ndim - 1, *range(array.ndim)) if array.shape[axis:][:1] in ((2,), (3,))]
    if not short or array.ndim < 2:
        raise KweaveError(
            f"a real trajectory of shape {array.shape} has no axis of 2 or 3 components; "
            "stack them, or save them as complex numbers"
        )
    # Two or three frames make a short axis too. Unlike components, they are not centred on DC together.
    return np.moveaxis(array.real, short[0], -1)


def sample_axis(points: NDArray[Any], among: Sequence[int]) -> int:
    """The axis, of those `among`, along which the positions move most smoothly."""

    def roughness(axis: int) -> float:
        lines = np.moveaxis(points, axis, 0)
        lines = lines.reshape(len(lines), -1, points.shape[-1])[:, :: max(lines[0].size // 512, 1)]
        bends, steps = (np.abs(np.diff(lines, order, 0)).sum() for order in (2, 1))
        # Even spokes turn smoothly too, but only a readout leads from near DC to the edge.
        radii = np.linalg.norm(lines[..., :2], axis=-1)
        travel = np.ptp(radii, axis=0).mean() / (radii.max() + 1e-30)
        return float(bends / (steps + 1e-30) - 2 * travel) if len(lines) > 3 else math.inf

    return min(among, key=roughness)


def _fitted(points: NDArray[Any], readouts: Sequence[int], axes: Mapping[str, int]) -> NDArray[Any]:
    """`points` as `(*axes, readout, sample, component)`, with 1 for the axes that share it."""
    shape = points.shape[:-1]
    points = points.reshape(*(size for size in shape if size > 1), -1)
    sizes, (count, n_samples) = points.shape[:-1], readouts
    if sizes == (count * n_samples,):
        return points.reshape(count, n_samples, -1)
    if along := [axis for axis, size in enumerate(sizes) if size == n_samples]:
        points = np.moveaxis(points, sample_axis(points, along), -2)
        wanted = (*axes.values(), count)
        for order in itertools.permutations(range(points.ndim - 2)):
            rest = [points.shape[axis] for axis in order]
            for shared in itertools.product(*({size, 1} for size in axes.values())):
                if [size for size in (*shared, wanted[-1]) if size > 1] == rest:
                    return points.transpose(*order, -2, -1).reshape(*shared, count, n_samples, -1)
        if math.prod(points.shape[:-2]) == count:  # Such as the partitions and spokes of a stack.
            return points.reshape(count, n_samples, -1)
    raise KweaveError(
        f"a trajectory of {' x '.join(map(str, shape))} points does not fit {count} readouts of "
        f"{n_samples} samples; pass the trajectory of this scan"
    )
