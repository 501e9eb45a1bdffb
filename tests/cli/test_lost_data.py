"""No output replaces an input, and nothing in a folder is left out silently."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import kweave
from kweave import io
from kweave.errors import KweaveError
from kweave.io.finding import survey
from tests.scans import image_of, kspace_of

KSPACE = kspace_of(2, (24, 24))[None]
QUICK = ("--model", "zero-filled")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scans(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.save(name, KSPACE)


def series(folder):
    io.write(image_of(KSPACE[0]), folder, "dicom")


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_kept(before):
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("option", ["-o", "--save-maps"])
@pytest.mark.parametrize("name", ["scan.npy", "mask.npy", "maps.npy", "weights.npy", "net.npy"])
@pytest.mark.parametrize(
    "spelling", ["d/{}", "new/../d/{}", "up/../{}", "a/b/../../up/../{}", "soft.npy", "hard.npy"]
)
def test_no_spelling_reaches_any_input(refused, option, name, spelling):
    scans("d/scan.npy", "d/mask.npy", "d/maps.npy", "d/weights.npy", "d/net.npy")
    Path("d/deep").mkdir()
    Path("up").symlink_to("d/deep")
    Path("net.py").symlink_to("d/net.npy")
    Path("soft.npy").symlink_to(f"d/{name}")
    os.link(f"d/{name}", "hard.npy")
    before = contents()
    inputs = ("--mask", "d/mask.npy", "--maps", "d/maps.npy", "--model", "d/weights.npy")
    outputs = ("-o", "out.npy", option, spelling.format(name))
    assert "overwrite" in refused("recon", "d/scan.npy", *inputs, "--model-class", "net.py:Net", *outputs)
    assert contents() == before and not Path("new").exists()


@pytest.mark.parametrize(("source", "output"), [("k", "k.cfl"), ("k.hdr", "x/../k.cfl"), ("k.cfl", "k.Cfl")])
def test_both_files_of_a_bart_pair_count(refused, source, output):
    io.write(image_of(KSPACE[0]), "k.cfl")
    before = contents()
    assert "overwrite" in refused("recon", source, "--domain", "image", "-o", output)
    assert contents() == before


def test_names_of_models_and_masks_are_not_files(cli):
    scans("scan.npy")
    for output in ["zero-filled.cfl", "regular.cfl"] * 2:
        assert cli("recon", "scan.npy", *QUICK, "--mask", "regular:2", "-o", output).status == 0


def test_python_keeps_the_mask_too():
    scans("scan.npy")
    np.save("mask.npy", np.arange(24) > 5)
    image = kweave.reconstruct("scan.npy", "mask.npy", "zero-filled")
    for name in ("scan.npy", "new/../mask.npy"):
        with pytest.raises(KweaveError, match="overwrite"):
            kweave.write(image, name)


@pytest.mark.parametrize("name", ["summary.csv", "metrics.csv"])
def test_eval_keeps_its_mask(refused, name):
    scans("scan.npy")
    io.write_mask(kweave.make_mask("regular:2", (24, 24)), f"e/{name}")
    before = contents()
    command = ("eval", "scan.npy", "--models", "zero-filled", "--mask", f"e/{name}")
    assert "overwrite" in refused(*command, "-o", "new/../e")
    assert contents() == before


@pytest.mark.parametrize("name", ["masks.npy", "steps.npy"])
def test_acquire_keeps_its_scan(refused, name):
    scans(f"a/{name}")
    assert "overwrite" in refused("acquire", f"a/{name}", "--sampler", "run", "-o", "a/new/..")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_scans_in_the_output_folder_are_kept_and_named(cli, is_damaged):
    scans("study/s.npy", "study/t.npy", "study/day2/s.npy", "study/day2/other.npy")
    if is_damaged:
        Path("study/day2/s.npy").write_text("cut short")
    before = contents()
    for tally in ("1 reconstructed, 0 skipped", "0 reconstructed, 1 skipped"):
        result = cli("recon", "study", *QUICK, "-o", "study/day2", "--format", "npy")
        assert result.status == 2 and tally in result.out and "3 failed" in result.out
        assert "day2/other.npy: it lies in the output folder" in result.err
        assert_kept(before)


def test_an_output_folder_above_the_scans(cli):
    scans("study/raw/s.npy", "study/raw/raw/s.npy", "study/raw/raw/t.npy")
    before = contents("study/raw")
    result = cli("recon", "study/raw", *QUICK, "-o", "study", "--format", "npy")
    assert "1 reconstructed" in result.out and "2 failed" in result.out
    assert contents("study/raw") == before


def test_a_result_never_replaces_what_a_link_brought_in(cli):
    scans("scans/a.npy", "out/a.npy")
    Path("scans/b.npy").symlink_to("../out/a.npy")
    before = contents()
    result = cli("recon", "scans", *QUICK, "-o", "out", "--format", "npy")
    assert "overwrite" in result.err and Path("out/b.npy").exists()
    assert_kept(before)


def test_a_series_in_the_output_folder_is_kept(cli):
    scans("study/s.npy")
    series("study/out/s")
    before = contents()
    assert cli("recon", "study", *QUICK, "-o", "study/out", "--format", "dicom").status == 2
    assert contents() == before


@pytest.mark.parametrize("output", ["new/../s", "link", "s/inner/.."])
def test_no_spelling_reaches_an_input_series(refused, output):
    series("s")
    Path("link").symlink_to("s")
    Path("s/kweave-000001.dcm").rename("s/IM1")
    assert "overwrite" in refused("recon", "s", "--format", "dicom", "-o", output)


@pytest.mark.parametrize("format", io.FORMATS)
def test_results_inside_the_folder_are_not_scans(cli, format):
    scans("scans/a.npy", "scans/deep/b.npy")
    assert cli("recon", "scans", *QUICK, "-o", "scans/out", "--format", format).status == 0
    shutil.copytree("scans", "copy", copy_function=shutil.copy)
    for folder, tally in (("scans", "0 reconstructed, 2 skipped"), ("copy", "2 reconstructed, 0 skipped")):
        result = cli("recon", folder, *QUICK, "-o", f"{folder}/out", "--format", format)
        assert result.status == 0 and tally in result.out and "left out" not in result.out


def test_a_scan_that_took_the_name_of_a_result_is_a_scan(cli):
    scans("scans/a.npy")
    command = ("recon", "scans", *QUICK, "-o", "scans/out", "--format", "npy")
    cli(*command)
    scans("scans/out/a.npy")
    assert cli(*command).status == 2 and np.load("scans/out/a.npy").shape == KSPACE.shape


def test_results_of_the_first_release_are_known(cli):
    scans("scans/a.npy", "scans/out/a.npy")
    Path("scans/out/.kweave").mkdir()
    Path("scans/out/.kweave/a.npy").write_text("0" * 64)
    assert cli("recon", "scans", *QUICK, "-o", "scans/out", "--format", "npy").status == 0


@pytest.mark.parametrize("output", [("s/out.nii",), ("s/out", "--format", "dicom")])
def test_a_result_inside_its_own_series_can_be_made_again(cli, output):
    series("s")
    for _ in range(2):
        result = cli("recon", "s", *QUICK, "-o", *output)
        assert result.status == 0 and "reconstructed," not in result.out


def test_no_two_scans_share_a_result(cli):
    scans("in/a.npy", "in/a.npy.npy")
    np.savez("in/a.npz", kspace=KSPACE)
    series("in")
    series("in/series")
    assert "5 reconstructed" in cli("recon", "in", *QUICK, "-o", "out").out
    assert len(list(Path("out").glob("*.nii.gz"))) == 5


def test_links_are_followed_once_and_everything_else_is_named(cli):
    scans("scans/own/a.npy", "store/b.npy", "scans/.old/c.npy", "beside.npy")
    links = {
        "sub02": "../store",
        "again": "own",
        "up": "..",
        "own/loop": "..",
        "gone": "../lost",
        "self": "self",
    }
    for link, target in links.items():
        Path(f"scans/{link}").symlink_to(target)
    Path("scans/raw.xyz").write_text("?")
    Path("scans/alone.hdr").write_text("# Dimensions\n4 4\n")
    result = cli("recon", "scans", *QUICK, "-o", "out")
    assert sorted(map(str, Path("out").glob("*/*.nii.gz"))) == ["out/own/a.nii.gz", "out/sub02/b.nii.gz"]
    assert all(name in result.out for name in ("again", "up", "loop", ".old", "raw.xyz"))
    assert all(name in result.err for name in ("gone", "self", "alone.hdr"))
    assert result.status == 2 and "2 reconstructed, 0 skipped (already done), 3 failed" in result.out


def test_scans_that_need_a_converter_are_errors(cli):
    scans("in/a.npy")
    Path("in/7").mkdir()
    for name in ("P00512.7", "head.lab", "7/fid", "7/acqp", "7/method"):
        Path("in", name).write_text("?")
    Path("in/stream.bin").write_text("yardl")
    result = cli("recon", "in", *QUICK, "-o", "out")
    assert all(name in result.err for name in ("GE P-file", "Philips", "Bruker", "stream.bin"))
    assert result.status == 2 and "1 reconstructed, 0 skipped (already done), 4 failed" in result.out


def test_eval_follows_links_and_names_the_rest(cli):
    scans("in/a.npy", "store/b.npy")
    Path("in/sub02").symlink_to("../store")
    Path("store/c.xyz").write_text("?")
    result = cli("eval", "in", "--models", "zero-filled", "--mask", "regular:2", "-o", "e")
    assert "2 volume(s)" in result.out and "Not taken as scans: sub02/c.xyz." in result.out


def test_an_unreadable_folder_is_an_error(cli, monkeypatch):
    scans("scans/a.npy", "scans/locked/b.npy")
    iterdir = Path.iterdir

    def denying(path):  # Permissions do not bind root, who often runs the tests.
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", denying)
    result = cli("recon", "scans", *QUICK, "-o", "out")
    assert result.status == 2 and "locked: cannot read" in result.err and "1 reconstructed" in result.out
    with pytest.raises(KweaveError, match="locked"):
        io.find_scans("scans")


def test_a_slice_behind_a_broken_link_fails_its_series(cli, refused):
    series("in/s")
    Path("in/s/IM2.dcm").symlink_to("nowhere")
    assert "IM2.dcm" in refused("recon", "in/s", "-o", "a.npy")
    assert "0 reconstructed" in cli("recon", "in", "-o", "out").out
    assert survey("in").scans == [Path("in/s")]
