"""Images, masks and coil maps on their way out and back."""

import json

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Picture
from scipy.io import loadmat, savemat
from scipy.spatial.transform import Rotation

from kweave import io
from kweave.acquisition import Geometry, Image
from kweave.errors import KweaveError
from kweave.physics.fft import fftc, ifftc
from tests.io.support import assert_refused, assert_shows, plain, run
from tests.layouts import coil_images, coil_maps, phantom

IMAGES = phantom(3, (20, 24))
KSPACE = fftc(coil_images(IMAGES, 4))
sides, seeds = st.integers(2, 19), st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("format", [format for format in io.FORMATS if format != "png"])
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 3), sides, sides), st.integers(-12, 12), st.booleans(), seeds
)
def test_images_come_back(tmp_path, format, shape, exponent, is_complex, seed):
    rng = np.random.default_rng(seed)
    data = 10.0**exponent * rng.random(shape)
    if is_complex and format != "dicom":
        data = data * np.exp(6j * rng.random(shape))
    affine = np.eye(4)
    affine[:3, :3] = (
        Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * rng.uniform(0.2, 5, 3) * rng.choice([-1, 1], 3)
    )
    affine[:3, 3] = rng.uniform(-200, 200, 3)
    path = tmp_path / f"image.{format}"
    io.write(Image(data, ("frame", "slice"), Geometry(affine)), path, format)
    scan = io.read(path, axes="frame,slice,y,x" if format == "npy" else None, domain="image")
    found = np.reshape([ifftc(plane.kspace) for plane in scan], shape)
    assert np.abs(found - data).max() <= (1e-4 if format == "dicom" else 1e-5) * np.abs(data).max()
    if format in ("nii", "nii.gz", "dicom"):
        points = np.array([[0, 0, 0, 1], [shape[3], shape[2], shape[1] - 1, 1]]).T
        np.testing.assert_allclose(scan.geometry.affine @ points, affine @ points, atol=1e-3)


@given(st.integers(1, 7), sides, sides, seeds)
def test_a_png_tiles_its_slices(tmp_path, count, height, width, seed):
    data = np.random.default_rng(seed).random((count, height, width))
    io.write(data, tmp_path / "a.PNG")
    with Picture.open(tmp_path / "a.PNG") as picture:
        sheet, white = np.asarray(picture), float(picture.text["white"])
    row, column = divmod(count - 1, sheet.shape[1] // width)
    tile = sheet[row * height :, column * width :][:height, :width]
    np.testing.assert_allclose(tile / 255 * white, np.minimum(data[-1], white), atol=0.003)


def test_other_programs_see_what_they_expect(tmp_path):
    image = Image(IMAGES.astype(float), geometry=Geometry.from_spacing(3, 2, 1), provenance={"model": "cs"})
    for name in ("a.NPY", "a.h5", "a.nii"):
        io.write(image, tmp_path / name)
    assert np.load(tmp_path / "a.NPY").dtype == np.float32
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["reconstruction"], IMAGES)
        assert json.loads(file.attrs["provenance"]) == {"model": "cs"}
    volume = nibabel.load(tmp_path / "a.nii")
    assert np.array_equal(volume.get_fdata()[:, :, 1].T, IMAGES[1])
    assert volume.header.get_zooms() == (1, 2, 3) and volume.header["sform_code"] == 0
    assert volume.header.extensions[0].json() == {"model": "cs"}


@pytest.mark.parametrize("options", [("-x", 32, "-s", 4), ("-3", "-x", 12, "-s", 2)], ids=["2D", "3D"])
def test_bart_agrees_both_ways(tmp_path, options):
    k, coils, theirs = (tmp_path / name for name in ("k", "coils", "theirs"))
    run("bart", "phantom", "-k", *options, k)
    run("bart", "fft", "-u", "-i", 7, k, coils)
    run("bart", "rss", 8, coils, theirs)
    image = plain(k)
    io.write(Image(image.data, header=image.header, provenance={"model": "none"}), tmp_path / "ours.cfl")
    assert float(run("bart", "nrmse", theirs, tmp_path / "ours")) < 1e-5
    assert_shows(tmp_path / "theirs.hdr", image.data)


def test_slices_in_a_spatial_bart_dimension_are_not_transformed(tmp_path):
    KSPACE.transpose(1, 0, 3, 2).astype("<c8").tofile(tmp_path / "k.cfl")
    (tmp_path / "k.hdr").write_text("# Dimensions\r\n20 24 3 4\r\n")
    assert_refused(tmp_path / "k.cfl", "--axes y,x,slice,coil")
    assert_shows(tmp_path / "k.cfl", IMAGES, axes="y,x,slice,coil")
    (tmp_path / "k.hdr").unlink()
    assert_refused(tmp_path / "k.cfl", "k.hdr")


