import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from kweave.cli.main import COMMANDS
from tests.scans import kspace_of

ROOT = Path(__file__).parents[2]


def test_help_does_not_import_torch():
    code = (
        "import contextlib, sys; from kweave.cli.main import main\n"
        "for command in ([], ['recon'], ['info'], ['mask'], ['demo']):\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "assert 'torch' not in sys.modules"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(command in shown for command in COMMANDS)


def test_a_wrong_command_or_a_missing_argument_is_one_line(refused):
    assert "recon" in refused("reconstruct")
    assert "output" in refused("recon", "scan.npy")


def exhaust_the_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee the documentation")


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        np.save(tmp_path / "in" / name, kspace_of(2, (24, 24))[None])
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (exhaust_the_gpu, "the GPU is out of memory"),
        (lambda *_: torch.empty(2**60, dtype=torch.uint8), "out of memory; work on fewer"),
        (lambda *_: np.empty(2**60, np.uint8), "out of memory; work on fewer"),
    ],
)
def test_running_out_of_memory_is_one_line(cli, refused, monkeypatch, scans, work, cause):
    monkeypatch.setattr("kweave.io.write", work)
    assert cause in refused("recon", scans / "a.npy", "--model", "zero-filled", "-o", scans / "out.npy")
    assert f"c.npy: {cause}" in cli("recon", scans, "--model", "zero-filled", "-o", scans / "out").err


def test_a_bug_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr("kweave.cli.mask.run", lambda _: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        cli("mask", "random:4", "--shape", 8, 8, "-o", "m.npy")


def test_a_closed_pipe_does_not_stop_the_work(scans):
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-u",
        "-m",
        "kweave",
        "recon",
        scans,
        "--model",
        "zero-filled",
        "-o",
        scans / "out",
    ]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(list((scans / "out").glob("*.nii.gz"))) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_printing_to_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "kweave"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 2 and done.stderr.startswith("kweave: standard output: cannot write")
    assert len(done.stderr.splitlines()) == 1


def test_the_demo_runs_from_a_wheel_in_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        packaged = set(wheel.namelist())
    files = [path for path in (source / "src" / "kweave").rglob("*") if path.is_file()]
    assert {path.relative_to(source / "src").as_posix() for path in files} <= packaged

    # `-m` puts the working folder first on the path, ahead of the development install.
    demo = subprocess.run([sys.executable, "-m", "kweave", "demo"], cwd=site, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert "simulated" in demo.stdout
    result, zero_filled = (float(line.split()[2]) for line in demo.stdout.splitlines() if "PSNR" in line)
    assert result > zero_filled + 3
    with Image.open(site / "demo.png") as picture:
        assert picture.width > picture.height
