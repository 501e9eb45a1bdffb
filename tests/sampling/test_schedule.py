import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.physics.fft import resize_centred
from kweave.sampling.patterns import Pattern, arrange, independent_samples, offsets
from kweave.sampling.schedule import Shape, budget, counts

N = 320 * 320


def test_the_papers_schedule():
    totals = counts(N, 20, 4, 80)
    added = np.diff(totals)
    assert (totals[0], totals[40], totals[80]) == (5120, 8533, 25600)
    assert added[:4].tolist() == [1, 5, 8, 11]
    assert (added.max(), added.argmax() + 1, added[-1]) == (626, 66, 40)
    assert (added < 320).sum() == 51
    assert [np.searchsorted(totals, budget(N, rate)) for rate in (10, 8, 6)] == [47, 54, 62]


@given(
    st.integers(64, N),
    st.floats(1, 8),
    st.floats(1.1, 8),
    st.integers(1, 90),
    st.sampled_from(Shape.__args__),
)
def test_every_schedule_grows_from_its_start_to_its_end(n_points, end, factor, steps, shape):
    totals = counts(n_points, end * factor, end, steps, shape)
    assert totals == sorted(totals)
    assert (len(totals), totals[0], totals[-1]) == (
        steps + 1,
        budget(n_points, end * factor),
        budget(n_points, end),
    )


def test_assdm_adds_one_column_a_step():
    assert set(np.diff(counts(N, 20, 4, 64, "even"))) == {320}


def test_the_papers_disk():
    y, x = offsets(320)
    mask = arrange("disk", 320) < 5120
    assert (y**2 + x**2)[mask[0]].max().sqrt() == pytest.approx(40.4, abs=0.1)
    assert independent_samples(mask, (320, 320)).item() == pytest.approx(2560, abs=10)


@given(st.sampled_from(Pattern.__args__), st.integers(8, 21), st.integers(1, 30))
def test_every_pattern_takes_each_point_once_and_starts_as_the_others_do(pattern, side, n_initial):
    order = arrange(pattern, side, "disk", n_initial, batch=2)
    assert (order.flatten(1).sort().values == torch.arange(side * side)).all()
    if pattern != "half-disk":
        assert ((order < n_initial) == (arrange("disk", side) < n_initial)).all()


def test_the_half_disk_holds_what_a_disk_of_twice_the_size_does():
    half, disk = arrange("half-disk", 15) < 25, arrange("disk", 15) < 49
    assert ((half | half.flip(1, 2)) == disk).all()
    assert independent_samples(torch.cat([half, disk]), (64, 48)).tolist() == [25, 25]


def test_rows_grow_from_the_centre():
    assert (arrange("rows", 8) < 24)[0].all(1).nonzero().flatten().tolist() == [3, 4, 5]


def test_variable_density_keeps_nearer_the_centre_than_uniform():
    torch.manual_seed(0)
    radius = torch.hypot(*(axis.float() for axis in offsets(64)))
    near, far = (
        radius[arrange(kind, 64, "disk", 20)[0] < 200].mean() for kind in ("variable-density", "uniform")
    )
    assert near < 0.8 * far


@given(st.integers(8, 11), st.integers(0, 2), st.integers(0, 99))
def test_independent_samples_are_the_distinct_magnitudes_of_a_real_image(side, margin, seed):
    rng = np.random.default_rng(seed)
    matrix = side + margin, side
    spectrum = np.abs(np.fft.fftshift(np.fft.fft2(rng.random(matrix))))
    mask = rng.random((side, side)) < 0.5
    distinct = np.unique(spectrum[resize_centred(mask, matrix)].round(8))
    assert independent_samples(torch.tensor(mask[None]), matrix).item() == len(distinct)
