import numpy as np
import pytest

from kweave import make_mask
from tests.scans import image_of, kspace_of


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "scan.npy", kspace_of()[None])
    return tmp_path / "scan.npy"


def test_it_scores_checks_and_writes(cli, scan, tmp_path):
    result = cli("recon", scan, "--mask", "equispaced:4", "-o", tmp_path / "new" / "out.npy")
    assert result.status == 0
    assert all(
        text in result.out for text in ("true acceleration 4.00x", "PSNR", "raw k-space", "Self-check")
    )
    assert np.load(tmp_path / "new" / "out.npy").shape == (1, 64, 64)


@pytest.mark.parametrize("suffix", ["npy", "cfl", "png", "csv"])
def test_a_mask_file_does_what_its_spec_does(cli, scan, tmp_path, suffix):
    mask = tmp_path / f"mask.{suffix}"
    made = cli("mask", "regular:4", "--shape", 64, 64, "-o", mask)
    assert "True acceleration 3.20x" in made.out
    assert (
        cli("recon", scan, "--mask", mask, "--model", "zero-filled", "-o", tmp_path / "out.npy").status == 0
    )
    expected = image_of(kspace_of() * make_mask("regular:4", (64, 64)))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[0], expected, atol=1e-5)


def test_saved_maps_can_be_given_back(cli, scan, tmp_path):
    np.save(scan, kspace_of(2)[None])  # Only one set is saved, and two coils never get a second.
    common = ("recon", scan, "--mask", "equispaced:2", "--model", "sense")
    assert cli(*common, "--save-maps", tmp_path / "maps.cfl", "-o", tmp_path / "a.npy").status == 0
    assert cli(*common, "--maps", tmp_path / "maps.cfl", "-o", tmp_path / "b.npy").status == 0
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"), atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.npy"], "missing.npy"),
        (["cut.npy"], "cut.npy"),
        (["text.h5"], "text.h5"),
        (["nan.npy"], "NaN"),
        (["undersampled.npy", "--mask", "random:4"], "already undersampled"),
        (["scan.npy", "--mask", "empty.npy"], "empty"),
        (["scan.npy", "--mask", "short.npy"], "shape"),
        (["scan.npy", "--mask", "absent.npy"], "absent.npy"),
        (["scan.npy", "--mask", "spiral:4"], "not a mask"),
        (["scan.npy", "--maps", "short.npy"], "does not fit"),
        (["scan.npy", "--model", "text.h5"], "checkpoint"),
        (["scan.npy", "--save-maps", "scan.npy"], "overwrite"),
        (["scan.npy", "--save-maps", "out.npy"], "share a file"),
        (["scan.npy", "--speed", "9"], "--speed"),
        (["out.npy"], "overwrite"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(refused, scan, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    kspace = np.load(scan)
    (tmp_path / "cut.npy").write_bytes(scan.read_bytes()[:5000])
    (tmp_path / "text.h5").write_text("not a scan")
    arrays = {
        "out": kspace,
        "nan": np.where(np.arange(64) == 9, np.nan, kspace),
        "undersampled": kspace * make_mask("equispaced:2", (64, 64)),
        "empty": np.zeros(64, bool),
        "short": np.ones(60, bool),
    }
    for name, array in arrays.items():
        np.save(name, array)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in refused("recon", *arguments, "-o", "out.npy")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "more").mkdir(parents=True)
    for name in ("a.npy", "c.npy", "more/a.npy"):
        np.save(tmp_path / "in" / name, kspace_of(2, (24, 24))[None])
    return tmp_path / "in"


def test_a_folder_survives_a_bad_file_and_reruns_only_what_changed(cli, folder):
    (folder / "b.npy").write_text("damaged")
    command = ("recon", folder, "-o", folder / "results", "--format", "npy")
    first = cli(*command)
    assert first.status == 2
    assert "b.npy" in first.err
    assert "3 reconstructed, 0 skipped (already done), 1 failed" in first.out
    (folder / "b.npy").unlink()
    assert "0 reconstructed, 3 skipped" in cli(*command).out
    np.save(folder / "a.npy", kspace_of(3, (24, 24))[None])
    (folder / "results" / "more" / "a.npy").unlink()
    assert "2 reconstructed, 1 skipped" in cli(*command).out
    changed = cli(*command, "--complex")
    assert "3 reconstructed" in changed.out
    assert changed.status == 0


def test_processes_share_a_folder_and_like_names_stay_apart(cli, folder, tmp_path, monkeypatch):
    np.savez(folder / "a.npz", kspace=kspace_of(2, (24, 24))[None])
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        assert "2 reconstructed" in cli("recon", folder, "-o", tmp_path / "out").out
    made = [path for path in (tmp_path / "out").rglob("*.nii.gz") if path.parent.name != ".kweave"]
    assert sorted(path.name for path in made) == ["a.nii.gz", "a.npy.nii.gz", "a.npz.nii.gz", "c.nii.gz"]


def test_results_never_replace_the_scans_of_a_folder(refused, folder):
    assert "mixed with the scans" in refused("recon", folder, "-o", folder, "--format", "npy")
