"""The GPU suite seldom meets a GPU, so its code runs here on the CPU, at tiny sizes."""

from unittest import mock

import pytest
import torch

from benchmarks import gpu
from kweave.errors import KweaveError
from kweave.kernels import selective_scan


def test_the_suite_asks_for_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(KweaveError, match="no NVIDIA GPU"):
        next(gpu.run())


@pytest.mark.parametrize(
    ("peer", "expected"),
    [(None, [("memory floor", "within 3x")]), (selective_scan, [("memory floor", ""), ("mamba_ssm", "2x")])],
)
def test_the_scan_is_held_to_the_peer_or_else_to_the_floor(peer, expected):
    rows = gpu.scan_rows("cpu", (2, 9, 16, 16), torch.float32, peer)
    assert [(row.peer, row.target) for row in rows] == 2 * expected


def test_only_the_baseline_step_calls_the_peer(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "compile", lambda model: None)
    peer = mock.Mock(wraps=selective_scan)
    rows = list(gpu.training_rows("cpu", 1, 16, peer, width=16, groups=1, units_per_group=1))
    assert [row.target for row in rows] == ["2x", "2x"]
    assert {call.args[0].dtype for call in peer.call_args_list} == {torch.float32}


def test_the_rollout_is_timed_in_both_precisions():
    rows = gpu.rollout_rows("cpu", 2, "small", steps=1)
    assert [row.what.split(", ")[1] for row in rows] == ["float32", "bf16-mixed"]
