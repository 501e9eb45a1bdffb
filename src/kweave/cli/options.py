"""The options of every command that opens a scan."""

from argparse import ArgumentParser
from typing import Any


def add_input_options(parser: ArgumentParser, identity: bool = False, trajectories: bool = True) -> None:
    """Add the options that say how to read a scan.

    `identity` is for a command that writes DICOM, and `trajectories` for one that takes non-Cartesian scans.
    """
    parser.add_argument(
        "--axes",
        metavar="NAMES",
        help="axes of a bare array, such as coil,y,x; also slice, echo, frame, and z for 3D k-space",
    )
    parser.add_argument("--key", help="which array, DICOM series or twix measurement to read")
    parser.add_argument("--domain", choices=("image", "kspace"), help="what a bare array holds")
    parser.add_argument(
        "--centring",
        metavar="NAME",
        help="FFT convention of bare k-space: centred, fftshift for fftshift(fft2(image)), fft2 or corner",
    )
    parser.add_argument(
        "--cartesian", action="store_true", help="skip the test that the samples are one Cartesian image"
    )
    if trajectories:
        _add_trajectory_options(parser)
    if identity:
        parser.add_argument(
            "--keep-identity",
            action="store_true",
            help="copy the patient's name, ID and birth date, and the study, into DICOM output",
        )


def _add_trajectory_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trajectory",
        metavar="T",
        help="where the samples lie: a Pulseq .seq, an array (.cfl, .npy, FILE.mat:VARIABLE), "
        "or a spec such as radial or radial:golden",
    )
    parser.add_argument(
        "--matrix", type=int, nargs=2, metavar=("H", "W"), help="image size of a non-Cartesian scan"
    )
    parser.add_argument(
        "--trajectory-units",
        metavar="UNITS",
        help="cycles/fov, cycles/pixel, radians/pixel, cycles/m, radians/m or relative; usually worked out",
    )
    parser.add_argument(
        "--no-delay-correction",
        dest="correct_delays",
        action="store_false",
        help="take radial spokes where the trajectory puts them",
    )
    parser.add_argument(
        "--ghost-reference", metavar="FILE", help="an EPI scan's reference with no phase encoding"
    )


def input_options(args: Any) -> dict[str, Any]:
    """The keyword arguments of `kweave.read`."""
    layout = ("axes", "key", "domain", "centring", "cartesian")
    placing = ("trajectory", "matrix", "trajectory_units", "correct_delays", "ghost_reference")
    options = {name: getattr(args, name) for name in (*layout, *placing) if hasattr(args, name)}
    return options | {"keep_identity": getattr(args, "keep_identity", False)}
