"""Which axis of a bare array is which."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.arrays import evidence
from kweave.io.arrays.stored import Paired, Stored
from kweave.io.cartesian import refusal, suspected
from kweave.io.guards import MAX_SAMPLES, check_limit, check_size
from kweave.physics.fft import centre_window

LEADING = ("repetition", "set", "frame", "echo", "slab", "slice")
NAMES = ("y", "x", "z", "coil", *LEADING, "complex")
Convention = Literal["numpy", "matlab", "python"]
"""Where an array comes from: a file in C order, a MATLAB file, or a caller who follows the documentation."""

# Coil arrays score about 0.05, and stacks of slices from 0.35 up.
_COILS = 0.18
_NOT_COILS = 0.3
_PROBE_SAMPLES = 2**20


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

    @property
    def axes(self) -> str:
        """The names as `--axes` takes them."""
        return ",".join(filter(None, self.names))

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
        """Some middle channels of a middle plane, or of another if that is empty: `(channel, H, W)`."""
        count = min(self.size(channel), 64, max(_PROBE_SAMPLES // (self.size("y") * self.size("x")), 4))
        middle = {channel: centre_window(self.size(channel), count)}
        if self.size("z") > 1:  # The plane through DC, which is in the middle or first.
            planes = (self.take((channel, "y", "x"), {"z": at, **middle}) for at in (self.size("z") // 2, 0))
            return evidence.normalised(max(planes, key=lambda plane: np.abs(plane).max()))
        elsewhere = range(0, self.size("slice"), self.size("slice") // 16 + 1)
        for place in ({}, *({"slice": at} for at in elsewhere)):
            plane = self.take((channel, "y", "x"), {**place, **middle})
            if plane.any():
                break
        return evidence.normalised(plane)


def label(array: Stored, axes: str | Sequence[str] | None, convention: Convention) -> Labelled:
    """Name the axes of `array` as the user says, or as its shape and its samples show."""
    if array.dtype.kind not in "biufc":
        raise KweaveError(
            f"it holds {array.dtype.name} entries, not numbers; save k-space as a numeric array"
        )
    if 0 in array.shape or len(array.shape) < 2:
        raise KweaveError(f"an array of shape {array.shape} is not a scan; pass k-space or images")
    labelled = _infer(array, convention) if axes is None else as_told(array, _parse(axes))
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


def as_told(array: Stored, names: list[str]) -> Labelled:
    """Give `names` to the axes of `array`, or to those longer than 1."""
    shape = array.shape
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    is_real = array.dtype.kind != "c"
    if is_real and "complex" not in names and shape[-1] == 2 and len(names) < len(long_axes):
        names = [*names, "complex"]
    if len(names) <= len(shape) and math.prod(shape[len(names) :]) == 1:
        places = dict(enumerate(names))
    elif len(names) == len(long_axes):
        places = dict(zip(long_axes, names, strict=True))
    else:
        raise KweaveError(f"--axes names {len(names)} axes, but the array has shape {shape}; name each axis")
    if "complex" in names:
        axis = next(axis for axis, name in places.items() if name == "complex")
        if not is_real or shape[axis] != 2:
            raise KweaveError(f"the complex axis must hold 2 real numbers, and the array has shape {shape}")
        array, places[axis] = Paired(array, axis), ""
    return placed(array, places)


def placed(array: Stored, names: Mapping[int, str]) -> Labelled:
    """`array` with `names` on the axes that they are keyed by."""
    return Labelled(array, tuple(names.get(axis, "") for axis in range(len(array.shape))))


def _infer(stored: Stored, convention: Convention) -> Labelled:
    check_limit(math.prod(stored.shape), MAX_SAMPLES, "samples")
    array = joined_if_paired(stored)
    shape = array.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        raise KweaveError(f"an array of shape {shape} is not a scan; pass k-space or images")
    plane = _plane_axes(shape, axes, convention)
    others = [axis for axis in axes if axis not in plane]
    known = dict(zip(plane, "yx", strict=True))
    check_size(
        {"slice": max((shape[axis] for axis in others), default=1)}, 1, [shape[axis] for axis in plane]
    )

    def ambiguous() -> KweaveError:
        if array.dtype.kind == "c" and (found := suspected(placed(array, known).probe())):
            return refusal(found, "--axes and --cartesian")
        return _ambiguous(stored.shape, known, others)

    if len(others) > 2:
        raise ambiguous()
    if array.dtype.kind != "c" or not others:
        inner_first = others if others and others[0] > plane[0] else others[::-1]
        return placed(array, known | dict(zip(inner_first, ("slice", "frame"), strict=False)))

    def with_coils_on(coil: int | None) -> Labelled:
        return placed(array, known | {axis: "coil" if axis == coil else "slice" for axis in others})

    is_usual = convention != "matlab" and plane == axes[-2:] == [2, 3]  # slice, coil, y, x
    if is_usual or (convention == "python" and plane == [1, 2] and others == [0]):
        usual = with_coils_on(plane[0] - 1)
        usual.check_size()
        is_doubtful = len(others) == 2 and _coil_score(usual) > _NOT_COILS
        is_swapped = is_doubtful and _coil_score(with_coils_on(0)) < _COILS
        if is_swapped or evidence.cannot_be_coils(usual.probe()) or _slices_are_partitions(usual):
            raise ambiguous()
        return usual
    found = [trial for trial in map(with_coils_on, others) if _coil_score(trial) < _COILS]
    is_like_cc359 = (
        convention == "numpy" and plane == [1, 2] and (stored.shape[3:], shape[3:]) == ((2,), (1,))
    )
    if is_like_cc359 and not found:
        found = [with_coils_on(None)]
    if len(found) != 1 or evidence.is_encoded(found[0].probe("slice")):
        raise ambiguous()
    return found[0]


def _slices_are_partitions(labelled: Labelled) -> bool:
    """Whether the slice axis peaks at its middle as k-space does, with echoes and not just noise beyond."""
    depth = labelled.size("slice")
    if depth < 8:
        return False

    def plane(offset: int) -> NDArray[Any]:
        return labelled.take(("y", "x"), {"slice": depth // 2 + offset})

    peak = float(np.abs(plane(0)).max())
    for offset, fall in ((-(depth // 4), 3), (depth // 4, 3), (-2, 2), (2, 2)):
        faint = plane(offset)
        if not fall * float(np.abs(faint).max()) < peak:
            return False
        if evidence.domain_of(evidence.normalised(faint[None])) != "kspace":
            return False
    return True


def _coil_score(labelled: Labelled) -> float:
    return evidence.coil_score(labelled.probe())


def joined_if_paired(array: Stored) -> Stored:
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
    """The first two axes in MATLAB and the last two in NumPy, unless those are short and two others long."""
    usual = axes[:2] if convention == "matlab" else axes[-2:]
    longest = sorted(sorted(axes, key=shape.__getitem__)[-2:])
    usual_side, longest_side = (min(shape[axis] for axis in pair) for pair in (usual, longest))
    is_short = usual_side <= (64 if len(axes) == 3 else 32)
    return longest if is_short and longest_side >= 2 * usual_side else usual


def _ambiguous(shape: Sequence[int], known: Mapping[int, str], others: Sequence[int]) -> KweaveError:
    if len(others) > 2:  # Any one order would be wrong for most files, and would give a picture all the same.
        return KweaveError(
            f"the axes of shape {tuple(shape)} cannot be known; pass --axes with a name for each, "
            f"from {', '.join(NAMES)}"
        )
    usual: dict[int, list[tuple[str, ...]]] = {
        1: [("coil",), ("slice",), ("z",)],
        2: [("slice", "coil"), ("coil", "slice"), ("z", "coil"), ("coil", "z")],
    }
    options = (
        ",".join(name for _, name in sorted({**known, **dict(zip(others, choice, strict=True))}.items()))
        for choice in usual[len(others)]
    )
    return KweaveError(
        f"the axes of shape {tuple(shape)} cannot be known; pass --axes {' or '.join(options)} "
        "(z is a third k-space axis; echo and frame are known too)"
    )
