import json
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from filelock import FileLock

import kweave
from kweave.checkpoint import load_model, read_notes, read_tensors
from kweave.errors import KweaveError
from kweave.training import folder
from kweave.training.config import load_recipe
from kweave.training.loop import train
from tests import layouts
from tests.training import networks, runs
from tests.training.runs import HIFI, PLAIN, arguments, assert_same_weights, column, rows


@pytest.fixture
def data(tmp_path):
    return runs.write_images(tmp_path / "Jane Doe")


@pytest.fixture
def run(cli, data, tmp_path):
    def run(name, *flags, steps=6):
        result = cli(*arguments(data, tmp_path / name, *flags, steps=steps))
        assert result.status == 0, result.err
        return tmp_path / name

    return run


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_a_run_folder_records_the_run(run, cli):
    path = run("run", *HIFI, "--seed", 7)
    record = json.loads((path / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["kweave"]) == (1, 7, kweave.__version__)
    assert sorted([*record["data"]["train"], *record["data"]["val"]]) == [
        f"sub{n}_t1.nii.gz" for n in range(3)
    ]
    assert [(row["step"], row["protocol"]) for row in rows(path)] == [("3", "paper"), ("6", "paper")]
    assert column(path, "acceleration") == pytest.approx([4, 4], abs=0.3)
    (events,) = path.glob("events.*")
    for tag in (b"train/loss", b"val/psnr", b"token_share/", b"expert3", b"\x89PNG"):
        assert tag in events.read_bytes()
    assert read_notes(path / "best.safetensors")["training"]["psnr"] == max(column(path, "psnr"))
    for secret in (b"Jane", b"sub0", str(path.parent).encode()):
        assert secret not in (path / "best.safetensors").read_bytes()
    assert "already complete" in cli("train", "--config", path / "config.yaml").out


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_network_learns(run, optimizer):
    flags = [
        "--model.name",
        "unet",
        "--model.options",
        "{width: 16, levels: 1}",
        "--optimizer.name",
        optimizer,
    ]
    first, *_, last = column(run("run", *flags, "--schedule.validations", 8, steps=16), "psnr")
    assert last > first + 1


def test_a_paused_run_carries_on_exactly(run):
    flags = [*HIFI, "--model.options.width", 16, "--optimizer.name", "muon", "--optimizer.clip", 0.1]
    whole = run("whole", *flags)
    for _ in range(2):
        paused = run("paused", *flags, "--compute.time_limit", 0)
    assert read_tensors(paused / "state.safetensors")[1]["position"]["step"] == 2
    assert read_notes(paused)["training"]["step"] == 2
    assert_same_weights(whole, run("paused", *flags))


@pytest.mark.parametrize("flags", [("--compute.recompute", "true"), ("--compute.workers", 1)], ids=str)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_recomputation_and_workers_change_nothing(run, flags):
    assert_same_weights(run("plain", *HIFI), run("other", *HIFI, *flags), 1e-6)


def test_accumulation_equals_one_large_batch(run):
    flags = [*PLAIN, "--model.options.dropout", 0]
    assert_same_weights(run("whole", *flags), run("parts", *flags, "--micro_batch", 3), 1e-6)


def test_mixed_precision_is_close_to_float32(run):
    full, mixed = (
        column(run(name, *HIFI, "--compute.precision", name), "psnr") for name in ("32", "bf16-mixed")
    )
    assert full != mixed
    assert full == pytest.approx(mixed, abs=0.3)


def test_the_average_is_what_is_saved(run):
    path = run("run", *PLAIN, "--optimizer.ema", 0.9)
    state, saved = (read_tensors(path / f"{name}.safetensors")[0] for name in ("state", "last"))
    assert torch.equal(saved["rare"], state["average.0"])
    assert not torch.equal(saved["rare"], state["model.network.rare"])


@pytest.mark.parametrize("clock", ["cpu", "wall"])
def test_a_time_budget_ends_the_run(run, clock):
    path = run("run", *PLAIN, "--schedule.minutes", 0.002, "--schedule.clock", clock, steps=10**6)
    assert column(path, "seconds")[-1] >= 0.12
    assert column(path, "step")[-1] < 10**6


def test_a_run_is_never_overwritten(run, refused, data):
    path = run("run", *PLAIN)
    before = contents(path)
    assert "another optimizer.lr" in refused(*arguments(data, path, *PLAIN, "--optimizer.lr", 1))
    assert "another model.options" in refused(*arguments(data, path, *PLAIN, "--model.options.width", 2))
    run("run", *PLAIN)
    layouts.write_nifti(data / "sub9.nii", layouts.phantom())
    assert "other files" in refused(*arguments(data, path, *PLAIN))
    assert contents(path) == before


def test_a_run_without_its_state_is_not_started_again(run, refused, data):
    path = run("run", *PLAIN)
    (path / "state.safetensors").unlink()
    assert "is gone" in refused(*arguments(data, path, *PLAIN))


def test_a_failed_start_leaves_the_folder_free_but_progress_is_kept(run, refused, data, tmp_path):
    bad_mask = ["--data.masks", "random:8,centre=0.5"]
    assert "centre" in refused(*arguments(data, tmp_path / "run", *PLAIN, *bad_mask))
    path = run("run", *PLAIN, "--compute.time_limit", 0)
    state = (path / "state.safetensors").read_bytes()
    for file in data.iterdir():
        layouts.write_nifti(file, layouts.phantom(5, (32, 32)) * np.nan)
    assert "NaN" in refused(*arguments(data, path, *PLAIN))
    assert (path / "state.safetensors").read_bytes() == state


def test_a_failed_restart_keeps_the_recipe_that_it_was_given(cli, refused, data, tmp_path, monkeypatch):
    def fail_with(error):
        def ticks(*_):
            raise error

        monkeypatch.setattr("kweave.training.loop._Run._ticks", ticks)

    fail_with(KeyboardInterrupt())
    assert cli(*arguments(data, tmp_path / "run", *PLAIN)).status == 130
    fail_with(MemoryError())
    assert "out of memory" in refused("train", "--config", tmp_path / "run/config.yaml")
    assert (tmp_path / "run/config.yaml").exists()


def test_other_files_in_the_folder_are_safe(refused, data, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    assert "metrics.csv would be overwritten" in refused(*arguments(data, tmp_path, *PLAIN))
    assert "cannot write" in refused(*arguments(data, tmp_path / "metrics.csv", *PLAIN))
    assert (tmp_path / "metrics.csv").read_text() == "mine"


def test_a_running_folder_is_not_shared(run, refused, data, monkeypatch):
    path = run("run", *PLAIN, "--compute.time_limit", 0)
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0)
    with FileLock(path / ".lock"):
        assert "under way" in refused(*arguments(data, path, *PLAIN))


def test_each_new_run_gets_a_new_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = load_recipe("--data.train", data, "--schedule.steps", "1")
    paths = [train(recipe, networks.Plain(width)) for width in (2, 3, 2)]
    assert [path.as_posix() for path in paths] == [f"runs/reconstruction-{n}" for n in (1, 2, 1)]


def test_fine_tuning_starts_from_the_checkpoint_and_keeps_its_credit(run):
    base = run("base", *HIFI, "--licence", "CC BY; someone")
    tuned = run("tuned", "--model.checkpoint", base / "last.safetensors", "--optimizer.lr", 10, steps=2)
    assert column(tuned, "step") == [0, 1, 2]
    assert column(tuned, "psnr")[0] == column(base, "psnr")[-1]
    notes = read_notes(tuned / "best.safetensors")["training"]
    assert notes["step"] == 0  # That rate only does harm.
    assert notes["fine_tuned_from"] == {"licence": "CC BY; someone"}


def test_a_grown_network_starts_where_its_checkpoint_ended(run, cli, data, tmp_path):
    sizes = [
        f"--model.options.{option}" for option in ("groups=1", "unit_every=0", "fine_width=4", "width=4")
    ]
    base = run("base", *sizes)
    flags = ["--model.checkpoint", base / "last.safetensors", "--model.options.fine_width", 8]
    assert "model.grow" in cli(*arguments(data, tmp_path / "refused", *flags)).err
    grown = run("grown", *flags, "--model.grow", "true", steps=1)
    assert load_model(grown).config.fine_width == 8
    assert column(grown, "psnr")[0] == pytest.approx(column(base, "psnr")[-1], abs=1e-3)


def test_a_paused_fine_tune_outlives_a_change_of_the_default_model(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "kweave.checkpoint.DEFAULT", Path(__file__).parents[1] / "stored/compact-0.1.0.safetensors"
        )
        run("tuned", "--model.checkpoint", "default", "--compute.time_limit", 0)
    tuned = run("tuned", "--model.checkpoint", "default")
    assert (column(tuned, "step")[-1], load_model(tuned).config.groups) == (6, 2)


def test_the_default_model_fine_tunes_on_mixed_formats_and_shapes(cli, tmp_path):
    layouts.write_fastmri(tmp_path / "data/a.h5", 2, 3, (48, 40))
    layouts.write_fastmri(tmp_path / "data/b.h5", 2, None, (41, 37), seed=1)
    layouts.write_fastmri(tmp_path / "data/c.h5", 2, 2, mask=kweave.make_mask("random:2", (1, 40))[0])
    with h5py.File(tmp_path / "data/a.h5", "r+") as file:
        file["kspace"][0] = file["reconstruction_rss"][0] = 0
    layouts.write_nifti(tmp_path / "data/d.nii", layouts.phantom(2))
    runs.write_images(tmp_path / "data/val", 1, 1)
    flags = ["--model.checkpoint", "default", "--data.val", tmp_path / "data/val", "--batch_size", 8]
    assert cli(*arguments(tmp_path / "data", tmp_path / "run", *flags, steps=1)).status == 0
    assert list(json.loads((tmp_path / "run/run.json").read_text())["data"]["train"]) == [
        *("a.h5", "b.h5", "c.h5", "d.nii")
    ]
    before, after = (load_model(name).trust_offset for name in ("default", tmp_path / "run/last.safetensors"))
    assert not torch.equal(before, after)


def test_undersampled_data_trains_on_held_back_samples(cli, tmp_path):
    for seed in range(3):
        mask = kweave.make_mask("random:2,centre=0.2", (1, 32), seed)[0]
        layouts.write_fastmri(tmp_path / f"data/{seed}.h5", 4, None, (32, 32), mask=mask, seed=seed)
    flags = ["--model.name", "tests.training.networks:Coils", "--optimizer.lr", 0.03]
    assert cli(*arguments(tmp_path / "data", tmp_path / "run", *flags, steps=30)).status == 0
    assert "psnr" not in rows(tmp_path / "run")[0]
    assert column(tmp_path / "run", "held_back_db")[-1] > 0.1  # Zero-filling scores 0.


def test_a_non_finite_loss_names_the_sample(data, tmp_path):
    class Fragile(networks.Plain):
        def forward(self, kspace, mask):
            blank = ~kspace.flatten(1).any(1)
            return super().forward(kspace, mask) / ~blank[:, None, None, None]

    images = layouts.phantom(3, (32, 32))
    images[1] = 0
    layouts.write_nifti(data / "odd.nii", images)
    words = arguments(data, tmp_path / "run", "--data.val", runs.write_images(tmp_path / "val", 1))
    with pytest.raises(KweaveError, match=r"loss is not finite at step \d, on [^,]*odd.nii, slice 1; "):
        train(load_recipe(*words[1:]), Fragile())


def test_a_blank_slice_trains(run, data):
    for path in list(data.iterdir()):
        layouts.write_nifti(path, layouts.phantom(2, (32, 32)) * np.float32([0, 1])[:, None, None])
    assert np.isfinite(column(run("run", *HIFI, "--loss.complex", 1), "psnr")).all()


def test_an_own_model_is_evaluated_with_its_class(run, cli, refused, data, tmp_path):
    location = f"{networks.__file__}:Plain"
    best = run("run", "--model.name", location, "--model.options.width", 3) / "best.safetensors"
    command = ["eval", data, "--models", best, "--mask", "equispaced:4", "-o", tmp_path / "report"]
    assert "--model-class" in refused(*command)
    assert cli(*command, "--model-class", location).status == 0
    assert len(rows(tmp_path / "report")) == 3


def test_the_example_runs_in_under_40_lines(data, tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "own_model.py"
    assert len(example.read_text().splitlines()) < 40
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["own_model.py", str(data), str(data), "3"])
    runpy.run_path(str(example), run_name="__main__")
    assert {row["model"] for row in rows(tmp_path / "runs/reconstruction-1/report")} == {
        "mine",
        "zero-filled",
    }
