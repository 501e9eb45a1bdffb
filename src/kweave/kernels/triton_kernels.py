"""The selective scan's Triton kernels; `triton_scan` launches them.

A program owns CHUNK steps of LANES channels of one sequence: a thread per channel, with its states in
registers as a `(STATES, LANES)` tile. No program reads what another writes in the same launch, and there
are no atomics, so results repeat exactly. With `a_t = exp(step_t A)` and `x_t = step_t u_t B_t`:

    state     h_t = a_t h_{t-1} + x_t
    adjoint   k_t = a_t (k_{t+1} + dy_t C_t)        the gradient of h_{t-1} through later steps

The gradient of `log a_t` is `q_t = k_t h_{t-1}`, which needs both directions at once. Instead of storing
states, the backward pass uses

    q_t = q_{t+1} + dy_t C_t a_t h_{t-1} - k_{t+1} x_t

where one term comes from each sweep. Both hold a decay factor, so they vanish with `q` when a channel
forgets quickly, and the sum restarts from an exact value in every chunk: nothing large cancels.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor  # to a contiguous array; `z` has rows `z_stride` apart, or is None
Index: TypeAlias = tl.tensor  # one integer; rows, chunks and their offsets have 64 bits
Block: TypeAlias = tl.tensor  # values in registers

LANES = tl.constexpr(32)
STATES_PER_THREAD = tl.constexpr(16)  # more would spill registers in the backward pass
LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)

# Knowing that `channels` divides by 16, Triton would give each thread four channels of a few states, and
# every step would need shuffles. Any `length` shares one binary.
_kernel = triton.jit(do_not_specialize=["length", "channels", "z_stride"])


@triton.jit
def _locate(length: Index, channels: Index, CHUNK: tl.constexpr) -> tuple[Index, Index, Index, Block]:
    """This program's chunk (counted over the whole batch), first row, number of steps and channels."""
    blocks, chunks = tl.cdiv(channels, LANES), tl.cdiv(length, CHUNK)
    chunk, block = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    start = chunk % chunks * CHUNK
    row = (chunk // chunks).to(tl.int64) * length + start
    return chunk.to(tl.int64), row, tl.minimum(length - start, CHUNK), block * LANES + tl.arange(0, LANES)


@triton.jit
def _states(N: tl.constexpr) -> Block:
    return tl.arange(0, triton.next_power_of_2(N))


@triton.jit
def _tile(chunk: Index, e: Block, channels: Index, N: tl.constexpr) -> tuple[Block, Block]:
    """Offsets and mask of this program's states in a `(chunk, N, channels)` array."""
    n = _states(N)[:, None]
    return (chunk * N + n) * channels + e[None, :], (n < N) & (e[None, :] < channels)


@triton.jit
def _enter(
    ends: Pointer,
    chunk: Index, e: Block, length: Index, channels: Index,
    N: tl.constexpr, CHUNK: tl.constexpr, ADJOINT: tl.constexpr,
) -> Block:  # fmt: skip
    """What the neighbouring chunk left behind, or zeros where the sequence begins."""
    offsets, inside = _tile(chunk + 1 if ADJOINT else chunk - 1, e, channels, N)
    state = tl.zeros(offsets.shape, tl.float32)
    if (chunk + 1 if ADJOINT else chunk) % tl.cdiv(length, CHUNK) != 0:
        state = tl.load(ends + offsets, inside, other=0.0)
    return state


@triton.jit
def _load_rates(A: Pointer, e: Block, channels: Index, N: tl.constexpr) -> Block:
    """`A log2(e)`, from `(N, channels)`."""
    offsets, inside = _tile(0, e, channels, N)
    return tl.load(A + offsets, inside, other=0.0) * LOG2_E


@triton.jit
def _load_channels(array: Pointer, offset: Index, e: Block, channels: Index) -> Block:
    return tl.load(array + offset + e, e < channels, other=0.0).to(tl.float32)


@triton.jit
def _load_states(array: Pointer, row: Index, N: tl.constexpr) -> Block:
    """A row of B or C, as a column of the tile."""
    n = _states(N)
    return tl.load(array + row * N + n, n < N, other=0.0)[:, None]


@triton.jit
def _store_states(shares: Pointer, row: Index, tile: Block, channels: Index, N: tl.constexpr) -> None:
    """Sum over this program's channels into its share of dB or dC, `(row, channel block, N)`.

    A plain sum takes five shuffles a state. Here pairs of threads trade half of their states and add, until
    each has one left: one shuffle a state.
    """
    HOLDERS: tl.constexpr = min(tile.shape[0], STATES_PER_THREAD)
    lane = tl.arange(0, LANES)[None, :]
    n = tl.arange(0, tile.shape[0] // HOLDERS)[:, None] + tl.zeros_like(lane)
    for level in tl.static_range(5):  # log2(LANES)
        given = tile
        if 1 << level < HOLDERS:
            low, high = tl.split(tile.reshape(2, tile.shape[0] // 2, LANES).permute(1, 2, 0))
            upper = (lane & (1 << level)) != 0
            tile, given = tl.where(upper, high, low), tl.where(upper, low, high)
            n += tl.where(upper, low.shape[0], 0)
        tile += tl.gather(given, (lane ^ (1 << level)).broadcast_to(given.shape), 1)
    blocks = tl.cdiv(channels, LANES)
    tl.store(shares + (row * blocks + tl.program_id(0) % blocks) * N + n, tile, (n < N) & (lane < HOLDERS))


@triton.jit
def _step_size(x: Block, SOFTPLUS: tl.constexpr) -> Block:
    if SOFTPLUS:
        # log(1 + t) = 2 atanh(t / (2 + t)). The series keeps the precision of small steps; 1 + t would not.
        t = tl.exp(-tl.abs(x))
        s = t / (2 + t)
        r = s * s
        series = 2 + r * (2 / 3 + r * (2 / 5 + r * (2 / 7 + r * (2 / 9 + r * (2 / 11 + r * (2 / 13))))))
        x = tl.maximum(x, 0.0) + s * series
    return x


@triton.jit
def _gate(value: Block, z: Pointer, offset: Index, e: Block, channels: Index) -> Block:
    if z is not None:
        gate = _load_channels(z, offset, e, channels)
        value *= gate * tl.sigmoid(gate)
    return value


@_kernel
def summarise(
    values: Pointer, weights: Pointer, delta: Pointer, A: Pointer, z: Pointer, bias: Pointer,
    summaries: Pointer, spans: Pointer,
    length: Index, channels: Index, z_stride: Index,
    N: tl.constexpr, CHUNK: tl.constexpr, SOFTPLUS: tl.constexpr, ADJOINT: tl.constexpr,
) -> None:  # fmt: skip
    """Run each chunk from zero; keep its last state and its summed step.

    `values, weights` are `u, B` for the state, and `dy, C` for the adjoint, which runs backwards.
    """
    chunk, first, steps, e = _locate(length, channels, CHUNK)
    rates = _load_rates(A, e, channels, N)
    shift = _load_channels(bias, 0, e, channels)
    state, span = tl.zeros_like(rates), tl.zeros_like(shift)
    for t in range(steps):
        row = first + (steps - 1 - t if ADJOINT else t)
        value = _load_channels(values, row * channels, e, channels)
        step = _step_size(_load_channels(delta, row * channels, e, channels) + shift, SOFTPLUS)
        weight = _load_states(weights, row, N)
        decay = tl.exp2(rates * step[None, :])
        if ADJOINT:
            state = decay * (state + weight * _gate(value, z, row * z_stride, e, channels)[None, :])
        else:
            state = decay * state + weight * (step * value)[None, :]
        span += step
    offsets, inside = _tile(chunk, e, channels, N)
    tl.store(summaries + offsets, state, inside)
    tl.store(spans + chunk * channels + e, span, e < channels)


@triton.jit
def _compose(decay_1: Block, state_1: Block, decay_2: Block, state_2: Block) -> tuple[Block, Block]:
    return decay_1 * decay_2, decay_2 * state_1 + state_2


@triton.jit(do_not_specialize=["chunks", "channels"])
def carry(
    summaries: Pointer, spans: Pointer, A: Pointer, ends: Pointer,
    chunks: Index, channels: Index,
    N: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, ADJOINT: tl.constexpr,
) -> None:  # fmt: skip
    """Scan the summaries, ROWS chunks at a time, into each chunk's true last state."""
    size = N * channels
    blocks = tl.cdiv(size, COLUMNS)
    first = (tl.program_id(0) // blocks).to(tl.int64) * chunks
    column = tl.program_id(0) % blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    rows = tl.arange(0, ROWS)[:, None]
    rates = tl.load(A + column, column < size, other=0.0) * LOG2_E
    entering = tl.zeros((1, COLUMNS), tl.float32)
    for done in range(0, chunks, ROWS):
        passed = done + rows
        chunk = first + (chunks - 1 - passed if ADJOINT else passed)
        inside = (passed < chunks) & (column < size)
        summary = tl.load(summaries + chunk * size + column, inside, other=0.0)
        span = tl.load(spans + chunk * channels + column % channels, inside, other=0.0)
        decay, state = tl.associative_scan((tl.exp2(rates * span), summary), 0, _compose)
        state += decay * entering
        tl.store(ends + chunk * size + column, state, inside)
        entering = tl.sum(tl.where(rows == ROWS - 1, state, 0.0), 0, keep_dims=True)


@_kernel
def emit(
    u: Pointer, delta: Pointer, A: Pointer, B: Pointer, C: Pointer, D: Pointer, z: Pointer, bias: Pointer,
    ends: Pointer, y: Pointer, states: Pointer,
    length: Index, channels: Index, z_stride: Index,
    N: tl.constexpr, CHUNK: tl.constexpr, SOFTPLUS: tl.constexpr,
) -> None:  # fmt: skip
    """Run each chunk from its true start; write the output and the chunk's last state."""
    chunk, first, steps, e = _locate(length, channels, CHUNK)
    rates = _load_rates(A, e, channels, N)
    shift, skip = _load_channels(bias, 0, e, channels), _load_channels(D, 0, e, channels)
    state = _enter(ends, chunk, e, length, channels, N, CHUNK, False)
    for t in range(steps):
        row = first + t
        value = _load_channels(u, row * channels, e, channels)
        step = _step_size(_load_channels(delta, row * channels, e, channels) + shift, SOFTPLUS)
        state = tl.exp2(rates * step[None, :]) * state + _load_states(B, row, N) * (step * value)[None, :]
        output = tl.sum(state * _load_states(C, row, N), 0) + skip * value
        tl.store(y + row * channels + e, _gate(output, z, row * z_stride, e, channels), e < channels)
    offsets, inside = _tile(chunk, e, channels, N)
    tl.store(states + offsets, state, inside)


@_kernel
def sweep_states(
    dy: Pointer, u: Pointer, delta: Pointer, A: Pointer, B: Pointer, C: Pointer, D: Pointer, z: Pointer,
    bias: Pointer, adjoints: Pointer, terms: Pointer, edges: Pointer, states: Pointer, dA: Pointer,
    dC: Pointer, dD: Pointer, dz: Pointer,
    length: Index, channels: Index, z_stride: Index,
    N: tl.constexpr, CHUNK: tl.constexpr, SOFTPLUS: tl.constexpr,
) -> None:  # fmt: skip
    """First to last: dz, this program's shares of dA, dC and dD, and what `sweep_adjoints` needs of q.

    Summed over states with the weights `A log2(e)`, `terms` takes `dy_t C_t a_t h_{t-1}` and `edges`
    takes q just past the chunk's end.
    """
    chunk, first, steps, e = _locate(length, channels, CHUNK)
    rates = _load_rates(A, e, channels, N)
    shift, skip = _load_channels(bias, 0, e, channels), _load_channels(D, 0, e, channels)
    state = _enter(states, chunk, e, length, channels, N, CHUNK, False)
    tangent = tl.zeros_like(rates)  # d state / d A, within this chunk
    d_rates, d_skip = tl.zeros_like(rates), tl.zeros_like(skip)
    for t in range(steps):
        row = first + t
        at = row * channels
        value, d_output = _load_channels(u, at, e, channels), _load_channels(dy, at, e, channels)
        step = _step_size(_load_channels(delta, at, e, channels) + shift, SOFTPLUS)
        readout = _load_states(C, row, N)
        decay = tl.exp2(rates * step[None, :])
        kept = decay * state
        state = kept + _load_states(B, row, N) * (step * value)[None, :]
        tangent = decay * tangent + kept * step[None, :]
        if z is not None:
            gate = _load_channels(z, row * z_stride, e, channels)
            opening = tl.sigmoid(gate)
            output = tl.sum(state * readout, 0) + skip * value
            tl.store(dz + at + e, d_output * output * opening * (1 + gate * (1 - opening)), e < channels)
            d_output *= gate * opening
        d_state = readout * d_output[None, :]
        d_rates += d_state * tangent
        d_skip += d_output * value
        tl.store(terms + at + e, tl.sum(d_state * kept * rates, 0), e < channels)
        _store_states(dC, row, state * d_output[None, :], channels, N)
    adjoint = _enter(adjoints, chunk, e, length, channels, N, CHUNK, True)
    offsets, inside = _tile(chunk, e, channels, N)
    tl.store(dA + offsets, d_rates + adjoint * tangent, inside)
    tl.store(dD + chunk * channels + e, d_skip, e < channels)
    tl.store(edges + chunk * channels + e, tl.sum(adjoint * state * rates, 0), e < channels)


@_kernel
def sweep_adjoints(
    dy: Pointer, u: Pointer, delta: Pointer, A: Pointer, B: Pointer, C: Pointer, D: Pointer, z: Pointer,
    bias: Pointer, adjoints: Pointer, terms: Pointer, edges: Pointer, du: Pointer, ddelta: Pointer,
    dB: Pointer, dbias: Pointer,
    length: Index, channels: Index, z_stride: Index,
    N: tl.constexpr, CHUNK: tl.constexpr, SOFTPLUS: tl.constexpr,
) -> None:  # fmt: skip
    """Last to first: du, ddelta, and this program's shares of dB and dbias."""
    chunk, first, steps, e = _locate(length, channels, CHUNK)
    rates = _load_rates(A, e, channels, N)
    shift, skip = _load_channels(bias, 0, e, channels), _load_channels(D, 0, e, channels)
    adjoint = _enter(adjoints, chunk, e, length, channels, N, CHUNK, True)
    q = _load_channels(edges, chunk * channels, e, channels)
    d_shift = tl.zeros_like(shift)
    for t in range(steps):
        row = first + (steps - 1 - t)
        at = row * channels
        value, raw = _load_channels(u, at, e, channels), _load_channels(delta, at, e, channels) + shift
        d_output = _gate(_load_channels(dy, at, e, channels), z, row * z_stride, e, channels)
        step = _step_size(raw, SOFTPLUS)
        drive, weight = step * value, _load_states(B, row, N)
        q += _load_channels(terms, at, e, channels) - drive * tl.sum(adjoint * weight * rates, 0)
        d_state = adjoint + _load_states(C, row, N) * d_output[None, :]
        adjoint = tl.exp2(rates * step[None, :]) * d_state
        d_drive = tl.sum(d_state * weight, 0)
        d_raw = q * LN_2 + d_drive * value
        if SOFTPLUS:
            d_raw *= tl.sigmoid(raw)
        d_shift += d_raw
        tl.store(du + at + e, d_drive * step + d_output * skip, e < channels)
        tl.store(ddelta + at + e, d_raw, e < channels)
        _store_states(dB, row, d_state * drive[None, :], channels, N)
    tl.store(dbias + chunk * channels + e, d_shift, e < channels)
