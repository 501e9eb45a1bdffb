from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kweave.checkpoint import read_notes
from kweave.training.config import load_recipe
from tests import layouts
from tests.training.runs import column, rows

RECIPES = Path(__file__).parents[2] / "recipes"
TABLES = [path for part in ("paper", "raw", "ablations") for path in sorted(RECIPES.glob(f"{part}/*.yaml"))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The folders that the recipes name, with two subjects each."""
    data = tmp_path_factory.mktemp("root") / "data"
    for n in range(2):
        for track, coils in (("singlecoil", None), ("multicoil", 2)):
            layouts.write_fastmri(data / f"fastmri/{track}_train/file100000{n}.h5", 2, coils, seed=n)
        layouts.write_cc359_single(data / f"cc359/Train/e1408{n}s3_P53248.7.npy", 61, seed=n)
        layouts.write_prostate158(data / f"prostate158/prostate158_train/train/02{n}", 2, seed=n)
        layouts.write_acdc(data / f"acdc/training/patient00{n}", 1, seed=n)
        layouts.write_m4raw(data / f"m4raw/multicoil_train/202206100{n}_T101.h5", 2, seed=n)
    return data.parent


@pytest.mark.parametrize("path", TABLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_recipe_runs_at_reduced_size(cli, root, tmp_path, monkeypatch, path):
    monkeypatch.chdir(root)
    recipe = load_recipe("--config", path)
    flags = ["--model.options.width", 8, "--model.options.state", 2, "--model.options.units_per_group", 1]
    flags += ["--model.options.groups", recipe.model.options.get("groups", 1), "--batch_size", 2]
    flags += ["--schedule.steps", 2, "--schedule.validations", 1, "--data.size", 32, "--output", tmp_path]
    if recipe.data.simulation:
        flags += ["--data.simulation.widths", "[32]", "--data.simulation.pixels", 1024]
    result = cli("train", "--config", path, *flags, "--compute.accelerator", "cpu")
    assert result.status == 0, result.err
    (row,) = rows(tmp_path)
    assert row["protocol"] == ("simulated" if recipe.data.simulation else recipe.data.protocol)
    assert np.isfinite(float(row["psnr"]))
    assert float(row["acceleration"]) > 2
    options = read_notes(tmp_path)["architecture"]["options"]
    assert recipe.model.options.items() <= options.items()


def test_both_stages_of_the_default_recipe_run_at_reduced_size(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(2):
        layouts.write_nifti(tmp_path / f"{n}/scan.nii.gz", layouts.phantom(2, seed=n))
    flags = ["--data.train", "0", "--data.val", "1", "--schedule.steps", 2, "--schedule.validations", 1]
    for groups, name in enumerate(("default", "default-grown"), 1):
        own = ["--model.options.groups", groups, "--compute.devices", 1, "--output", f"runs/{name}"]
        result = cli("train", "--config", RECIPES / f"{name}.yaml", *flags, *own)
        assert result.status == 0, result.err
        assert column(tmp_path / "runs" / name, "psnr")[-1] > 10


@pytest.mark.parametrize(("folder", "count"), [("designs", 4), ("acdc128/table-vi", 5)])
def test_compared_recipes_differ_only_in_the_network(folder, count):
    paths = [path for path in RECIPES.glob(f"{folder}/*.yaml") if path.stem != "base"]
    recipes = [load_recipe("--config", path) for path in paths]
    assert len({recipe.model.build().config for recipe in recipes}) == count
    assert len({repr(replace(recipe, model=None)) for recipe in recipes}) == 1


def test_flags_and_later_recipes_lie_over_their_bases(tmp_path):
    (tmp_path / "more.yaml").write_bytes(
        b"\xef\xbb\xbfoptimizer:\r\n  lr: 1e-3\r\nmodel: {options: {x: 1e-3}}"
    )
    configs = ["--config", RECIPES / "paper/m4raw-8x.yaml", "--config", tmp_path / "more.yaml"]
    recipe = load_recipe(*configs, "--model.options.patch_size", "1", "--compute.precision", "32")
    assert recipe.model.options == {"consistency": "stack", "n_coils": 4, "x": 1e-3, "patch_size": 1}
    assert (recipe.optimizer.lr, recipe.schedule.epochs, recipe.data.dataset) == (1e-3, 100, "m4raw")
    assert recipe.data.specs == ["equispaced:8,offset=0"]
    assert load_recipe("--data.masks", "[random:4, poisson:8]").data.specs == ["random:4", "poisson:8"]


def test_the_printed_recipe_reads_back(capsys, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        load_recipe("--config", RECIPES / "default.yaml", "--print_config")
    (tmp_path / "all.yaml").write_text(capsys.readouterr().out)
    assert load_recipe("--config", tmp_path / "all.yaml") == load_recipe("--config", RECIPES / "default.yaml")


def test_a_precision_may_be_written_as_a_number(tmp_path):
    (tmp_path / "r.yaml").write_text("compute: {precision: 32}")
    assert str(load_recipe("--config", tmp_path / "r.yaml").compute.precision) == "32"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("optimizer: {learning_rate: 1}", "learning_rate"),
        ("epochs: 3", "epochs"),
        ("data: {simulation: {coils: 3}}", "coils"),
        ("model: {name: hifi-mamba-v2, options: {pach_size: 2}}", "pach_size"),
        ("model: {name: hifi}", "hifi"),
        ("model: {name: 'nowhere.py:Net'}", "nowhere.py"),
        ("model: {checkpoint: cs}", "model.checkpoint"),
        ("model: {checkpoint: default, options: {groups: 1}}", "model.options.groups"),
        ("optimizer: {lr: fast}", "lr"),
        ("optimizer: {lr: -1}", "optimizer.lr"),
        ("schedule: {steps: 0}", "schedule.steps"),
        ("batch_size: 0", "batch_size"),
        ("seed:", "seed"),
        ("data: 3", "data"),
        ("seed: 1\nseed: 2", "'seed' is given again"),
        ("task: dance", "dance"),
        ("base: r.yaml", "own base"),
        ("base: gone.yaml", "gone.yaml"),
        ("a: [", "YAML"),
        ("- 1", "not a recipe"),
        ("", "data.train"),
        ("data: {train: gone}", "gone"),
        ("data: {train: ., masks: [spiral:4]}", "spiral"),
        ("data: {train: .}", "no slices"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(refused, tmp_path, monkeypatch, text, named):
    monkeypatch.chdir(tmp_path)
    Path("r.yaml").write_text(text)
    assert named in refused("train", "--config", "r.yaml")
    assert not Path("runs").exists()


def test_a_mistyped_flag_is_named(refused):
    assert "--schedule.step" in refused("train", "--schedule.step", 3)
