import numpy as np
import pytest
import torch

from kweave import make_mask
from kweave.operators import Cartesian, espirit, lowres_maps
from kweave.physics.coils import mix_coils, principal_components, whitening
from kweave.physics.fft import fftc, rss
from tests.scans import coil_maps, folded_kspace, head, kspace_of


def acs_of(kspace, spec="equispaced:2"):
    sampling = Cartesian(make_mask(spec, kspace.shape[-2:]))
    return sampling.acs(torch.as_tensor(kspace)[None] * sampling.mask)


def espirit_maps(acs):
    return espirit(acs, sets=1)[:, 0]


@pytest.mark.parametrize("shape", [(64, 64), (81, 67)])
@pytest.mark.parametrize(("estimate", "agreement"), [(lowres_maps, 0.98), (espirit_maps, 0.999)])
def test_maps_match_the_true_coils_and_leave_a_real_image(estimate, agreement, shape):
    maps = estimate(acs_of(kspace_of(6, shape)))[0].numpy()
    image = head(shape)
    overlap = (maps.conj() * coil_maps(6, shape)).sum(0)[image != 0]
    np.testing.assert_allclose(rss(maps), 1, atol=1e-5)
    assert np.abs(overlap).mean() > agreement
    assert np.abs(np.angle(overlap * image[image != 0])).mean() < 0.1


def test_a_strip_keeps_as_much_fine_phase_as_the_whole_image():
    residuals = []
    for height in (32, 256):
        image = np.exp(0.5j * np.sin(np.arange(height) * (2 * np.pi / 8)))[:, None] * np.ones(256)
        maps = lowres_maps(acs_of(fftc(image.astype(np.complex64))[None]))[0, 0].numpy()
        residuals.append(np.angle(image * maps.conj()).std())
    assert residuals[0] == pytest.approx(residuals[1], rel=0.01)


def test_the_second_set_is_orthogonal_and_marks_the_fold():
    first, second = espirit(acs_of(folded_kspace(), "regular:2,centre=0.4"))[0]
    assert (first.conj() * second).sum(0).abs().max() < 1e-5
    assert rss(second)[24:40, :6].mean() > 0.8 > 0.05 > rss(second)[24:40, 28:36].mean()


def test_espirit_s_parameters_act():
    acs = acs_of(kspace_of(6), "regular:2,centre=0.4")
    usual, cropped = espirit(acs, 1), rss(espirit(acs, 1, crop=0.9))[0, 0]
    assert cropped[head() != 0].min() > 0.99 and not cropped[:3, :3].any()
    for options in ({"acs_side": 12}, {"kernel_side": 3}, {"threshold": 0.2}):
        assert (espirit(acs, 1, **options) - usual).abs().max() > 0.01


def test_espirit_is_differentiable():
    kspace = torch.from_numpy(kspace_of(3, (16, 16), noise=0.02)).to(torch.complex128)
    direction, weights = torch.randn(
        2, 3, 16, 16, dtype=kspace.dtype, generator=torch.Generator().manual_seed(0)
    )

    def projected(step):
        return (espirit(acs_of(kspace + step * direction, "equispaced:1"), 1) * weights).real.sum()

    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(projected, step, rtol=0.05)


@pytest.mark.parametrize("spec", ["regular:2,centre=0", "regular:2,centre=0,offset=1"])
def test_maps_are_finite_with_no_centre_and_no_signal(spec):
    for samples in (kspace_of(3), 0 * kspace_of(3)):
        torch.testing.assert_close(rss(espirit_maps(acs_of(samples, spec))), torch.ones(1, 64, 64))


def test_whitening_decorrelates_and_survives_a_dead_channel():
    torch.manual_seed(0)
    mixing = torch.eye(4) + 0.3 * torch.randn(4, 4, dtype=torch.complex64)
    noise = mixing @ torch.randn(4, 4000, dtype=torch.complex64) * 1e-7
    white = (torch.from_numpy(whitening(noise.numpy())) @ noise) * 1e7
    covariance = white @ white.mH
    torch.testing.assert_close(covariance / covariance[0, 0], torch.eye(4) + 0j, atol=1e-3, rtol=0)
    noise[2] = 0
    assert np.abs(whitening(noise.numpy())).max() < 11


def test_compression_is_unitary_and_puts_the_signal_first():
    kspace = torch.from_numpy(kspace_of(16))[None]
    matrix = principal_components(kspace[0]).mH[None]
    energy = mix_coils(matrix, kspace).abs().square().sum((0, 2, 3))
    torch.testing.assert_close(matrix[0] @ matrix[0].mH, torch.eye(16) + 0j, atol=1e-5, rtol=0)
    assert energy[:8].sum() > 0.99 * energy.sum()
