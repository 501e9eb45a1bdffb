"""What the interpreter and the compiler cannot show: races, streams, devices and very large arrays."""

from functools import partial
from unittest import mock

import pytest
import torch

from kweave.kernels import scan, selective_scan
from kweave.kernels.scan_operator import scan_with_state
from tests.gpu import NEEDS_GPU
from tests.kernels.reference import relative_error, scan_inputs
from tests.kernels.triton_cases import Case, outputs_and_gradients

pytestmark = NEEDS_GPU

TYPICAL = Case((2, 1000, 96, 16))
run = partial(outputs_and_gradients, scan_with_state)


@pytest.mark.parametrize(
    "case",
    [
        TYPICAL,
        *(Case((2, 300, 33, state), views=True) for state in (1, 2, 3, 8, 17, 32, 64)),
        *(Case((3, length, 5, 16)) for length in (1, 2, 127, 128, 129, 256)),
        *(Case((2, 300, 96, 16), dtype, views=True) for dtype in (torch.bfloat16, torch.float16)),
        *(Case((1, 300, 32, 16), bias=bias) for bias in (-15, 8)),
        Case((2, 300, 40, 8), gated=False, softplus=False),
        Case((1, 17_000, 8, 16)),  # more chunks than one program scans at once
        Case((70_000, 2, 1, 2)),  # more sequences than a grid's second axis holds
    ],
    ids=str,
)
def test_values_and_gradients_match_the_loop(case):
    assert case.failures(case.errors("cuda")) == {}


def test_triton_is_the_default():
    from kweave.kernels import triton_scan

    with mock.patch.object(triton_scan, "forward", wraps=triton_scan.forward) as forward:
        run(*TYPICAL.arguments("cuda"))
    forward.assert_called_once()


def test_results_repeat_exactly():
    arguments = Case((4, 25_600, 96, 16)).arguments("cuda")
    first = run(*arguments)
    for _ in range(20):
        torch.testing.assert_close(run(*arguments), first, rtol=0, atol=0)


def test_a_cuda_graph_captures_both_passes():
    """Capture fails on a wait for the host, and misses any launch on another stream."""
    inputs, dy = TYPICAL.arguments("cuda")
    run(inputs, dy)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run(inputs, dy)
    inputs["u"].neg_()
    graph.replay()
    torch.testing.assert_close(replayed, run(inputs, dy))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_device_of_its_inputs():
    assert TYPICAL.failures(TYPICAL.errors("cuda:1")) == {}


def test_offsets_pass_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB of GPU memory")
    inputs, dy = Case((1, 4096, 512, 2), torch.bfloat16).arguments("cuda")
    copies = 2**31 // dy.numel() + 2
    many = {name: x.expand(copies, -1, -1) if x.ndim == 3 else x for name, x in inputs.items()}
    results, truths = run(many, dy.expand(copies, -1, -1)), run(inputs, dy)
    for name in "y", "du", "ddelta", "dB", "dC", "dz":
        torch.testing.assert_close(results[name][-1:], truths[name])


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_takes_it_whole(dynamic):
    compiled = torch.compile(scan_with_state, fullgraph=True, dynamic=dynamic)
    for length in 100, 300:
        arguments = Case((2, length, 96, 16), views=True).arguments("cuda")
        torch.testing.assert_close(outputs_and_gradients(compiled, *arguments), run(*arguments))


def test_selective_scan_agrees_with_mamba_ssm():
    peer = pytest.importorskip("mamba_ssm.ops.selective_scan_interface").selective_scan_fn
    inputs = [x.cuda() for x in scan_inputs(*TYPICAL.shape)]
    theirs = [x.mT.contiguous() if x.ndim == 3 else x for x in inputs]
    truth = peer(*theirs, True)
    assert relative_error(selective_scan(*theirs, True), truth) < 1e-4
    assert relative_error(scan(*inputs, True).mT, truth) < 1e-4
