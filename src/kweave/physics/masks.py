"""Sampling masks, made from a spec such as `equispaced:4` or `random:8,axis=y,seed=1`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError

Mask = NDArray[np.bool_]

MAX_SIDE = 4096


@dataclass(frozen=True)
class MaskSpec:
    """A parsed `KIND:RATE[,option=value...]`."""

    kind: str
    rate: float
    axis: str = "x"
    """The undersampled axis of a line mask: `x` keeps some columns, `y` some rows."""
    offset: int | None = None
    """The first line of an evenly spaced mask."""
    centre: float | None = None
    """The fully sampled share of each undersampled axis."""
    seed: int | None = None


def parse_spec(text: str, axis: str | None = None) -> MaskSpec:
    """Read and check a mask spec. `axis` is the phase-encode axis, for a spec that names none."""
    head, *options = text.lower().replace(" ", "").split(",")
    kind, _, rate = head.partition(":")
    if kind not in _OPTIONS:
        raise KweaveError(f"{text!r} is not a mask; write KIND:RATE with a KIND of {', '.join(_OPTIONS)}")
    values = dict(option.replace("center", "centre").partition("=")[::2] for option in options)
    if unknown := values.keys() - set(_OPTIONS[kind]):
        raise KweaveError(
            f"mask {text!r} has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS[kind]) or 'none'}"
        )
    values.setdefault("axis", axis or "x")
    types: dict[str, Callable] = {"axis": str, "offset": int, "centre": float, "seed": int}
    try:
        spec = MaskSpec(kind, float(rate.removesuffix("x")), **{k: types[k](v) for k, v in values.items()})
    except ValueError as error:
        spokes = ", or radial:golden,spokes=32 for true spokes" * (kind == "radial")
        raise KweaveError(f"mask {text!r} lacks a valid number; write it like {kind}:4{spokes}") from error
    for valid, rule in (
        (1 <= spec.rate < math.inf, "a rate of 1 or more"),
        (spec.axis in ("x", "y"), "axis=x or axis=y"),
        (0 <= (spec.centre or 0) <= 1, "a centre from 0 to 1, as a share of the axis"),
        (min(spec.offset or 0, spec.seed or 0) >= 0, "an offset and a seed of 0 or more"),
    ):
        if not valid:
            raise KweaveError(f"mask {text!r} is out of range; give {rule}")
    return spec


def make_mask(spec: str | MaskSpec, shape: Sequence[int], seed: int | Sequence[int] | None = None) -> Mask:
    """Make the boolean `(H, W)` mask of a spec, for centred k-space.

    Args:
        spec: `KIND:RATE` and any options, such as `"random:8,axis=y"`. With no axis, lines are columns.
        shape: (H, W).
        seed: draws whatever the spec leaves open, the offset of evenly spaced lines included. With none,
            a spec always gives the same mask.
    """
    spec = parse_spec(spec) if isinstance(spec, str) else spec
    height, width = shape
    if not 1 <= min(shape) <= max(shape) <= MAX_SIDE:
        raise KweaveError(f"cannot make a {height}x{width} mask; give sides from 1 to {MAX_SIDE}")
    if spec.rate == 1:
        return np.ones((height, width), bool)
    if spec.kind == "radial":
        return _radial(height, width, spec.rate)
    rng = np.random.default_rng(spec.seed if spec.seed is not None else 0 if seed is None else seed)
    if spec.kind == "poisson":
        return _poisson(height, width, spec, rng)
    offset = 0 if spec.offset is None and seed is None and spec.seed is None else spec.offset
    lines = _lines(width if spec.axis == "x" else height, spec, offset, rng)
    return np.broadcast_to(lines if spec.axis == "x" else lines[:, None], (height, width)).copy()


def acceleration(mask: Mask) -> float:
    """Points on the grid for each point sampled."""
    return mask.size / int(np.count_nonzero(mask))


_OPTIONS = {
    "equispaced": ("axis", "offset", "centre", "seed"),
    "regular": ("axis", "offset", "centre", "seed"),
    "random": ("axis", "centre", "seed"),
    "poisson": ("centre", "seed"),
    "radial": (),
}


def _centre(size: int, fraction: float) -> slice:
    """fastMRI's centre block. It always holds DC, unless the fraction is zero."""
    count = max(round(size * fraction), fraction > 0)
    start = (size - count + 1) // 2
    return slice(start, start + count)


