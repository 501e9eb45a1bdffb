"""Time-interleaved scans take their ACS from the whole series."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from kweave.acquisition import Scan, Slice
from kweave.io import from_array, read
from kweave.io.pooling import with_pooled_calibration
from kweave.physics.fft import fftc
from tests.layouts import coil_images, phantom

KSPACE = np.arange(1, 3, dtype="f4")[:, None, None, None, None] * fftc(coil_images(phantom(2, (48, 40)), 3))
OFFSETS = np.arange(40) - 20
CENTRAL = (OFFSETS >= -16) & (OFFSETS < 16)


def series(frames, shift=1, acs=0):
    """`(frame, echo, slice, coil, H, W)` at R = 3."""
    lines = ((OFFSETS + shift * np.arange(frames)[:, None]) % 3 == 0) | (abs(OFFSETS) < acs)
    return KSPACE * lines[:, None, None, None, None]


@pytest.mark.parametrize("name", ["frame", "repetition"])
def test_each_echo_and_slice_gets_the_mean_of_its_own_series(tmp_path, name):
    np.save(tmp_path / "k.npy", series(4))
    scan = pickle.loads(pickle.dumps(read(tmp_path / "k.npy", f"{name},echo,slice,coil,y,x")))
    assert scan.reading["missing_acs_pooled_over"] == [name]
    for index, plane in enumerate(scan):
        np.testing.assert_allclose(plane.calibration, KSPACE[divmod(index % 4, 2)] * CENTRAL, atol=1e-5)


@pytest.mark.parametrize("options", [{"acs": 6}, {"shift": 0}], ids=["own ACS", "the same lines"])
def test_nothing_is_pooled_where_that_does_not_help(options):
    assert from_array(series(4, **options), "frame,echo,slice,coil,y,x")[5].calibration is None


def test_a_long_series_is_pooled_once_from_its_first_frames():
    loads, frames = [], series(3)[:, 0, 0]

    def load(index):
        loads.append(index)
        return Slice(frames[index % 3], frames[index % 3].any(0))

    scan = Scan(load, {"frame": 100, "slice": 1}, 3, (48, 40))
    assert all(plane.calibration is not None for plane in with_pooled_calibration(scan))
    assert len(loads) == 100 + 32
    assert with_pooled_calibration(replace(scan, axes={"echo": 100, "slice": 1}))[0].calibration is None
