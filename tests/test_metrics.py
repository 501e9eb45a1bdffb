import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import roc_auc_score

from kweave import KweaveError
from kweave.metrics import auc, nmse, psnr, ssim


def volume_pair(shape, seed=0, noise=0.1):
    """A smooth truth whose slices differ in brightness, and a noisy copy."""
    rng = np.random.default_rng(seed)
    truth = np.abs(rng.normal(size=shape).cumsum(-1).cumsum(-2)) * rng.uniform(0.2, 1, (shape[0], 1, 1))
    return truth, truth + noise * truth.max() * rng.normal(size=shape)


@given(
    shape=st.tuples(st.integers(1, 4), st.integers(7, 150), st.integers(7, 150)),
    seed=st.integers(0, 99),
    noise=st.sampled_from([1e-3, 0.03, 1]),
    scale=st.sampled_from([1e-8, 1, 1e8]),
)
def test_scores_are_fastmri_s_volume_scores(shape, seed, noise, scale):
    truth, image = ((array * scale).astype(np.float32) for array in volume_pair(shape, seed, noise))
    a, b = truth.astype(np.float64), image.astype(np.float64)
    by_slice = [structural_similarity(*pair, data_range=a.max()) for pair in zip(a, b, strict=True)]
    assert ssim(truth, image) == pytest.approx(np.mean(by_slice), abs=1e-6)
    assert psnr(truth, image) == pytest.approx(peak_signal_noise_ratio(a, b, data_range=a.max()), abs=1e-6)
    assert nmse(truth, image) == pytest.approx(np.linalg.norm(a - b) ** 2 / np.linalg.norm(a) ** 2, rel=1e-6)


def test_integer_images_do_not_wrap_around():
    truth, image = np.random.default_rng(0).integers(0, 256, (2, 20, 30), np.uint8)
    assert psnr(truth, image, 255) == pytest.approx(peak_signal_noise_ratio(truth, image), abs=1e-6)
    assert ssim(truth, image, 255) == pytest.approx(structural_similarity(truth, image), abs=1e-6)


def test_equal_images_score_perfectly():
    truth, _ = volume_pair((2, 9, 8))
    assert (psnr(truth, truth), ssim(truth, truth), nmse(truth, truth)) == (math.inf, 1, 0)


@pytest.mark.parametrize("metric", [psnr, ssim, nmse])
@pytest.mark.parametrize(
    ("truth", "image", "cause"),
    [
        (np.ones((8, 8)), np.ones((8, 9)), "shape"),
        (np.zeros((8, 8)), np.ones((8, 8)), "blank"),
        (np.ones((8, 8)), np.ones((8, 8), complex), "magnitudes"),
    ],
)
def test_what_cannot_be_scored_is_refused(metric, truth, image, cause):
    with pytest.raises(KweaveError, match=cause):
        metric(truth, image)


def test_ssim_refuses_an_image_below_its_window():
    with pytest.raises(KweaveError, match="7x7"):
        ssim(np.ones((6, 20)), np.ones((6, 20)))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=60))
def test_auc_is_scikit_learn_s_with_ties(cases):
    labels, scores = zip((True, 2), (False, 3), *cases, strict=True)
    assert auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)


def test_auc_needs_both_classes_and_does_not_hide_nan():
    with pytest.raises(KweaveError, match="both classes"):
        auc([1, 1], [0.2, 0.3])
    assert math.isnan(auc([0, 1], [0.2, math.nan]))
