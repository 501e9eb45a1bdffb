import csv
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn

import kweave
from kweave.checkpoint import save_model
from kweave.data.volumes import Selection
from kweave.evaluation.reconstruction import evaluate, scores
from kweave.physics.fft import fftc, ifftc, resize_centred, rss
from tests.layouts import phantom, write_fastmri, write_m4raw, write_nifti

MASK = "equispaced:3"


class Dimmed(nn.Module):
    """Zero-filling times a gain: a user's plain module."""

    def __init__(self, gain=0.9):
        super().__init__()
        self.scale = nn.Conv2d(1, 1, 1, bias=False)
        nn.init.constant_(self.scale.weight, gain)

    def forward(self, kspace, mask):
        return self.scale(rss(ifftc(kspace))[:, None])[:, 0]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def reference_scores(truth, image):
    """fastMRI's three scores of one volume."""
    ssims = [structural_similarity(*pair, data_range=truth.max()) for pair in zip(truth, image, strict=True)]
    nmse = np.linalg.norm(truth - image) ** 2 / np.linalg.norm(truth) ** 2
    return peak_signal_noise_ratio(truth, image, data_range=truth.max()), np.mean(ssims), nmse


def scores_of(score):
    return score.psnr, score.ssim, score.nmse


@pytest.fixture
def scans(tmp_path):
    """Three raw volumes that differ in slices, coils and width."""
    for number in range(3):
        path = tmp_path / "scans" / f"file{number}.h5"
        write_fastmri(path, slices=2 + number, coils=1 + number, shape=(64, 40 + number), seed=number)
    return tmp_path / "scans"


def five(scans):
    """Add two volumes, which makes enough for intervals."""
    for number in (3, 4):
        write_fastmri(scans / f"file{number}.h5", slices=1, coils=2, shape=(64, 40), seed=number)
    return scans


@pytest.fixture
def checkpoint(tmp_path):
    torch.manual_seed(0)
    save_model(kweave.build_model("ista-net-plus", width=4, phases=1), tmp_path / "ista.safetensors")
    return tmp_path / "ista.safetensors"


def test_raw_scores_are_fastmri_s_against_the_stored_target(scans):
    (score,) = evaluate(scans / "file2.h5", "zero-filled", MASK).scores
    with h5py.File(scans / "file2.h5") as file:
        kspace, truth = file["kspace"][:], file["reconstruction_rss"][:]
    mask = kweave.make_mask(MASK, kspace.shape[-2:])
    image = resize_centred(rss(ifftc(kspace * mask)), truth.shape[1:])
    assert scores_of(score) == pytest.approx(reference_scores(truth, image), abs=1e-5)
    assert score.acceleration == pytest.approx(1 / mask.mean())


def test_paper_scores_are_means_over_rescaled_clamped_slices_that_are_not_blank(tmp_path):
    images = phantom(4) * np.float32([1, 0, 50, 7])[:, None, None] + 3
    write_nifti(tmp_path / "a.nii", images)
    write_nifti(tmp_path / "blank.nii", images * 0)
    result = evaluate(tmp_path, Dimmed(1.5), MASK)
    expected = []
    for image in images[[0, 2, 3]]:
        truth = (image[None] - image.min()) / np.ptp(image)
        guess = 1.5 * np.abs(ifftc(fftc(truth) * kweave.make_mask(MASK, image.shape)))
        expected.append(reference_scores(truth, guess.clip(0, 1)))
    assert (result.protocol, result.n_volumes, result.n_slices) == ("paper", 1, 3)
    assert scores_of(result.scores[0]) == pytest.approx(np.mean(expected, 0), abs=1e-5)
    assert "simulated" in result.notes[0]
    assert "5 blank" in result.notes[1]


def test_m4raw_keeps_its_measured_kspace_under_the_paper_protocol(tmp_path):
    write_m4raw(tmp_path / "2022_T101.h5")
    result = evaluate(tmp_path, "zero-filled", MASK, selection=Selection("paper", "m4raw"))
    assert (result.shape, result.notes) == ((4, 32, 32), [])
    assert result.middle[MASK].images["zero-filled"].max() == 1


@pytest.mark.parametrize("model", ["sense", "default"])
def test_scores_are_those_that_recon_prints(scans, model, checkpoint, monkeypatch):
    monkeypatch.setattr("kweave.checkpoint.DEFAULT", checkpoint)
    (score,) = evaluate(scans / "file1.h5", model, MASK).scores
    printed = kweave.reconstruct(scans / "file1.h5", MASK, model).provenance["scores"]
    assert scores_of(score) == pytest.approx(list(printed.values()), abs=1e-4)


