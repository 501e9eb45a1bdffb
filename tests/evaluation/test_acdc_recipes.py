from pathlib import Path

import pytest

from kweave.evaluation.reconstruction import evaluate
from kweave.training.config import load_recipe
from kweave.training.loop import train
from tests.layouts import phantom, write_nifti

RECIPES = Path(__file__).parents[2] / "recipes" / "acdc128"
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
