import pytest
import torch
import torch.nn.functional as F

from kweave.models.mamba import MambaBlock, ScanParameters, SequenceFilter
from tests.kernels.reference import assert_same_with_gradients


def test_initial_steps_and_decays():
    parameters = ScanParameters(200, 5, rank=4)
    steps = F.softplus(parameters.step_bias)
    assert 0.99e-3 < steps.min() < 2e-3
    assert 0.05 < steps.max() < 0.101
    assert 0.4 < parameters.step_weight.abs().max() <= 0.5
    torch.testing.assert_close(parameters.A_log.exp(), torch.arange(1.0, 6).expand(200, 5))


def test_the_standard_block_has_the_published_size():
    with torch.device("meta"):
        assert sum(p.numel() for p in MambaBlock(2048).parameters()) == 79_331_328 // 3


def test_a_token_changes_only_itself_and_later_ones():
    torch.manual_seed(0)
    block, x = MambaBlock(10, state=4, expansion=1.5), torch.randn(2, 20, 10, requires_grad=True)
    block(x)[:, 12].sum().backward()
    assert x.grad.abs().amax((0, 2)).bool().tolist() == [True] * 13 + [False] * 7


@pytest.mark.parametrize("length", [1, 30])
@pytest.mark.parametrize(
    ("taps", "dilation", "causal", "zeros"), [(4, 1, True, (3, 0)), (7, 2, False, (6, 6))]
)
def test_the_sequence_filter_is_a_convolution(length, taps, dilation, causal, zeros):
    layer = SequenceFilter(5, taps, dilation, causal)
    assert_same_with_gradients(
        lambda x, weight, bias: torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x),
        lambda x, weight, bias: F.conv1d(F.pad(x.mT, zeros), weight, bias, dilation=dilation, groups=5).mT,
        [torch.randn(2, length, 5), layer.weight, layer.bias],
    )
