"""The public datasets, in files generated in their layouts, and NIfTI as it comes."""

import gzip

import h5py
import nibabel
import numpy as np
import pytest
from scipy.io import savemat

from kweave.io import read
from kweave.physics.coverage import coverage
from kweave.physics.fft import fftc, ifftc, resize_centred
from tests import layouts
from tests.io.support import assert_refused, assert_shows, plain


@pytest.mark.parametrize("coils", [None, 1, 5])
@pytest.mark.parametrize(
    ("shape", "crop"), [((64, 40), (32, 32)), ((64, 41), (31, 31)), ((63, 40), (32, 27))]
)
def test_fastmri_matches_its_own_target(tmp_path, coils, shape, crop):
    target = layouts.write_fastmri(tmp_path / "f.h5", coils=coils, shape=shape, crop=crop, padding=4)
    scan = read(tmp_path / "f.h5")
    assert_shows(scan, target)
    assert np.array_equal(scan[2].target, target[2])
    assert coverage(scan[0].mask).fully_sampled
    assert scan.geometry.spacing == (3, 1, 1) and not scan.geometry.oriented
    assert scan.phase_axis == "x"


def test_a_fastmri_test_file_is_masked_and_cropped_by_its_header(tmp_path):
    mask = (np.arange(40) % 4 == 0) | (abs(np.arange(40) - 20) < 3)
    layouts.write_fastmri(tmp_path / "f.h5", mask=mask, padding=3)
    scan = read(tmp_path / "f.h5")
    assert scan.crop == (32, 32) and scan[0].target is None
    assert np.array_equal(scan[1].mask[5], mask & (np.arange(40) > 0))


def test_kspace_alone_is_not_cropped(tmp_path):
    layouts.write_fastmri(tmp_path / "f.h5")
    with h5py.File(tmp_path / "f.h5", "a") as file:
        del file["ismrmrd_header"], file["reconstruction_rss"]
    assert read(tmp_path / "f.h5").image_size == (64, 40)


@pytest.mark.parametrize(("name", "shape"), [("mask", (39,)), ("reconstruction_rss", (2, 32, 32))])
def test_fastmri_parts_that_do_not_fit_are_refused(tmp_path, name, shape):
    layouts.write_fastmri(tmp_path / "f.h5")
    with h5py.File(tmp_path / "f.h5", "a") as file:
        file.pop(name, None)
        file[name] = np.ones(shape)
    assert_refused(tmp_path / "f.h5", "does not fit")


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("2022061003_T101.h5", layouts.write_m4raw, {}),
        ("e13991s3_P01536.7.npy", layouts.write_cc359_single, {}),
        ("e14140s3_P52224.7.h5", layouts.write_cc359_multi, {}),
        ("e14140s3_P52224.7.h5", layouts.write_cc359_multi, {"centred": True}),
    ],
)
def test_m4raw_and_cc359(tmp_path, name, write, options):
    assert_shows(tmp_path / name, write(tmp_path / name, **options))


def test_m4raw_slices_are_as_far_apart_as_its_header_says(tmp_path):
    layouts.write_m4raw(tmp_path / "2022061003_T101.h5")
    assert read(tmp_path / "2022061003_T101.h5").geometry.spacing == (6, 1, 1)


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("key", ["kspace_full", "kspace_sub08", "kus", "kspace_single_full"])
def test_cmrxrecon(tmp_path, key, frames):
    images = np.stack([layouts.phantom(seed=frame) for frame in range(frames)])
    coils = 1 if "single" in key else 3
    kspace = np.stack([fftc(layouts.coil_images(frame, coils)) for frame in images])
    savemat(tmp_path / "cine_sax.mat", {key: kspace.transpose(3, 4, 2, 1, 0).squeeze()})
    scan = read(tmp_path / "cine_sax.mat")
    assert (scan.format, scan.phase_axis, scan.reading["key"]) == ("CMRxRecon", "x", key)
    assert_shows(scan, images.squeeze())


def test_skm_tea(tmp_path):
    images = np.stack([layouts.phantom(), 0.5 * layouts.phantom()])
    kspace = np.stack([fftc(layouts.coil_images(echo, 4)) for echo in images])
    with h5py.File(tmp_path / "MTR_001.h5", "w") as file:
        file["kspace"] = kspace.transpose(1, 3, 4, 0, 2)
        file["target"] = images.transpose(1, 2, 3, 0)[..., None].astype(np.complex64)
    scan = read(tmp_path / "MTR_001.h5")
    assert (scan.axes, scan.phase_axis) == ({"echo": 2, "slice": 3}, None)
    assert_shows(scan, images)


