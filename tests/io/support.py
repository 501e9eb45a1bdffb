"""The plain image of a scan, and the outside programs that we check against."""

import shutil
import subprocess

import numpy as np
import pytest

from kweave.acquisition import Image, Scan
from kweave.errors import KweaveError
from kweave.io import read
from kweave.physics.fft import ifftc, resize_centred, rss


def plain(source, **options):
    """The zero-filled root-sum-of-squares `Image`, on the scan's final grid."""
    scan = source if isinstance(source, Scan) else read(source, **options)
    planes = [
        resize_centred(rss(ifftc(resize_centred(plane.kspace, scan.grid or scan.matrix))), scan.image_size)
        for plane in scan
    ]
    data = np.reshape(planes, (*scan.axes.values(), *scan.image_size))
    return Image(data, tuple(scan.axes), scan.geometry, scan.header, source=scan.path)


def brightest_point(scan):
    """Where the first volume's brightest voxel lies, in LPS millimetres."""

    def summed(plane):
        y, x = (
            np.exp(2j * np.pi * k[..., None] * (np.arange(n) - n // 2) / n)
            for k, n in zip(np.moveaxis(plane.trajectory, -1, 0), scan.matrix, strict=True)
        )
        return rss(np.einsum("crs,rsh,rsw->chw", plane.kspace, y, x))

    depth = scan.axes["slice"]
    volume = np.array([summed(scan[n]) for n in range(depth)]) if scan.readouts else plain(scan).data
    place = np.unravel_index(volume.argmax(), volume.shape)[::-1]
    return (scan.geometry.affine @ [*place, 1])[:3] * (-1, -1, 1)


def assert_shows(source, expected, tolerance=1e-5, **options):
    image = plain(source, **options).data
    assert image.shape == expected.shape
    assert np.abs(image - expected).max() <= tolerance * np.abs(expected).max()


def assert_refused(path, cause, **options):
    with pytest.raises(KweaveError, match=cause) as caught:
        plain(path, **options)
    assert str(path) in str(caught.value)


def run(program, *arguments, check=True):
    """The output of a reference program. The test is skipped if that is not installed."""
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=check)
    return done.stdout + done.stderr
