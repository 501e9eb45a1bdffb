import csv
import functools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from kweave.checkpoint import read_notes, save_model
from kweave.cli.main import main
from kweave.evaluation.bootstrap import paired_bootstrap
from kweave.evaluation.sampling import scores as sampling_scores
from tests.layouts import phantom, write_nifti
from tests.sampling.tiny import tiny_sampler, write_table

LGG_SAMPLER = Path(__file__).parents[2] / "benchmarks" / "weights" / "lgg-sampler.safetensors"


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling_scores, "paired_bootstrap", functools.partial(paired_bootstrap, resamples=40))
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A sampler, a rival, a table of only test rows with its own name for severity, and their report."""
    folder = tmp_path_factory.mktemp("sampling")
    table = write_table(folder, ["test"] * 3, shapes=((32, 32), (33, 28)))
    table.write_text(table.read_text().replace("severity", "<i>grade").replace("P2", "=P2"))
    sampler = tiny_sampler(prior=8)
    sampler.stop_margin.zero_()
    save_model(sampler, folder / "s.safetensors", training={"columns": {"severity": "<i>grade"}})
    save_model(tiny_sampler(policy="loupe"), folder / "rival.safetensors")
    options = ["--sampler", folder / "s.safetensors", "--rivals", folder / "rival.safetensors"]
    assert (
        main(list(map(str, ["eval-sampling", table, "-o", folder / "out", "--quality-slices", 1, *options])))
        == 0
    )
    return folder


def test_scores_have_a_row_for_each_sampler_rate_and_slice(folder):
    rows = read_csv(folder / "out" / "scores.csv")
    assert list(rows[0]) == ["sampler", "acceleration", "patient", "slice", "p_disease", "p_severity"]
    names = ["learned", "learned-early-stop", "learned-average", "disk", "half-disk", "variable-density"]
    expected = [(name, rate) for name in (*names, "uniform", "rows", "loupe") for rate in ("64", "32", "16")]
    assert [(row["sampler"], row["acceleration"]) for row in rows[::12]] == [*expected, ("full", "1")]
    assert {row["patient"] for row in rows} == {"P0", "P1", "'=P2"}


def test_samplers_agree_before_the_first_step(folder):
    first = {}
    for row in read_csv(folder / "out" / "scores.csv"):
        if row["acceleration"] == "64" and row["sampler"] not in ("half-disk", "loupe"):
            first.setdefault(row["sampler"], []).append(float(row["p_disease"]))
    for probabilities in first.values():
        assert probabilities == pytest.approx(first["learned"], abs=1e-5)


def test_the_summary_has_equal_budgets_and_scikit_learns_scores(folder):
    scores = read_csv(folder / "out" / "scores.csv")
    for n, summary in enumerate(read_csv(folder / "out" / "summary.csv")):
        rate = 64 if summary["sampler"] == "learned-early-stop" else int(summary["acceleration"])
        assert float(summary["samples"]) == pytest.approx((2 * (1024 // rate) + 924 // rate) / 3, abs=1e-3)
        disease = np.array([float(row["p_disease"]) for row in scores[12 * n : 12 * n + 12]])
        assert float(summary["disease_auc"]) == pytest.approx(
            roc_auc_score([0, 0, 1, 1] * 3, disease), abs=1e-4
        )


@given(st.integers(0, 999))
def test_the_scores_of_a_resample_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, margins = np.arange(30) % 3 == 0, rng.integers(-3, 4, 30)
    rows = np.r_[0, 1, rng.integers(30, size=28)]
    scores = sampling_scores._Statistics({("a", 1): margins}, truth)(rows)
    assert scores["auc", "a", 1] == pytest.approx(roc_auc_score(truth[rows], margins[rows]))
    assert scores["accuracy", "a", 1] == pytest.approx(
        balanced_accuracy_score(truth[rows], margins[rows] > 0)
    )


def test_the_report_is_one_page_that_answers_the_question(folder):
    page = (folder / "out" / "report.html").read_text()
    for text in (
        "the growing disk",
        "Severity (&lt;i&gt;grade)",
        "independent",
        "PSNR",
        "phase-encode",
        "loupe",
    ):
        assert text in page
    assert page.count('src="') == page.count('src="data:') and str(folder) not in page


def test_three_patients_give_no_interval_and_no_verdict(folder):
    for row in read_csv(folder / "out" / "summary.csv"):
        assert {value for name, value in row.items() if name.endswith(("_low", "_high"))} == {""}
    page = (folder / "out" / "report.html").read_text()
    assert "too few patients" in page and "ties with" not in page


def test_acquire_writes_masks_probabilities_and_a_picture(folder, cli, tmp_path):
    assert (
        cli("acquire", folder / "scan1.nii", "--sampler", folder / "s.safetensors", "-o", tmp_path).status
        == 0
    )
    masks, steps = np.load(tmp_path / "masks.npy"), np.load(tmp_path / "steps.npy")
    assert masks.shape == (4, 33, 28) and (masks.sum((1, 2)) == 924 // 16).all()
    rows = read_csv(tmp_path / "probabilities.csv")
    for row in rows:
        taken = steps[int(row["slice"])]
        assert ((taken >= 0) & (taken <= int(row["step"]))).sum() == int(row["samples"])
    scored = [row for row in read_csv(folder / "out" / "scores.csv") if row["patient"] == "P1"][11]
    assert float(rows[-1]["p_disease"]) == pytest.approx(float(scored["p_disease"]), abs=1e-4)
    assert (tmp_path / "acquisition.png").stat().st_size > 10_000


def test_bad_input_is_refused_and_writes_nothing(folder, refused, tmp_path):
    sampler, table = ("--sampler", folder / "s.safetensors"), folder / "labels.csv"
    output = ("-o", tmp_path / "out")
    write_nifti(tmp_path / "large.nii", phantom(1, (128, 128)))
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(phantom(1, (32, 32))[0]))).astype(np.complex64)
    kspace[:, 1::2] = 0
    np.save(tmp_path / "under.npy", kspace)
    assert "not a sampler" in refused("eval-sampling", table, "--sampler", "cs", *output)
    assert "out of reach" in refused("eval-sampling", table, *sampler, *output, "--rates", 2)
    assert "named 'size'" in refused("eval-sampling", table, *sampler, *output, "--severity-column", "size")
    assert "is taken" in refused("eval-sampling", table, *sampler, *output, "--rivals", f"disk={sampler[1]}")
    assert "is a file" in refused("eval-sampling", table, *sampler, "-o", table)
    for name, source in (("scores.csv", table), ("report.html", sampler[1])):
        (tmp_path / name).hardlink_to(source)
        assert "overwrite" in refused("eval-sampling", table, *sampler, "-o", tmp_path / "new/..")
        (tmp_path / name).unlink()
    assert "undersampled" in refused("acquire", tmp_path / "under.npy", *sampler, *output)
    assert "another window" in refused("acquire", tmp_path / "large.nii", *sampler, *output)
    assert not (tmp_path / "out").exists()


def test_the_committed_sampler_on_the_lgg_test_patients(shared_data, cli, tmp_path):
    assert LGG_SAMPLER.stat().st_size < 8e6 and "CC BY-NC-SA" in read_notes(LGG_SAMPLER)["licence"]
    options = ("--sampler", LGG_SAMPLER, "-o", tmp_path, "--rates", 2000, 1000, "--quality-slices", 1)
    assert cli("eval-sampling", shared_data / "diagnosis" / "labels.csv", *options).status == 0
    auc = {
        (row["sampler"], row["acceleration"]): float(row["disease_auc"])
        for row in read_csv(tmp_path / "summary.csv")
    }
    assert auc["full", "1"] >= 0.93
    assert min(auc["disk", "1000"], auc["learned", "2000"]) >= 0.90
