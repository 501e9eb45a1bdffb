"""The models that users run on raw data: the bundled one, `sense` and `cs`."""

import numpy as np
import pytest
import torch

from kweave import load_model, make_mask
from kweave.checkpoint import DEFAULT
from kweave.metrics import psnr
from kweave.operators import Cartesian, espirit
from kweave.physics.fft import fftc, rss
from tests.scans import folded_kspace, image_of, kspace_of

MODELS = ["default", "sense", "cs"]


@torch.no_grad()
def run(name, kspace, mask):
    return load_model(name)(torch.from_numpy(kspace)[None], torch.from_numpy(mask))[0].numpy()


@pytest.mark.parametrize(("name", "gain"), [("default", 10), ("sense", 3), ("cs", 10)])
@pytest.mark.parametrize(
    ("spec", "n_coils"), [("equispaced:3", 8), ("equispaced:3,axis=y", 20), ("poisson:4", 8)]
)
def test_they_beat_zero_filling(name, gain, spec, n_coils):
    kspace, mask = kspace_of(n_coils), make_mask(spec, (64, 64))
    truth = image_of(kspace)
    assert psnr(truth, run(name, kspace, mask)) > psnr(truth, image_of(kspace * mask)) + gain


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("n_coils", "shape"), [(1, (31, 47)), (3, (5, 12)), (33, (24, 17))])
def test_any_size_and_coil_count_keeps_the_measured_samples(name, n_coils, shape):
    kspace = torch.from_numpy(kspace_of(n_coils, shape))[None]
    mask = torch.from_numpy(make_mask("equispaced:2", shape))
    result = fftc(load_model(name).coil_images(kspace, mask))
    torch.testing.assert_close(result * mask, kspace * mask, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_image_scales_with_kspace_and_ignores_unmeasured_samples(name):
    kspace, mask = kspace_of(4, (40, 48)), make_mask("equispaced:2", (40, 48))
    image = run(name, kspace, mask)
    assert np.array_equal(run(name, np.where(mask, kspace, np.nan), mask), image)
    for factor in (1e-8, 1e8):
        np.testing.assert_allclose(run(name, kspace * np.float32(factor), mask) / factor, image, atol=2e-3)
    assert not run(name, 0 * kspace, mask).any()


@pytest.mark.parametrize("name", MODELS)
def test_noise_free_parallel_imaging_is_nearly_exact(name):
    kspace = kspace_of(8, noise=0)
    assert psnr(image_of(kspace), run(name, kspace, make_mask("regular:3,centre=0.3", (64, 64)))) > 45


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_second_set_of_maps_undoes_fold_over(name):
    kspace, mask = folded_kspace(), make_mask("regular:2,centre=0.3", (64, 64))
    inputs = torch.from_numpy(kspace * mask)[None], torch.from_numpy(mask)[None, None]
    one_set = rss(load_model(name).coil_images(*inputs, espirit(Cartesian(mask).acs(inputs[0]), sets=1)))[
        0
    ].numpy()
    assert psnr(image_of(kspace), run(name, kspace, mask)) > psnr(image_of(kspace), one_set) + 5


def test_the_default_model_does_not_amplify_heavy_noise():
    kspace, mask = kspace_of(6, noise=0.2), make_mask("equispaced:4", (64, 64))
    truth = image_of(kspace)
    assert psnr(truth, run("default", kspace, mask)) > psnr(truth, image_of(kspace * mask))


def test_bfloat16_costs_under_a_fiftieth_of_a_decibel(monkeypatch):
    kspace, mask = kspace_of(4, noise=0.01), make_mask("equispaced:4", (64, 64))
    scores = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr("kweave.models.unrolled.cascade.HAS_BFLOAT16", has_bfloat16)
        scores.append(psnr(image_of(kspace), run("default", kspace, mask)))
    assert 0 < abs(scores[0] - scores[1]) < 0.02


def test_the_bundled_weights_are_small():
    assert DEFAULT.stat().st_size <= 8e6
