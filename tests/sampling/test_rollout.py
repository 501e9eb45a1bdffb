import gc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.errors import KweaveError
from kweave.physics.fft import resize_centred
from kweave.sampling.rollout import reinforce, rollout
from kweave.sampling.stepwise import Acquisition
from kweave.sampling.stopping import stopping_steps, stopping_threshold
from tests.sampling.tiny import random_kspace, tiny_sampler

KINDS = {
    "points": {},
    "prior": {"prior": 8},
    "rows": {"actions": "rows"},
    "columns": {"actions": "columns"},
    "loupe": {"policy": "loupe"},
    "assdm": {"policy": "assdm", "actions": "columns", "initial": "random-columns"},
}
LABELS, WEIGHTS = torch.tensor([[0, -1], [1, 0], [1, 1]]), torch.ones(2)


@pytest.fixture(scope="module")
def samplers():
    return {kind: tiny_sampler(**options) for kind, options in KINDS.items()}


@given(kind=st.sampled_from(list(KINDS)), counts=st.lists(st.integers(1, 256), min_size=2, max_size=4))
def test_budgets_are_exact_and_no_point_is_taken_twice(samplers, kind, counts):
    counts.sort()
    order = rollout(samplers[kind], random_kspace(2), counts).order.flatten(1).sort().values
    assert (order[:, : counts[-1]] == torch.arange(counts[-1])).all()
    assert (order[:, counts[-1] :] == 256).all()


@pytest.mark.parametrize(("kind", "axis"), [("rows", 0), ("columns", 1)])
def test_line_actions_buy_whole_lines_within_the_budget(samplers, kind, axis):
    sampler, kspace = samplers[kind], random_kspace(1, 40)[0].numpy()
    acquisition, counts = Acquisition(sampler, (40, 40)), sampler.counts((40, 40))
    while not acquisition.done:
        points = acquisition.ask()
        acquisition.tell(kspace[*points.T])
        assert acquisition.mask.sum() <= counts[acquisition.step]
        if 0 < acquisition.step < 3:
            assert (acquisition.mask.sum(1 - axis)[points[:, axis]] == 16).all()
    assert acquisition.mask.sum() == 100


@pytest.mark.parametrize("kind", ["points", "prior", "rows"])
def test_an_acquisition_told_only_its_own_samples_equals_the_rollout(samplers, kind):
    sampler, kspace = samplers[kind], random_kspace(1, 41)[:, :, :36]
    order, margins = rollout(sampler, resize_centred(kspace, (16, 16)), sampler.counts((41, 36)))
    acquisition = Acquisition(sampler, (41, 36))
    while not acquisition.done:
        acquisition.tell(kspace[0].numpy()[*acquisition.ask().T])
    assert np.array_equal(acquisition.mask, resize_centred(order[0] < 256, (41, 36)))
    assert list(acquisition.probabilities.values()) == pytest.approx(
        margins[0, -1].sigmoid().tolist(), abs=1e-5
    )


def test_an_acquisition_survives_wrong_samples_and_ends_at_its_rate(samplers):
    acquisition = Acquisition(samplers["points"], (32, 32), rate=30)
    for wrong in ([1.0], [np.nan] * 16):
        with pytest.raises(KweaveError, match="give 16 finite"):
            acquisition.tell(wrong)
    while not acquisition.done:
        acquisition.tell(np.ones(len(acquisition.ask())))
    assert acquisition.mask.sum() == 34
    with pytest.raises(KweaveError, match="is done"):
        acquisition.ask()


def test_a_confident_acquisition_stops_early():
    sampler = tiny_sampler()
    sampler.stop_margin.zero_()
    acquisition = Acquisition(sampler, (32, 32), stop_early=True)
    acquisition.tell(np.ones(16))
    assert acquisition.done


def test_the_stopping_threshold_lies_above_confident_mistakes():
    margins, labels = np.array([[-2, 1, 3], [4, 4, 5], [1, -3, -4], [-5, -5, -6.0]]), np.array([1, 1, 0, 0])
    threshold = stopping_threshold(margins, labels)
    assert 2 < threshold <= 3
    assert stopping_steps(margins, threshold).tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize("kind", ["prior", "rows", "assdm"])
def test_no_step_reads_a_value_from_the_device(kind):
    sampler = tiny_sampler(**KINDS[kind]).to("meta")  # Its tensors have no values, so any read would raise.
    kspace, labels, weights = (x.to("meta") for x in (random_kspace(3), LABELS, WEIGHTS))
    assert rollout(sampler, kspace, [16, 40, 64]).margins.shape == (3, 3, 2)
    assert [loss.shape for loss in reinforce(sampler, kspace, labels, weights, [16, 40])] == [(3,)]


def test_reinforce_trains_the_policy_alone_and_keeps_nothing_from_earlier_steps():
    sampler, alive = tiny_sampler(steps=6, shape="even").train(), []
    for step, loss in enumerate(
        reinforce(sampler, random_kspace(3), LABELS, WEIGHTS, sampler.counts((32, 32)), 2)
    ):
        loss.mean().backward()
        if step in (1, 5):
            gc.collect()
            alive.append(sum(x.numel() for x in gc.get_objects() if type(x) is torch.Tensor))
    assert alive[0] == alive[1]
    assert sampler.policy.preference.grad.any()
    assert all(weight.grad is None for weight in sampler.classifiers.parameters())


def test_a_matrix_that_the_window_cannot_serve_is_refused(samplers):
    for matrix in ((8, 64), (128, 128)):
        with pytest.raises(KweaveError, match="another window"):
            Acquisition(samplers["points"], matrix)
