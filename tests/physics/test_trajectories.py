import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave.errors import KweaveError
from kweave.physics.trajectories import make_trajectory


@pytest.mark.parametrize(
    ("spec", "start", "increment"),
    [
        ("radial", 0, 15),
        ("radial,span=360,start=90", 90, 30),
        ("radial:golden", 0, 111.2461),
        ("radial:golden,span=360", 0, 222.4922),
        ("radial:tiny7", 0, 23.6281),
        ("radial:-137.5", 0, -137.5),
    ],
)
def test_spokes_have_their_angles_and_cross_dc(spec, start, increment):
    points = make_trajectory(spec, (32, 32), (12, 64)) @ [1j, 1]
    directions = np.exp(1j * np.radians(start + increment * np.arange(12)))
    assert np.allclose(points, np.outer(directions, np.arange(-32, 32) / 2), atol=1e-3)


@given(
    st.sampled_from(["radial:golden,spokes=9", "radial", "spiral", "spiral:3,arms=2"]),
    st.integers(16, 65),
    st.integers(16, 65),
)
def test_readouts_reach_the_edge_of_the_matrix(spec, height, width):
    radii = np.linalg.norm(make_trajectory(spec, (height, width)) / (height, width), axis=-1)
    assert np.allclose(radii.max(1), 0.5, atol=1e-5) and not radii.min(1).any()


def test_a_spirals_rate_is_the_gap_between_its_turns():
    points = make_trajectory("spiral:3,arms=4", (96, 96)) @ [1j, 1]
    turns = np.unwrap(np.angle(points[0, 1:])) / (2 * np.pi)
    assert np.allclose(abs(points[0, 1:]), 3 * 4 * turns, atol=1e-3)
    assert abs(np.diff(points)).max() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "spec",
    [
        "rosette",
        "radial:gold",
        "radial,arms=3",
        "radial,spokes=0",
        "radial:nan",
        "spiral:0.5",
        "radial,spokes=99999999",
    ],
)
def test_bad_specs_are_refused(spec):
    with pytest.raises(KweaveError, match="; "):
        make_trajectory(spec, (32, 32))