@pytest.mark.parametrize("height", [48, 47])
def test_fastmri_prostate(tmp_path, height):
    full = fftc(layouts.coil_images(layouts.phantom(2, (height, 35)), 4))
    taken = (np.arange(35) + np.arange(3)[:, None]) % 2 == 0
    limits = "<kspace_encoding_step_1><maximum>34</maximum></kspace_encoding_step_1>"
    with h5py.File(tmp_path / "t2.h5", "w") as file:
        file["kspace"] = full * taken[:, None, None, None]
        file["calibration_data"] = full[..., 11:23]
        file["reconstruction_rss"] = np.zeros((2, 24, 24))
        file["ismrmrd_header"] = layouts.ismrmrd_xml(
            (height, 35, 1), (24, 24, 1), encoding=f"<encodingLimits>{limits}</encodingLimits>"
        )
    scan = read(tmp_path / "t2.h5")
    assert (scan.axes, scan.grid, scan.crop) == ({"repetition": 3, "slice": 2}, (height, height), (24, 24))
    flipped = fftc(ifftc(full[1])[:, ::-1])
    np.testing.assert_allclose(scan[1].kspace + scan[3].kspace, flipped, atol=1e-5)
    np.testing.assert_allclose(
        scan[5].calibration, resize_centred(flipped[..., 11:23], scan.matrix), atol=1e-5
    )
    assert (scan[3].mask == taken[1]).all()
    with h5py.File(tmp_path / "t2.h5", "a") as file:
        file["coil_sens_maps"] = np.ones((2, 4, 8, 8))
    assert_refused(tmp_path / "t2.h5", "diffusion.*EPI")


def test_acdc_and_prostate158(tmp_path):
    slices = layouts.write_acdc(tmp_path / "patient001")
    assert_shows(tmp_path / "patient001/patient001_frame03.nii.gz", slices[3:])
    assert read(tmp_path / "patient001/patient001_4d.nii.gz").axes == {"frame": 4, "slice": 3}
    assert_shows(tmp_path / "020/t2.nii.gz", layouts.write_prostate158(tmp_path / "020"))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_scaling_units_and_byte_order(tmp_path, kind):
    images = 1000 * layouts.phantom()
    volume = kind(images.T, np.diag([1e-3, 2e-3, 3e-3, 1]), kind.header_class(endianness=">"), dtype="int16")
    volume.header.set_xyzt_units("meter")
    (tmp_path / "A B.NII.GZ").write_bytes(gzip.compress(volume.to_bytes()))
    assert_shows(tmp_path / "A B.NII.GZ", images, 1e-4)
    np.testing.assert_allclose(read(tmp_path / "A B.NII.GZ").geometry.spacing, (3, 2, 1), 1e-6)


def test_a_2d_nifti_is_one_slice(tmp_path):
    image = layouts.write_nifti(tmp_path / "a.nii", layouts.phantom()[0])
    assert_shows(tmp_path / "a.nii", image[None])


def test_five_axes_keep_their_order(tmp_path):
    images = np.arange(1, 7).reshape(2, 3, 1, 1, 1) * layouts.phantom()
    assert_shows(tmp_path / "a.nii", layouts.write_nifti(tmp_path / "a.nii", images))


@pytest.mark.parametrize(("name", "pack"), [("b.nii", bytes), ("b.nii.gz", gzip.compress)])
def test_a_shrunken_axis_is_damage_and_not_a_sheared_image(tmp_path, name, pack):
    layouts.write_nifti(tmp_path / "a.nii", layouts.phantom())
    content = bytearray((tmp_path / "a.nii").read_bytes())
    content[42] -= 1
    (tmp_path / name).write_bytes(pack(content))
    assert_refused(tmp_path / name, "longer than shape")


def test_a_rewritten_file_is_read_afresh(tmp_path):
    for seed in (0, 1):
        assert_shows(
            tmp_path / "a.nii.gz", layouts.write_nifti(tmp_path / "a.nii.gz", layouts.phantom(seed=seed))
        )


@pytest.mark.parametrize("name", ["neck_t2star_3d.nii.gz", "epi_4d.nii.gz"])
def test_real_nifti_matches_nibabel(shared_data, name):
    reference = nibabel.load(shared_data / "formats/nifti" / name)
    image = plain(shared_data / "formats/nifti" / name)
    np.testing.assert_allclose(image.data, np.abs(reference.get_fdata().T), atol=1e-3)
    np.testing.assert_allclose(image.geometry.affine, reference.affine)
