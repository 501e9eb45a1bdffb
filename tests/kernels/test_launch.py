"""The kernels on other processors, threads and installs."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import kweave
from kweave.kernels import scan
from tests.kernels.reference import assert_same_with_gradients, loop_scan, scan_inputs

ROOT = Path(__file__).parents[2]
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")

CHECK_KERNELS = """
import sys, torch
from kweave.kernels import layers, scan
from tests.kernels.reference import *

inputs = scan_inputs(2, 70, 19, 5)
assert_same_with_gradients(lambda *x: scan(*x, True), lambda *x: loop_scan(*x, True)[0], inputs)

def chain(x, matrix, taps, gain, bias):
    x = layers.linear(x, matrix, bias)
    return layers.norm_gelu(x, gain, bias, 1e-5)

layers.LARGE = 1
inputs = [torch.randn(shape) for shape in [(2, 9, 13, 32), (32, 32), (32, 1, 3, 3), (32,), (32,)]]
assert relative_error(chain(*inputs), chain(*(x.double() for x in inputs))) < 1e-5
assert "torch._dynamo" not in sys.modules, "it takes seconds to import"
print(layers.__file__)
"""


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_a_generic_processor_and_an_install_with_nowhere_to_cache(tmp_path):
    shutil.copytree(Path(kweave.__file__).parent, tmp_path / "kweave", ignore=shutil.ignore_patterns("__py*"))
    # A file in a folder's place stops root too, which permissions would not.
    blocked = tmp_path / "kweave/kernels/cpu/__pycache__"
    blocked.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert str(tmp_path) in python(
        CHECK_KERNELS, PYTHONPATH=str(tmp_path), NUMBA_CPU_NAME="generic", **folders
    )
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="AVX2 at most is the host")
def test_avx2_on_a_wider_host():
    assert python(CHECK_KERNELS, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="")


@only_x86
def test_avx512_gets_whole_registers(tmp_path):
    code = "from kweave.kernels.cpu import scan; print(scan._scan_forward._compiled._library.get_asm_str())"
    assembly = python(
        code, NUMBA_CPU_NAME="skylake-avx512", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path)
    )
    assert any("vfmadd" in line and "zmm" in line for line in assembly.splitlines())


@pytest.mark.parametrize(("count", "batch"), [(1, 2), (2, 1), (3, 2), (5, 1)])
def test_any_number_of_torch_threads(threads, count, batch):
    threads(count)
    inputs = scan_inputs(batch, 50, 55, 4)
    assert_same_with_gradients(lambda *x: scan(*x, True), lambda *x: loop_scan(*x, True)[0], inputs)


def scanned(seed):
    return scan(*scan_inputs(1, 400, 40, 8, seed), True)


def test_several_python_threads(threads):
    threads(2)
    with ThreadPoolExecutor(4) as pool:
        assert all(
            torch.equal(result, scanned(seed)) for seed, result in enumerate(pool.map(scanned, range(12)))
        )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_forked_after_the_threads_have_run(threads):
    threads(2)
    expected = [scanned(seed) for seed in range(3)]
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader(range(3), batch_size=None, collate_fn=scanned, **options)
    assert all(torch.equal(*pair) for pair in zip(loader, expected, strict=True))
