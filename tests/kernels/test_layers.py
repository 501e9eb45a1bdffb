"""Each fused layer against the plain one in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.kernels import layers
from tests.kernels.reference import assert_same_with_gradients

images = st.tuples(st.integers(1, 3), st.integers(1, 13), st.integers(1, 23), st.sampled_from([16, 48]))


@pytest.fixture(autouse=True)
def fuse_at_any_size(monkeypatch):
    monkeypatch.setattr(layers, "LARGE", 1)
    torch.manual_seed(0)


def features(shape):
    """Half the channels of a wider tensor, as a network passes them."""
    return torch.randn(*shape[:-1], 2 * shape[-1])[..., shape[-1] :]


def assert_fused_matches_plain(layer, inputs, *options):
    def plain(*tensors):
        return layer(*(None if x is None else x.double() for x in tensors), *options)

    assert_same_with_gradients(lambda *tensors: layer(*tensors, *options), plain, inputs)
    expected = layer(*inputs, *options)
    with torch.no_grad():
        assert torch.equal(layer(*inputs, *options), expected)


@given(images, st.sampled_from([16, 32, 112]), st.booleans())
def test_linear(shape, n_out, bias):
    inputs = [features(shape), torch.randn(n_out, shape[-1]), torch.randn(n_out) if bias else None]
    assert_fused_matches_plain(layers.linear, inputs)


@given(images, st.sampled_from([0, 8]))
def test_norm(shape, mean):
    assert_fused_matches_plain(
        layers.norm_gelu, [features(shape).add_(mean), *torch.randn(2, shape[-1])], 1e-5
    )


@given(images)
def test_gelu(shape):
    assert_fused_matches_plain(layers.gelu, [features(shape)])


def test_gelu_is_accurate_everywhere_and_keeps_nan():
    x = torch.cat([torch.linspace(-12, 12, 15_996), torch.tensor([-1e30, 1e30, 0, torch.nan])]).view(-1, 16)
    expected = torch.nn.functional.gelu(x.double()).float()
    torch.testing.assert_close(layers.gelu(x), expected, atol=2e-6, rtol=1e-6, equal_nan=True)


def test_a_constant_image_stays_finite():
    x, (weight, bias) = torch.full((1, 9, 9, 16), 100.0), torch.randn(2, 16)
    assert layers.norm_gelu(x, weight, bias, 1e-5).isfinite().all()


def test_odd_widths_and_mismatched_weights_are_left_to_torch():
    x, weight = torch.randn(7, 20), torch.randn(16, 20)
    torch.testing.assert_close(layers.linear(x, weight), x @ weight.T)
    with pytest.raises(RuntimeError, match="shapes"):
        layers.linear(torch.randn(7, 16), torch.randn(16, 32))
