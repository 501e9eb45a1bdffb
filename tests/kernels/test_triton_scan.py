"""What can be checked of the Triton scan with no GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec

import pytest
import torch
from numpy.lib import NumpyVersion

from tests.kernels import triton_workers
from tests.kernels.triton_cases import Case

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


@pytest.fixture(scope="module")
def interpreter():
    if version("triton").startswith("3.6.") and NumpyVersion(version("numpy")) >= "2.4.0":
        pytest.skip("the interpreter of Triton 3.6 needs NumPy below 2.4")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), triton_workers.start_interpreter
    ) as pool:
        yield pool


@pytest.fixture(scope="module")
def compiler():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    ("case", "chunk"),
    [
        (Case((2, 7, 3, 5), views=True), 3),
        (Case((1, 4, 33, 16)), 2),
        (Case((1, 9, 2, 2), gated=False, softplus=False), 2),
        (Case((2, 1, 1, 1), views=True), 2),
        (Case((1, 3, 3, 64)), 2),
        (Case((1, 2, 2, 17)), 2),
        (Case((1, 5, 4, 8), torch.bfloat16, views=True), 3),
        (Case((1, 3, 4, 8), torch.float16), 2),
        (Case((1, 6, 8, 4), bias=-15), 4),
        (Case((1, 6, 8, 4), bias=8), 4),
        (Case((1, 130, 8, 16)), 128),
    ],
    ids=str,
)
def test_interpreted_values_and_gradients_match_the_loop(interpreter, case, chunk):
    assert case.failures(interpreter.submit(triton_workers.interpret, case, chunk).result()) == {}


@pytest.mark.parametrize(
    ("case", "capability"),
    [
        (Case((1, 25_600, 96, 16)), 80),
        (Case((1, 25_600, 96, 16), torch.bfloat16), 90),
        (Case((1, 129, 33, 5), torch.bfloat16, gated=False, softplus=False), 80),
        (Case((1, 129, 1, 64)), 90),
    ],
    ids=str,
)
def test_kernels_compile_without_spilling_registers(compiler, case, capability, tmp_path):
    kernels = compiler.submit(triton_workers.compile_kernels, case, capability, tmp_path).result()
    assert {name for name, _, _ in kernels} == {
        "summarise",
        "carry",
        "emit",
        "sweep_states",
        "sweep_adjoints",
    }
    assert [(name, registers, stack) for name, registers, stack in kernels if stack] == []
