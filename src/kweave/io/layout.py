"""Which axis of a bare array is which."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io import evidence
from kweave.io.guards import check_size
from kweave.io.stored import Paired, Stored

LEADING = ("repetition", "set", "frame", "echo", "slab", "slice")
NAMES = ("y", "x", "z", "coil", *LEADING, "complex")
Convention = Literal["numpy", "matlab", "python"]
"""Where an array comes from: a file in C order, a MATLAB file, or a caller who follows the documentation."""

# Coil arrays score about 0.05, and stacks of slices from 0.35 up.
_SURELY_COILS = 0.18
_SURELY_NOT_COILS = 0.3


@dataclass(frozen=True)
class Labelled:
    """An array with a name for each axis. An axis named `""` is read at its first entry."""

    array: Stored
    names: tuple[str, ...]

    def size(self, name: str) -> int:
        return self.array.shape[self.names.index(name)] if name in self.names else 1

    @property
    def leading(self) -> dict[str, int]:
        """`Scan.axes`. The planes of 3D k-space are its slices."""
        outer = {name: self.size(name) for name in LEADING[:-1] if self.size(name) > 1}
        return {**outer, "slice": self.size("slice") * self.size("z")}

    def check_size(self) -> None:
        check_size(self.leading, self.size("coil"), (self.size("y"), self.size("x")))

    def take(self, wanted: Sequence[str], at: Mapping[str, int | slice]) -> NDArray[Any]:
        """The axes `wanted`, in that order, with the others fixed by `at` or else at their middle."""
        index = tuple(
            at.get(name, slice(None) if name in wanted else size // 2 if name else 0)
            for name, size in zip(self.names, self.array.shape, strict=True)
        )
        found = [name for name in self.names if name in wanted]
        absent = [name for name in wanted if name not in found]
        block = np.asarray(self.array[index])[(..., *[None] * len(absent))]
        return block.transpose([(found + absent).index(name) for name in wanted])

    def position(self, index: int) -> dict[str, int]:
        """Where slice `index` of the scan lies on each leading axis."""
        places = np.unravel_index(index, tuple(self.leading.values()))
        return {name: int(place) for name, place in zip(self.leading, places, strict=True)}

    def probe(self, channel: str = "coil") -> NDArray[np.complex64]:
        """A normalised `(channel, H, W)` plane from the middle, or from elsewhere if that is empty."""
        for at in self._probe_places(channel):
            plane = self.take((channel, "y", "x"), at)
            if plane.any():
                break
        return evidence.normalised(plane)

    def _probe_places(self, channel: str) -> Iterator[dict[str, int]]:
        yield {}
        if channel != "slice":
            yield from ({"slice": at} for at in range(0, self.size("slice"), self.size("slice") // 16 + 1))


def label(array: Stored, axes: str | Sequence[str] | None, convention: Convention) -> Labelled:
    """Name the axes of `array` as the user says, or as its shape and its samples show."""
    if array.dtype.kind not in "biufc":
        raise KweaveError(
            f"it holds {array.dtype.name} entries, not numbers; save k-space as a numeric array"
        )
    if 0 in array.shape or len(array.shape) < 2:
        raise KweaveError(f"an array of shape {array.shape} is not a scan; pass k-space or images")
    labelled = _infer(array, convention) if axes is None else _as_told(array, _parse(axes))
    labelled.check_size()
    return labelled


def _parse(axes: str | Sequence[str]) -> list[str]:
    words = axes.replace(",", " ").split() if isinstance(axes, str) else axes
    names = [word.lower().removesuffix("s") for word in words]
    if not {"y", "x"} <= set(names) <= set(NAMES) or len(set(names)) < len(names):
        raise KweaveError(
            f"--axes {','.join(words)} is not understood; name y and x, and any of "
            f"{', '.join(NAMES[2:])}, each once"
        )
    if {"z", "slice"} <= set(names):
        raise KweaveError("--axes names both z and slice; 3D k-space takes z, and a stack of 2D planes slice")
    return names


def _as_told(array: Stored, names: list[str]) -> Labelled:
    shape = array.shape
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    is_real = array.dtype.kind != "c"
    if is_real and "complex" not in names and shape[-1] == 2 and len(names) < len(long_axes):
        names = [*names, "complex"]
    if len(names) <= len(shape) and math.prod(shape[len(names) :]) == 1:
        placed = dict(enumerate(names))
    elif len(names) == len(long_axes):
        placed = dict(zip(long_axes, names, strict=True))
    else:
        raise KweaveError(f"--axes names {len(names)} axes, but the array has shape {shape}; name each axis")
    if "complex" in names:
        axis = next(axis for axis, name in placed.items() if name == "complex")
        if not is_real or shape[axis] != 2:
            raise KweaveError(f"the complex axis must hold 2 real numbers, and the array has shape {shape}")
        array, placed[axis] = Paired(array, axis), ""
    return _placed(array, placed)


def _placed(array: Stored, names: Mapping[int, str]) -> Labelled:
    return Labelled(array, tuple(names.get(axis, "") for axis in range(len(array.shape))))


def _infer(stored: Stored, convention: Convention) -> Labelled:
    array = _joined_if_paired(stored)
    shape = array.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        raise KweaveError(f"an array of shape {shape} is not a scan; pass k-space or images")
    plane = _plane_axes(shape, axes, convention)
    others = [axis for axis in axes if axis not in plane]
    known = dict(zip(plane, "yx", strict=True))
    if len(others) > 2:
        raise _ambiguous(stored.shape, known, others)
    if array.dtype.kind != "c" or not others:
        inner_first = others if others and others[0] > plane[0] else others[::-1]
        return _placed(array, known | dict(zip(inner_first, ("slice", "frame"), strict=False)))

    def trial(coil: int) -> Labelled:
        return _placed(array, known | {axis: "coil" if axis == coil else "slice" for axis in others})

    def score(coil: int) -> float:
        check_size(
            {"slice": math.prod(shape) // shape[coil] // shape[plane[0]] // shape[plane[1]]}, 1, (1, 1)
        )
        check_size({"slice": 1}, min(shape[coil], 32), [shape[axis] for axis in plane])
        first = max(shape[coil] // 2 - 16, 0)
        channels = trial(coil).take(("coil", "y", "x"), {"coil": slice(first, first + 32)})
        return evidence.coil_score(evidence.normalised(channels))

    n_axes = len(stored.shape) - (array is not stored)
    if convention != "matlab" and plane[0] >= 2 and n_axes == 4:  # slice, coil, y, x
        coil = plane[0] - 1
        labelled = trial(coil)
        swapped = len(others) == 2 and score(others[0]) < _SURELY_COILS and score(coil) > _SURELY_NOT_COILS
        if swapped:
            raise _ambiguous(stored.shape, known, others)
        return labelled
    coils = [axis for axis in others if score(axis) < _SURELY_COILS]
    is_cc359 = convention == "numpy" and len(shape) == 4 and plane == [1, 2] and stored.shape[3] > shape[3]
    if is_cc359 and not coils and not evidence.is_encoded(trial(-1).probe("slice")):
        return trial(-1)
    if convention == "python" and others == [0] and plane[0] == 1:
        coils = others
    if len(coils) != 1 or (len(others) == 2 and evidence.is_encoded(trial(coils[0]).probe("slice"))):
        raise _ambiguous(stored.shape, known, others)
    return trial(coils[0])


def _joined_if_paired(array: Stored) -> Stored:
    """Magnitudes are never negative, so signed values with an axis of 2 are real and imaginary parts."""
    shape = array.shape
    pairs = [axis for axis in (len(shape) - 1, *range(len(shape) - 1)) if shape[axis] == 2]
    if array.dtype.kind not in "fi" or len(shape) < 3 or not pairs:
        return array
    largest = sorted(range(len(shape)), key=shape.__getitem__)[-2:]
    index = tuple(
        slice(0, 1024) if axis in (*largest, pairs[0]) else size // 2 for axis, size in enumerate(shape)
    )
    sample = array[index]
    return Paired(array, pairs[0]) if (sample < 0).sum() > 0.1 * np.count_nonzero(sample) else array


def _plane_axes(shape: Sequence[int], axes: list[int], convention: Convention) -> list[int]:
    """The first two axes in MATLAB and the last two in NumPy, unless the other end is far larger."""
    usual, other = (axes[:2], axes[-2:]) if convention == "matlab" else (axes[-2:], axes[:2])
    usual_side, other_side = (min(shape[axis] for axis in pair) for pair in (usual, other))
    return other if usual_side <= 64 and other_side > 1.5 * usual_side else usual


def _ambiguous(shape: Sequence[int], known: Mapping[int, str], others: Sequence[int]) -> KweaveError:
    choices = {
        1: [("coil",), ("slice",), ("z",)],
        2: [("slice", "coil"), ("coil", "slice"), ("z", "coil"), ("coil", "z")],
    }.get(len(others), [("slice", "coil", "echo", "frame", "set", "repetition")])
    options = (
        ",".join(name for _, name in sorted({**known, **dict(zip(others, choice, strict=False))}.items()))
        for choice in choices
    )
    return KweaveError(
        f"the axes of shape {tuple(shape)} cannot be known; pass --axes {' or '.join(options)} "
        "(z is a third k-space axis; echo and frame are known too)"
    )
