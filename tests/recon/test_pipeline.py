import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from kweave import KweaveError, Reconstructor, load_model, make_mask, reconstruct
from kweave.acquisition import Geometry, Slice
from kweave.io import from_array
from kweave.metrics import psnr
from kweave.physics.fft import fftc, ifftc
from kweave.recon.pipeline import coil_maps
from kweave.recon.slices import reconstruct_slice
from tests.scans import coil_maps as true_maps
from tests.scans import head, image_of, kspace_of

MASK = make_mask("equispaced:3", (64, 64))


def test_a_fully_sampled_scan_is_its_root_sum_of_squares():
    kspace = kspace_of(3, (33, 40))
    kspace[..., :6] = kspace[:, -9:] = 0  # zero padding and partial Fourier
    image = reconstruct(kspace)
    assert image.data.dtype == np.float32
    assert (image.provenance["acceleration"], image.provenance["model"]) == (1, "none")
    np.testing.assert_allclose(image.data, image_of(kspace)[None], atol=1e-5)


def test_every_way_to_give_a_mask_agrees():
    kspace = kspace_of()
    expected = reconstruct(kspace, "equispaced:3", "sense")
    for samples, mask in [(kspace, MASK), (kspace, MASK[0]), (kspace * MASK, None), (kspace * MASK, MASK)]:
        np.testing.assert_allclose(reconstruct(samples, mask, "sense"), expected, atol=1e-4)
    from_tensors = reconstruct(torch.from_numpy(kspace), torch.from_numpy(MASK), "sense")
    np.testing.assert_allclose(from_tensors, expected, atol=1e-4)
    assert expected.provenance["scores"]["psnr"] == pytest.approx(psnr(image_of(kspace), expected.data[0]))
    assert expected.provenance["acceleration"] == pytest.approx(1 / MASK.mean(), abs=1e-3)


def test_an_empty_slice_gives_zeros_and_plain_json():
    kspace = np.stack([kspace_of(), 0 * kspace_of(), kspace_of()])
    image = reconstruct(kspace, "equispaced:3")
    assert image.data[0].any()
    assert not image.data[1].any()
    assert json.loads(json.dumps(image.provenance, allow_nan=False))["self_check"]["scores"][1] is None


def test_zero_padding_is_not_filled_in():
    kspace = kspace_of(1)
    kspace[:, :12] = kspace[:, -12:] = 0
    result = fftc(reconstruct(kspace * MASK, keep_phase=True).data[0])
    assert np.abs(result[:11]).max() < 1e-4 < np.abs(result[20, ~MASK[0]]).max()


def test_whitening_helps_with_a_noisy_channel_and_is_undone():
    rng = np.random.default_rng(0)
    levels = np.array([0.1, 0.1, *[0.005] * 6], np.float32)[:, None]

    def noise(count):
        return levels * rng.standard_normal((8, count, 2), np.float32).view(np.complex64)[..., 0]

    clean = kspace_of(8, noise=0)
    plane = from_array((clean + noise(64 * 64).reshape(clean.shape)) * MASK)[0]
    plain, whitened = (
        fftc(reconstruct_slice(load_model("cs"), plane, noise=scan).coil_images).numpy()
        for scan in (None, noise(2000))
    )
    assert np.linalg.norm((whitened - clean)[:, ~MASK]) < 0.8 * np.linalg.norm((plain - clean)[:, ~MASK])
    np.testing.assert_allclose(whitened * MASK, plane.kspace, atol=1e-4)


def test_given_and_exported_maps():
    kspace = kspace_of(16)
    truth, no_centre = image_of(kspace), "regular:2,centre=0"
    exported = coil_maps(from_array(kspace), "equispaced:2")
    assert exported.shape[-3:] == (16, 64, 64)
    for maps in (true_maps(16), exported):
        assert psnr(truth, reconstruct(kspace, no_centre, "cs", maps=maps).data[0]) > 35


