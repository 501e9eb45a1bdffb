import copy
import math
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from kweave.kernels import layers
from kweave.models.hifi import moe
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.unit import Unit
from tests.kernels.reference import relative_error

V1 = {"splitter": "haar", "lsgp": False, "experts": 0, "crm_wiring": "parallel", "dfsa": "pixel"}


def trained_unit(**options):
    """With weights of a trained size, so that every branch matters."""
    torch.manual_seed(0)
    unit = Unit(UnitConfig(width=32, state=8, crm_expansion=2, dropout=0.0, **options))
    for parameter in unit.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return unit, torch.randn(2, 17, 19, 32)


def output_and_gradients(unit, x, run=None):
    y = (run or unit)(x)
    loss = y.square().mean() + moe.balance_loss(unit)
    return [y, *torch.autograd.grad(loss, list(unit.parameters()))]


@pytest.mark.parametrize("options", [{}, V1, {"shared_experts": 0, "gate": "hard"}])
def test_fused_and_folded_equals_plain(monkeypatch, options):
    unit, x = trained_unit(**options)
    monkeypatch.setattr(layers, "LARGE", 1)
    fast = output_and_gradients(unit, x)
    clone = copy.deepcopy(unit)
    with torch.inference_mode():
        assert torch.equal(clone(x), fast[0])
    monkeypatch.setattr(moe, "_FOLD_FROM", math.inf)
    plain = output_and_gradients(unit.double(), x.double())
    assert relative_error(fast[0], plain[0]) < 1e-5
    assert max(relative_error(*pair) for pair in zip(fast, plain, strict=True)) < 2e-4


def test_recomputation_gives_the_same_gradients_and_frees_what_it_recomputed(monkeypatch):
    monkeypatch.setattr(layers, "LARGE", 1)
    unit, x = trained_unit()
    expected, storages = output_and_gradients(unit, x), []
    unit.split_crm.expand.register_forward_hook(
        lambda _, __, y: storages.append(weakref.ref(y.untyped_storage()))
    )
    result = output_and_gradients(unit, x, lambda x: checkpoint(unit, x, use_reentrant=False))
    assert all(torch.equal(*pair) for pair in zip(result, expected, strict=True))
    assert [storage() for storage in storages] == [None, None]


def test_bfloat16_autocast_stays_close(monkeypatch):
    monkeypatch.setattr(layers, "LARGE", 1)
    unit, x = trained_unit()
    with torch.autocast("cpu", torch.bfloat16):
        narrow = unit(x)
    narrow.sum().backward()
    assert (narrow - unit(x)).abs().median() < 0.01 * narrow.abs().median()