@pytest.mark.parametrize(
    ("image", "name", "format", "cause"),
    [
        (IMAGES, "old.jpg", None, "end the name in"),
        (IMAGES, "old.npy", "h5", r"end the name in \.h5"),
        (IMAGES, "old.npy", "tiff", "no format"),
        (IMAGES, "old.npy", "dicom", "is a file"),
        (IMAGES, "old.npy/new.npy", None, "cannot write"),
        (IMAGES * np.nan, "old.npy", None, "NaN"),
        (IMAGES[0, 0], "old.npy", None, "not an image"),
    ],
)
def test_a_failed_write_leaves_what_was_there(tmp_path, image, name, format, cause):
    (tmp_path / "old.npy").write_bytes(b"old")
    with pytest.raises(KweaveError, match=cause):
        io.write(image, tmp_path / name, format)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.npy": b"old"}


def test_matlab_gets_its_own_axis_order_and_kweave_needs_no_options(tmp_path):
    data = coil_images(IMAGES, 2).swapaxes(0, 1)
    geometry = Geometry(np.diag([1.0, 2, 3, 1]))
    io.write(Image(data, ("echo", "slice"), geometry, provenance={"model": "cs"}), tmp_path / "a.mat")
    stored = loadmat(tmp_path / "a.mat", squeeze_me=True)
    assert np.array_equal(stored["reconstruction"][:, :, 2, 1], data[1, 2].astype(np.complex64))
    assert stored["axis_names"] == "y,x,slice,echo" and stored["spacing_mm"].tolist() == [2, 1, 3]
    assert io.read(tmp_path / "a.mat").axes == {"echo": 2, "slice": 3}
    assert_shows(tmp_path / "a.mat", np.abs(data))


def test_a_long_provenance_fits_every_format(tmp_path):
    provenance = {"notes": ["Ångström\n# Dimensions\0"], "detail_kept": [0.123] * 200_000}
    for format in ("h5", "nii.gz", "png", "cfl", "mat"):
        io.write(Image(IMAGES, provenance=provenance), tmp_path / f"a.{format}")
        if format != "png":
            assert_shows(tmp_path / f"a.{format}", IMAGES)
    with h5py.File(tmp_path / "a.h5") as file, Picture.open(tmp_path / "a.png") as picture:
        texts = [file.attrs["provenance"], picture.text["provenance"]]
    texts.append((tmp_path / "a.hdr").read_text("ascii").partition("kweave ")[2])
    texts.append(loadmat(tmp_path / "a.mat")["provenance"][0])
    texts.append(nibabel.load(tmp_path / "a.nii.gz").header.extensions[0].get_content())
    assert all(json.loads(text) == provenance for text in texts)
    assert float(run("bart", "nrmse", tmp_path / "a", tmp_path / "a")) == 0


def test_the_input_is_never_the_output(tmp_path, monkeypatch):
    io.write(IMAGES, tmp_path / "a.cfl")
    (tmp_path / "link.npy").symlink_to(tmp_path / "a.cfl")
    monkeypatch.chdir(tmp_path)
    images = [plain(name) for name in ("a.cfl", "a.hdr", "a")]
    monkeypatch.chdir(tmp_path.parent)
    for image in images:
        for name in ("a.cfl", "link.npy"):
            with pytest.raises(KweaveError, match="overwrite the input"):
                io.write(image, tmp_path / name)


@pytest.mark.parametrize("suffix", ["npy", "cfl", "png", "csv"])
@given(sides, sides, st.sampled_from(["points", "rows", "columns"]), seeds)
def test_masks_come_back(tmp_path, suffix, height, width, kind, seed):
    shape = {"points": (height, width), "rows": (height, 1), "columns": (1, width)}[kind]
    mask = np.random.default_rng(seed).random(shape) < 0.4
    mask[0, 0] = True
    mask = np.broadcast_to(mask, (height, width))
    io.write_mask(mask, tmp_path / f"m.{suffix}")
    assert np.array_equal(io.read_mask(tmp_path / f"m.{suffix}", (height, width)), mask)


