import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave import make_mask
from kweave.physics.encoding import Encoding
from kweave.physics.fft import fftc, ifftc, resize_centred, rss

sides = st.integers(7, 24)
specs = st.sampled_from(["equispaced:1", "equispaced:2", "random:2,axis=y", "radial:3"])


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex128)


def inner(a, b):
    return (a.conj() * b).sum()


@given(sides, sides)
def test_the_fft_is_centred_unitary_and_the_same_for_numpy(height, width):
    torch.manual_seed(0)
    x, y = noise(2, height, width), noise(2, height, width)
    torch.testing.assert_close(inner(fftc(x), y), inner(x, ifftc(y)))
    torch.testing.assert_close(ifftc(fftc(x)), x)
    np.testing.assert_allclose(fftc(x.numpy()), fftc(x).numpy(), atol=1e-12)
    assert fftc(np.ones((height, width)))[height // 2, width // 2] == pytest.approx((height * width) ** 0.5)


@given(specs, sides, sides, st.integers(1, 4), st.integers(1, 2))
def test_the_encoding_operator_passes_the_adjoint_test(spec, height, width, n_coils, n_sets):
    torch.manual_seed(0)
    mask = torch.from_numpy(make_mask(spec, (height, width)))[None, None]
    encoding = Encoding(mask, noise(2, n_sets, n_coils, height, width))
    x, y = noise(2, n_sets, height, width), noise(2, n_coils, height, width)
    torch.testing.assert_close(inner(encoding.forward(x), y), inner(x, encoding.adjoint(y)))
    torch.testing.assert_close(encoding.normal(x), encoding.adjoint(encoding.forward(x)))


@given(st.integers(1, 40), st.integers(32, 260), st.integers(1, 3), st.integers(1, 2))
def test_the_fused_operator_matches_the_ffts_at_any_width(height, width, n_coils, n_sets):
    torch.manual_seed(0)
    mask = (torch.rand(2, 1, 1, width) < 0.4).expand(2, 1, height, width)
    encoding = Encoding(mask, noise(2, n_sets, n_coils, height, width).to(torch.complex64))
    x, y = noise(2, 2, n_sets, height, width).to(torch.complex64)
    x.requires_grad_()
    fused, plain = encoding.normal(x), encoding.adjoint(encoding.forward(x))
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(z, x, y) for z in (fused, plain)), atol=1e-4, rtol=1e-4)


def test_fit_weighs_each_part_of_each_pixel_by_its_variance():
    torch.manual_seed(0)
    encoding = Encoding(torch.rand(2, 1, 9, 8) < 0.5, noise(2, 2, 3, 9, 8))
    prior, zero_filled = noise(2, 2, 9, 8), encoding.adjoint(noise(2, 3, 9, 8))
    parts = 0.2 + torch.rand(2, 2, 9, 8, 2, dtype=torch.float64)
    x = encoding.fit(prior, zero_filled, 0.5, 100, torch.view_as_complex(parts))
    pull = torch.view_as_complex(0.5 * torch.view_as_real(x - prior) / parts)
    torch.testing.assert_close(encoding.normal(x) + pull, zero_filled, atol=1e-5, rtol=0)


def test_fit_solves_the_normal_equations():
    torch.manual_seed(0)
    encoding = Encoding(torch.rand(2, 1, 9, 8) < 0.5, noise(2, 3, 9, 8))
    prior, zero_filled = noise(2, 1, 9, 8), encoding.adjoint(noise(2, 3, 9, 8))
    x = encoding.fit(prior, zero_filled, 0.5, 60)
    torch.testing.assert_close(encoding.normal(x) + 0.5 * x, zero_filled + 0.5 * prior, atol=1e-5, rtol=0)


@given(sides, sides, sides, sides)
def test_resizing_keeps_the_centre(height, width, new_height, new_width):
    spike = np.zeros((height, width))
    spike[height // 2, width // 2] = 1
    assert resize_centred(spike, (new_height, new_width))[new_height // 2, new_width // 2] == 1


def test_rss_has_a_finite_gradient_at_zero():
    x = torch.zeros(2, 3, 3, dtype=torch.complex64, requires_grad=True)
    rss(x).sum().backward()
    assert not x.grad.any()


def test_the_normal_operator_maps_over_real_images():
    torch.manual_seed(0)
    mask = (torch.arange(40) % 3 == 0).expand(2, 1, 20, 40)
    encoding = Encoding(mask, torch.randn(2, 3, 20, 40, dtype=torch.complex64))
    images = torch.randn(2, 4, 1, 20, 40, requires_grad=True)
    mapped = torch.vmap(encoding.normal, 1, 1)(images)
    plain = torch.stack([encoding.adjoint(encoding.forward(image)) for image in images.unbind(1)], 1)
    torch.testing.assert_close(mapped, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(result.real.square().sum(), images) for result in (mapped, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
