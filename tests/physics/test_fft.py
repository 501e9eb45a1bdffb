import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.physics.fft import fftc, ifftc, resize_centred, rss

sides = st.integers(7, 24)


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


@given(sides, sides, sides, sides)
def test_resizing_keeps_the_centre(height, width, new_height, new_width):
    spike = np.zeros((height, width))
    spike[height // 2, width // 2] = 1
    assert resize_centred(spike, (new_height, new_width))[new_height // 2, new_width // 2] == 1


def test_rss_has_a_finite_gradient_at_zero():
    x = torch.zeros(2, 3, 3, dtype=torch.complex64, requires_grad=True)
    rss(x).sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("scale", [1e-37, 1e-20, 1e20, 1e37])
def test_rss_holds_at_any_scale(scale):
    x = noise(3, 5, 4)
    for scaled in ((x * scale).to(torch.complex64), (x * scale).to(torch.complex64).numpy()):
        np.testing.assert_allclose(np.asarray(rss(scaled), float) / scale, x.norm(dim=0), rtol=1e-4)


def test_large_arrays_go_a_coil_at_a_time_to_the_same_result(monkeypatch):
    x = noise(2, 3, 9, 8).to(torch.complex64)
    expected = [f(x) for f in (fftc, ifftc, rss)]
    monkeypatch.setattr("kweave.physics.fft._LARGE_PLANE", 1)
    torch.testing.assert_close([f(x) for f in (fftc, ifftc, rss)], expected)
