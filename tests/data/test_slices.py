import itertools
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave import KweaveError, make_mask
from kweave.data import slices as slices_module
from kweave.data.batches import Draw, load, training_draws
from kweave.data.protocols import finish
from kweave.data.slices import SliceSet
from kweave.data.subjects import split_by_subject, subjects
from kweave.data.volumes import Selection, open_volumes
from kweave.physics.fft import ifftc, resize_centred, rss
from kweave.physics.simulation import Simulation
from tests import layouts
from tests.io import raw_files


def rescaled(image):
    return (image - image.min()) / np.ptp(image)


def assert_paper(plane, image):
    np.testing.assert_allclose(plane.target, rescaled(image), atol=1e-5)
    np.testing.assert_allclose(ifftc(plane.kspace)[0], plane.target, atol=1e-5)


@pytest.mark.parametrize(("coils", "trim", "kept"), [(None, None, range(2, 22)), (2, 5, range(5, 19))])
def test_fastmri_under_paper_is_the_middle_of_the_fat_suppressed_rss(tmp_path, coils, trim, kept):
    images = layouts.write_fastmri(tmp_path / "a.h5", 24, coils)
    layouts.write_fastmri(tmp_path / "b.h5", acquisition="CORPD_FBK")
    (volume,) = open_volumes(tmp_path, Selection("paper", "fastmri", trim=trim))
    assert volume.indices == tuple(kept)
    assert_paper(volume.plane(7), resize_centred(images[7], (320, 320)))


def test_fastmri_under_raw_keeps_its_samples_and_its_target(tmp_path):
    images = layouts.write_fastmri(tmp_path / "a.h5", padding=4, acquisition="CORPD_FBK")
    (volume,) = open_volumes(tmp_path, Selection(dataset="fastmri"))
    plane = volume.plane(1)
    assert (volume.protocol, plane.kspace.shape) == ("raw", (4, 64, 40))
    np.testing.assert_allclose(plane.target, images[1], rtol=1e-6)
    np.testing.assert_allclose(finish(rss(ifftc(plane.kspace)), (32, 32)), plane.target, atol=1e-9)


def test_acdc_is_its_two_frames_cropped(tmp_path):
    images = layouts.write_acdc(tmp_path / "patient001", 2, (140, 100))
    first, second = open_volumes(tmp_path, Selection(dataset="acdc"))
    assert first.name == "patient001/patient001_frame01.nii.gz"
    assert_paper(second.plane(1), resize_centred(images[3], (128, 128)))


def test_prostate158_is_its_t2_resized(tmp_path):
    images = layouts.write_prostate158(tmp_path / "020", 2, (448, 448))
    (volume,) = open_volumes(tmp_path, Selection(dataset="prostate158"))
    assert_paper(volume.plane(0), images[0].reshape(224, 2, 224, 2).mean((1, 3)))


def test_cc359_drops_30_slices_at_each_end(tmp_path):
    images = layouts.write_cc359_single(tmp_path / "a.npy", 62)
    (volume,) = open_volumes(tmp_path, Selection("paper", "cc359", size=32))
    assert volume.indices == (30, 31)
    assert_paper(volume.plane(31), images[31])


def test_m4raw_under_paper_keeps_four_coils_and_divides_by_its_own_peak(tmp_path):
    images = layouts.write_m4raw(tmp_path / "2022061003_T101.h5")
    layouts.write_m4raw(tmp_path / "2022061003_T201.h5")
    (volume,) = open_volumes(tmp_path, Selection("paper", "m4raw"))
    plane = volume.plane(0)
    np.testing.assert_allclose(plane.target, rescaled(images[0]), atol=1e-5)
    for kspace in (plane.kspace, torch.tensor(plane.kspace)):
        image = finish(rss(ifftc(kspace)), (32, 32), volume.own_peak)
        np.testing.assert_allclose(np.asarray(image.tolist()), images[0] / images[0].max(), atol=1e-5)


def test_a_constant_slice_becomes_zeros(tmp_path):
    layouts.write_nifti(tmp_path / "a.nii", np.full((2, 16, 16), 7, np.float32))
    assert not open_volumes(tmp_path)[0].plane(0).target.any()


@pytest.mark.parametrize(
    "groups",
    [
        ["ms01_t1 ms01_flair", "ms03_t1"],
        ["t1_ms01 t2_ms01", "t1_ms02"],
        ["scan_001", "scan_002"],
        ["2022061003_T101 2022061003_T102", "2022061004_T101"],
        ["T1/sub-1 T2/sub-1", "T1/sub-2"],
        ["all/anna/series01 all/anna/series02", "all/ben/series01"],
        ["scd-hf-i-01", "scd-hyp-01"],
        ["anna", "ben"],
    ],
)
def test_subjects_are_found_in_names(tmp_path, groups):
    for name in " ".join(groups).split():
        layouts.write_nifti(tmp_path / f"{name}.nii", layouts.phantom(1, (8, 8)))
    parts = split_by_subject(open_volumes(tmp_path), 0.5)
    found = {frozenset(volume.name.removesuffix(".nii") for volume in part) for part in parts}
    assert found == {frozenset(group.split()) for group in groups}


