"""Which axis of a bare array of non-Cartesian samples is which.

In the `Labelled` arrays here, readouts run along `y` and their samples along `x`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.arrays.evidence import normalised
from kweave.io.arrays.layout import NAMES, Convention, Labelled, as_told, joined_if_paired, placed
from kweave.io.arrays.stored import Stored
from kweave.physics.fft import centre_window

_ALIASES = {"sample": "x", "readout": "y", "spoke": "y", "arm": "y"}
_SHOWN = {"x": "sample", "y": "readout"}

Places = dict[int, str]


def axes_of(labelled: Labelled) -> str:
    """The names as `--axes` takes them."""
    return ",".join(_SHOWN.get(name, name) for name in labelled.names if name)


def told(array: Stored, axes: str | Sequence[str]) -> Labelled:
    """Name the axes as the user says."""
    words = axes.replace(",", " ").split() if isinstance(axes, str) else axes
    names = [word.lower().removesuffix("s") for word in words]
    is_known = "sample" in names and set(names) <= {*_ALIASES, *NAMES[2:]}
    names = [_ALIASES.get(name, name) for name in names]
    if not is_known or len(set(names)) < len(names) or {"z", "slice"} <= set(names):
        raise KweaveError(
            f"--axes {','.join(words)} is not understood with a trajectory; name sample, and any of "
            f"readout, {', '.join(NAMES[2:])}, each once and not both z and slice"
        )
    return as_told(array, names)


def assignments(shape: Sequence[int], sizes: Sequence[int]) -> list[tuple[int, ...]]:
    """The ways to find `sizes` among the axes of `shape`, with those that keep them together first."""
    ways = itertools.product(*([axis for axis, size in enumerate(shape) if size == n] for n in sizes))
    return sorted(
        (way for way in ways if len(set(way)) == len(way)), key=lambda way: np.abs(np.diff(way)).sum()
    )


def is_stack(points: NDArray[Any]) -> bool:
    """Whether kz changes along a leading axis of `(..., readout, sample, component)`."""
    return bool(points.shape[-1] == 3 and np.ptp(points[..., 0, 0, 2]) > 1e-4 * np.abs(points).max())


def by_trajectory(stored: Stored, points: NDArray[Any], convention: Convention) -> Labelled:
    """Name the axes by the sizes of `points`, `(..., readout, sample, component)`."""
    array, sizes = joined_if_paired(stored), points.shape[:-1]
    if len(sizes) > 3 and assignments(array.shape, sizes):
        raise _ambiguous(array, {}, [])
    names = ("z" if is_stack(points) else "frame", "y", "x")[-len(sizes) :]
    # Samples can also lie end to end along one axis.
    for shape in (sizes, (*sizes[:-2], math.prod(sizes[-2:]))):
        if ways := assignments(array.shape, shape):
            ways = ways[::-1] if convention == "matlab" and len({*map(frozenset, ways)}) == 1 else ways
            radii = np.linalg.norm(points[..., :2], axis=-1).reshape(shape)
            way = ways[0] if len(ways) == 1 else _likeliest(array, ways, radii)
            kept = names if shape is sizes else (*names[:-2], "x")
            return _completed(array, dict(zip(way, kept, strict=True)), convention)
    raise KweaveError(
        f"a trajectory of {' x '.join(map(str, sizes))} points does not fit samples of shape "
        f"{stored.shape}; pass the trajectory of this scan"
    )


def by_samples(stored: Stored, count: int | None, convention: Convention) -> Labelled:
    """Name the axes of spokes or arms, `count` of them if that is known, by where their peaks lie."""
    array = joined_if_paired(stored)
    long_axes = [axis for axis, size in enumerate(array.shape) if size > 1]
    block = _block(array, sorted(long_axes, key=array.shape.__getitem__)[-2:])
    profiles = {axis: _profile(block, axis) for axis in long_axes}
    peaked = [axis for axis in long_axes if profiles[axis].max() > 8 * np.median(profiles[axis])]
    sample = max((peaked or long_axes)[:: 1 if convention == "matlab" else -1], key=array.shape.__getitem__)
    others = [axis for axis in long_axes if axis != sample]
    others = [axis for axis in others if array.shape[axis] == count] or others
    if not others:
        return placed(array, {sample: "x"})
    # Every readout has the same value at DC, and coils do not.
    centre = block.take([profiles[sample].argmax()], sample)
    likeness = {axis: (np.abs(centre.mean(axis)) ** 2).mean() for axis in others}
    longest = max(others, key=array.shape.__getitem__)
    readout = min(others, key=lambda axis: (abs(axis - sample), -array.shape[axis]))
    if likeness[readout] < 0.5 * max(likeness.values()):
        likeliest = max(others, key=likeness.__getitem__)
        if array.shape[likeliest] == array.shape[longest]:
            readout = likeliest
        elif readout != longest:
            raise _ambiguous(array, {}, [])
    return _completed(array, {sample: "x", readout: "y"}, convention)


def _block(array: Stored, whole_axes: Sequence[int]) -> NDArray[Any]:
    """Some of the samples: all along `whole_axes`, and the middle of the others."""
    index = tuple(
        slice(None) if axis in whole_axes else centre_window(size, min(size, 8))
        for axis, size in enumerate(array.shape)
    )
    return normalised(array[index])


def _profile(block: NDArray[Any], axis: int) -> NDArray[Any]:
    return (np.abs(np.moveaxis(block, axis, 0)) ** 2).reshape(block.shape[axis], -1).mean(1)


def _likeliest(array: Stored, ways: list[tuple[int, ...]], radii: NDArray[Any]) -> tuple[int, ...]:
    """Where sizes coincide: the samples nearest to DC are the largest, and agree within each coil."""
    block = _block(array, [axis for way in ways for axis in way])
    is_central = radii <= radii.min() + 1e-3 * radii.max()
    scores = []
    for way in ways:
        central = np.moveaxis(block, way, range(len(way)))[is_central]
        scores.append((np.abs(central.mean(0)) ** 2).mean() + 0.5 * (np.abs(central) ** 2).mean())
    return next(way for way, score in zip(ways, scores, strict=True) if score >= 0.95 * max(scores))


def _completed(array: Stored, known: Places, convention: Convention) -> Labelled:
    """One further axis is `coil`, and two that lead in NumPy's order are `slice,coil`."""
    others = [axis for axis, size in enumerate(array.shape) if size > 1 and axis not in known]
    is_usual = (
        len(others) == 2 and convention != "matlab" and others[1] < min(known) and "z" not in known.values()
    )
    if len(others) > 1 and not is_usual:
        raise _ambiguous(array, known, others)
    labelled = placed(array, known | dict(zip(others[::-1], ("coil", "slice"), strict=False)))
    if any(_is_encoded(labelled, labelled.names[axis]) for axis in others):
        raise _ambiguous(array, known, others)
    return labelled


