"""Training and evaluation on radial and spiral samples, measured and simulated."""

import csv

import numpy as np
import pytest

from kweave.physics.fft import ifftc
from kweave.physics.trajectories import make_trajectory
from tests.io.off_grid import measured
from tests.scans import kspace_of
from tests.training.runs import arguments, column, write_images

TINY = [f"--model.options.{option}" for option in ("groups=1", "fine_width=4", "width=4")]


def write_scans(folder, spokes):
    """Two subjects' files, each with its samples and its trajectory."""
    folder.mkdir()
    points = make_trajectory(f"radial:golden,spokes={spokes}", (32, 32))
    for number in range(2):
        samples = measured(points, ifftc(kspace_of(3, (32, 32), 0.002 + 0.001 * number)))
        np.savez(folder / f"sub{number}.npz", kspace=samples, trajectory=points)
    return folder


@pytest.mark.parametrize(
    ("spokes", "flags", "score", "least"),
    [
        (52, ["--data.masks", "equispaced:4", "--loss.complex", 0.5], "psnr", 20),
        (16, [], "held_back_db", 1),
        (None, ["--data.masks", "radial:golden,spokes=12", "--loss.complex", 0.5], "psnr", 15),
        (None, ["--data.masks", "spiral:2,arms=12", "--data.simulation.pixels", 1024], "psnr", 15),
    ],
)
def test_a_network_trains(cli, tmp_path, spokes, flags, score, least):
    data = write_scans(tmp_path / "data", spokes) if spokes else write_images(tmp_path, 2, 2)
    result = cli(*arguments(data, tmp_path / "run", *TINY, "--batch_size", 2, *flags, steps=2))
    assert result.status == 0, result.err
    first, last = column(tmp_path / "run", score)
    assert last > least and last != first


@pytest.mark.parametrize(("spokes", "mask"), [(52, "equispaced:4"), (None, "spiral:2,arms=12")])
def test_eval_scores_and_reports(cli, tmp_path, spokes, mask):
    data = write_scans(tmp_path / "data", spokes) if spokes else write_images(tmp_path, 2, 1)
    result = cli("eval", data, "--models", "default", "--mask", mask, "-o", tmp_path / "out")
    assert result.status == 0, result.err
    with (tmp_path / "out" / "summary.csv").open() as file:
        scores = {row["model"]: float(row["psnr"]) for row in csv.DictReader(file)}
    assert scores["default"] > scores["zero-filled"] + 5
    assert "data:image/" in (tmp_path / "out" / "report.html").read_text()