def _spare_budget(mask: Mask, spec: MaskSpec, unit: str) -> float:
    """What the rate leaves to spend once the centre is taken."""
    budget, centre = mask.size / spec.rate, int(mask.sum())
    if centre > budget or budget < 1:
        raise KweaveError(
            f"{spec.kind}:{spec.rate:g} allows {budget:.3g} of {mask.size} {unit}, but its centre alone "
            f"takes {max(centre, 1)}; lower the centre or the rate"
        )
    return budget - centre


def _lines(size: int, spec: MaskSpec, offset: int | None, rng: np.random.Generator) -> Mask:
    lines = np.zeros(size, bool)
    lines[_centre(size, 0.32 / spec.rate if spec.centre is None else spec.centre)] = True
    # `regular` adds the centre on top of every R-th line, as scanners do; the others pay for it.
    density = (
        1 / spec.rate if spec.kind == "regular" else _spare_budget(lines, spec, "lines") / (~lines).sum()
    )
    if spec.kind == "random":
        lines |= rng.random(size) < density
    elif density > 0:
        spacing = 1 / density
        first = rng.integers(round(spacing)) if offset is None else offset % round(spacing)
        stop = size - (0.5 if spec.kind == "regular" else 1)
        lines[np.arange(first, stop - 1e-9, spacing).round().astype(int)] = True
    if not lines.any():
        raise KweaveError(f"{spec.kind}:{spec.rate:g} takes none of {size} lines; lower the rate")
    return lines


def _radial(height: int, width: int, rate: float) -> Mask:
    """Golden-angle spokes, drawn onto the Cartesian grid."""
    size = max(height, width)
    angles = np.arange(max(round(math.sqrt(height * width) / rate), 1))[:, None] * math.pi * (5**0.5 - 1) / 2
    radii = np.arange(-size, size + 1) / 2
    rows = height // 2 + np.round(radii * np.sin(angles) * (height / size)).astype(int)
    columns = width // 2 + np.round(radii * np.cos(angles) * (width / size)).astype(int)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    mask = np.zeros((height, width), bool)
    mask[rows[inside], columns[inside]] = True
    return mask


def _poisson(height: int, width: int, spec: MaskSpec, rng: np.random.Generator) -> Mask:
    """Variable-density Poisson disc: the spacing grows linearly from the centre. The budget is exact."""
    mask = np.zeros((height, width), bool)
    fraction = math.sqrt(0.08 / spec.rate) if spec.centre is None else spec.centre
    mask[_centre(height, fraction), _centre(width, fraction)] = True
    wanted = int(_spare_budget(mask, spec, "points"))
    if wanted == 0:
        return mask
    rows, columns = np.divmod(rng.permutation(np.flatnonzero(~mask)), width)
    profile = 1 + 4 * np.hypot(rows / height - 0.5, columns / width - 0.5)
    # Dart throwing packs about 0.7 points into each squared spacing. Aim just above the budget.
    scale = math.sqrt(0.7 * np.sum(profile**-2.0) / wanted)
    for attempt in range(100):
        hits = _throw_darts(rows, columns, np.minimum(scale * profile, max(height, width)), (height, width))
        if len(hits) >= wanted and (len(hits) <= 1.06 * wanted or attempt >= 4):
            break
        scale *= math.sqrt(len(hits) / (1.03 * wanted))
    mask[rows[hits[:wanted]], columns[hits[:wanted]]] = True
    return mask


def _throw_darts(rows: NDArray, columns: NDArray, spacing: NDArray, shape: tuple[int, int]) -> list[int]:
    """Accept each point in turn, unless it lies within the spacing of one accepted before."""
    margin = math.ceil(spacing.max())
    stride = shape[1] + 2 * margin
    blocked = bytearray((shape[0] + 2 * margin) * stride)  # single bytes read far faster than NumPy scalars
    view = np.frombuffer(blocked, bool)
    y, x = np.mgrid[-margin : margin + 1, -margin : margin + 1]

    @cache
    def disc(squared_radius: int) -> NDArray:
        return (y * stride + x)[y * y + x * x < squared_radius]

    places = ((rows + margin) * stride + columns + margin).tolist()
    squared = np.ceil(spacing**2).astype(int).tolist()
    hits = []
    for index, place in enumerate(places):
        if not blocked[place]:
            hits.append(index)
            view[place + disc(squared[index])] = True
    return hits
