import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from kweave.training.optimizer import Updater, orthogonalised
from kweave.training.recipe import Optimizer, Schedule
from kweave.training.step import recompute_blocks


@pytest.mark.parametrize("shape", [(16, 64), (3, 64, 16)])
@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_singular_values_come_near_one(shape, scale):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(scale * torch.randn(shape)))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_muon_follows_torchs_own():
    torch.manual_seed(0)
    ours, theirs = (nn.Linear(24, 16, bias=False) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    start = ours.weight.detach().clone()
    updater = Updater(ours, Optimizer("muon", weight_decay=0.1))
    reference = torch.optim.Muon(theirs.parameters(), 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for step in range(3):
        ours.weight.grad = torch.randn(16, 24)
        theirs.weight.grad = ours.weight.grad.clone()
        updater.step(step, 0.01, updater.unscaled_norm())
        reference.step()
    assert (ours.weight - theirs.weight).norm() < 0.03 * (ours.weight - start).norm()


def test_weight_decay_spares_vectors_and_the_scans_decay_rates():
    shapes = {"matrix": (2, 2), "bias": (2,), "A_log": (2, 2)}
    model = nn.ParameterDict({name: torch.ones(shape) for name, shape in shapes.items()})
    updater = Updater(model, Optimizer(weight_decay=0.5))
    updater.gradients()
    updater.step(0, 1.0, updater.unscaled_norm())
    assert {name: weight.mean().item() for name, weight in model.items()} == {
        "matrix": 0.5,
        "bias": 1,
        "A_log": 1,
    }


def test_a_float16_overflow_skips_the_step_and_lowers_the_scale():
    model = nn.Linear(2, 1)
    start, updater = model.weight.detach().clone(), Updater(model, Optimizer(), scaled=True)
    for size, moves in ((torch.inf, False), (1.0, True)):
        updater.scaler.scale(model(torch.full((2,), size)).sum()).backward()
        updater.step(0, 0.1, updater.unscaled_norm())
        assert torch.equal(model.weight, start) != moves
    assert updater.scaler.get_scale() == 2**15


@given(
    st.sampled_from(["cosine", "linear"]),
    st.floats(0, 0.5),
    st.floats(0, 0.9),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_the_rate_rises_and_then_only_falls(decay, warmup, hold, first, second):
    schedule = Schedule(decay=decay, warmup=warmup, hold=hold)
    early, late = (schedule.rate(1.0, progress, 0) for progress in sorted((first, second)))
    assert 0 <= early <= 1
    assert late <= early or min(first, second) < warmup
    assert schedule.rate(1.0, max(warmup, hold), 0) == pytest.approx(1)
    assert schedule.rate(1.0, 1, 0) == pytest.approx(1e-6)


def test_step_decay_and_the_first_length_reached():
    schedule = Schedule(epochs=50, steps=10, minutes=1, warmup=0, decay="step", factor=0.5, every=5)
    assert [schedule.rate(1.0, 0.5, epoch) for epoch in (4.9, 5, 11)] == [1, 0.5, 0.25]
    assert [schedule.progress(*at) for at in ((5, 1, 1), (1, 25, 1), (1, 1, 30), (99, 0, 0))] == [0.5] * 3 + [
        1
    ]


def test_recomputed_blocks_keep_fewer_activations():
    def n_saved(model):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            model(torch.ones(3, 16, requires_grad=True))
        return len(saved)

    model = nn.Sequential(*(nn.TransformerEncoderLayer(16, 1, 16) for _ in range(2)))
    before = n_saved(model)
    recompute_blocks(model)
    assert n_saved(model) < before / 4