def test_masks_as_people_save_them(tmp_path):
    lines = np.array([1, 0, 0, 1, 1, 0])
    for shape in ((6,), (1, 6), (1, 1, 6)):
        np.save(tmp_path / "m.npy", 255.0 * lines.reshape(shape))
        assert np.array_equal(io.read_mask(tmp_path / "m.npy", (6, 6)), np.tile(lines, (6, 1)))
    savemat(tmp_path / "m.mat", {"mask": lines[:, None], "pdf": np.ones((6, 6))})
    assert np.array_equal(io.read_mask(tmp_path / "m.mat", (6, 6)), np.tile(lines, (6, 1)).T)
    (tmp_path / "m.csv").write_text('"X"\r\n0\r\n3\r\n4\r\n\r\n', "utf-8-sig")
    assert np.array_equal(io.read_mask(tmp_path / "m.csv", (4, 6)), np.tile(lines, (4, 1)))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.ones(20), r"shape \(20,\).*\(20, 24\)"),
        (np.ones((24, 20)), "shape"),
        (np.zeros(24), "empty"),
        (np.linspace(0, 1, 24), "0 and 1"),
        (np.full(24, np.nan), "0 and 1"),
    ],
)
def test_masks_that_do_not_fit(tmp_path, mask, cause):
    np.save(tmp_path / "m.npy", mask)
    with pytest.raises(KweaveError, match=f"m.npy: .*{cause}"):
        io.read_mask(tmp_path / "m.npy", (20, 24))


@pytest.mark.parametrize("suffix", ["npy", "cfl", "h5"])
@pytest.mark.parametrize(("slices", "coils"), [(3, 4), (1, 4), (3, 1), (3, 3)])
def test_maps_come_back_for_every_echo(tmp_path, suffix, slices, coils):
    scan = io.from_array(np.stack([KSPACE[:slices, :coils]] * 2), "echo,slice,coil,y,x")
    maps = np.arange(1, slices + 1)[:, None, None, None] * coil_maps(coils, (20, 24))
    io.write_maps(maps, tmp_path / f"m.{suffix}")
    np.testing.assert_allclose(list(io.read_maps(tmp_path / f"m.{suffix}", scan)), [*maps, *maps], 1e-6)


def test_maps_from_bart_and_for_bart(shared_data, tmp_path):
    source = shared_data / "raw/brain_t1_8coil"
    run("bart", "caldir", 16, source, tmp_path / "one")
    run("bart", "scale", 0.5, tmp_path / "one", tmp_path / "half")
    run("bart", "join", 4, tmp_path / "one", tmp_path / "half", tmp_path / "half", tmp_path / "two")
    scan = io.read(source)
    first, second = io.read_maps(tmp_path / "two.cfl", scan).sets(0)
    np.testing.assert_allclose(second, first / 2)
    io.write_maps(io.read_maps(tmp_path / "two.cfl", scan)[0][None], tmp_path / "ours.cfl", scan)
    assert float(run("bart", "nrmse", tmp_path / "one", tmp_path / "ours")) == 0


@pytest.mark.parametrize(
    ("maps", "cause"),
    [
        (np.ones((3, 5, 20, 24)), "does not fit"),
        (np.ones((4, 20, 24)), "does not fit"),
        (np.ones((3, 4, 24, 20)), "does not fit"),
        (np.zeros((3, 4, 20, 24)), "all zero"),
        (np.full((3, 4, 20, 24), np.nan), "NaN"),
    ],
)
def test_maps_that_do_not_fit(tmp_path, maps, cause):
    np.save(tmp_path / "m.npy", maps)
    with pytest.raises(KweaveError, match=f"m.npy: .*{cause}"):
        io.read_maps(tmp_path / "m.npy", io.from_array(KSPACE))[0]


@pytest.mark.parametrize(
    "text",
    [
        "My mask;\n;\nY;X\n1;2\n;\n3;0\n",
        "y,x\n1.0,2.0\n3.0,0.0\n",
        "y;x\n1,0;2,0\n3,00;0\n",
        "# y x\n1.000000e+00 2.000000e+00\n3.000000e+00  0.000000e+00 \n",
        ",x,y\n0,2,1\n1,0,3\n",
        'note,y,weight,x,\n"late, weak",1,,2,\n,3,0.5,0\n',
        "order\ty\tx\n\t1\t2\n7\t3\t0\n",
    ],
)
def test_a_mask_table_as_programs_save_it(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    assert np.argwhere(io.read_mask(tmp_path / "m.csv", (4, 6))).tolist() == [[1, 2], [3, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n", "needs the heading"),
        ("x\n", "empty"),
        ("y,x\n1,2\n1.5,2\n", "line 3 has '1.5' for y"),
        ("y,x\n1\n", "line 2 has '' for x"),
        ("x\n6\n", "from 0 to 5"),
        ("x\n-1\n", "from 0 to 5"),
        ("x\n0,3\n", "more cells"),
        ("x,x\n0,3\n", "twice"),
        ("frame,x\n0,1\n1,2\n", "several masks"),
        ("y,sampled\n0,1\n1,0\n2,1\n3,0\n", "every index"),
    ],
)
def test_a_mask_table_that_could_be_misread(tmp_path, text, cause):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(KweaveError, match=cause):
        io.read_mask(tmp_path / "m.csv", (4, 6))
