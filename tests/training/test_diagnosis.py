import csv
import json
from operator import attrgetter
from pathlib import Path

import pytest
import torch

from examples import planted_sampling
from kweave.checkpoint import load_model
from kweave.cli.main import main
from kweave.data.batches import Draw
from kweave.sampling.classifier import build_classifier
from kweave.sampling.config import SAMPLERS, SamplerConfig
from kweave.training.config import load_recipe
from tests.sampling.tiny import CLASSIFIER, SAMPLER, write_table

RECIPES = [
    path
    for path in Path(__file__).parents[2].glob("recipes/sampling/*/*.yaml")
    if "base:" in path.read_text()
]


def arguments(folder, name, **settings):
    shared = {"data": {"table": str(folder / "labels.csv")}, "output": str(folder / name), "batch_size": 4}
    shared |= {"schedule": {"steps": 2, "validations": 1}, "optimizer": {"lr": 0.01}}
    (folder / f"{name}.yaml").write_text(json.dumps(shared | settings))
    return "train", "--config", str(folder / f"{name}.yaml")


def train(folder, name, **settings):
    assert main(arguments(folder, name, **settings)) == 0
    return load_model(folder / name)


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Both classifiers and a sampler, trained on scans of two sizes."""
    folder = tmp_path_factory.mktemp("runs")
    write_table(folder, shapes=((32, 32), (33, 28)))
    shared = {"task": "classifier", "rates": [64, 16], "augmentation": {"flip": True, "rotation": 10}}
    for label in ("disease", "severity"):
        train(folder, label, label=label, model={"options": CLASSIFIER | {"prior": 8}}, **shared)
    classifiers = {label: str(folder / label) for label in ("disease", "severity")}
    train(
        folder,
        "sampler",
        task="sampler",
        model={"options": SAMPLER},
        lesion_radius=0.1,
        balanced=True,
        **classifiers,
    )
    return folder


def test_a_samplers_checkpoint_holds_its_classifiers_unchanged(runs):
    sampler, disease, severity = (load_model(runs / name) for name in ("sampler", "disease", "severity"))
    assert same(sampler.classifiers["disease"], disease)
    assert same(sampler.classifiers["severity"].stages, severity.stages)
    assert same(disease.view, severity.view) and disease.view.factor.any()
    assert sampler.stop_margin.isfinite() and sampler.policy.decoder[-1].weight.any()
    with (runs / "sampler" / "metrics.csv").open() as file:
        assert {"auc", "disease_64x", "severity_16x"} <= set(next(csv.DictReader(file)))


def test_fine_tuning_changes_only_the_one_classifier(runs):
    settings = {"sampler": str(runs / "sampler"), "masks": ["learned", "disk"], "rates": [32]}
    before, after = load_model(runs / "sampler"), train(runs, "tuned", task="classifier", **settings)
    assert same(before.policy, after.policy)
    assert same(before.classifiers["severity"], after.classifiers["severity"])
    assert not same(before.classifiers["disease"], after.classifiers["disease"])


@pytest.mark.parametrize("options", [{"policy": "loupe"}, {"policy": "assdm", "actions": "columns"}])
def test_the_trained_rivals_learn(runs, options):
    settings = {"task": "sampler", "disease": str(runs / "disease"), "draws": 2}
    recipe = load_recipe(
        *arguments(runs, options["policy"], model={"options": SAMPLER | options}, **settings)[1:]
    )
    task = recipe.build_task()
    batch = torch.utils.data.default_collate([task.val_set[Draw(n)] for n in range(4)])
    for loss in task.losses(batch):
        loss.mean().backward()
    gradient = list(task.model.policy.parameters())[-1].grad
    assert gradient.isfinite().all() and gradient.any()


def test_mixed_up_checkpoints_and_impossible_rates_are_refused(runs, refused):
    assert "not a disease classifier" in refused(
        *arguments(runs, "a", task="sampler", disease=str(runs / "severity"))
    )
    assert "is no sampler" in refused(*arguments(runs, "b", task="classifier", sampler=str(runs / "disease")))
    assert "out of reach" in refused(
        *arguments(runs, "c", task="classifier", rates=[2], model={"options": CLASSIFIER})
    )


@pytest.mark.parametrize("path", sorted(RECIPES), ids=lambda path: path.stem)
def test_each_recipe_describes_a_valid_network(path):
    recipe = load_recipe("--config", path)
    if recipe.task == "sampler":
        assert SamplerConfig(**{**SAMPLERS[recipe.model.preset], **recipe.model.options}).steps
    else:
        with torch.device("meta"):
            assert build_classifier(recipe.model.preset, **recipe.model.options).config.window


def test_on_the_planted_task_the_policy_adapts_and_beats_every_fixed_mask(tmp_path):
    comparison = planted_sampling.main(tmp_path)
    auc = {
        name: comparison.scores["disease"].interval(("auc", name, run.rates[-1]))
        for name, run in comparison.runs.items()
    }
    assert auc["learned"].value >= 0.95
    assert auc["learned"].low > planted_sampling.BEST_FIXED_AUC + 0.1
    assert all(
        auc[name].value < 0.85 for name in auc if name not in ("learned", "learned-early-stop", "full")
    )
    assert comparison.runs["learned"].overlap()[-1] < 0.9


@pytest.mark.parametrize(
    ("base", "variant", "key", "value"),
    [
        ("acl-disease", "oracle", "masks", ["full"]),
        ("acl-disease", "assdm-classifier", "masks", ["random-columns"]),
        ("acl-sampler", "assdm", "model.preset", "assdm"),
        ("acl-sampler", "lines", "model.options", {"actions": "columns"}),
        ("acl-sampler", "loupe", "model.options", {"policy": "loupe"}),
    ],
)
def test_variants_lie_over_the_papers_recipes(base, variant, key, value):
    folder = Path(__file__).parents[2] / "recipes" / "sampling"
    paths = (folder / "fastmri_plus" / f"{base}.yaml", folder / "variants" / f"{variant}.yaml")
    assert attrgetter(key)(load_recipe("--config", paths[0], "--config", paths[1])) == value
