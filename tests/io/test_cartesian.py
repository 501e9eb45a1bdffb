"""Samples that are not one Cartesian image are refused by name, and those that are never are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave.errors import KweaveError
from kweave.io import from_array, read
from kweave.io.cartesian import fault
from kweave.physics.fft import fftc
from kweave.physics.simulation import add_noise, smooth_field
from tests.io import raw_files as raw
from tests.io.support import assert_refused, run
from tests.layouts import coil_images, phantom

Y, X = np.mgrid[-32:32, -32:32]
COILS = coil_images(phantom(1, (64, 64)), 3)[0]
ECHOES = [fftc(COILS * (0.7 * np.exp(1j * (Y / 32) ** 2)) ** echo) for echo in range(3)]
KSPACE = ECHOES[0]
DIRECTIONS = np.exp(1j * np.radians(111.246) * np.arange(40))[:, None]
SPOKES = DIRECTIONS * np.arange(-32, 32) / 64
ARMS = DIRECTIONS * np.linspace(0, 0.5, 120) * np.exp(6j * np.linspace(0, 1, 120))


def sampled(trajectory):
    along_y, along_x = (np.exp(-2j * np.pi * k[..., None] * X[0]) for k in (trajectory.imag, trajectory.real))
    return np.einsum("cyx,lsy,lsx->cls", COILS, along_y, along_x, optimize="greedy")


WRONG = {
    "radial": lambda: sampled(SPOKES),
    "spiral": lambda: sampled(ARMS),
    "a trajectory": lambda: SPOKES[None],
    "EPI": lambda: np.where(Y % 2, KSPACE[..., ::-1], KSPACE),
    "3 images or echoes, one after": lambda: np.concatenate(ECHOES, 1),
    "3 echoes or images whose lines": lambda: np.stack(ECHOES, 2).reshape(3, -1, 64),
    "centric": lambda: KSPACE[:, np.argsort(abs(X[0] + 0.25))],
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", WRONG)
def test_each_kind_is_refused_by_name_unless_the_user_insists(tmp_path, name, transposed):
    samples = WRONG[name]().swapaxes(1, 2) if transposed else WRONG[name]()
    np.save(tmp_path / "k.npy", samples)
    assert_refused(tmp_path / "k.npy", f"{name}.*--trajectory.*--cartesian")
    with pytest.raises(KweaveError, match=name):
        from_array(samples, "coil,y,x")[0]
    assert read(tmp_path / "k.npy", "coil,y,x", centring="centred", cartesian=True)[0].kspace.any()


def test_scanner_files_take_the_same_test(tmp_path):
    readouts = raw.lines(sampled(SPOKES).astype(np.complex64))
    raw.write_ismrmrd(tmp_path / "k.h5", readouts, raw.header((64, 40, 1), (64, 40, 1)))
    assert_refused(tmp_path / "k.h5", "radial")


def test_barts_spokes_and_trajectory(tmp_path):
    run("bart", "traj", "-r", "-G", "-x", 64, "-y", 40, tmp_path / "traj")
    run("bart", "phantom", "-k", "-t", tmp_path / "traj", tmp_path / "spokes")
    assert_refused(tmp_path / "spokes.cfl", "radial")
    assert_refused(tmp_path / "traj.cfl", "a trajectory")


@given(
    st.sampled_from(
        [COILS[0], np.hypot(Y, X) < 2, (Y % 8 == 0) | (X % 8 == 0), Y % 8 < 4, np.hypot(abs(Y) - 16, X) < 10]
    ),
    st.floats(-4, 0),
    st.integers(1, 4),
    st.integers(0, 28),
    st.integers(0, 2),
)
def test_cartesian_scans_pass(image, exponent, rate, skipped, n_spikes):
    rng = np.random.default_rng(0)
    kspace = fftc(image * (np.hypot(Y, X) < 30) + 10**exponent * rng.normal(size=(64, 64, 2)) @ [1, 1j])
    kspace[*rng.integers(64, size=(2, n_spikes))] = 3 * abs(kspace).max()
    assert fault((kspace * ((X % rate == 0) | (abs(X) < 6)))[None, :, skipped:]) is None


@pytest.mark.parametrize(
    ("name", "key", "cause"),
    [
        ("radial_liver_golden_1coil.mat", None, "radial.*--trajectory"),
        ("spiral_phantom_8coil.mat", "k", "a trajectory"),
    ],
)
def test_real_arrays_are_refused(shared_data, name, key, cause):
    assert_refused(shared_data / "trajectories" / name, cause, key=key)


def test_real_low_field_and_multi_coil_scans_pass(shared_data):
    paths = [*shared_data.glob("raw/lowfield/*.h5"), *shared_data.glob("raw/more/*.h5")]
    assert paths and not any(fault(plane.kspace) for path in paths for plane in read(path))


def test_a_symmetric_brain_is_not_taken_for_epi(shared_data):
    rng = np.random.default_rng(0)
    for plane in read(shared_data / "diagnosis/lgg/TCGA_HT_7874.nii.gz"):
        image = plane.target / plane.target.max()
        for _ in range(6):
            phase = np.exp(1j * smooth_field(image.shape, 1, rng))
            assert fault(add_noise(fftc(image * phase)[None], 0.005, rng)) is None
