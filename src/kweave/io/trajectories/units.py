"""The units of a trajectory, and the matrix that it calls for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.guards import MAX_SIDE

UNITS = ("cycles/fov", "cycles/pixel", "radians/pixel", "cycles/m", "radians/m", "relative")
"""`relative` puts the farthest sample on the edge of the grid."""

_PER_PIXEL = {"cycles/pixel": 1.0, "radians/pixel": 1 / (2 * math.pi)}
_PER_METRE = {"cycles/m": 1.0, "radians/m": 1 / (2 * math.pi)}
_FAR = 1.5  # Of the way from DC to the edge of the grid. Corners of a rotated square reach 1.41.

Matrix = tuple[int, int]


def on_matrix(
    points: NDArray[Any],
    units: str | None,
    asked: Matrix | None,
    stated: Matrix | None,
    field_of_view: Sequence[float] | None,
) -> tuple[NDArray[np.float32], Matrix, dict[str, Any]]:
    """`(..., sample, 2)` in cycles per field of view, their matrix, and how both were found.

    Args:
        points: in `units`, or in unknown ones.
        units: one of `UNITS`.
        asked: the user's matrix.
        stated: the header's matrix, of which `field_of_view` is the size in millimetres.
    """
    reach = np.abs(points).reshape(-1, 2).max(0).astype(float)
    if not reach.any():
        raise KweaveError("every point of the trajectory is zero; pass the real one with --trajectory")
    matrix, origin = asked or stated, "option" if asked else "header"
    units = units or _units(points, reach, stated or asked, field_of_view)
    if units in _PER_METRE:
        if field_of_view is None:
            raise KweaveError(f"{units} needs a field of view; pass --trajectory-units relative")
        points = points * (_PER_METRE[units] * np.asarray(field_of_view) / 1000)
    elif units != "cycles/fov":
        points = points * (_PER_PIXEL.get(units) or 0.5 / _semi_axes(points).max())
        if matrix is None:
            matrix, origin = _matrix_by_spacing(points), "sample spacing"
        points = points * (stated or matrix)  # A header's pixel and field of view hold under any --matrix.
    if matrix is None:
        matrix, origin = _matrix_by_extent(points), "extent"
    if max(matrix) > MAX_SIDE:
        raise KweaveError(
            f"the trajectory lies far outside any grid: it needs a matrix of {max(matrix):,}; "
            "check it, or pass --trajectory-units and --matrix"
        )
    reach = np.abs(points).reshape(-1, 2).max(0)
    if (reach > _FAR * np.maximum(matrix, stated or matrix) / 2).any():
        raise KweaveError(
            f"the trajectory reaches {reach.max():.4g} cycles per field of view, far outside the "
            f"{matrix[0]} x {matrix[1]} grid; pass a larger --matrix, or the right --trajectory-units"
        )
    return points.astype(np.float32), matrix, {"trajectory_units": units, "matrix_from": origin}


def _units(
    points: NDArray[Any], reach: NDArray[Any], matrix: Matrix | None, field_of_view: Sequence[float] | None
) -> str:
    """No image is under 8 pixels wide, so small numbers are normalised, and their limit says how."""
    far, doubt = float(reach.max()), "which is the edge of k-space in no usual units"
    if far <= 0.55 and (far > 0.2 or matrix is None):
        return "cycles/pixel"
    if 0.9 < far < 1.05:
        return "relative"
    if 2.7 < far < 3.45:
        return "radians/pixel"
    if far >= 3.45 and matrix is not None:
        scales: dict[str, Any] = {"cycles/fov": 1.0}
        if field_of_view is not None:
            scales |= {name: per * np.asarray(field_of_view) / 1000 for name, per in _PER_METRE.items()}
        shares = {name: float((reach * scale / matrix).max() * 2) for name, scale in scales.items()}
        fitting = [name for name, share in shares.items() if 0.9 < share < 1.1]
        fitting = fitting or [name for name, share in shares.items() if share < _FAR]
        if not fitting or np.ptp([shares[name] for name in fitting]) < 0.005:
            return fitting[0] if fitting else "cycles/fov"
        doubt = f"which fits the grid as {' or '.join(fitting)}"
    elif far >= 3.45:
        # Receivers sample at Nyquist's rate or above, at least where the readout is slow.
        if (step := _step(points, 10)) is None or step < 1.5:
            return "cycles/fov"
        doubt = f"in steps of {step:.3g}, which is far outside the grid that its samples can fill"
    raise KweaveError(
        f"the trajectory reaches {far:.4g}, {doubt}; pass --trajectory-units relative if that is the edge of "
        f"k-space, or one of {', '.join(UNITS[:-1])}"
    )


def _step(points: NDArray[Any], percentile: float = 90) -> float | None:
    """The spacing that bounds the field of view, or None for points in no order.

    It is a `percentile` of those along the readouts, or that of a spiral's turns if they lie closer.
    """
    if points.shape[-2] < 4:
        return None
    lines = points.reshape(-1, *points.shape[-2:])
    lines = lines[:: len(lines) // 64 + 1] @ np.array([1, 1j])
    slow, step, fast = np.percentile(np.abs(np.diff(lines)), (10, percentile, 90)).tolist()
    if not 0 < fast < np.abs(points).max() / 3:
        return None
    outwards, turns = np.diff(np.abs(lines)), np.abs(np.angle(lines[:, 1:] * lines[:, :-1].conj()))
    if max((outwards > 0).mean(), (outwards < 0).mean()) < 0.9:
        return step
    gap = 2 * np.pi / points.shape[-3] * np.median(np.abs(outwards) / (turns + 1e-30))
    return float(np.clip(gap, slow / 2, step))  # Arms may be many more than Nyquist's limit needs.


def _matrix_by_spacing(points: NDArray[Any]) -> Matrix:
    """The widest field of view that the readouts resolve, so that no anatomy is cut off."""
    if (step := _step(points)) is None:
        raise KweaveError("the trajectory is normalised and in no order, so it gives no size; pass --matrix")
    gaps = [np.diff(np.unique(points[..., axis].round(5))) for axis in (0, 1)]
    # A grid's axes may be normalised apart. Positions that were only rounded have gaps far below a step.
    if all(len(gap) and gap.min() > step / 5 for gap in gaps):
        height, width = (round(1 / gap[gap < 1.5 * gap.min()].mean()) for gap in gaps)
        return height, width
    side = 2 * math.ceil(0.5 / step - 0.25)
    return side, side


def _matrix_by_extent(points: NDArray[Any]) -> Matrix:
    height, width = (max(2 * math.ceil(semi_axis - 0.01), 2) for semi_axis in _semi_axes(points))
    return height, width


def _semi_axes(points: NDArray[Any]) -> NDArray[np.float64]:
    """How far k-space extends along y and x, even if no spoke or arm ends on those axes."""
    lines = points.reshape(-1, *points.shape[-2:])
    reach = np.abs(lines).max((0, 1)).astype(float)
    radii = np.linalg.norm(lines, axis=-1)
    if radii.min(1).max() > 0.2 * radii.max():  # They are not spokes or arms.
        return reach
    ends = lines[np.arange(len(lines)), radii.argmax(1)].astype(float)
    fit, _, rank, _ = np.linalg.lstsq(ends**2, np.ones(len(ends)), rcond=1e-3)
    if len(ends) > 2 and rank == 2 and (fit > 0).all() and np.abs(ends**2 @ fit - 1).max() < 0.01:
        reach = np.maximum(reach, np.minimum(fit**-0.5, 1.2 * reach))
    elif (radius := np.linalg.norm(ends, axis=1).max()) < 1.1 * reach.min():
        reach = np.full(2, radius)
    return np.full(2, reach.max()) if reach.min() > 0.98 * reach.max() else reach
