import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave import make_mask
from kweave.io.arrays.measured import measured_mask
from kweave.physics.coverage import calibration_region, coverage, hold_back, line_axis

specs = st.sampled_from(["equispaced:4", "random:3,axis=y", "poisson:5", "radial:4"])
sides = st.integers(40, 90)


@given(specs, sides, sides, st.integers(1, 3))
def test_the_mask_is_recovered_from_zeros(spec, height, width, n_coils):
    mask = make_mask(spec, (height, width))
    kspace = np.random.default_rng(0).normal(size=(n_coils, height, width)) * mask * 1e-9
    assert np.array_equal(measured_mask(kspace), mask)
    assert not coverage(mask).fully_sampled


@pytest.mark.parametrize("noise", [0.7, 5])
@pytest.mark.parametrize("spec", ["equispaced:1", "equispaced:4"])
def test_stray_zeros_in_integer_data_are_samples(noise, spec):
    real, imaginary = np.random.default_rng(0).normal(0, noise, (2, 1, 128, 128)).round()
    mask = make_mask(spec, (128, 128))
    assert np.array_equal(measured_mask((real + 1j * imaginary) * mask), mask)


def test_padding_partial_fourier_and_shutters_are_not_undersampling():
    window = np.zeros((64, 80), bool)
    window[10:, 8:56] = True
    y, x = np.ogrid[-32:32, -40:40]
    for mask in (window, (y / 32) ** 2 + (x / 40) ** 2 <= 1):
        assert coverage(mask).fully_sampled
        assert coverage(mask).acceleration == 1
    assert coverage(window & (x % 2 == 0)).acceleration == pytest.approx(2, abs=0.05)


def test_calibration_size_and_true_acceleration():
    found = coverage(make_mask("equispaced:4", (100, 320)))
    assert found.calibration == (100, 26)
    assert found.acceleration == 4
    assert coverage(np.tile(np.arange(8) % 2 == 1, (8, 1))).calibration == (0, 0)


@given(specs, sides, sides, st.integers(0, 9))
def test_holding_back_splits_the_mask_and_spares_the_centre(spec, height, width, seed):
    mask = make_mask(spec, (height, width))
    kept, hidden = hold_back(mask, np.random.default_rng(seed))
    assert np.array_equal(kept ^ hidden, mask)
    assert kept[calibration_region(mask)].all()
    assert 0 < hidden.sum() < 0.3 * mask.sum()
    assert line_axis(kept) == line_axis(mask)


def test_partial_fourier_holds_back_its_short_edge():
    mask = np.tile(np.arange(64) >= 24, (8, 1))
    kept, hidden = hold_back(mask, np.random.default_rng(0))
    assert np.flatnonzero(hidden.all(0)).tolist() == [24, 25]
    assert np.array_equal(kept ^ hidden, mask)
