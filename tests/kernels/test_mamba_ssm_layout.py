import pytest
import torch

from kweave import KweaveError, selective_scan
from tests.kernels.reference import assert_same_with_gradients, loop_scan, relative_error, scan_inputs

BATCH, LENGTH, CHANNELS, STATE = 2, 37, 12, 3
FORMS = {
    "shared": (BATCH, STATE, LENGTH),
    "two groups": (BATCH, 2, STATE, LENGTH),
    "three groups": (BATCH, 3, STATE, LENGTH),
    "constant": (CHANNELS, STATE),
}


def inputs_for(b_form="shared", c_form="shared"):
    torch.manual_seed(0)
    u, delta, A, _, _, D, z, bias = scan_inputs(BATCH, LENGTH, CHANNELS, STATE)
    u, delta, z = (x.mT.contiguous() for x in (u, delta, z))
    return [u, delta, A, torch.randn(FORMS[b_form]), torch.randn(FORMS[c_form]), D, z, bias]


def for_each_channel(x):
    if x.ndim == 2:
        return x[None, None]
    x = x[:, None] if x.ndim == 3 else x
    return x.repeat_interleave(CHANNELS // x.shape[1], 1).permute(0, 3, 1, 2)


def loop(u, delta, A, B, C, D, z, bias):
    y, state = loop_scan(u.mT, delta.mT, A, for_each_channel(B), for_each_channel(C), D, z.mT, bias, True)
    return y.mT, state


@pytest.mark.parametrize("b_form", FORMS)
@pytest.mark.parametrize("c_form", FORMS)
def test_every_form_of_b_and_c(b_form, c_form):
    inputs = inputs_for(b_form, c_form)
    assert_same_with_gradients(lambda *x: selective_scan(*x, True), lambda *x: loop(*x)[0], inputs)
    y, state = selective_scan(*inputs, delta_softplus=True, return_last_state=True)
    assert y.is_contiguous()
    assert relative_error(state, loop(*inputs)[1]) < 1e-5


def test_the_optional_arguments_default_to_nothing():
    u, delta, A, B, C, *_ = inputs_for()
    truth, _ = loop_scan(u.mT, delta.abs().mT, A, B.mT, C.mT)
    assert relative_error(selective_scan(u, delta.abs(), A, B, C), truth.mT) < 1e-5


def test_mistakes_are_explained_in_the_callers_layout():
    u, delta, A, B, C, *_ = inputs_for()
    with pytest.raises(KweaveError, match=r"B is \(2, 37, 3\).*pass \(2, 3, 37\)"):
        selective_scan(u, delta, A, B.mT, C)
    with pytest.raises(KweaveError, match=r"C is \(2, 5, 3, 37\)"):
        selective_scan(u, delta, A, B, C[:, None].expand(-1, 5, -1, -1))
    with pytest.raises(KweaveError, match="real"):
        selective_scan(u, delta, A.to(torch.complex64), B, C)