def test_only_the_default_model_is_rescued_by_the_self_check(scans, checkpoint, monkeypatch):
    monkeypatch.setattr("kweave.checkpoint.DEFAULT", checkpoint)
    monkeypatch.setattr("kweave.recon.slices.checked", lambda *_: (2.0, "zero-filled"))
    result = evaluate(scans / "file0.h5", ["default", checkpoint], MASK)
    assert [row.n_replaced for row in result.summaries] == [2, 0, 0]
    assert "self-check on 2 of 2" in result.notes[0]
    assert not evaluate(scans / "file0.h5", "default", MASK, self_check=False).notes


def test_the_command_writes_a_row_for_each_named_model_mask_and_volume(cli, scans, checkpoint, tmp_path):
    result = cli("eval", scans, "--models", checkpoint, "--mask", MASK, "radial:2", "-o", tmp_path / "out")
    rows, summary = rows_of(tmp_path / "out/metrics.csv"), rows_of(tmp_path / "out/summary.csv")
    assert list(rows[0]) == ["model", "mask", "file", "psnr", "ssim", "nmse", "seconds"]
    assert [(row["model"], row["mask"], row["file"]) for row in rows] == [
        (str(checkpoint), mask, f"file{number}.h5") for mask in (MASK, "radial:2") for number in range(3)
    ]
    assert [row["model"] for row in summary] == [str(checkpoint), "zero-filled"] * 2
    assert float(summary[0]["psnr"]) == pytest.approx(np.mean([float(row["psnr"]) for row in rows[:3]]))
    assert (summary[0]["protocol"], int(summary[0]["macs"])) == ("raw", 64 * 40 * 9 * (2 * 8 + 4 * 16))
    rate = f"acceleration {float(summary[0]['acceleration']):.2f}"
    assert rate in result.out and rate in Page(tmp_path / "out/report.html").text
    assert "Protocol raw" in result.out


def test_intervals_appear_from_five_volumes(scans, tmp_path):
    evaluate(scans, "zero-filled", MASK, tmp_path)
    (row,) = rows_of(tmp_path / "summary.csv")
    assert {value for name, value in row.items() if name.endswith(("_low", "_high"))} == {""}
    assert "95 %" not in Page(tmp_path / "report.html").text
    evaluate(five(scans), "zero-filled", MASK, tmp_path)
    (row,) = rows_of(tmp_path / "summary.csv")
    assert float(row["psnr_low"]) < float(row["psnr"]) < float(row["psnr_high"])
    assert "95 %" in Page(tmp_path / "report.html").text


