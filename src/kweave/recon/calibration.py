"""What a user may give to calibrate on: coil maps, or a separate ACS scan."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kweave import io
from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError, concerning
from kweave.io.arrays.centring import Centring
from kweave.io.arrays.evidence import in_corner, normalised
from kweave.io.maps import ORDERS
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


def read_calibration(source: PathLike, scan: Scan, **options: str | None) -> Scan:
    """Open a reference scan for `scan`: a file, or `FILE:VARIABLE`.

    `options` are the `axes`, `domain` and `centring` that the scan was read with. They come first for a
    file of the scan's kind, which the same program will have made, and otherwise only if they are needed.
    """
    path, key = Path(source).expanduser(), None
    file, _, name = str(path).rpartition(":")
    if file and not path.exists():
        path, key = Path(file), name
    problems: list[KweaveError] = []

    def fitting(attempt: Mapping[str, Any]) -> Scan | None:
        try:
            reference = io.read(path, key=key, cartesian=True, **attempt)
            _check_fit(reference, scan)
            centring = attempt.get("centring") and Centring.parse(attempt["centring"])
            middle = reference[reference.axes["slice"] // 2].kspace
            if centring and any(wrong := in_corner(normalised(middle))):
                # A block that was cut from k-space has DC in its middle, wherever the scan has it.
                y, x = (first != flip for first, flip in zip(centring.corner, wrong, strict=True))
                moved = Centring.of((y, x), (centring.split[0], centring.split[1]))
                reference = io.read(path, key=key, cartesian=True, **{**attempt, "centring": str(moved)})
        except KweaveError as error:
            problems.append(error)
            return None
        return reference

    attempts = [options, {**options, "axes": None}, {}]
    if scan.path is None or scan.path.suffix != path.suffix:
        attempts.reverse()
    if reference := next(filter(None, map(fitting, attempts)), None):
        return reference
    # No option names its axes apart from the scan's, but the numbers of coils and slices may.
    absent = {name for name, size in (("slice", scan.axes["slice"]), ("coil", scan.n_coils)) if size == 1}
    orders = {tuple(name for name in order if name not in absent) for order in ORDERS}
    found = list(filter(None, (fitting({**options, "axes": order}) for order in orders)))
    if len(found) != 1:
        raise problems[0]
    return found[0]


def with_calibration(scan: Scan, reference: Scan) -> Scan:
    """`scan`, with the k-space of `reference` as the calibration of its slices.

    The reference has the same coils, slices and field of view, and any matrix.
    """
    _check_fit(reference, scan)

    def load(index: int) -> Slice:
        plane = scan.load(index)
        lines = reference[index if reference.axes == scan.axes else index % scan.axes["slice"]]
        for kspace, mask in [(lines.kspace, lines.mask), *_own_reference(lines)]:
            if not plane.mask.any() or is_enough_acs(calibration_region(mask), scan.matrix):
                return replace(plane, calibration=resize_centred(kspace, scan.matrix))
        raise KweaveError("the calibration scan has no fully sampled centre; give another", reference.path)

    notes = (f"calibration scan: {note}" for note in reference.notes if note not in scan.notes)
    reading = {**scan.reading, "calibration": dict(reference.reading)}
    return replace(scan, load=load, notes=(*scan.notes, *notes), reading=reading)


def _own_reference(plane: Slice) -> list[tuple[NDArray[np.complex64], NDArray[Any]]]:
    """The separate ACS of a slice and its mask, if it has one."""
    return [] if plane.calibration is None else [(plane.calibration, np.asarray(plane.calibration.any(0)))]


def _check_fit(reference: Scan, scan: Scan) -> None:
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
        # With no field of view to tell, twice the readout and no more lines is what oversampling looks like.
        (lines, samples), (height, width) = reference.matrix, scan.matrix
        if not all(fields) and scan.phase_axis == "y" and samples == 2 * width and lines <= height:
            raise KweaveError(
                f"the calibration scan has {samples} readout samples, and the scan {width} without its "
                "oversampling; crop the calibration's image to the scan's field of view"
            )


def _field_of_view(scan: Scan) -> list[float]:
    """Millimetres that k-space encodes along y and x, or nothing if they are unknown."""
    if scan.geometry is None:
        return []
    return [mm * size for mm, size in zip(scan.geometry.spacing[1:], scan.grid or scan.matrix, strict=True)]
