"""What a user may give to calibrate on: coil maps, or a separate ACS scan."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kweave import io
from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError, concerning
from kweave.physics.coverage import calibration_region, is_enough_acs
from kweave.physics.fft import resize_centred

PathLike = str | os.PathLike[str]

_FIELD_TOLERANCE = 0.02

MapsOf = Callable[[int], NDArray[np.complex64]]
"""Gives `(set, coil, H, W)` for an index of the scan."""


def given_maps(maps: PathLike | ArrayLike, scan: Scan, indices: list[int]) -> MapsOf:
    """The maps of the whole scan, or else of just the slices at `indices`, as `coil_maps` makes them."""
    try:
        return _fitted_maps(maps, scan)
    except KweaveError:
        n_chosen = len(indices) * scan.axes["slice"] // len(scan)
        with suppress(KweaveError):
            maps_of = _fitted_maps(maps, replace(scan, axes={**scan.axes, "slice": n_chosen}))
            return lambda index: maps_of(indices.index(index))
        raise


def _fitted_maps(maps: PathLike | ArrayLike, scan: Scan) -> MapsOf:
    if isinstance(maps, str | os.PathLike):
        return io.read_maps(Path(maps), scan).sets
    array, plane = np.asarray(maps, np.complex64), (scan.n_coils, *scan.matrix)
    leading = (*array.shape[:-3], 1, 1)[:2]  # slices and sets
    if array.shape[-3:] != plane or array.ndim > 5 or leading[0] not in (len(scan), scan.axes["slice"]):
        raise KweaveError(
            f"coil maps of shape {array.shape} do not fit the scan; give {(scan.axes['slice'], *plane)}"
        )
    if not (np.isfinite(array).all() and array.any()):
        raise KweaveError("the coil maps are all zero, or hold NaN; estimate them again")
    return lambda index: array.reshape(*leading, *plane)[index % leading[0]]


def with_calibration(scan: Scan, reference: Scan) -> Scan:
    """`scan`, with the k-space of `reference` as the calibration of its slices.

    The reference has the same coils, slices and field of view, and any matrix.
    """
    with concerning(reference.path):
        if reference.readouts:
            raise KweaveError("a calibration scan must be Cartesian; give its coil maps with --maps instead")
        if reference.n_coils != scan.n_coils or reference.axes["slice"] != scan.axes["slice"]:
            raise KweaveError(
                f"the calibration scan has {reference.n_coils} coil(s) and {reference.axes['slice']} "
                f"slice(s), and the scan {scan.n_coils} and {scan.axes['slice']}; give one with the same"
            )
        fields = [_field_of_view(each) for each in (reference, scan)]
        if all(fields) and not np.allclose(fields[0], fields[1], rtol=_FIELD_TOLERANCE):
            sizes = [" x ".join(f"{mm:.0f}" for mm in field) for field in fields]
            raise KweaveError(
                f"the calibration scan encodes {sizes[0]} mm, and the scan {sizes[1]}; give one with the same"
            )

    def load(index: int) -> Slice:
        plane = scan.load(index)
        lines = reference[index if reference.axes == scan.axes else index % scan.axes["slice"]]
        if plane.mask.any() and not is_enough_acs(calibration_region(lines.mask), scan.matrix):
            raise KweaveError(
                "the calibration scan has no fully sampled centre; give another", reference.path
            )
        return replace(plane, calibration=resize_centred(lines.kspace, scan.matrix))

    return replace(scan, load=load)


def _field_of_view(scan: Scan) -> list[float]:
    """Millimetres that k-space encodes along y and x, or nothing if they are unknown."""
    if scan.geometry is None:
        return []
    return [mm * size for mm, size in zip(scan.geometry.spacing[1:], scan.grid or scan.matrix, strict=True)]
