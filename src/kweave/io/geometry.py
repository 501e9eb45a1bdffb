"""Slices placed in the patient, as scanners and DICOM give them (LPS), and as `Geometry` keeps them (RAS)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Geometry

SWAP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def stack_geometry(
    corners: NDArray[np.float64], directions: NDArray[np.float64], spacing: Sequence[float]
) -> tuple[Geometry, tuple[str, ...]]:
    """The geometry of a stack of slices, and a note if no one affine can place them all.

    Args:
        corners: `(slice, 3)`, the centre of each slice's first pixel.
        directions: `(slice, 3, 3)`, unit vectors along which the column, the row and the slice index grow.
        spacing: millimetres between columns and between rows, and the thickness of a slice.
    """
    unplaced = Geometry.from_spacing(*spacing[::-1])
    first = directions[0]
    if not (np.isfinite(corners).all() and np.allclose(first[:2] @ first[:2].T, np.eye(2), atol=1e-2)):
        return unplaced, ()
    normal = np.cross(first[0], first[1])
    if len(corners) == 1:
        step = spacing[2] * normal * (-1 if normal @ first[2] < 0 else 1)
    else:
        step = (corners[-1] - corners[0]) / (len(corners) - 1)
    gap = abs(step @ normal)
    is_even = np.abs(corners[0] + np.outer(range(len(corners)), step) - corners).max() < 0.05 * gap
    if not (is_even and np.allclose(directions[:, :2], first[:2], atol=1e-3)):
        return unplaced, ("its slices are not parallel and evenly spaced, so the image has no position",)
    affine = np.eye(4)
    affine[:3] = np.stack([first[0] * spacing[0], first[1] * spacing[1], step, corners[0]], axis=1)
    return Geometry(SWAP_LPS_RAS @ affine), ()
