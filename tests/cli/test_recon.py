import json

import h5py
import numpy as np
import pytest

from kweave import make_mask, reconstruct
from kweave.metrics import psnr
from tests.io import raw_files
from tests.scans import folded_kspace, image_of, kspace_of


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


@pytest.mark.parametrize("suffix", ["npy", "cfl", "h5"])
@pytest.mark.parametrize("kspace", [kspace_of(2), folded_kspace()], ids=["one set", "folded"])
def test_saved_maps_give_the_same_image(cli, scan, tmp_path, kspace, suffix):
    np.save(scan, np.stack([kspace, kspace[:, ::-1]]))
    maps, common = tmp_path / f"maps.{suffix}", ("recon", scan, "--mask", "equispaced:2", "--model", "sense")
    assert cli(*common, "--save-maps", maps, "-o", tmp_path / "a.npy").status == 0
    assert cli(*common, "--maps", maps, "-o", tmp_path / "b.npy").status == 0
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy"), atol=1e-3)


@pytest.mark.parametrize("n_coils", [1, 4])
def test_saved_maps_leave_the_phase_in_the_image(cli, scan, tmp_path, n_coils):
    np.save(scan, np.stack([kspace_of(n_coils), kspace_of(n_coils) * np.exp(1j)]))
    maps, common = tmp_path / "maps.npy", ("recon", scan, "--axes", "echo,coil,y,x", "--complex")
    assert cli(*common, "--save-maps", maps, "-o", tmp_path / "a.npy").status == 0
    assert cli(*common, "--maps", maps, "-o", tmp_path / "b.npy").status == 0
    plain, (first, second) = np.load(tmp_path / "a.npy")[0], np.load(tmp_path / "b.npy")
    assert np.angle(np.vdot(first, second)) == pytest.approx(1, abs=0.01)
    assert np.linalg.norm(first - plain) < 0.05 * np.linalg.norm(plain)


@pytest.mark.parametrize("model", ["default", "sense", "cs", "grappa"])
def test_a_calibration_file_serves_a_scan_with_no_acs(cli, refused, scan, tmp_path, model):
    kspace, acs = kspace_of(8), tmp_path / "acs.npy"
    np.save(scan, kspace[None] * make_mask("regular:2,centre=0", (64, 64)))
    np.save(acs, 1e-6j * kspace[None, :, 16:48, 20:44])
    common = ("recon", scan, "--model", model)
    assert "--calibration" in refused(*common, "-o", tmp_path / "out.npy")
    assert "overwrite" in refused(*common, "--calibration", acs, "-o", acs)
    assert cli(*common, "--calibration", acs, "-o", tmp_path / "out.npy").status == 0
    assert psnr(image_of(kspace), np.load(tmp_path / "out.npy")[0]) > 38


@pytest.mark.parametrize("model", ["sense", "cs", "grappa"])
def test_a_weight_acts_and_is_recorded(cli, scan, tmp_path, model):
    scores = []
    for weight in (0.001, 10):
        options = ("--mask", "regular:2,centre=0.3", "--model", model, "--weight", weight)
        assert cli("recon", scan, *options, "-o", tmp_path / "out.h5").status == 0
        with h5py.File(tmp_path / "out.h5") as file:
            facts = json.loads(file.attrs["provenance"])
        assert (facts["model"], facts["weight"]) == (model, weight)
        scores.append(facts["scores"]["psnr"])
    assert scores[0] > scores[1] + 6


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


@pytest.mark.parametrize("slices", ["1", "2,0", "1,0,2"])
def test_maps_saved_for_some_slices_serve_those_slices(cli, scan, tmp_path, slices):
    kspace = kspace_of(4, (32, 32)) * make_mask("regular:2,centre=0.4", (32, 32))
    np.save(scan, np.stack([np.roll(kspace, step, 0) for step in range(3)]))
    common = ("recon", scan, "--model", "sense", "--slices", slices)
    assert cli(*common, "--save-maps", tmp_path / "maps.npy", "-o", tmp_path / "first.npy").status == 0
    assert cli(*common, "--maps", tmp_path / "maps.npy", "-o", tmp_path / "again.npy").status == 0
    assert psnr(np.load(tmp_path / "first.npy"), np.load(tmp_path / "again.npy")) > 60


@pytest.mark.parametrize("width", [20, 24])
def test_a_vector_masks_the_phase_encode_lines_of_a_scanner_file(tmp_path, width):
    header = raw_files.header((width, 20, 1), (width, 20, 1))
    path = raw_files.write_ismrmrd(tmp_path / "scan.h5", raw_files.lines(kspace_of(2, (20, width))), header)
    np.save(tmp_path / "mask.npy", lines := np.arange(20) % 2 == 0)
    rows = reconstruct(path, lines[:, None], "zero-filled").data
    for mask in (lines, tmp_path / "mask.npy"):
        assert np.array_equal(reconstruct(path, mask, "zero-filled").data, rows)
