import numpy as np
import pytest
from scipy import stats

from kweave.evaluation.bootstrap import paired_bootstrap


def means_of(**columns):
    return lambda rows: {name: values[rows].mean() for name, values in columns.items()}


def test_the_interval_is_scipy_s():
    values = np.random.default_rng(0).gamma(2, size=40)
    interval = paired_bootstrap(means_of(a=values), range(40)).interval("a")
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert interval.value == values.mean()
    assert interval[1:] == pytest.approx(expected, abs=0.04)


def test_pairing_finds_a_small_gap_between_noisy_scores():
    rng = np.random.default_rng(0)
    first = rng.normal(30, 3, 12)
    result = paired_bootstrap(means_of(a=first, b=first + rng.normal(0.2, 0.05, 12)), range(12))
    assert result.interval("b").low < result.interval("a").high
    assert result.difference("b", "a").excludes_zero


def test_copies_within_a_group_add_no_confidence():
    values, names = np.random.default_rng(0).normal(size=8), list("abcdefgh")
    once = paired_bootstrap(means_of(a=values), names, 200).interval("a")
    assert paired_bootstrap(means_of(a=np.tile(values, 9)), names * 9, 200).interval("a") == pytest.approx(
        once
    )


def test_a_resample_without_both_classes_is_drawn_again():
    labels = np.array([0, 0, 0, 0, 1])
    result = paired_bootstrap(lambda rows: {"a": 1.0} if np.ptp(labels[rows]) else None, range(5), 50)
    assert result.draws["a"].tolist() == [1.0] * 51


@pytest.mark.parametrize("n_groups", range(1, 7))
def test_fewer_than_five_groups_give_a_value_and_no_interval(n_groups):
    interval = paired_bootstrap(means_of(a=np.arange(1.0, 13)), np.arange(12) % n_groups, 20).interval("a")
    assert interval.value == 6.5
    assert interval.known == interval.excludes_zero == (n_groups >= 5)
