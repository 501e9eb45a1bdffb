from pathlib import Path

import numpy as np
import pytest

from kweave import load_model, make_mask, read
from kweave.checkpoint import read_notes
from kweave.evaluation.reconstruction import evaluate
from kweave.metrics import psnr
from kweave.models.cost import count_macs
from kweave.physics.fft import ifftc, rss
from kweave.training.config import load_recipe
from kweave.training.loop import train
from tests.layouts import phantom, write_nifti

RECIPES = Path(__file__).parents[2] / "recipes" / "acdc128"
WEIGHTS = RECIPES.parents[1] / "benchmarks" / "weights" / "acdc-radial4.safetensors"
MODELS = (RECIPES / "compare.sh").read_text().partition('models="')[2].partition('"')[0].split()


def test_the_script_runs_every_recipe():
    assert {path.stem for path in RECIPES.glob("*.yaml")} == {*MODELS, "base"}


@pytest.mark.parametrize("model", MODELS)
def test_a_recipe_trains_and_its_run_is_scored_as_it_was_validated(model, tmp_path):
    for number, part in enumerate(("train", "val")):
        write_nifti(tmp_path / part / f"acdc00{number}.nii.gz", phantom(2, (24, 24), number))
    flags = ["--data.train", tmp_path / "train", "--data.val", tmp_path / "val", "--output", tmp_path / "run"]
    flags += ["--schedule.steps", 2, "--schedule.validations", 1]
    train(load_recipe("--config", RECIPES / f"{model}.yaml", *flags))
    header, row = (line.split(",") for line in (tmp_path / "run" / "metrics.csv").read_text().splitlines())
    (score,) = evaluate(tmp_path / "val", tmp_path / "run", "radial:4").scores
    assert score.psnr == pytest.approx(float(row[header.index("psnr")]), abs=1e-3)


def test_the_recipe_of_the_committed_weights_runs(tmp_path):
    for number in range(2):
        write_nifti(tmp_path / "train" / f"acdc00{number}.nii.gz", phantom(2, (24, 24), number))
    flags = ["--data.train", tmp_path / "train", "--output", tmp_path / "run", "--compute.devices", 1]
    train(load_recipe("--config", RECIPES.with_name("acdc-radial4.yaml"), *flags, "--schedule.steps", 1))
    second = ["--model.checkpoint", tmp_path / "run", "--output", tmp_path / "grown", "--schedule.steps", 1]
    grown = RECIPES.with_name("acdc-radial4-grown.yaml")
    train(load_recipe("--config", grown, *flags, *second, "--compute.precision", 32))
    assert load_model(tmp_path / "grown").config == load_model(WEIGHTS).config


def test_the_committed_weights_are_marked_and_within_their_budget():
    assert read_notes(WEIGHTS)["licence"].startswith("CC BY-NC-SA")
    assert count_macs(load_model(WEIGHTS), (128, 128)) <= 11e9


def test_the_committed_weights_take_images_and_undersampled_kspace_alike(cli, shared_data, tmp_path):
    patient = min((shared_data / "acdc128" / "val").iterdir())
    plane = read(patient)[4]
    kspace = plane.kspace * make_mask("radial:4", (128, 128))
    np.save(tmp_path / "radial.npy", kspace)
    for name, source in {
        "a": (patient, "--mask", "radial:4", "--slices", 4),
        "b": (tmp_path / "radial.npy",),
    }.items():
        assert cli("recon", *source, "--model", WEIGHTS, "-o", tmp_path / f"{name}.npy").status == 0
    first, second = (np.load(tmp_path / f"{name}.npy")[0] for name in "ab")
    np.testing.assert_allclose(second, first, atol=1e-3 * first.max())
    assert psnr(plane.target, first) > psnr(plane.target, rss(ifftc(kspace))) + 6
