"""The scan on NVIDIA GPUs, split along the sequence.

Each direction summarises all chunks in parallel, scans the summaries, and reruns every chunk from its true
start. Long arrays keep their own float type; all arithmetic is float32. Nothing here waits for the device.
"""

from typing import Any

import torch
import triton
from torch import Tensor

from kweave.kernels import triton_kernels as kernels

CHUNK = 128
CARRY_ROWS = 128  # the most summaries that one program scans at once
CARRY_TILE = 1024  # rows times columns

# Left alone, the assembler saves registers by delaying loads, so a step waits for memory several times.
# Given a budget, it issues them all first. These fit one-warp programs, 20 and 12 to a multiprocessor.
REGISTERS, SWEEP_REGISTERS = 96, 168


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    """As `torch_scan.forward`."""
    with torch.cuda.device_of(inputs[0]):
        return _Scan(*inputs).forward()


def backward(dy: Tensor, states: Tensor, *inputs: Any) -> tuple[Tensor | None, ...]:
    """As `torch_scan.backward`."""
    with torch.cuda.device_of(dy):
        return _Scan(*inputs).backward(dy.contiguous(), states.contiguous())


class _Scan:
    """One call's inputs, laid out as the kernels index them."""

    def __init__(self, *inputs: Any) -> None:
        u, delta, A, B, C, D, z, self.bias, self.softplus = inputs
        self.u, self.delta = u.contiguous(), delta.contiguous()
        # B and C are small, and every thread reads all of them: packed, that takes a quarter of the loads.
        self.A, self.B, self.C = (x.float().contiguous() for x in (A.T, B, C))
        # z is usually half of a wider array, which stays a view.
        self.z = None if z is None else z.flatten(0, 1)
        self.inputs = self.u, self.delta, self.A, self.B, self.C, D, self.z, self.bias
        (self.batch, self.length, self.channels), self.state = u.shape, A.shape[1]
        self.chunks = triton.cdiv(self.length, CHUNK)
        self.blocks = triton.cdiv(self.channels, kernels.LANES.value)

    def forward(self) -> tuple[Tensor, Tensor]:
        ends = self._chunk_ends(self.u, self.B, None, adjoint=False)
        y, states = torch.empty_like(self.u), torch.empty_like(ends)
        self._launch(kernels.emit, REGISTERS, *self.inputs, ends, y, states)
        return y, states

    def backward(self, dy: Tensor, states: Tensor) -> tuple[Tensor | None, ...]:
        adjoints = self._chunk_ends(dy, self.C, self.z, adjoint=True)
        du, ddelta, dA = map(torch.empty_like, (self.u, self.delta, states))
        dz = None if self.z is None else self.z.new_empty(dy.shape)
        dB, dC = (self.A.new_empty(self.batch, self.length, self.blocks, self.state) for _ in range(2))
        dD, dbias, edges = (self.A.new_empty(self.batch * self.chunks, self.channels) for _ in range(3))
        terms = self.A.new_empty(dy.shape)
        shared = dy, *self.inputs, adjoints, terms, edges
        self._launch(kernels.sweep_states, SWEEP_REGISTERS, *shared, states, dA, dC, dD, dz)
        self._launch(kernels.sweep_adjoints, SWEEP_REGISTERS, *shared, du, ddelta, dB, dbias)
        return du, ddelta, dA.sum((0, 1)).T, dB.sum(2), dC.sum(2), dD.sum(0), dz, dbias.sum(0)

    def _chunk_ends(self, values: Tensor, weights: Tensor, z: Tensor | None, adjoint: bool) -> Tensor:
        """The state or adjoint that each chunk hands to its neighbour, `(batch, chunks, N, E)`."""
        ends = self.A.new_empty(self.batch, self.chunks, self.state, self.channels)
        if self.chunks == 1:
            return ends  # no neighbour, so never read
        summaries, spans = torch.empty_like(ends), self.A.new_empty(self.batch, self.chunks, self.channels)
        arrays = values, weights, self.delta, self.A, z, self.bias, summaries, spans
        self._launch(kernels.summarise, REGISTERS, *arrays, ADJOINT=adjoint)
        rows = min(triton.next_power_of_2(self.chunks), CARRY_ROWS)
        columns = CARRY_TILE // rows
        kernels.carry[(self.batch * triton.cdiv(self.A.numel(), columns),)](
            summaries, spans, self.A, ends, self.chunks, self.channels,
            N=self.state, ROWS=rows, COLUMNS=columns, ADJOINT=adjoint, enable_fp_fusion=True,
        )  # fmt: skip
        return ends

    def _launch(self, kernel: Any, registers: int, *arrays: Tensor | None, **constants: bool) -> None:
        # Only a grid's first axis may exceed 65,535. More than eight warps may not fit the register file.
        warps = triton.cdiv(triton.next_power_of_2(self.state), kernels.STATES_PER_THREAD.value)
        kernel[(self.batch * self.chunks * self.blocks,)](
            *arrays, self.length, self.channels, 0 if self.z is None else self.z.stride(0),
            N=self.state, CHUNK=CHUNK, SOFTPLUS=self.softplus, **constants,
            num_warps=min(warps, 8), maxnreg=registers if warps == 1 else None, enable_fp_fusion=True,
        )  # fmt: skip