def test_a_files_patient_id_outranks_its_name_and_a_pattern_outranks_both(tmp_path):
    for name in ("file1_a", "file2_b"):
        layouts.write_fastmri(tmp_path / f"{name}.h5")
        with h5py.File(tmp_path / f"{name}.h5", "r+") as file:
            file.attrs["patient_id"] = "same"
    header = raw_files.header(rest="<subjectInformation><patientID>same</patientID></subjectInformation>")
    raw_files.write_ismrmrd(tmp_path / "meas3_c.h5", raw_files.lines(raw_files.one_slice()[1]), header)
    volumes = open_volumes(tmp_path)
    with pytest.raises(KweaveError, match="one subject"):
        split_by_subject(volumes, 0.5)
    assert subjects(volumes, r"_(\w)") == ["a", "b", "c"]
    for pattern in ("(", "x"):
        with pytest.raises(KweaveError, match=r"data\.subject"):
            subjects(volumes, pattern)


@given(st.integers(1, 12), st.integers(1, 7), st.integers(0, 9), st.integers(0, 5))
def test_each_epoch_has_every_sample_once_from_any_start(n_samples, batch_size, seed, start):
    steps = list(itertools.islice(training_draws(n_samples, batch_size, seed), 2 * n_samples + start))
    for epoch in range(2):
        drawn = [draw.index for draws in steps for draw in draws if draw.epoch == epoch]
        assert sorted(drawn) == list(range(n_samples))
    assert next(training_draws(n_samples, batch_size, seed, start)) == steps[start]


@pytest.fixture
def knees(tmp_path):
    for seed, width in enumerate((96, 96, 90)):
        layouts.write_fastmri(tmp_path / f"{seed}.h5", 4, None, (64, width), seed=seed)
    return SliceSet(open_volumes(tmp_path), ["random:4"])


def test_masks_follow_the_sample_and_the_epoch_alone(knees):
    def mask(*draw):
        return knees[Draw(*draw)]["mask"].tobytes()

    assert mask(0, 0, 0, 1) == mask(0, 0, 9, 1)
    assert len({mask(0, 0, 0, 1), mask(1, 0, 0, 1), mask(0, 1, 0, 1), mask(0, 0, 0, 2), mask(0)}) == 5


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_mixed_shapes_are_grouped_alike_with_and_without_workers(knees):
    request = [[Draw(index) for index in (0, 9, 5)]]
    (here,), (there,) = (list(load(knees, request, workers)) for workers in (0, 1))
    assert [batch["kspace"].shape for batch in here] == [(2, 1, 64, 96), (1, 1, 64, 90)]
    for ours, theirs in zip(here, there, strict=True):
        assert ours.pop("name") == theirs.pop("name")
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_memory_is_flat_over_ten_epochs_and_no_file_stays_open(knees):
    batches, used = load(knees, training_draws(len(knees), len(knees), 0)), []
    tracemalloc.start()
    for _ in range(10):
        next(batches)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] - used[1] < 64 * 96 * 8  # One slice, of the 96 read.
    assert not h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)


def test_one_slice_does_not_read_the_volume(tmp_path):
    layouts.write_fastmri(tmp_path / "a.h5", 100, None, (64, 64))
    slices = SliceSet(open_volumes(tmp_path), ["equispaced:4"])
    slices[Draw(0)]
    tracemalloc.start()
    slices[Draw(50)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path(tmp_path / "a.h5").stat().st_size / 5


@pytest.mark.parametrize("protocol", ["paper", "raw"])
def test_compressed_volumes_are_kept_within_a_bound(tmp_path, monkeypatch, protocol):
    for seed in range(2):
        layouts.write_nifti(tmp_path / f"{seed}.nii.gz", layouts.phantom(3, (32, 32), seed))
    volumes = open_volumes(tmp_path, Selection(protocol))
    monkeypatch.setattr(slices_module, "CACHE_BYTES", 0)
    expected = SliceSet(volumes, ["radial:4"])[Draw(2)]
    monkeypatch.setattr(slices_module, "CACHE_BYTES", 3 * 32 * 32 * (4 if protocol == "paper" else 13))
    slices = SliceSet(volumes, ["radial:4"])
    for index in (0, 3):
        slices[Draw(index)]
    for volume in volumes:
        volume.path.unlink()
    np.testing.assert_equal(slices[Draw(2)], expected)
    with pytest.raises(KweaveError):
        slices[Draw(4)]


def test_an_undersampled_slice_hides_some_of_what_it_measured(tmp_path):
    measured = make_mask("equispaced:2,centre=0.2", (64, 40))
    layouts.write_fastmri(tmp_path / "a.h5", mask=measured[0])
    sample = SliceSet(open_volumes(tmp_path), ["equispaced:4"])[Draw(0)]
    assert "target" not in sample
    assert sample["hidden"].any()
    assert np.array_equal(sample["mask"][0] ^ sample["hidden"][0], measured)


def test_simulated_samples_of_one_step_stack(tmp_path):
    layouts.write_nifti(tmp_path / "a.nii", layouts.phantom(4))
    slices = SliceSet(open_volumes(tmp_path), ["random:4", "radial:4"], Simulation(pixels=2304))
    steps = list(itertools.islice(load(slices, training_draws(4, 3, 0)), 4))
    assert [len(batches) for batches in steps] == [1] * 4
    assert len({batches[0]["kspace"].shape for batches in steps}) > 1


def test_turning_gives_all_eight_poses_with_their_own_kspace(tmp_path):
    layouts.write_nifti(tmp_path / "a.nii", np.random.default_rng(0).random((1, 16, 16), np.float32))
    slices = SliceSet(open_volumes(tmp_path, Selection("paper")), ["radial:2"], turn=True)
    samples = [slices[Draw(0, seed=0, epoch=epoch)] for epoch in range(60)]
    assert len({sample["target"].tobytes() for sample in samples}) == 8
    for sample in samples:
        np.testing.assert_allclose(ifftc(sample["kspace"])[0], sample["target"], atol=1e-5)
