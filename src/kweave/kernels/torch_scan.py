"""The scan in plain torch, for any device and for float64. It holds one chunk's states at a time."""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

CHUNK = 128


def forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None,
    delta_bias: Tensor,
    delta_softplus: bool,
) -> tuple[Tensor, Tensor]:
    """Return `y`, and the state at the end of each chunk, `(batch, ceil(L / CHUNK), N, E)`."""
    u, B, C = (x.to(A.dtype) for x in (u, B, C))
    step = softplus(delta + delta_bias) if delta_softplus else delta + delta_bias
    y, chunks = D * u, _chunks(u)
    states = A.new_zeros(len(u), len(chunks), *A.T.shape)
    for index, chunk in enumerate(chunks):
        _, h = _chunk_states(u[chunk], step[chunk], A, B[chunk], _start(states, index))
        y[chunk] += (h * C[chunk][..., None]).sum(2)
        states[:, index] = h[:, -1]
    return y if z is None else y * silu(z.to(A.dtype)), states


def backward(
    dy: Tensor,
    states: Tensor,
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None,
    delta_bias: Tensor,
    delta_softplus: bool,
) -> tuple[Tensor | None, ...]:
    """Return the gradients of `u, delta, A, B, C, D, z, delta_bias`, recomputing each chunk from `states`."""
    dy, u, B, C = (x.to(A.dtype) for x in (dy, u, B, C))
    z = None if z is None else z.to(A.dtype)
    step = softplus(delta + delta_bias) if delta_softplus else delta + delta_bias
    d_ungated = dy if z is None else dy * silu(z)
    ungated, du = D * u, D * d_ungated
    d_step, dA, dB, dC, d_end = map(torch.zeros_like, (step, A, B, C, states[:, 0]))
    for index, chunk in reversed(list(enumerate(_chunks(u)))):
        start = _start(states, index)
        decay, h = _chunk_states(u[chunk], step[chunk], A, B[chunk], start)
        # The states' gradient obeys the same recurrence, backwards in time.
        drive = d_ungated[chunk][:, :, None] * C[chunk][..., None]
        drive[:, -1] += d_end
        dh = _recur(decay.roll(-1, 1).flip(1), drive.flip(1)).flip(1)
        d_end = dh[:, 0] * decay[:, 0]
        d_exponent = dh * decay * torch.cat([start[:, None], h[:, :-1]], 1)
        d_input = (dh * B[chunk][..., None]).sum(2)
        ungated[chunk] += (h * C[chunk][..., None]).sum(2)
        du[chunk] += d_input * step[chunk]
        d_step[chunk] = d_input * u[chunk] + (d_exponent * A.T).sum(2)
        dA += (d_exponent * step[chunk][:, :, None]).sum((0, 1)).T
        dB[chunk] = (dh * (step[chunk] * u[chunk])[:, :, None]).sum(3)
        dC[chunk] = (h * d_ungated[chunk][:, :, None]).sum(3)
    d_delta = d_step * torch.sigmoid(delta + delta_bias) if delta_softplus else d_step
    dz = None if z is None else torch.ops.aten.silu_backward(dy * ungated, z)
    return du, d_delta, dA, dB, dC, (d_ungated * u).sum((0, 1)), dz, d_delta.sum((0, 1))


def _chunks(u: Tensor) -> list[tuple[slice, slice]]:
    return [(slice(None), slice(first, first + CHUNK)) for first in range(0, u.shape[1], CHUNK)]


def _start(states: Tensor, index: int) -> Tensor:
    return states[:, index - 1] if index else torch.zeros_like(states[:, 0])


def _chunk_states(u: Tensor, step: Tensor, A: Tensor, B: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's decay and state, both `(batch, steps, N, E)`."""
    decay = torch.exp(step[:, :, None] * A.T.contiguous())
    drive = (step * u)[:, :, None] * B[..., None]
    drive[:, 0] += decay[:, 0] * start
    return decay, _recur(decay.clone(), drive)


def _recur(decay: Tensor, h: Tensor) -> Tensor:
    """Solve `h[t] += decay[t] h[t - 1]` along axis 1 by doubling. Overwrites both arguments."""
    for level in range((h.shape[1] - 1).bit_length()):
        reach = 2**level
        h[:, reach:] += decay[:, reach:] * h[:, :-reach]
        decay[:, reach:] = decay[:, reach:] * decay[:, :-reach]
    return h
