"""The options of every command that opens a scan."""

from argparse import ArgumentParser
from typing import Any


def add_input_options(parser: ArgumentParser, identity: bool = False) -> None:
    """Add the options that say how to read a scan; and --keep-identity for a command that writes DICOM."""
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
    if identity:
        parser.add_argument(
            "--keep-identity",
            action="store_true",
            help="copy the patient's name, ID and birth date, and the study, into DICOM output",
        )


def input_options(args: Any) -> dict[str, Any]:
    """The keyword arguments of `kweave.read`."""
    options = {name: getattr(args, name) for name in ("axes", "key", "domain", "centring", "cartesian")}
    return options | {"keep_identity": getattr(args, "keep_identity", False)}
