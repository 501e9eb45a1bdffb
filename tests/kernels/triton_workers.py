"""Run Triton with no GPU. Both ways change it for good, so each gets a process of its own."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import torch

from kweave.kernels import scan_operator
from tests.kernels.triton_cases import outputs_and_gradients


def _use_triton():
    from kweave.kernels import triton_scan

    scan_operator._backend = lambda *inputs: triton_scan
    return triton_scan


def start_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    torch.use_deterministic_algorithms(True)  # fills new tensors with NaN, which exposes unwritten results
    _use_triton()


def interpret(case, chunk):
    """The case's errors. Small tiles let a few steps cross every boundary that a long sequence does."""
    backend = _use_triton()
    backend.CHUNK, backend.CARRY_ROWS, backend.CARRY_TILE = chunk, 2, 256
    return case.errors("cpu")


def compile_kernels(case, capability, folder):
    """Compile whatever a forward and backward pass launch; give `(name, registers, stack bytes)` of each."""
    import triton
    from triton.backends.compiler import GPUTarget

    _use_triton()
    os.environ["TRITON_CACHE_DIR"] = str(folder)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps one target for each device number
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    compiled = []
    triton.JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *arguments, **options: compiled.append(
            kernel.run(*arguments, grid=grid, warmup=True, **options)
        )
    )
    outputs_and_gradients(scan_operator.scan_with_state, *case.arguments("cpu"), case.softplus)

    def resources(kernel):
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(kernel.asm["cubin"])
        report = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True
        )
        return kernel.name, *map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())

    return [resources(kernel) for kernel in compiled]