def _is_encoded(labelled: Labelled, name: str) -> bool:
    """Whether the axis looks like kz: the middle entry far outshines the rest, which fall away from it."""
    size = labelled.size(name)
    profile = _profile(normalised(labelled.take((name, "y", "x"), {"y": slice(8)})), 0)
    peak = int(profile.argmax())
    return (
        size >= 6
        and abs(peak - size // 2) <= 1
        and profile[peak] > 20 * np.median(profile)
        and profile[[peak - 1, peak + 1]].min() >= np.median(profile)
    )


def _ambiguous(array: Stored, known: Mapping[int, str], others: Sequence[int]) -> KweaveError:
    usual: dict[int, list[tuple[str, ...]]] = {
        1: [("coil",), ("z",)],
        2: [("coil", "frame"), ("frame", "coil"), ("coil", "z"), ("z", "coil")],
    }
    choices = [
        axes_of(placed(array, {**known, **dict(zip(others, names, strict=True))}))
        for names in usual.get(len(others), [])
        if not set(names) & set(known.values())
    ]
    remedy = " or ".join(choices) or "with a name for each, from sample, readout, coil, frame and z"
    return KweaveError(
        f"the axes of shape {array.shape} cannot be known; pass --axes {remedy} "
        "(z is the kz of a stack; slice and echo are known too)"
    )