def test_no_model_s_time_includes_the_self_check(scans, checkpoint, monkeypatch):
    clock, reconstruct_slice = [0], scores.reconstruct_slice

    def ticking(*arguments, self_check, **options):
        clock[0] += 3 if self_check else 1
        return reconstruct_slice(*arguments, self_check=self_check, **options)

    monkeypatch.setattr("kweave.checkpoint.DEFAULT", checkpoint)
    monkeypatch.setattr(scores, "reconstruct_slice", ticking)
    monkeypatch.setattr(scores, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    result = evaluate(scans / "file0.h5", ["default", checkpoint], MASK)
    assert [row.seconds_per_slice for row in result.summaries] == [1, 1, 1]


def test_gaps_are_paired_with_the_leader_and_the_worst_slice_is_found(scans):
    five(scans)
    result = evaluate(scans, {"dim": Dimmed(0.5), "dimmer": Dimmed(0.45)}, MASK)
    dim, dimmer, baseline = result.summaries
    assert {dim.leader, dimmer.leader} == {"zero-filled"}
    assert dim.psnr_gap.value == pytest.approx(dim.psnr.value - baseline.psnr.value)
    assert dimmer.psnr_gap.high < 0
    by_slice = {}
    for path in scans.iterdir():
        truth, image = (kweave.reconstruct(path, mask, "zero-filled").data for mask in (None, MASK))
        for index, pair in enumerate(zip(truth, image / 2, strict=True)):
            by_slice[path.name, index] = peak_signal_noise_ratio(*pair, data_range=truth.max())
    worst = result.worst[MASK, "dim"]
    assert (worst.file, worst.index) == min(by_slice, key=by_slice.get)
    assert worst.psnr["dim"] == pytest.approx(min(by_slice.values()), abs=1e-3)


def test_a_checkpoint_of_your_own_class_and_a_mask_file(cli, refused, scans, tmp_path):
    save_model(Dimmed(0.5), tmp_path / "own.safetensors")
    np.save(tmp_path / "columns.npy", kweave.make_mask(MASK, (64, 40))[0])
    command = ["eval", scans / "file0.h5", "--models", tmp_path / "own.safetensors", "-o", tmp_path]
    command += ["--mask", tmp_path / "columns.npy"]
    assert "--model-class" in refused(*command)
    assert cli(*command, "--model-class", f"{__name__}:Dimmed").status == 0
    (expected,) = evaluate(scans / "file0.h5", Dimmed(0.5), MASK).scores
    assert float(rows_of(tmp_path / "metrics.csv")[0]["psnr"]) == expected.psnr


def test_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    files, models = ["<script>alert(1)<.nii", "=1+1.nii"], ["=cmd()", '"><script>$\\x$ 模型</script>']
    for seed, name in enumerate(files):
        write_nifti(tmp_path / "<script>" / name, phantom(1, seed=seed))
    evaluate(tmp_path / "<script>", dict.fromkeys(models, Dimmed(1.1)), MASK, tmp_path)
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert all(name in page.text for name in files + models)
    assert len(page.links) > 10 and all(link.startswith("data:image/") for link in page.links)
    rows = rows_of(tmp_path / "metrics.csv")
    assert [row["file"] for row in rows[:2]] == [files[0], "'=1+1.nii"]
    assert rows[0]["model"] == rows_of(tmp_path / "summary.csv")[0]["model"] == "'=cmd()"


def test_a_perfect_image_does_not_break_the_report(tmp_path):
    np.save(tmp_path / "k.npy", fftc(phantom(1, (16, 16))[0] + 0j).astype(np.complex64))
    result = evaluate(tmp_path / "k.npy", "cs", "equispaced:1", tmp_path)
    assert result.summaries[0].psnr.value > 100


def test_bad_input_is_refused_before_anything_is_written(refused, scans, tmp_path):
    def refusal(data=scans, model="zero-filled", mask=MASK, output=tmp_path / "out"):
        return refused("eval", data, "--models", model, "--mask", mask, "-o", output)

    assert "no such model" in refusal(model="unet")
    assert "is not a mask" in refusal(mask="spiral:4")
    assert "no such file" in refusal(data=tmp_path / "missing")
    assert "need a folder" in refusal(output=scans / "file0.h5")
    (tmp_path / "run.json").write_text("{}")
    assert "training run" in refusal(output=tmp_path)
    write_fastmri(scans / "last.h5", mask=kweave.make_mask("equispaced:4", (64, 40))[0])
    assert "last.h5: this scan is already undersampled" in refusal()
    write_nifti(scans / "image.nii", phantom())
    assert "--protocol" in refusal()
    write_nifti(tmp_path / "blank.nii", 0 * phantom())
    assert "blank" in refusal(data=tmp_path / "blank.nii")
    assert not (tmp_path / "out").exists()


def test_a_failing_model_is_named_and_old_results_are_kept(scans, tmp_path):
    (tmp_path / "metrics.csv").write_text("old")
    with pytest.raises(kweave.KweaveError, match=r"file0.h5: broken: .*NaN"):
        evaluate(scans, {"broken": Dimmed(float("nan"))}, MASK, tmp_path)
    with pytest.raises(kweave.KweaveError, match="both called Dimmed"):
        evaluate(scans, [Dimmed(), Dimmed()], MASK, tmp_path)
    assert (tmp_path / "metrics.csv").read_text() == "old"


def test_two_processes_give_the_scores_of_one_on_an_uneven_split(cli, scans, checkpoint, tmp_path):
    arguments = ["eval", five(scans), "--models", checkpoint, "--mask", MASK, "-o"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, "-m", "kweave", *arguments, tmp_path / "two"], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stdout.count("Wrote")) == (0, 1), done.stderr
    cli(*arguments, tmp_path / "one")
    for name, columns in (("metrics", ["psnr", "ssim", "nmse"]), ("summary", ["psnr_low", "psnr_gap_high"])):
        one, two = (
            [float(row[column]) for row in rows_of(tmp_path / run / f"{name}.csv") for column in columns]
            for run in ("one", "two")
        )
        assert two == pytest.approx(one, abs=1e-5)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_renders_in_a_browser_with_every_picture_and_no_sideways_scroll(scans, tmp_path):
    evaluate(scans, {"a-long-name-" * 9: Dimmed(), "<b>": Dimmed(0.8)}, MASK, tmp_path)
    (tmp_path / "probe.html").write_text("""
        <iframe src="report.html" width="400" onload="const page = this.contentDocument;
            document.title = JSON.stringify([[...page.images].every(image => image.naturalWidth > 0),
                page.images.length > 20, page.documentElement.scrollWidth <= 400, page.scripts.length])">
        </iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120)
    assert b"<title>[true,true,true,0]</title>" in done.stdout
