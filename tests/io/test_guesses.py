"""A correct array is taken as it is, and a doubtful one is asked about: centring, domain, coils, mask."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave.errors import KweaveError
from kweave.io import from_array, read
from kweave.physics.fft import fftc, ifftc
from tests.layouts import coil_images, phantom

AXES = (-2, -1)
Y, X = np.mgrid[-32:32, -32:32]
COILS = coil_images(phantom(1, (64, 64)), 4)[0]
LINES = (X[0] % 3 == 0) | (abs(X[0]) < 8)
TRANSFORMS = {
    "fft2": lambda image: np.fft.fft2(image, norm="ortho"),
    "corner": lambda image: np.fft.ifftshift(fftc(image), AXES),
    "centred,corner": lambda image: np.fft.ifftshift(fftc(image), -1),
    "fftshift": lambda image: np.fft.fftshift(np.fft.fft2(image, norm="ortho"), AXES),
    "centred,fftshift": lambda image: fftc(np.fft.fftshift(image, -1)),
}


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


def assert_unchanged(kspace, **options):
    scan = from_array(kspace, **options)
    assert np.array_equal(scan[0].kspace.squeeze(), kspace.astype(np.complex64))
    return scan


@pytest.mark.parametrize("filling", [0, 1], ids=["with background", "filling the field"])
@pytest.mark.parametrize("shape", [(48, 40), (47, 41)])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_other_conventions_are_proved_or_asked_about(name, shape, filling):
    ramp = 1 + np.add.outer(*(np.linspace(0, 1, size) for size in shape))
    images = coil_images(phantom(1, shape) + filling * ramp, 4)[0]
    stored = TRANSFORMS[name](images)
    if "fftshift" in name:
        with pytest.raises(KweaveError, match=f"--centring {name} to join"):
            from_array(stored)
    scan = from_array(stored, centring=name if "fftshift" in name else None)
    assert scan.reading["centring"] == name and bool(scan.notes) == ("fftshift" not in name)
    np.testing.assert_allclose(scan[0].kspace, fftc(images), atol=1e-5)


@given(st.integers(17, 22), st.integers(10, 14), st.booleans())
def test_two_legs_stay_at_the_edges(apart, radius, transposed):
    legs = np.hypot(Y, abs(X) - apart) < radius
    assert assert_unchanged(fftc(1.0 * (legs.T if transposed else legs)))[0].mask.all()


@given(st.integers(0, 63), st.integers(0, 63), st.floats(1, 20))
def test_a_spike_does_not_move_dc(row, column, gain):
    kspace = fftc(COILS)
    kspace[:, row, column] = gain * abs(kspace).max()
    assert_unchanged(kspace)


@pytest.mark.parametrize("kept", [slice(28, None), slice(36)])
def test_unpadded_partial_fourier_gets_no_shift_and_no_note(kept):
    assert assert_unchanged(fftc(COILS)[:, kept]).notes == ()


@given(st.floats(1, 8), st.sampled_from([0, 0.003, 0.03, 0.1]), st.sampled_from([0, 0.5, 5]))
def test_a_vial_is_never_taken_for_an_image(radius, level, offset):
    kspace = fftc((np.hypot(Y - offset, X) < radius) + level * noise(X.shape))
    try:
        assert_unchanged(kspace)
    except KweaveError as error:
        assert "--domain" in str(error)
        assert_unchanged(kspace, domain="kspace")


@pytest.mark.parametrize("index", [np.s_[:], np.s_[None]], ids=["three axes", "four axes"])
def test_slices_in_the_place_of_coils_are_asked_about(index):
    with pytest.raises(KweaveError, match="--axes"):
        from_array(fftc(phantom(12, (64, 64)))[index])


@given(st.floats(-3, 1), st.sampled_from([X[0] < 99, LINES, X[0] % 2 == 0]))
def test_noisy_or_aliased_coils_are_coils(exponent, lines):
    assert assert_unchanged((fftc(COILS) + 10**exponent * noise(COILS.shape)) * lines).n_coils == 4


def test_five_axes_get_no_order_that_may_be_wrong():
    with pytest.raises(KweaveError, match="a name for each") as caught:
        from_array(fftc(COILS) * np.ones((2, 3, 1, 1, 1)))
    assert "y,x" not in str(caught.value)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("mask", [LINES, (noise(X.shape).real > 0.5) | (np.hypot(Y, X) < 8)])
def test_rounding_errors_are_not_samples(mask, dtype):
    kspace = (fftc(COILS) + 0.003 * noise(COILS.shape)) * mask
    plane = from_array(fftc(ifftc(kspace).astype(dtype)))[0]
    assert (plane.mask == mask).all() and not plane.kspace[:, ~plane.mask].any()


@pytest.mark.parametrize("step", [0.05, 0.1])
def test_zeros_among_coarse_integers_are_samples(step):
    coarse = np.round(fftc(COILS[0]) / step)
    assert (coarse == 0).mean() > 0.5
    assert from_array(coarse)[0].mask.all()
    assert not from_array(coarse * LINES)[0].mask[:, ~LINES].any()


@pytest.mark.parametrize(
    "image",
    [
        (abs(Y + 0.5) < 16) & (abs(X + 0.5) < 16),
        (abs(Y + 0.5) < 8) & (abs(X) < 12),
        np.exp(-(X**2 + Y**2) / 18),
    ],
    ids=["square", "box", "blob"],
)
def test_nulls_of_an_ideal_phantom_are_samples(image):
    assert from_array(fftc(1.0 * image))[0].mask.all()


def test_the_reading_is_recorded_and_the_option_reaches_the_command_line(tmp_path, cli, refused):
    np.savez(tmp_path / "k.npz", kspace=TRANSFORMS["fftshift"](COILS), mask=np.ones(X.shape))
    assert "--centring fftshift" in refused("info", tmp_path / "k.npz")
    assert "no centring 'middle'" in refused("info", tmp_path / "k.npz", "--centring", "middle")
    assert cli("info", tmp_path / "k.npz", "--centring", "fftshift").status == 0
    assert json.loads(json.dumps(read(tmp_path / "k.npz", centring="fftshift").reading)) == {
        "key": "kspace",
        "axes": "coil,y,x",
        "domain": "kspace",
        "centring": "fftshift",
        "mask": "zeros",
    }


def test_partitions_are_not_taken_for_slices():
    depth = np.arange(16)[:, None, None, None] - 8
    volume = fftc(COILS) * (abs(depth + 0.5) < 5) * (1 + 0.05 * depth)
    assert from_array(volume).axes == {"slice": 16}
    with pytest.raises(KweaveError, match="z,coil,y,x"):
        from_array(np.fft.fftshift(np.fft.fft(np.fft.ifftshift(volume, 0), axis=0), 0))
