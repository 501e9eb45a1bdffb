"""Several processes, and killed ones, against one unbroken process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from kweave import build_model
from kweave.checkpoint import save_model
from tests import layouts
from tests.training import runs
from tests.training.runs import PLAIN, arguments, assert_same_weights, column, in_processes, slurm

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def data(tmp_path):
    return runs.write_images(tmp_path / "data")  # Five validation slices: an uneven split.


def assert_same_run(first, second):
    assert_same_weights(first, second, 2e-5)
    for name in ("loss", "psnr", "ssim", "nmse"):
        assert column(first, name) == pytest.approx(column(second, name), rel=1e-5)


def test_two_slurm_nodes_equal_one_process_when_an_expert_gets_no_tokens(cli, data, tmp_path):
    torch.manual_seed(0)
    model = build_model("hifi-mamba-v2", **runs.TINY, dropout=0.0, drop_path=0.0)
    routers = [module for name, module in model.named_modules() if name.endswith("router")]
    with torch.no_grad():
        for router in routers:
            router.bias[3] = -30
    assert routers
    save_model(model, tmp_path / "start.safetensors")
    flags = ["--model.checkpoint", tmp_path / "start.safetensors", "--batch_size", 3, "--optimizer.lr", 3e-4]
    assert cli(*arguments(data, tmp_path / "one", *flags)).status == 0
    assert in_processes(arguments(data, tmp_path / "two", *flags), slurm(2), tmp_path / "log") == [0, 0]
    assert_same_weights(tmp_path / "one", tmp_path / "two", 2e-5)
    one, two = (column(tmp_path / name, "psnr") for name in ("one", "two"))
    assert one == pytest.approx(two, abs=1e-4)


def test_two_devices_equal_one_with_dropout_and_unused_weights(cli, data, tmp_path):
    flags = [*PLAIN, "--batch_size", 2, "--micro_batch", 1]
    assert cli(*arguments(data, tmp_path / "one", *flags)).status == 0
    command = [
        sys.executable,
        "-m",
        "kweave",
        *arguments(data, tmp_path / "two", *flags, "--compute.devices", 2),
    ]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("2 x cpu") == 1
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_two_torchrun_nodes_complete_a_run(cli, data, tmp_path):
    flags = [*PLAIN, "--micro_batch", 2]
    assert cli(*arguments(data, tmp_path / "one", *flags)).status == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={runs.free_port()}"]
    command = ["-m", "kweave", *arguments(data, tmp_path / "two", *flags)]
    nodes = [subprocess.Popen([*torchrun, f"--node-rank={n}", *command], env=ENVIRONMENT) for n in range(2)]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_a_bad_slice_in_one_process_stops_all_with_one_line(data, tmp_path):
    images = layouts.phantom(3, (32, 32))
    images[2, 5, 5] = np.nan
    layouts.write_nifti(data / "bad.nii", images)
    val = runs.write_images(tmp_path / "val", 1)
    words = arguments(data, tmp_path / "run", *PLAIN, "--data.val", val)
    assert in_processes(words, slurm(2), tmp_path / "log") == [2, 2]
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert "bad.nii: slice 2 holds NaN" in line


@pytest.mark.parametrize(
    "kill", [("update", 1), ("update", 5), ("state.safetensors", 5), ("best.safetensors", 2)], ids=str
)
def test_a_killed_run_resumes_to_the_same_weights(cli, data, tmp_path, kill):
    flags = [*PLAIN, "--compute.save_every", 0, "--optimizer.ema", 0.9, "--batch_size", 3]
    assert in_processes(arguments(data, tmp_path / "whole", *flags), [{}], tmp_path / "log") == [0]
    words = arguments(data, tmp_path / "killed", *flags)
    assert in_processes(words, [{}], tmp_path / "log", kill) == [-signal.SIGKILL]
    assert in_processes(words, [{}], tmp_path / "log") == [0]
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")
    for name in ("step", "loss", "psnr"):
        assert column(tmp_path / "whole", name) == column(tmp_path / "killed", name)
    assert not list((tmp_path / "killed").glob(".kweave-*"))
