import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kweave import KweaveError
from kweave.kernels import scan, scan_operator, torch_scan
from tests.kernels.reference import assert_same_with_gradients, loop_scan, relative_error, scan_inputs


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(scan_operator, "_backend", lambda u, A: torch_scan)


def assert_matches_loop(inputs, softplus=True):
    assert_same_with_gradients(lambda *x: scan(*x, softplus), lambda *x: loop_scan(*x, softplus)[0], inputs)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 140), st.integers(1, 37), st.integers(1, 64))
@example(1, 1, 1, 1)
@example(1, 32, 16, 64)
@example(2, 33, 17, 2)
@example(1, 300, 48, 16)
def test_values_and_gradients_match_the_loop(backend, batch, length, channels, state):
    assert_matches_loop(scan_inputs(batch, length, channels, state))


@pytest.mark.parametrize("softplus", [True, False])
def test_without_the_optional_inputs(backend, softplus):
    u, delta, *rest = scan_inputs(2, 70, 5, 3)[:5]
    assert_matches_loop([u, delta.abs(), *rest, None, None, None], softplus)


def test_a_long_sequence_with_slow_decay_does_not_drift(backend):
    inputs = scan_inputs(1, 102_400, 3, 4)
    inputs[-1] = torch.tensor([-7.0, -4.0, 0.0])  # steps from 0.001
    assert relative_error(scan(*inputs, True), loop_scan(*inputs, True)[0]) < 1e-5


def test_extreme_steps_and_growing_states(backend):
    inputs = scan_inputs(1, 40, 4, 2)
    inputs[2][0] = 0.05
    inputs[-1] = torch.tensor([0.0, -200.0, 30.0, 1e4])
    result, truth = scan(*inputs, True), loop_scan(*inputs, True)[0]
    assert all(relative_error(result[..., e], truth[..., e]) < 1e-5 for e in range(4))


@pytest.mark.parametrize("position", range(8))
def test_a_nan_in_any_input_reaches_the_output(position):
    inputs = scan_inputs(1, 5, 3, 2)
    inputs[position].view(-1)[0] = torch.nan
    assert scan(*inputs, True).isnan().any()


def test_sliced_transposed_and_broadcast_inputs(backend):
    u, delta, A, B, C, D, z, bias = scan_inputs(2, 45, 32, 6)
    z, delta = torch.cat([u, z], -1)[..., 32:], delta.mT.contiguous().mT
    assert_matches_loop([u, delta, A.T.contiguous().T, B[:1].expand_as(B), C, D[:1].expand(32), z, bias])


def test_more_states_than_the_fused_kernel_takes():
    assert_matches_loop(scan_inputs(1, 9, 2, 300))


def test_float64_keeps_its_precision():
    inputs = [x.double() for x in scan_inputs(1, 150, 3, 2)]
    assert relative_error(scan(*inputs, True), loop_scan(*inputs, True)[0]) < 1e-12


def test_the_state_is_float32_under_autocast(backend):
    inputs = [x.bfloat16() if x.ndim == 3 else x for x in scan_inputs(1, 2000, 3, 2)]
    inputs[-1] = torch.full((3,), -7.0)  # in bfloat16 these decays would round to 1
    inputs[0].requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        y = scan(*inputs, True)
    y.sum().backward()
    assert y.dtype == inputs[0].grad.dtype == torch.bfloat16
    assert relative_error(y, loop_scan(*inputs, True)[0]) < 2**-8


def test_only_a_fraction_of_the_states_is_saved(backend):
    inputs, saved = [x.requires_grad_() for x in scan_inputs(1, 1024, 16, 16)], []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        scan(*inputs, True)
    assert sum(x.numel() for x in saved) - sum(x.numel() for x in inputs) <= 1024 * 16 * 16 / 32


@pytest.mark.parametrize("position", range(1, 8))
def test_a_wrong_shape_is_refused(position):
    inputs = scan_inputs(2, 6, 4, 3)
    inputs[position] = inputs[position][:-1]
    with pytest.raises(KweaveError, match="to match u"):
        scan(*inputs)


def test_an_empty_batch_is_fine_and_an_empty_sequence_is_refused():
    assert scan(*scan_inputs(0, 6, 4, 3)).shape == (0, 6, 4)
    with pytest.raises(KweaveError, match="at least 1"):
        scan(*scan_inputs(1, 0, 4, 3))


class Scan(torch.nn.Module):
    def forward(self, *inputs):
        return scan(*inputs, True)


def test_compile_traces_forward_and_backward_as_one_graph():
    compiled = torch.compile(Scan(), backend="aot_eager", fullgraph=True)
    assert_same_with_gradients(compiled, Scan(), scan_inputs(2, 40, 5, 3))


def test_export_keeps_one_operator_with_a_free_length():
    length = {1: torch.export.Dim.DYNAMIC}
    inputs, longer = scan_inputs(2, 70, 5, 3), scan_inputs(2, 200, 5, 3)
    free = (tuple(length if x.ndim == 3 else None for x in inputs),)
    program = torch.export.export(Scan(), tuple(inputs), dynamic_shapes=free)
    assert [node.target for node in program.graph.nodes].count(torch.ops.kweave.scan.default) == 1
    torch.testing.assert_close(program.module()(*longer), scan(*longer, True))


def test_the_result_can_be_changed_in_place(backend):
    inputs = scan_inputs(1, 9, 16, 2)
    assert_same_with_gradients(lambda *x: scan(*x, True).mul_(2), lambda *x: 2 * scan(*x, True), inputs)
