import numpy as np
import pytest
import torch

from kweave import make_mask
from kweave.physics.coils import compression, espirit_maps, lowres_maps, mix_coils, whitening
from kweave.physics.fft import fftc, rss
from tests.scans import coil_maps, head, kspace_of


def tensors(kspace, spec="equispaced:2"):
    mask = torch.from_numpy(make_mask(spec, kspace.shape[-2:]))[None, None]
    return torch.from_numpy(kspace)[None] * mask, mask


@pytest.mark.parametrize("shape", [(64, 64), (81, 67)])
@pytest.mark.parametrize(("estimate", "agreement"), [(lowres_maps, 0.98), (espirit_maps, 0.999)])
def test_maps_match_the_true_coils_and_leave_a_real_image(estimate, agreement, shape):
    maps = estimate(*tensors(kspace_of(6, shape)))[0].numpy()
    image = head(shape)
    overlap = (maps.conj() * coil_maps(6, shape)).sum(0)[image != 0]
    np.testing.assert_allclose(rss(maps), 1, atol=1e-5)
    assert np.abs(overlap).mean() > agreement
    assert np.abs(np.angle(overlap * image[image != 0])).mean() < 0.1


def test_a_strip_keeps_as_much_fine_phase_as_the_whole_image():
    residuals = []
    for height in (32, 256):
        image = np.exp(0.5j * np.sin(np.arange(height) * (2 * np.pi / 8)))[:, None] * np.ones(256)
        maps = lowres_maps(*tensors(fftc(image.astype(np.complex64))[None]))[0, 0].numpy()
        residuals.append(np.angle(image * maps.conj()).std())
    assert residuals[0] == pytest.approx(residuals[1], rel=0.01)


def test_a_separate_reference_scan_stands_in_for_the_centre():
    kspace = kspace_of(6)
    reference = tensors(kspace * np.complex64(3j), "regular:64,centre=0.3,offset=32")[0]
    maps = espirit_maps(*tensors(kspace, "regular:2,centre=0"), reference)[0].numpy()
    assert np.abs((maps.conj() * coil_maps(6)).sum(0))[head() != 0].mean() > 0.999


@pytest.mark.parametrize("spec", ["regular:2,centre=0", "regular:2,centre=0,offset=1"])
def test_maps_are_finite_with_no_centre_and_no_signal(spec):
    kspace, mask = tensors(kspace_of(3), spec)
    for samples in (kspace, 0 * kspace):
        torch.testing.assert_close(rss(espirit_maps(samples, mask)), torch.ones(1, 64, 64))


def test_whitening_decorrelates_and_survives_a_dead_channel():
    torch.manual_seed(0)
    mixing = torch.eye(4) + 0.3 * torch.randn(4, 4, dtype=torch.complex64)
    noise = mixing @ torch.randn(4, 4000, dtype=torch.complex64) * 1e-7
    white = (whitening(noise) @ noise) * 1e7
    covariance = white @ white.mH
    torch.testing.assert_close(covariance / covariance[0, 0], torch.eye(4) + 0j, atol=1e-3, rtol=0)
    noise[2] = 0
    assert whitening(noise).abs().max() < 11


def test_compression_is_unitary_and_puts_the_signal_first():
    kspace, mask = tensors(kspace_of(16))
    matrix = compression(kspace, mask)
    energy = mix_coils(matrix, kspace).abs().square().sum((0, 2, 3))
    torch.testing.assert_close(matrix[0] @ matrix[0].mH, torch.eye(16) + 0j, atol=1e-5, rtol=0)
    assert energy[:8].sum() > 0.99 * energy.sum()
