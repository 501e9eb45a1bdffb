import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from kweave import KweaveError, make_mask
from kweave.physics.masks import acceleration

sides = st.integers(24, 97)


@pytest.mark.parametrize(
    ("width", "rate", "columns"), [(320, 4, 80), (320, 8, 41), (256, 4, 64), (256, 8, 32)]
)
def test_equispaced_column_counts(width, rate, columns):
    assert make_mask(f"equispaced:{rate}", (3, width)).sum() == 3 * columns


@pytest.mark.parametrize(("rate", "points"), [(4, 4166), (8, 2190)])
def test_radial_point_counts(rate, points):
    assert make_mask(f"radial:{rate}", (128, 128)).sum() == points


def test_every_fourth_line_plus_a_centre_is_less_than_4x():
    assert acceleration(make_mask("regular:4", (1, 320))) == pytest.approx(3.2, abs=0.05)


def test_random_lines_meet_the_rate_on_average():
    assert np.mean([make_mask("random:4", (1, 320), seed).sum() for seed in range(200)]) == pytest.approx(
        80, 0.02
    )


@given(sides, sides, st.floats(1.05, 12), st.integers(0, 99))
def test_poisson_meets_its_budget_exactly(height, width, rate, seed):
    assert make_mask(f"poisson:{rate}", (height, width), seed).sum() == int(height * width / rate)


def test_outer_poisson_points_keep_their_distance():
    points = np.argwhere(make_mask("poisson:8", (128, 128)))
    outer = points[np.hypot(*(points - 64).T) > 45]
    assert KDTree(outer).query(outer, 2)[0][:, 1].min() >= 2


@given(
    st.sampled_from(["equispaced", "regular", "random", "poisson", "radial"]),
    sides,
    sides,
    st.integers(1, 10),
)
def test_masks_hold_dc_and_repeat(kind, height, width, rate):
    mask = make_mask(f"{kind}:{rate}", (height, width))
    assert mask.shape == (height, width)
    assert mask[height // 2, width // 2]
    assert np.array_equal(mask, make_mask(f"{kind.upper()}: {rate}x", (height, width)))


def test_options():
    assert np.array_equal(make_mask("random:4,axis=y", (64, 40)), make_mask("random:4", (40, 64)).T)
    assert np.flatnonzero(make_mask("equispaced:4,offset=2", (1, 64)))[0] == 2
    assert make_mask("equispaced:4,center=0.25", (1, 64))[0, 24:40].all()
    assert not np.array_equal(make_mask("random:4", (1, 64), 1), make_mask("random:4", (1, 64), 2))
    assert np.array_equal(make_mask("random:4,seed=5", (1, 64), 1), make_mask("random:4,seed=5", (1, 64), 2))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("spiral:4", "not a mask"),
        ("random", "number"),
        ("random:0.5", "rate"),
        ("random:nan", "rate"),
        ("random:4,axis=z", "axis"),
        ("radial:4,centre=0.1", "no option"),
        ("equispaced:8,centre=0.2", "centre alone takes 13"),
        ("poisson:8,centre=0.5", "centre alone"),
    ],
)
def test_bad_specs_name_the_cause(spec, cause):
    with pytest.raises(KweaveError, match=cause):
        make_mask(spec, (64, 64))
