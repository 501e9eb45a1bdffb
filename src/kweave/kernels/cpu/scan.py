"""The fused scan for CPUs; `torch_scan` documents the interface.

A task walks one sample's share of the channels through time, a chunk at a time. Within a chunk it takes
16 channels and one state at once, so the recurrence stays in registers, while the next chunk is fetched.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kweave.kernels.cpu.functions import LN2, LOG2_E, exp2_of_product, inlined, sigmoid, softplus
from kweave.kernels.cpu.launch import Kernel, empty
from kweave.kernels.cpu.simd import LANES, Scalars, Vectors, multiply_add, prefetch, scratch, splat, total

CHUNK = 32
MAX_STATE = 256  # the backward pass keeps 4 kB for each state on the stack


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
    (batch, length, channels), shares = u.shape, _count_shares(u)
    u, delta, rates, D, z, delta_bias = map(_whole_vectors, (u, delta, A.T * LOG2_E, D, z, delta_bias))
    y, states = empty(*u.shape), empty(batch, math.ceil(length / CHUNK), *rates.shape)
    inputs = u, delta, rates, B.float(), C.float(), D, z, delta_bias, delta_softplus
    _scan_forward(batch * shares, shares, *inputs, y, states)
    return y[..., :channels], states[..., :channels].contiguous()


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
    (batch, _, channels), shares = u.shape, _count_shares(u)
    u, delta, rates, D, z, delta_bias = map(_whole_vectors, (u, delta, A.T * LOG2_E, D, z, delta_bias))
    du, d_delta, dz = empty(*u.shape), empty(*u.shape), None if z is None else empty(*u.shape)
    # No two tasks add to the same place: their parts are summed below.
    dB, dC = empty(2, shares, *B.shape)
    dA, dh = u.new_zeros(2, batch, *rates.shape)
    dD, d_bias = u.new_zeros(2, batch, *D.shape)
    inputs = u, delta, rates, B.float(), C.float(), D, z, delta_bias, delta_softplus
    gradients = du, d_delta, dA, dB, dC, dD, dz, d_bias
    dy, states = _whole_vectors(dy), _whole_vectors(states)
    _scan_backward(batch * shares, shares, *inputs, dy, states, dh, *gradients)
    dA, dD, d_bias = (x.sum(0)[..., :channels] for x in (dA, dD, d_bias))
    du, d_delta = du[..., :channels], d_delta[..., :channels]
    return du, d_delta, dA.T, dB.sum(0), dC.sum(0), dD, None if dz is None else dz[..., :channels], d_bias


def _whole_vectors(x: Any) -> Any:
    """A tensor as float32, with idle channels up to a multiple of the lanes. None stays None."""
    if x is None:
        return None
    x = pad(x, (0, -x.shape[-1] % LANES)) if x.shape[-1] % LANES else x
    return (x if x.stride(-1) == 1 else x.contiguous()).float()


def _count_shares(u: Tensor) -> int:
    """Into how many parts to split the channels, so that all threads get the same number of tasks."""
    threads = torch.get_num_threads()
    return min(threads // math.gcd(len(u), threads), math.ceil(u.shape[2] / LANES))


@inlined
def _channel_share(share: int, shares: int, channels: int) -> tuple[int, int]:
    blocks = channels // LANES
    return share * blocks // shares * LANES, (share + 1) * blocks // shares * LANES


@inlined
def _in_memory_order(b: int, first: int, t: int, e: int, low: int, high: int) -> tuple[int, int, int]:
    """As `t` and then `e` advance, this walks a chunk row by row, which is how memory is best fetched."""
    row, channel = divmod((e - low) * CHUNK + t * LANES, high - low)
    return b, first + row, low + channel


@Kernel
def _scan_forward(
    task: int,
    shares: int,
    u: Vectors,
    delta: Vectors,
    rates: Vectors,
    B: Scalars,
    C: Scalars,
    D: Vectors,
    z: Vectors,
    bias: Vectors,
    use_softplus: bool,
    y: Vectors,
    states: Vectors,
) -> None:
    b, share = divmod(task, shares)
    state, (low, high) = rates.shape[0], _channel_share(share, shares, u.shape[2])
    step, drive, output = scratch(CHUNK), scratch(CHUNK), scratch(CHUNK)
    for chunk in range(states.shape[1]):
        first = chunk * CHUNK
        steps = min(CHUNK, u.shape[1] - first)
        for e in range(low, high, LANES):
            for t in range(steps):
                raw, u_t = delta[b, first + t, e] + bias[e], u[b, first + t, e]
                step[t] = softplus(raw) if use_softplus else raw
                drive[t], output[t] = step[t] * u_t, D[e] * u_t
            for n in range(state):
                h, rate = states[b, chunk - 1, n, e] if chunk else splat(0), rates[n, e]
                for t in range(n, CHUNK, state):
                    ahead = _in_memory_order(b, first + CHUNK, t, e, low, high)
                    prefetch(u, ahead), prefetch(delta, ahead), prefetch(y, ahead)
                for t in range(steps):
                    h = multiply_add(exp2_of_product(step[t], rate), h, drive[t] * B[b, first + t, n])
                    output[t] += h * C[b, first + t, n]
                states[b, chunk, n, e] = h
            for t in range(steps):
                if z.shape[0]:
                    z_t = z[b, first + t, e]
                    output[t] *= z_t * sigmoid(z_t)
                y[b, first + t, e] = output[t]


@Kernel
def _scan_backward(
    task: int,
    shares: int,
    u: Vectors,
    delta: Vectors,
    rates: Vectors,
    B: Scalars,
    C: Scalars,
    D: Vectors,
    z: Vectors,
    bias: Vectors,
    use_softplus: bool,
    dy: Vectors,
    states: Vectors,
    dh_carried: Vectors,
    du: Vectors,
    d_delta: Vectors,
    dA: Vectors,
    dB: Scalars,
    dC: Scalars,
    dD: Vectors,
    dz: Vectors,
    d_bias: Vectors,
) -> None:
    b, share = divmod(task, shares)
    state, (low, high) = rates.shape[0], _channel_share(share, shares, u.shape[2])
    step, drive, output = scratch(CHUNK), scratch(CHUNK), scratch(CHUNK)
    d_step, d_drive, d_output = scratch(CHUNK), scratch(CHUNK), scratch(CHUNK)
    decay, before = scratch(CHUNK), scratch(CHUNK)
    # Summing across lanes is slow, so it waits until all the channels of a chunk have been added.
    dB_lanes, dC_lanes = scratch(state * CHUNK), scratch(state * CHUNK)
    for i in range(state * CHUNK):
        dB_lanes[i] = dC_lanes[i] = splat(0)
    for chunk in range(states.shape[1] - 1, -1, -1):
        first = chunk * CHUNK
        steps = min(CHUNK, u.shape[1] - first)
        for e in range(low, high, LANES):
            for t in range(steps):
                raw, u_t = delta[b, first + t, e] + bias[e], u[b, first + t, e]
                step[t] = softplus(raw) if use_softplus else raw
                drive[t], output[t] = step[t] * u_t, D[e] * u_t
                d_step[t] = d_drive[t] = splat(0)
                d_output[t] = dy[b, first + t, e]
                if z.shape[0]:
                    z_t = z[b, first + t, e]
                    d_output[t] *= z_t * sigmoid(z_t)
            for n in range(state):
                h, rate = states[b, chunk - 1, n, e] if chunk else splat(0), rates[n, e]
                for t in range(n, CHUNK, state):
                    ahead = _in_memory_order(b, first - CHUNK, t, e, low, high)
                    prefetch(u, ahead), prefetch(delta, ahead), prefetch(dy, ahead)
                    prefetch(du, ahead), prefetch(d_delta, ahead)
                for t in range(steps):
                    decay[t] = exp2_of_product(step[t], rate)
                    before[t] = h
                    h = multiply_add(decay[t], h, drive[t] * B[b, first + t, n])
                    if z.shape[0]:
                        output[t] += h * C[b, first + t, n]
                    dC_lanes[n * CHUNK + t] += h * d_output[t]
                dh, d_rate = dh_carried[b, n, e], splat(0)
                for t in range(steps - 1, -1, -1):
                    dh += d_output[t] * C[b, first + t, n]
                    dB_lanes[n * CHUNK + t] += dh * drive[t]
                    d_drive[t] += dh * B[b, first + t, n]
                    dh *= decay[t]
                    d_exponent = dh * before[t]
                    d_step[t] += d_exponent * rate
                    d_rate += d_exponent * step[t]
                dh_carried[b, n, e] = dh
                dA[b, n, e] += d_rate
            d_skip = d_shift = splat(0)
            for t in range(steps):
                u_t, d_raw = u[b, first + t, e], d_step[t] * LN2
                d_raw += d_drive[t] * u_t
                if use_softplus:
                    d_raw *= sigmoid(delta[b, first + t, e] + bias[e])
                du[b, first + t, e] = d_drive[t] * step[t] + d_output[t] * D[e]
                d_delta[b, first + t, e] = d_raw
                d_skip, d_shift = d_skip + d_output[t] * u_t, d_shift + d_raw
                if z.shape[0]:
                    z_t = z[b, first + t, e]
                    gate = sigmoid(z_t)
                    dz[b, first + t, e] = dy[b, first + t, e] * output[t] * gate * (1 + z_t * (1 - gate))
            dD[b, e] += d_skip
            d_bias[b, e] += d_shift
        for n in range(state):
            for t in range(steps):
                i = n * CHUNK + t
                dB[share, b, first + t, n] = total(dB_lanes[i])
                dC[share, b, first + t, n] = total(dC_lanes[i])
                dB_lanes[i] = dC_lanes[i] = splat(0)
