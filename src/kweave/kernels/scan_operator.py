"""The selective scan as one differentiable torch operator, which picks a backend by device.

A backend is a module with `CHUNK`, `forward` and `backward`; `torch_scan` documents them.
"""

from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kweave.errors import KweaveError
from kweave.kernels import torch_scan

_HAS_TRITON = find_spec("triton") is not None and torch.version.hip is None  # ROCm also calls itself CUDA


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
) -> Tensor:
    """The selective scan with channels last. The state is float32 even where the inputs are narrower.

        step[l] = softplus(delta[l] + delta_bias)
        h[l]    = exp(step[l] A) h[l - 1] + step[l] u[l] B[l]
        y[l]    = (h[l] . C[l] + D u[l]) silu(z[l])

    Args:
        u, delta, z: `(batch, L, E)`.
        A: `(E, N)`.
        B, C: `(batch, L, N)`.
        D, delta_bias: `(E,)`.

    Returns:
        `y`, with the shape and type of `u`.
    """
    return scan_with_state(u, delta, A, B, C, D, z, delta_bias, delta_softplus)[0]


def scan_with_state(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
) -> tuple[Tensor, Tensor]:
    """`scan`, and the last state `(batch, E, N)`, which carries no gradient."""
    A, D, delta_bias = (
        u.new_zeros(u.shape[-1:], dtype=_state_type(u)) if x is None else x.to(_state_type(u))
        for x in (A, D, delta_bias)
    )
    y, states = torch.ops.kweave.scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
    return y, states[:, -1].mT


def _state_type(u: Tensor) -> torch.dtype:
    return torch.promote_types(u.dtype, torch.float32)


def _backend(u: Tensor, A: Tensor) -> ModuleType:
    # Numba and Triton are slow to import, so each waits for its first tensor.
    if u.dtype == torch.float64:
        return torch_scan
    if u.is_cuda and _HAS_TRITON:
        from kweave.kernels import triton_scan

        return triton_scan
    if u.is_cpu:
        from kweave.kernels.cpu import scan as cpu_scan

        return cpu_scan if A.shape[1] <= cpu_scan.MAX_STATE else torch_scan
    return torch_scan


def _check(*inputs: Any) -> None:
    """The kernels index raw memory, so nothing of the wrong size or device may reach them."""
    u, _, A = inputs[:3]
    if u.ndim != 3 or A.ndim != 2 or 0 in (*u.shape[1:], *A.shape) or not u.is_floating_point():
        raise KweaveError(
            f"cannot scan u of {u.dtype} {tuple(u.shape)} with A of {tuple(A.shape)}; "
            "pass a real (batch, L, E) and (E, N), with L, E and N at least 1"
        )
    (batch, length, channels), state = u.shape, A.shape[1]
    sequence, readout = (batch, length, channels), (batch, length, state)
    shapes = {"delta": sequence, "A": (channels, state), "B": readout, "C": readout}
    shapes |= {"D": (channels,), "z": sequence, "delta_bias": (channels,)}
    for (name, shape), x in zip(shapes.items(), inputs[1:], strict=False):
        if x is not None and (x.shape != shape or x.device != u.device):
            raise KweaveError(
                f"the scan's {name} is {tuple(x.shape)} on {x.device}; to match u, pass {shape} on {u.device}"
            )


def _unit_stride(x: Any) -> Any:
    return x.contiguous() if isinstance(x, Tensor) and (x.ndim < 3 or x.stride(-1) != 1) else x


def _differentiable(inputs: tuple[Any, ...]) -> list[Tensor]:
    return [x for x in inputs if isinstance(x, Tensor)]


def _forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    _check(*inputs)
    y, states = _backend(inputs[0], inputs[2]).forward(*map(_unit_stride, inputs))
    # Detached, as autograd forbids changing in place an operator's output that is a view.
    return y.to(inputs[0].dtype).contiguous().detach(), states


def _backward(dy: Tensor, states: Tensor, *inputs: Any) -> list[Tensor]:
    gradients = _backend(inputs[0], inputs[2]).backward(_unit_stride(dy), states, *map(_unit_stride, inputs))
    pairs = zip(_differentiable(gradients), _differentiable(inputs), strict=True)
    return [gradient.to(x.dtype).contiguous() for gradient, x in pairs]


def _fake_forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    _check(*inputs)
    u, _, A = inputs[:3]
    (batch, length, channels), chunk = u.shape, _backend(u, A).CHUNK
    return u.new_empty(u.shape), A.new_empty(batch, (length + chunk - 1) // chunk, A.shape[1], channels)


def _fake_backward(dy: Tensor, states: Tensor, *inputs: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in _differentiable(inputs)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.delta_softplus = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], *tensors)


def _differentiate(ctx: Any, dy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    states, *tensors = ctx.saved_tensors
    if dy is None:
        return (None,) * (len(tensors) + 1)
    gradients = iter(torch.ops.kweave.scan_backward(dy, states, *tensors, ctx.delta_softplus))
    return *(None if x is None else next(gradients) for x in tensors), None


# `torch.library.custom_op` would be shorter, but its first call imports torch._dynamo, which takes seconds.
_INPUTS = (
    "Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor D, Tensor? z, Tensor bias, bool softplus"
)
_LIBRARY = torch.library.Library("kweave", "FRAGMENT")
_LIBRARY.define(f"scan({_INPUTS}) -> (Tensor, Tensor)")
_LIBRARY.define(f"scan_backward(Tensor dy, Tensor states, {_INPUTS}) -> Tensor[]")
_LIBRARY.impl("scan", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("scan_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("kweave::scan", _fake_forward, lib=_LIBRARY)
torch.library.register_fake("kweave::scan_backward", _fake_backward, lib=_LIBRARY)
torch.library.register_autograd("kweave::scan", _differentiate, setup_context=_save, lib=_LIBRARY)
