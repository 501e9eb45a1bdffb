import shutil
from pathlib import Path

import pytest

from kweave import evaluate
from kweave.data.fingerprint import fingerprint
from tests.layouts import phantom, write_nifti
from tests.training.runs import arguments, write_images

PAUSED = Path(__file__).parents[1] / "stored" / "paused-76697f5"
TINY = ["--model.name", "unet", "--model.options.width=2", "--model.options.levels=1"]


def warnings(data, model):
    return [note for note in evaluate(data, model, "equispaced:2").notes if "trained on" in note]


def test_training_files_are_known_by_content_and_through_fine_tuning(cli, tmp_path):
    data, other, run = write_images(tmp_path / "data", slices=1), tmp_path / "other", tmp_path / "run"
    for seed in range(2):  # the same names, and other pixels
        write_nifti(other / f"sub{seed}_t1.nii.gz", phantom(1, (32, 32), 10 + seed))
    assert cli(*arguments(data, run, *TINY, steps=1)).status == 0
    assert not warnings(other, run)

    alone = shutil.copy(run / "best.safetensors", tmp_path / "alone.safetensors")
    for number, file in enumerate(sorted(data.iterdir())):
        file.rename(data / f"renamed{number}.nii.gz")
    result = cli("eval", data, "--models", alone, "--mask", "equispaced:2", "-o", tmp_path / "out")
    for text in (result.out, (tmp_path / "out" / "report.html").read_text("utf-8")):
        assert "trained on 2 of these 3 volume(s), so" in text  # The third was held out.

    assert cli(*arguments(other, tmp_path / "tuned", "--model.checkpoint", alone, steps=1)).status == 0
    assert "2 of these 3" in warnings(data, tmp_path / "tuned")[0]


@pytest.mark.parametrize("model", ["run", "run/last.safetensors"])
def test_a_run_with_no_fingerprints_is_judged_by_the_names_that_it_lists(model):
    (warning,) = warnings(PAUSED / "images", PAUSED / model)
    assert "2 of these 3 volume(s), judging by their names" in warning


def test_folders_and_bart_pairs_are_known_by_their_samples(tmp_path):
    for name, content in {
        "a/1": b"x",
        "a/2": b"y",
        "b/3": b"y",
        "b/4": b"x",
        "c/1": b"x",
        "c/2": b"z",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b") != fingerprint(tmp_path / "c")
    (tmp_path / "k.cfl").write_bytes(b"samples")
    assert fingerprint(tmp_path / "k.hdr") == fingerprint(tmp_path / "k.cfl")
