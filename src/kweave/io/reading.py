"""Open a scan in any format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.cartesian import checked
from kweave.io.finding import sequence_beside
from kweave.io.formats import existing, format_of, module
from kweave.io.guards import Guarded, parsing
from kweave.io.inputs import Inputs
from kweave.io.options import Options
from kweave.io.pooling import with_pooled_calibration


def read(
    path: str | os.PathLike[str],
    axes: str | Sequence[str] | None = None,
    key: str | None = None,
    domain: str | None = None,
    keep_identity: bool = False,
    *,
    centring: str | None = None,
    cartesian: bool = False,
    trajectory: str | os.PathLike[str] | ArrayLike | None = None,
    matrix: tuple[int, int] | None = None,
    trajectory_units: str | None = None,
    correct_delays: bool = True,
    ghost_reference: str | os.PathLike[str] | None = None,
) -> Scan:
    """Open a scan. Its samples are read later, a slice at a time.

    Args:
        path: a file, or a folder that holds a DICOM series.
        axes: the axes of a bare array, such as `"coil,y,x"`, where they cannot be known.
        key: which array, DICOM series or twix measurement to take from a file that has several.
        domain: `"kspace"` or `"image"`, to overrule what the samples suggest.
        keep_identity: carry the patient and the study into DICOM output.
        centring: how bare k-space was made: `"centred"` (`fftshift(fft2(ifftshift(image)))`), `"fftshift"`
            (`fftshift(fft2(image))`), `"fft2"` or `"corner"` (`fft2(ifftshift(image))`); or one for each of
            y and x, as in `"centred,fftshift"`.
        cartesian: skip the test that the samples are one Cartesian image.
        trajectory: where the samples lie: a spec such as `"radial:golden"`, a Pulseq `.seq`, a file of
            arrays, `"FILE:VARIABLE"`, or an array, complex or with an axis of 2 or 3 components.
        matrix: `(H, W)` of a non-Cartesian scan's image, by default from its header or its trajectory.
        trajectory_units: `"cycles/fov"`, `"cycles/pixel"`, `"radians/pixel"`, `"cycles/m"`, `"radians/m"`
            or `"relative"` (the farthest sample is on the edge), where they cannot be worked out.
        correct_delays: move radial spokes by the gradient delays that their samples show.
        ghost_reference: an EPI scan's reference with no phase encoding, for its N/2 ghost correction.
    """
    path = Path(path)
    with parsing(path):
        found = existing(path)
        name = format_of(found)
        if name in (None, "png"):
            raise KweaveError(
                "this is not a scan format that kweave reads; use ISMRMRD or fastMRI .h5, Siemens .dat, "
                "BART .cfl, .npy, .npz, .mat, NIfTI or DICOM"
            )
        placing = (
            trajectory,
            matrix,
            trajectory_units,
            correct_delays,
            ghost_reference,
            sequence_beside(found),
        )
        options = Options(axes, key, domain, keep_identity, centring, cartesian, *placing)
        scan = module(name).read(found, options)
        if trajectory is not None and name in ("dicom", "nifti"):
            raise KweaveError("it is on a grid already, and has no readouts to place; leave --trajectory out")
        if ghost_reference is not None and "ghost_reference" not in scan.reading:
            raise KweaveError("it holds no EPI readouts; leave --ghost-reference out")
    if matrix is not None and "matrix_from" not in scan.reading:
        scan = replace(scan, notes=(*scan.notes, "--matrix is for non-Cartesian scans, and was not used"))
    scan = with_pooled_calibration(scan if cartesian else checked(scan))
    companions = Inputs([trajectory, ghost_reference]).files
    return replace(scan, load=Guarded(scan.load, found), path=found, companions=companions)