def test_complex_results_keep_the_phase_between_echoes():
    one = reconstruct(kspace_of(1, noise=0), keep_phase=True)
    np.testing.assert_allclose(one.data[0], head(), atol=1e-5)
    echoes = np.stack([kspace_of(), kspace_of() * np.complex64(np.exp(0.7j))])
    image = reconstruct(from_array(echoes, "echo,coil,y,x"), keep_phase=True)
    assert image.shape == (2, 1, 64, 64)
    np.testing.assert_allclose(np.abs(image.data[0, 0]), image_of(echoes[0]), atol=1e-5)
    np.testing.assert_allclose(image.data[1], image.data[0] * np.exp(0.7j), atol=1e-3)


def test_chosen_slices_keep_their_place():
    kspace = np.stack([kspace_of(2, (16, 16)) * (n + 1) for n in range(6)])
    scan = replace(from_array(kspace), geometry=Geometry(np.diag([1.0, 2, 5, 1])))
    image = reconstruct(scan, slices="1:6:2")
    np.testing.assert_allclose(image.data, image_of(kspace[1::2]), atol=1e-5)
    np.testing.assert_allclose(image.geometry.affine @ [0, 0, 2, 1], [0, 0, 25, 1])
    assert not reconstruct(scan, slices=[0, 1, -1]).geometry.oriented


class Inventor(Reconstructor):
    """Draws a grating that is not there."""

    def __init__(self, strength):
        super().__init__()
        self.strength = torch.nn.Parameter(torch.tensor(strength))

    def solve(self, problem):
        return ifftc(torch.where(problem.sampling.mask, problem.samples, self.strength))


@pytest.mark.parametrize("strength", [0.5, float("nan")])
def test_the_self_check_replaces_an_invented_image(strength):
    kspace = kspace_of(8)
    image = reconstruct(kspace, MASK, Inventor(strength))
    assert image.provenance["self_check"]["fallbacks"] == ["cs"]
    np.testing.assert_allclose(image, reconstruct(kspace, MASK, "cs"), atol=1e-5)


def test_the_self_check_passes_anatomy_and_zero_fills_noise():
    assert reconstruct(kspace_of(8), MASK).provenance["self_check"]["fallbacks"] == [None]
    noise = from_array(kspace_of(1, noise=1e3), domain="kspace")
    image = reconstruct(noise, MASK)
    assert image.provenance["self_check"]["fallbacks"] == ["zero-filled"]
    assert image.provenance["scores"] == pytest.approx(image.provenance["zero_filled_scores"], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": np.zeros(64, bool)}, "empty"),
        ({"mask": np.ones(63, bool)}, "does not fit"),
        ({"maps": np.ones((3, 64, 64))}, "do not fit"),
        ({"slices": "3"}, "not among"),
        ({"slices": "a"}, "not among"),
        ({"device": "abacus"}, "no device"),
        ({"weight": 0.1}, "no weight to set"),
        ({"model": "sense", "weight": -1}, "0 or more"),
        ({"calibration": kspace_of(3)}, "3 coil"),
        ({"model": "best"}, "no such model"),
        ({"mask": MASK, "model": Inventor(float("nan")), "self_check": False}, "NaN"),
    ],
)
def test_bad_arguments_name_the_cause(options, cause):
    with pytest.raises(KweaveError, match=cause):
        reconstruct(kspace_of(), **options)


@pytest.mark.parametrize("offset", [0, 2])
def test_a_reference_scan_serves_a_slice_with_no_centre(offset):
    kspace, mask = kspace_of(12), make_mask(f"regular:4,centre=0,offset={offset}", (64, 64))
    plane = Slice(kspace * mask, mask, calibration=kspace * (np.abs(np.arange(64) - 32) < 12))
    assert psnr(image_of(kspace), reconstruct_slice(load_model(), plane).magnitude) > 30
