"""Bare arrays of non-Cartesian samples, alone or in a container beside their trajectory, as a `Scan`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.arrays.layout import Convention, Labelled
from kweave.io.arrays.stored import Stored, whole
from kweave.io.arrays.variables import Variables, choose, named
from kweave.io.options import Options
from kweave.io.trajectories import layout
from kweave.io.trajectories.given import TRAJECTORY_NAMES, Trajectory, fitted, in_order, opened
from kweave.io.trajectories.scans import trajectory_scan
from kweave.io.trajectories.stacks import Samples, StackSlices
from kweave.physics.trajectories import is_spec, parse_trajectory

_MOST_POINTS = 2**24  # Of a variable that is read only to see whether it is a trajectory.


def container_scan(
    path: Path, variables: Variables, options: Options, convention: Convention, format: str
) -> Scan | None:
    """The scan in a file of arrays, if the options or one of its variables give it a trajectory."""
    is_cartesian = options.cartesian or options.centring or options.domain == "image"
    if options.trajectory is None and (is_cartesian or len(variables) < 2):
        return None
    inner = _trajectories_in(variables)
    if options.trajectory is not None:
        given = None if is_spec(options.trajectory) else opened(options.trajectory)
        name, array = _samples_in(variables, inner, [given] if given else [], options.key)
        scan = samples_scan(array, options, convention, format, given)
        return scan if list(variables) == ["array"] else replace(scan, reading={"key": name, **scan.reading})
    if not inner:
        return None
    name, array = _samples_in(variables, inner, [*inner.values()], options.key)
    names = [found for found in inner if name not in inner and _fits(array, inner[found].points.shape[:-1])]
    if len(names) > 1:
        choices = " or ".join(f"--trajectory {path}:{found}" for found in names)
        raise KweaveError(f"several of its variables can be the trajectory of {name}; pass {choices}")
    if not names:
        return None
    scan = samples_scan(array, options, convention, format, inner[names[0]])
    note = f"read {name} on the trajectory {names[0]}; --key and --trajectory pick others"
    return replace(scan, reading={"key": name, **scan.reading}, notes=(note, *scan.notes))


def _samples_in(
    variables: Variables, inner: Iterable[str], trajectories: list[Trajectory], key: str | None
) -> tuple[str, Stored]:
    """The variable that `key` names, or else one that is not `inner` and fits one of `trajectories`."""
    if key is not None:
        return choose(variables, key)
    parts = {part for name in inner for part in name.split(",")}
    others = {name: array for name, array in variables.items() if name not in parts}
    shapes = [trajectory.points.shape[:-1] for trajectory in trajectories]
    fitting = {name: array for name, array in others.items() if any(_fits(array, shape) for shape in shapes)}
    pool = fitting or others or variables
    return next(iter(pool.items())) if len(pool) == 1 else choose(pool, None)


def samples_scan(
    array: Stored | Labelled,
    options: Options,
    convention: Convention,
    format: str,
    given: Trajectory | None = None,
) -> Scan:
    """The scan of one array, on the trajectory `given` or else on that of the options."""
    if given is None and not is_spec(options.trajectory):
        given = opened(options.trajectory)
    labelled = array if isinstance(array, Labelled) else _labelled(array, options, convention, given)
    if labelled.array.dtype.kind != "c":
        raise KweaveError("its samples are real-valued, so their phase is lost; save them as complex numbers")
    if given and layout.is_stack(given.points) and "z" not in labelled.names:  # BART keeps kz under slice.
        labelled = Labelled(labelled.array, tuple("z" if n == "slice" else n for n in labelled.names))
    axes, depth = {**labelled.leading, "slice": labelled.size("slice")}, labelled.size("z")
    count, n_samples = labelled.size("y"), labelled.size("x")
    if given and count == 1 and n_samples == math.prod(given.points.shape[-3:-1]):
        count, n_samples = given.points.shape[-3:-1]
    load: Samples = _Readouts(labelled, n_samples)
    reading: dict[str, Any] = {"axes": layout.axes_of(labelled), "domain": "kspace"}
    if given:
        points = fitted(given.points, (count, n_samples), {**axes, "z": depth})
        if points.shape[-4] > 1:
            points, count, depth = _with_kz(points), count * depth, 1
        given = replace(given, points=points.reshape(*points.shape[:-4], count, n_samples, -1))
        options = replace(options, trajectory=None)
    if depth > 1:
        load = StackSlices(load, np.arange(depth * count).reshape(depth, count))
        axes["slice"], reading["partitions"] = depth, depth
    is_guess = "frame" in axes and options.axes is None and not isinstance(array, Labelled)
    notes = (
        f"read the axes as {reading['axes']}; if the frames are slices or echoes, pass --axes",
    ) * is_guess
    return trajectory_scan(
        load,
        axes,
        labelled.size("coil"),
        (count, n_samples),
        options,
        given,
        format=format,
        notes=notes,
        reading=reading,
    )


def _labelled(array: Stored, options: Options, convention: Convention, given: Trajectory | None) -> Labelled:
    if array.dtype.kind not in "iufc" or math.prod(array.shape) < 2:
        raise KweaveError(
            f"an array of {array.dtype.name} and shape {array.shape} is not a scan; pass k-space"
        )
    if options.axes is not None:
        return layout.told(array, options.axes)
    if given is None:
        return layout.by_samples(array, parse_trajectory(options.trajectory).count, convention)
    return layout.by_trajectory(array, given.points, convention)


def _with_kz(points: NDArray[Any]) -> NDArray[Any]:
    """`(..., z, readout, sample, 3)`, so that the partitions are checked like those of any stack."""
    if points.shape[-1] == 3 and np.ptp(points[..., 2]):
        return points
    heights = np.linspace(0, np.abs(points).max(), points.shape[-4])[:, None, None, None]
    return np.concatenate([points[..., :2], np.broadcast_to(heights, points[..., :1].shape)], -1)


def _fits(array: Stored, sizes: tuple[int, ...]) -> bool:
    """Whether `array` can hold samples for a trajectory of these sizes."""
    is_complex = array.dtype.kind == "c" or 2 in array.shape
    flat = (*sizes[:-2], math.prod(sizes[-2:]))
    return is_complex and any(layout.assignments(array.shape, shape) for shape in (sizes, flat))


def _trajectories_in(variables: Variables) -> dict[str, Trajectory]:
    """The variables that are named as a trajectory or look like spokes or arms, and fit another."""
    names = {name.lower(): name for name in variables}
    pairs = [f"{names[x]},{names[x[:-1] + 'y']}" for x in names if x.endswith("kx") and x[:-1] + "y" in names]
    found = {}
    for name in (*variables, *pairs):
        try:
            array = named(variables, name)
            sizes = tuple(size for size in array.shape if size > 3)
            has_components = array.dtype.kind == "c" or {2, 3} & set(array.shape)
            is_wanted = len(sizes) == 1 or any(
                _fits(variables[key], sizes) for key in variables if key != name
            )
            if not (has_components and is_wanted and 64 <= math.prod(sizes) <= _MOST_POINTS):
                continue
            points = in_order(whole(array))
        except KweaveError:
            continue
        if re.search(TRAJECTORY_NAMES, name, re.IGNORECASE) or _leaves_dc(points):
            found[name] = Trajectory(points, name)
    return found


def _leaves_dc(points: NDArray[Any]) -> bool:
    """Whether every readout runs smoothly between DC and the same far radius, as no image or k-space does."""
    lines = np.nan_to_num(points.reshape(-1, *points.shape[-2:])[:256, :, :2].astype(float))
    radii = np.linalg.norm(lines, axis=-1)
    far = radii.max()
    if lines.shape[1] < 16 or radii.min(1).max() >= 0.1 * far or radii.max(1).min() < 0.5 * far:
        return False
    return bool(np.abs(np.diff(radii)).max() < 0.2 * far and np.median(radii) > 0.2 * far)


@dataclass(frozen=True, eq=False)
class _Readouts:
    """`Samples` of a slice, or of a slab with one partition after another."""

    labelled: Labelled
    n_samples: int

    def __call__(self, index: int) -> NDArray[Any]:
        at = self.labelled.position(index * self.labelled.size("z"))
        samples = self.labelled.take(("coil", "z", "y", "x"), at)
        return samples.reshape(len(samples), -1, self.n_samples)
