import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from PIL import Image

from kweave.cli.main import COMMANDS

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
