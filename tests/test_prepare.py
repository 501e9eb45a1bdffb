"""The one step from k-space to a `Problem`, as a user's own reconstructor meets it."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave import Needs, Reconstructor, build_model, load_model, make_mask, reconstruct
from kweave.io import from_array
from kweave.operators import Cartesian, espirit
from kweave.physics.coils import whitening
from kweave.physics.fft import ifftc, rss
from kweave.physics.simulation import add_noise
from kweave.prepare import prepare
from kweave.training.config import load_recipe
from kweave.training.loop import train
from tests.scans import kspace_of

NOISE = add_noise(np.zeros((6, 99)), 1, np.random.default_rng(0)) * np.arange(1, 7, dtype=np.float32)[:, None]


class Recorder(Reconstructor):
    needs = Needs(whiten=True)

    def __init__(self):
        super().__init__()
        self.gain, self.problems = torch.nn.Parameter(torch.ones(())), []

    def solve(self, problem):
        self.problems.append(problem)
        return problem.operator.expand(problem.zero_filled) * self.gain


@given(st.booleans(), st.booleans(), st.booleans(), st.sampled_from("xy"))
def test_undoing_gives_back_the_scan_s_coils_and_units(whiten, columns, compress, axis):
    sampling = Cartesian(make_mask(f"equispaced:2,axis={axis}", (24, 32)))
    kspace = torch.from_numpy(kspace_of(6, (24, 32)))[None] * 1e5
    needs = Needs(whiten=whiten, columns=columns, coils=3 if compress else None, keep_samples=compress)
    problem = prepare(kspace, sampling, needs, whitening=torch.from_numpy(whitening(NOISE))[None])
    zero_filled = problem.sampling.adjoint(problem.samples)
    assert problem.maps.shape == (1, 1, *zero_filled.shape[1:])
    assert zero_filled.shape[1:] == (
        3 if compress else 6,
        *((32, 24) if columns and axis == "y" else (24, 32)),
    )
    assert compress or rss(zero_filled).max() == pytest.approx(1)
    torch.testing.assert_close(problem.undo(zero_filled), ifftc(kspace * sampling.mask), atol=1, rtol=0)


def test_a_slice_is_calibrated_once_for_the_check_and_the_image(monkeypatch):
    calls = []
    monkeypatch.setattr("kweave.prepare.espirit", lambda *a, **k: calls.append(1) or espirit(*a, **k))
    assert reconstruct(kspace_of(), "equispaced:3").provenance["self_check"]["scores"][0] < 1
    assert len(calls) == 1


def test_training_prepares_a_slice_as_recon_does(tmp_path, monkeypatch):
    scan, spec = replace(from_array(kspace_of(6)), noise=NOISE, phase_axis="y"), "equispaced:2,offset=0"
    monkeypatch.setattr("kweave.data.volumes.read", lambda *_, **__: scan)
    (tmp_path / "scans").mkdir()
    for name in ("sub1.npy", "sub2.npy"):
        np.save(tmp_path / "scans" / name, kspace_of(6))
    trained, run = Recorder(), Recorder()
    options = (
        "--data.masks",
        spec,
        "--schedule.steps",
        "1",
        "--batch_size",
        "1",
        "--output",
        tmp_path / "run",
    )
    train(load_recipe("--data.train", tmp_path / "scans", *options), trained)
    reconstruct(scan, spec, run, self_check=False)
    for part in ("samples", "maps"):
        torch.testing.assert_close(*(getattr(x.problems[0], part) for x in (trained, run)), atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", ["default", "sense", "cs", "grappa"])
def test_each_sample_of_a_batch_is_solved_as_if_alone(name):
    kspace = torch.from_numpy(np.stack([kspace_of(4), 1e4 * kspace_of(4, noise=0.03)]))
    masks = torch.from_numpy(np.stack([make_mask(f"regular:{r},centre=0.3", (64, 64)) for r in (2, 3)]))[
        :, None
    ]
    with torch.no_grad():
        together, alone = load_model(name)(kspace, masks)[1], load_model(name)(kspace[1:], masks[1:])[0]
    assert (together - alone).norm() < 0.02 * alone.norm()


@pytest.mark.parametrize("name", ["default", "sense"])
def test_gradients_reach_kspace(name):
    kspace = torch.from_numpy(kspace_of(3, (32, 32)))[None].requires_grad_()
    mask = torch.from_numpy(make_mask("regular:2,centre=0.3", (32, 32)))
    load_model(name)(kspace, mask).sum().backward()
    assert kspace.grad.isfinite().all() and torch.equal(kspace.grad[0, 0] != 0, mask)


def test_needs_are_checked():
    with pytest.raises(ValueError, match="espirit"):
        Needs(maps="espirt")


def test_a_forward_pass_leaves_the_allocator_alone(monkeypatch):
    monkeypatch.setattr("kweave.kernels.layers._GLIBC", object())  # Any call of it would fail.
    assert reconstruct(kspace_of(), "equispaced:3").data.any()


def test_the_plain_network_is_the_bundled_design():
    assert build_model(load_recipe().model.name).config == load_model().config


def test_the_example_builds_a_method_from_the_operators():
    example = Path(__file__).parents[1] / "examples" / "own_method.py"
    method = runpy.run_path(str(example))["SparseSense"]()
    for mask in ("equispaced:3", "radial:golden,spokes=16"):
        facts = reconstruct(kspace_of(8), mask, method).provenance
        assert facts["scores"]["psnr"] > facts["zero_filled_scores"]["psnr"] + 3
    assert len(example.read_text().splitlines()) < 30
