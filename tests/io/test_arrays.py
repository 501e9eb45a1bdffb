"""Bare arrays, as people save them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import matlab, savemat

from kweave.errors import KweaveError
from kweave.io import from_array, read
from kweave.io.arrays.stored import whole
from kweave.io.formats import mat5
from kweave.physics.fft import fftc, ifftc, rss
from tests.io.support import assert_refused, assert_shows, plain
from tests.layouts import coil_images, phantom

IMAGES = phantom(3, (48, 40))
COILS = coil_images(IMAGES, 4)
KSPACE = fftc(COILS)
SINGLE = fftc(coil_images(IMAGES, 1))[0, 0]


def saved(folder, array, name="k.npy"):
    with (folder / name).open("wb") as file:
        np.save(file, array)
    return folder / name


def save_v73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = np.ascontiguousarray(array.T, np.complex128).view([("real", "f8"), ("imag", "f8")])
            file[name.replace("__", "/")] = stored
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


@pytest.mark.parametrize(
    ("array", "n_slices"),
    [
        (SINGLE, 1),
        (SINGLE.astype(">c16"), 1),
        (np.asfortranarray(KSPACE), 3),
        (KSPACE[0], 1),
        (KSPACE[0].transpose(1, 2, 0), 1),
        (KSPACE[0].transpose(1, 0, 2), 1),
        (KSPACE[:1], 1),
        (KSPACE.transpose(0, 2, 3, 1)[:, None], 3),
        (KSPACE.transpose(2, 3, 1, 0), 3),
        (KSPACE.transpose(2, 3, 0, 1), 3),
        (np.stack([SINGLE.real, SINGLE.imag], -1), 1),
        (np.stack([SINGLE.real, SINGLE.imag]), 1),
        (np.stack([KSPACE[0].real, KSPACE[0].imag], -1), 1),
        (np.stack([KSPACE.real, KSPACE.imag], -1), 3),
        (COILS, 3),
        (COILS[0], 1),
        (IMAGES, 3),
        (IMAGES[:2], 2),
        (IMAGES.transpose(1, 2, 0), 3),
    ],
)
def test_arrays_open_with_no_options(tmp_path, array, n_slices):
    assert_shows(saved(tmp_path, array, "mon résumé 1.NPY"), IMAGES[:n_slices])


@given(st.permutations(["echo", "slice", "coil", "y", "x"]))
def test_axes_can_come_in_any_order(order):
    kspace = np.stack([KSPACE, 2 * KSPACE])
    stored = kspace.transpose([["echo", "slice", "coil", "y", "x"].index(name) for name in order])
    scan = from_array(stored, ", ".join(order))
    assert scan.axes == {"echo": 2, "slice": 3}
    assert np.array_equal(scan[4].kspace, kspace[1, 1])


def test_slices_are_never_taken_for_coils(tmp_path):
    stack = fftc(coil_images(phantom(5), 1))[:, 0]
    path = saved(tmp_path, stack)
    assert_refused(path, r"\(5, 48, 40\).*--axes coil,y,x or slice,y,x")
    assert_shows(path, phantom(5), axes="slice,y,x")
    assert_refused(saved(tmp_path, KSPACE.swapaxes(0, 1)), "cannot be known")


@pytest.mark.parametrize("axes", ["coil,y", "y,y,x", "coil,row,x", "slice,coil,y,x,echo", "z,slice,y,x"])
def test_wrong_axes_are_explained(tmp_path, axes):
    assert_refused(saved(tmp_path, KSPACE), "--axes", axes=axes)


def test_undersampled_corner_kspace_keeps_its_mask():
    mask = (np.arange(40) % 3 == 0) | (abs(np.arange(40) - 20) < 5)
    stored = np.fft.fft2(COILS[0]) * np.fft.ifftshift(mask)
    assert np.array_equal(from_array(stored)[0].mask, np.tile(mask, (48, 1)))


def test_the_stated_domain_is_obeyed():
    scan = from_array(COILS[0], domain="kspace")
    assert not scan.simulated and "looks like an image" in scan.notes[0]
    assert from_array(KSPACE[0], domain="image").simulated
    split = np.fft.fftshift(np.fft.fft2(COILS[0]), (-2, -1)).astype(np.complex64)
    assert np.array_equal(from_array(split, domain="kspace")[0].kspace, split)


@pytest.mark.parametrize("peak", [1e-38, 1e-25, 1e25, 3e38])
def test_scale_does_not_matter(tmp_path, peak):
    mask = (np.arange(40) % 3 == 0) | (abs(np.arange(40) - 20) < 9)
    stored = (KSPACE[0].astype(complex) * mask * (peak / float(abs(KSPACE[0]).max()))).astype(np.complex64)
    scan = read(saved(tmp_path, stored))
    assert (scan.n_coils, scan.simulated, scan.notes) == (4, False, ())
    assert np.array_equal(scan[0].kspace, stored) and (scan[0].mask == mask).all()


@pytest.mark.parametrize("scale", [1e-37, 1e37])
def test_images_and_3d_kspace_at_any_scale(scale):
    images = phantom(10).astype(float)
    kspace = fftc(images, (0, 1, 2))
    for scan in (from_array(images * scale), from_array(kspace * scale, "z,y,x")):
        np.testing.assert_allclose(ifftc(scan[3].kspace[0].astype(complex)) / scale, images[3], atol=1e-4)
    with pytest.raises(KweaveError, match="overflows float32"):
        from_array(images * 3e38 / images.max())[0]


def test_empty_slices_are_no_obstacle(tmp_path):
    kept = np.array([1, 0, 1])[:, None, None]
    assert_shows(saved(tmp_path, np.fft.fft2(COILS * kept[:, None], norm="ortho")), IMAGES * kept)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.abs(SINGLE), "phase is lost"),
        (np.where(IMAGES[0] > 0.6, np.nan, SINGLE), "NaN"),
        (SINGLE.astype(complex) * 1e200, "NaN or infinite"),
        (np.zeros(9), "not a scan"),
        (np.zeros((0, 8, 8)), "not a scan"),
        (np.array([["a", "b"]] * 2), "not numbers"),
        (np.array({"k": 1}), "pickled"),
        (np.zeros((2, 9000), "u1"), "above the limit"),
    ],
)
def test_what_is_not_a_scan_is_refused(tmp_path, array, cause):
    assert_refused(saved(tmp_path, array), cause)


@pytest.mark.parametrize("depth", [10, 11])
def test_3d_kspace_is_cut_along_z(tmp_path, depth):
    images = phantom(depth)
    kspace = fftc(coil_images(images, 2), (0, 2, 3))
    assert_shows(saved(tmp_path, kspace), images, axes="z,coil,y,x")
    no_shifts = np.fft.fftn(coil_images(images, 2), axes=(0, 2, 3), norm="ortho")
    assert_shows(saved(tmp_path, no_shifts, "plain.npy"), images, axes="z,coil,y,x")
    kspace[1::2] = 0
    assert_refused(saved(tmp_path, kspace, "gaps.npy"), "z axis is undersampled", axes="z,coil,y,x")


@pytest.mark.parametrize("save", [savemat, lambda path, arrays: save_v73(path, **arrays)], ids=["v5", "v7.3"])
@pytest.mark.parametrize("order", [(2, 3, 0, 1), (2, 3, 1, 0), (0, 1, 2, 3)])
def test_matlab_axes_are_as_matlab_indexes_them(tmp_path, save, order):
    save(tmp_path / "k.mat", {"raw": KSPACE.transpose(order)})
    assert_shows(tmp_path / "k.mat", IMAGES)


@pytest.mark.parametrize(
    "contents",
    [
        {"ans": "text", "TE": [1.0, 2.0], "mask": np.ones((48, 40)), "data": SINGLE},
        {"scan": {"name": "x", "inner": {"samples": SINGLE}}},
        {"cells": np.array(["x", SINGLE], object)},
        {"sens": COILS[0], "y": SINGLE, "truth": IMAGES[1]},
        {"img": COILS[1, 0], "kspace": SINGLE},
        {"re": SINGLE.real, "im": SINGLE.imag},
        {"kspace_real": SINGLE.real, "kspace_imag": SINGLE.imag},
        {"kr": SINGLE.real, "ki": SINGLE.imag},
    ],
)
def test_the_scan_is_found_among_stray_variables(tmp_path, contents):
    savemat(tmp_path / "k.mat", contents, do_compression=True)
    assert_shows(tmp_path / "k.mat", IMAGES[:1])


def test_two_candidates_need_a_key(tmp_path):
    arrays = {"one": SINGLE, "two": 2 * SINGLE, "a": SINGLE.real, "b": SINGLE.imag}
    np.savez_compressed(tmp_path / "k.npz", **arrays)
    savemat(tmp_path / "k.mat", {"s": arrays})
    save_v73(tmp_path / "new.mat", s__one=SINGLE, s__two=2 * SINGLE)
    for name in ("k.npz", "k.mat", "new.mat"):
        assert_refused(tmp_path / name, r"one \(48, 40\).*two \(48, 40\).*--key")
        assert_refused(tmp_path / name, "no one array named 'three'", key="three")
        assert_shows(tmp_path / name, 2 * IMAGES[:1], key="two")
    assert_shows(tmp_path / "k.mat", IMAGES[:1], key="s.a,s.b")


def test_an_npz_with_text_and_a_mask(tmp_path):
    np.savez(tmp_path / "k.npz", kspace=KSPACE, mask=np.ones(40), note="text")
    assert_shows(tmp_path / "k.npz", IMAGES)


@pytest.mark.parametrize(
    ("name", "key", "axes", "coils", "matrix", "simulated"),
    [
        ("raw/brain_16coil.mat", None, {"slice": 1}, 16, (96, 96), False),
        ("raw/brain_t1_8coil.cfl", None, {"slice": 1}, 8, (230, 180), False),
        ("raw/brain_t1_sag_1coil.mat", None, {"slice": 1}, 1, (256, 256), False),
        ("raw/brain_t2_1coil.mat", "kacc", {"slice": 1}, 1, (256, 256), False),
        ("raw/knee_sag_1coil.mat", None, {"slice": 1}, 1, (256, 256), False),
        ("raw/cardiac_sax_complex.mat", None, {"echo": 3, "slice": 1}, 1, (256, 192), True),
        ("raw/siat_t2/val/siat09.h5", None, {"slice": 7}, 1, (256, 256), False),
        ("formats/numpy/brain_8coil_poisson.npy", None, {"slice": 1}, 8, (230, 180), False),
    ],
)
def test_real_arrays(shared_data, name, key, axes, coils, matrix, simulated):
    scan = read(shared_data / name, key=key)
    assert (scan.axes, scan.n_coils, scan.matrix, scan.simulated) == (axes, coils, matrix, simulated)
    assert scan.notes == ()
    assert scan[0].mask.all() != (key == "kacc" or "poisson" in name)


@pytest.mark.parametrize("name", ["brain_16coil.mat", "knee_sag_1coil.mat", "cardiac_cor_complex.mat"])
def test_real_scans_in_other_conventions(shared_data, name):
    images = ifftc(read(shared_data / "raw" / name)[0].kspace)
    for stored in (
        images,
        fftc(images),
        np.fft.fft2(images, norm="ortho"),
        np.fft.ifftshift(fftc(images), (1, 2)),
    ):
        assert_shows(from_array(stored), rss(images)[None])


def test_real_slices_are_not_taken_for_coils(shared_data, tmp_path):
    stack = np.concatenate([plane.kspace for plane in read(shared_data / "raw/siat_t2/val/siat09.h5")])
    assert_refused(saved(tmp_path, stack), "cannot be known")


def test_a_wrong_domain_is_refused():
    with pytest.raises(KweaveError, match="image or kspace"):
        plain(from_array(SINGLE, domain="time"))


@pytest.mark.parametrize("version", ["6.1_SOL2", "6.5.1_GLNX86", "7.4_GLNX86"])
@pytest.mark.parametrize("name", ["3dmatrix", "complex", "struct", "structarr", "cellnest", "sparse"])
def test_files_saved_by_matlab_itself_match_scipy(name, version):
    path = Path(matlab.__file__).parent / f"tests/data/test{name}_{version}.mat"
    if not path.exists():
        pytest.skip("needs SciPy's test files")

    def numeric(value):
        if not isinstance(value, np.ndarray) or value.dtype.kind == "U":
            return []
        if not value.dtype.hasobject:
            return [value]
        entries = [part for entry in value.ravel("F") for part in (entry if value.dtype.names else [entry])]
        return [array for entry in entries for array in numeric(entry)]

    ours = [whole(array) for array in mat5.variables(path).values()]
    for array, expected in zip(ours, numeric(matlab.loadmat(path)[f"test{name}"]), strict=True):
        np.testing.assert_allclose(array, expected, 1e-6)
