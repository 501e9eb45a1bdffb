"""Gradient delays are found where there are some, and never invented."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kweave.io import from_array
from kweave.physics.trajectories import make_trajectory
from tests.io.off_grid import COILS, SIDE, measured

orders = st.sampled_from(["radial", "radial:golden", "radial,span=360", "radial:tiny3"])
delays = st.floats(-2, 2)


def spokes(order, count, n_samples=2 * SIDE):
    return make_trajectory(order, (SIDE, SIDE), (count, n_samples))


def late(points, yy, xx, yx):
    return points + (points[:, 1:2] - points[:, :1]) @ [[yy, yx], [yx, xx]]


def noisy(samples, level, seed):
    noise = np.random.default_rng(seed).normal(size=(*samples.shape, 2)) @ [1, 1j]
    return samples + level * abs(samples).max() * noise


def opened(samples, trajectory, **options):
    return from_array(samples, "coil,readout,sample", trajectory=trajectory, matrix=(SIDE, SIDE), **options)


@settings(max_examples=60)
@given(
    orders,
    st.integers(3, 40),
    st.sampled_from([1, 4]),
    st.sampled_from([0, 1e-3, 0.02, 0.2]),
    st.sampled_from([32, 64]),
    st.sampled_from([0, 0.5]),
)
def test_a_right_trajectory_is_left_alone(order, count, n_coils, noise, n_samples, offset):
    points = late(spokes(order, count, n_samples), offset, offset, 0).astype(np.float32)
    scan = opened(noisy(measured(points, COILS[:n_coils]), noise, count), points)
    assert np.array_equal(scan[0].trajectory, points) and not scan.notes


@given(
    orders, st.integers(9, 40), st.sampled_from([1, 4]), delays, st.floats(-0.7, 0.7), st.floats(-0.3, 0.3)
)
def test_known_delays_are_recovered(order, count, n_coils, yy, difference, yx):
    points = spokes(order, count)
    true = late(points, yy, yy + difference, yx)
    scan = opened(noisy(measured(true, COILS[:n_coils]), 1e-3, count), points)
    assert abs(scan[0].trajectory - true).max() < 0.05


def test_the_correction_is_recorded_and_can_be_declined():
    points = spokes("radial:golden", 21)
    samples = measured(late(points, 1.2, 0.7, -0.1))
    scan = opened(samples, "radial:golden")
    assert scan.reading["gradient_delays"] == pytest.approx([1.2, 0.7, -0.1], abs=0.02)
    assert "--no-delay-correction" in scan.notes[0]
    assert np.array_equal(opened(samples, "radial:golden", correct_delays=False)[0].trajectory, points)


def test_each_echo_has_its_own_delays():
    points = spokes("radial:golden", 21)
    truths = [late(points, shift, shift, 0) for shift in (0.8, -0.8)]
    scan = from_array([*map(measured, truths)], "echo,coil,readout,sample", trajectory=points)
    assert all(abs(plane.trajectory - true).max() < 0.02 for plane, true in zip(scan, truths, strict=True))


@pytest.mark.parametrize(("first", "centre"), [(0, 32), (16, 16), (3, 29)])
def test_a_specs_centre_is_found_in_the_samples(first, centre):
    points = spokes("radial:golden", 21)[:, first:]
    scan = opened(measured(points), "radial:golden,oversampling=2")
    assert abs(scan[0].trajectory - points).max() < 0.02
    assert abs(scan.reading["centre_sample"] - centre) <= 2
