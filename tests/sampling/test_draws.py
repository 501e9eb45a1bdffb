from collections import Counter
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.sampling.actions import take_rows
from kweave.sampling.draws import TAKEN, draw, log_probabilities
from kweave.sampling.rollout import advantages, blended, cross_entropy


def ordered_draws(logits, k, exact=True):
    picks = torch.tensor(list(permutations((logits > TAKEN).nonzero().flatten().tolist(), k)))
    return picks, log_probabilities(logits.expand(len(picks), -1), picks, exact).sum(1).exp()


@given(st.lists(st.floats(-8, 8), min_size=5, max_size=5), st.integers(1, 5))
def test_the_probabilities_of_all_ordered_draws_sum_to_one(logits, k):
    logits = torch.tensor([*logits, TAKEN], requires_grad=True)
    total = ordered_draws(logits, k)[1].sum()
    total.backward()
    assert total.item() == pytest.approx(1, abs=1e-4)
    assert logits.grad.abs().max() < 1e-4


def test_ignoring_the_removals_loses_probability():
    assert ordered_draws(torch.zeros(4), 2, exact=False)[1].sum() == pytest.approx(0.75)


def test_draws_occur_with_their_stated_probability():
    torch.manual_seed(0)
    logits = torch.tensor([1.0, 0, TAKEN, -1, 0.5])
    seen = Counter(map(tuple, draw(logits.expand(20_000, -1), 2, explore=True).tolist()))
    for picks, probability in zip(*ordered_draws(logits, 2), strict=True):
        assert seen[tuple(picks.tolist())] / 20_000 == pytest.approx(probability.item(), abs=0.01)


def test_row_actions_occur_with_their_stated_probability():
    torch.manual_seed(0)
    logits, order = torch.randn(1, 3, 3).expand(4000, -1, -1), torch.full((4000, 3, 3), 9)
    choice = take_rows(logits, order, 6, fill=False, explore=True, exact=True)
    _, outcome, seen = choice.order.flatten(1).unique(dim=0, return_inverse=True, return_counts=True)
    assert len(seen) == 6
    torch.testing.assert_close(seen[outcome] / 4000, choice.log_probability.exp(), atol=0.03, rtol=0)


def test_rows_wait_until_the_budget_covers_one():
    order = torch.full((1, 8, 8), 64)
    choice = take_rows(torch.randn(1, 8, 8), order, 7, fill=False, explore=True, exact=True)
    assert choice.order.equal(order) and choice.log_probability == 0


def test_the_reward_weights_classes_and_skips_ungraded_slices():
    losses = cross_entropy(torch.zeros(2, 2, 2), torch.tensor([[0, -1], [1, 1]]), torch.tensor([28.0, 2]))
    losses = losses / torch.tensor(2.0).log()
    torch.testing.assert_close(losses, torch.tensor([[1.0, 0], [28, 2]]))
    torch.testing.assert_close(blended(losses, 0.25), torch.tensor([0.75, 21.5]))


def test_the_baseline_leaves_the_draw_itself_out():
    assert advantages(torch.tensor([[1.0, 2, 6]])).tolist() == [[-3, -1.5, 4.5]]
    assert advantages(torch.tensor([[1.0, 9], [3, 9]])).tolist() == [[-2, 0], [2, 0]]
