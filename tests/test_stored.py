"""Files that commit 76697f5 wrote, from generated data, and the outputs that it got from them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from kweave import load_model, reconstruct
from kweave.checkpoint import read_notes, read_tensors
from tests.training.runs import column

STORED = Path(__file__).with_name("stored")
EXPECTED = dict(np.load(STORED / "expected-76697f5.npz"))


def opened_whole(path):
    model, stored = load_model(path), read_tensors(path)[0]
    sizes = [sorted(tensor.numel() for tensor in each.values()) for each in (model.state_dict(), stored)]
    assert sizes[0] == sizes[1]
    return model


def assert_gives(model, name, n_coils=4):
    image = reconstruct(EXPECTED[f"kspace{n_coils}"], "equispaced:3", model, self_check=False)
    np.testing.assert_allclose(image.data, EXPECTED[f"{name}{n_coils}"], atol=2e-3)


@pytest.mark.parametrize("n_coils", [1, 4])
@pytest.mark.parametrize("name", ["compact-default", "compact-units"])
def test_a_checkpoint_gives_the_image_that_it_gave(name, n_coils):
    """`default` has the switches of the bundled model, and `units` those that the network defaulted to."""
    path = STORED / f"{name}-76697f5.safetensors"
    assert_gives(opened_whole(path), name, n_coils)
    assert (read_notes(path)["licence"], read_notes(path)["training"]) == ("CC0", {"protocol": "simulated"})


@torch.no_grad()
def test_a_sampler_takes_the_samples_that_it_took():
    sampler = opened_whole(STORED / "sampler-76697f5.safetensors")
    kspace, counts = torch.from_numpy(EXPECTED["sampler_kspace"]), sampler.counts((32, 32))
    order, untaken = sampler.begin(len(kspace), counts[0]), sampler.window**2
    for step in range(1, len(counts)):
        reading = sampler.read(kspace, order < untaken, counts[step - 1])
        order = sampler.choose(reading, order, counts, step).order
    np.testing.assert_array_equal(order < untaken, EXPECTED["sampler_order"] < untaken)
    logits = sampler.read(kspace, order < untaken, counts[-1]).logits
    np.testing.assert_allclose(logits, EXPECTED["sampler_logits"], atol=1e-4)
    assert sampler.stop_margin == 1.5


@pytest.fixture
def paused(tmp_path, monkeypatch):
    """A run after the first of four steps. Its recipe names no model, and leaves the switches unset."""
    monkeypatch.chdir(shutil.copytree(STORED / "paused-76697f5", tmp_path / "project"))
    return Path("run")


def test_a_paused_run_s_checkpoint_gives_the_image_that_it_gave(paused):
    assert_gives(opened_whole(paused / "best.safetensors"), "paused")


@pytest.mark.parametrize("recipe", ["recipe.yaml", "run/config.yaml"])
def test_a_paused_run_resumes_and_ends_where_it_would_have(paused, cli, recipe):
    result = cli("train", "--config", recipe, "--compute.time_limit", "null")
    assert result.status == 0, result.err
    assert "resuming after step 1" in result.out
    assert column(paused, "step") == [2, 4]
    assert_gives(opened_whole(paused / "last.safetensors"), "finished")
    assert "already complete" in cli("train", "--config", recipe).out
