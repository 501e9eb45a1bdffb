"""DICOM in and out, where our images lie in the patient, and what they say about the patient."""

import gzip
import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image as Picture

from kweave.acquisition import Geometry, Image
from kweave.errors import KweaveError
from kweave.io import FORMATS, find_scans, read, write
from kweave.physics.fft import fftc
from tests.io import raw_files as raw
from tests.io.support import assert_refused, assert_shows, plain, run
from tests.layouts import coil_images, phantom

IMAGES = phantom(3, (20, 24))
PLACED = Geometry(np.array([[0, 0, 3, 10], [-1.5, 0, 0, 20], [0, -2, 0, 30], [0, 0, 0, 1.0]]))
CENTRE = np.array([12.0, -30.0, 45.0])
SECRETS = ("Secret", "778899", "19610203", "1961-02-03")
SUBJECT = (
    "<subjectInformation><patientName>Secret^Name</patientName><patientID>ID-778899</patientID>"
    "<patientBirthdate>1961-02-03</patientBirthdate></subjectInformation>"
)


def series(folder, data=IMAGES, **fields):
    write(Image(data, geometry=PLACED, **fields), folder, "dicom")
    return sorted(folder.iterdir())


def edit(files, **tags):
    for file in files:
        dataset = pydicom.dcmread(file)
        dataset.update(tags)
        dataset.save_as(file)


def brightest_in_nifti(path):
    volume = nibabel.load(path)
    voxel = np.unravel_index(volume.get_fdata().argmax(), volume.shape)
    return [
        np.array([-1, -1, 1]) * (affine @ (*voxel, 1))[:3]
        for affine in (volume.get_sform(), volume.get_qform())
    ]


def brightest_in_dicom(folder):
    dataset = max(map(pydicom.dcmread, folder.iterdir()), key=lambda dataset: dataset.pixel_array.max())
    row, column = np.unravel_index(dataset.pixel_array.argmax(), dataset.pixel_array.shape)
    along_row, along_column = np.reshape(dataset.ImageOrientationPatient, (2, 3)).astype(float)
    between_rows, between_columns = map(float, dataset.PixelSpacing)
    step = column * between_columns * along_row + row * between_rows * along_column
    return np.array(dataset.ImagePositionPatient, float) + step


def marker_scan(path, is_3d, vendor, handedness):
    """An oblique scan of one bright voxel. Returns its place in LPS millimetres."""
    directions = raw.OBLIQUE * [[1], [1], [handedness]]
    named = dict(zip(("read_dir", "phase_dir", "slice_dir"), directions, strict=True))
    volume = np.zeros((5, 20, 24), np.float32)
    volume[3, 6, 17] = 1
    kspace = raw.oversampled(volume)
    sign = -1 if vendor == "SIEMENS" else 1
    if is_3d:
        kspace = fftc(kspace, (0,))
        readouts = [
            row for z in range(5) for row in raw.lines(kspace[z], partition=z, position=CENTRE, **named)
        ]
    else:
        readouts = [
            row
            for counter, z in enumerate([1, 3, 0, 2, 4])
            for row in raw.lines(
                kspace[z], slice=counter, position=CENTRE + sign * 4 * (z - 2) * directions[2], **named
            )
        ]
    depth = 5 if is_3d else 1
    system = (
        f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
    )
    xml = raw.header((48, 20, depth), (24, 20, depth), fov=(48, 60, 20 if is_3d else 3), rest=system)
    raw.write_ismrmrd(path, readouts, xml)
    return CENTRE + sign * np.array([2 * (17 - 12), 3 * (6 - 10), 4 * (3 - 2)]) @ directions


@pytest.mark.parametrize(
    ("is_3d", "vendor", "handedness"), [(False, "", 1), (False, "", -1), (False, "SIEMENS", 1), (True, "", 1)]
)
def test_a_marker_lands_in_the_same_place_everywhere(tmp_path, is_3d, vendor, handedness):
    marker = marker_scan(tmp_path / "raw.h5", is_3d, vendor, handedness)
    image = plain(tmp_path / "raw.h5")
    write(image, tmp_path / "ours.nii.gz")
    write(image, tmp_path / "series", "dicom")
    write(plain(tmp_path / "series"), tmp_path / "again.nii")
    places = [*brightest_in_nifti(tmp_path / "ours.nii.gz"), *brightest_in_nifti(tmp_path / "again.nii")]
    np.testing.assert_allclose([*places, brightest_in_dicom(tmp_path / "series")], [marker] * 5, atol=0.01)

    run("dcm2niix", "-o", tmp_path, "-f", "theirs", tmp_path / "series")
    np.testing.assert_allclose(brightest_in_nifti(tmp_path / "theirs.nii")[0], marker, atol=0.01)
    assert nibabel.load(tmp_path / "theirs.nii").get_fdata().max() == 32767


@pytest.mark.parametrize(
    "image",
    [
        Image(IMAGES * 1e-6),
        Image(IMAGES * 1e6, geometry=PLACED, provenance={"model": "é\\x"}, header={"flip_angle_deg": 15.0}),
        Image(coil_images(IMAGES, 2), ("frame", "slice"), PLACED),
        Image(np.stack([IMAGES] * 2), ("echo", "slice"), PLACED, {"echo_time_ms": [2.0, 4.0]}),
        Image(IMAGES, header={"identity": {"PatientName": "Ångström^Å", "PatientBirthDate": "xxxxxxxx"}}),
    ],
)
def test_dciodvfy_finds_no_errors(tmp_path, image):
    write(image, tmp_path / "series", "dicom")
    files = sorted((tmp_path / "series").iterdir())
    for file in (files[0], files[-1]):
        report = run("dciodvfy", file, check=False)
        assert "MRImage" in report and "Error" not in report, report


def rendered(file, *options):
    run("dcm2pnm", *options, file, picture := file.parent.with_suffix(".pgm"))
    with Picture.open(picture) as shown:
        return np.asarray(shown, float)


@pytest.mark.parametrize("scale", [1e-37, 4e-5, 1, 300, 1e12, 1e38])
def test_dcmtk_shows_magnitude_and_phase_at_any_scale(tmp_path, scale):
    magnitude = np.random.default_rng(0).uniform(0.1, 1, (1, 40, 50))
    magnitude[0, 0, 0] = 3  # One bright pixel does not darken the rest.
    phase = np.broadcast_to(np.linspace(-3, 3, 50), magnitude.shape)
    files = series(tmp_path / "s", scale * magnitude * np.exp(1j * phase))
    for file, values, grey in zip(
        files, (scale * magnitude, phase), (magnitude.clip(0, 1), phase / (2 * np.pi) + 0.5), strict=True
    ):
        np.testing.assert_allclose(rendered(file, "--use-window", 1), 255 * grey[0], atol=2)
        assert np.ptp(rendered(file)) > 100  # with no window at all
        dataset = pydicom.dcmread(file)
        (units,) = dataset.RealWorldValueMappingSequence
        found = dataset.pixel_array * units.RealWorldValueSlope + units.RealWorldValueIntercept
        np.testing.assert_allclose(found, values[0], atol=4e-5 * values.max())


@pytest.mark.parametrize("value", [0, 5, -5])
def test_a_flat_image_has_a_valid_window(tmp_path, value):
    (file,) = series(tmp_path / "s", np.full((1, 8, 8), value))
    assert (rendered(file, "--use-window", 1) == 255 * (value > 0)).all()
    assert_shows(tmp_path / "s", np.full((1, 8, 8), abs(value)))


def test_rescale_slope_is_read_and_a_scanners_own_mapping_is_not(tmp_path):
    files = series(tmp_path / "s")
    mappings = pydicom.dcmread(files[0]).RealWorldValueMappingSequence
    mappings[0].LUTLabel = "Philips"
    edit(files, RealWorldValueMappingSequence=mappings, RescaleSlope="2", RescaleIntercept="0")
    assert_shows(tmp_path / "s", IMAGES / IMAGES.max() * 2 * 32767, 1e-4)


def test_a_long_provenance_is_abridged_and_whole_in_the_first_file(tmp_path):
    provenance = {"model": "cs", "notes": ["é\\"], "detail_kept": [0.123] * 5000}
    files = series(tmp_path / "s", provenance=provenance)
    first, second, _ = map(pydicom.dcmread, files)
    assert json.loads(second.ImageComments) == {"model": "cs", "notes": ["é\\"], "abridged": ["detail_kept"]}
    assert json.loads(first[0x00711001].value) == provenance and 0x00711001 not in second
    assert "Error" not in run("dciodvfy", files[0], check=False)


def test_recon_writes_a_series_and_names_the_patient_only_on_request(identified, tmp_path, cli):
    for flags, name in (((), ""), (("--keep-identity",), "Secret^Name")):
        result = cli(
            "recon", identified, "-o", tmp_path / "out", "--format", "dicom", "--model", "cs", *flags
        )
        assert result.status == 0 and not leaks((result.out + result.err).encode())
        assert pydicom.dcmread(tmp_path / "out/kweave-000001.dcm").PatientName == name


def test_series_are_derived_for_research_and_have_new_uids(tmp_path):
    one, other = ([*map(pydicom.dcmread, series(tmp_path / name))] for name in "ab")
    assert one[0].ImageType[0] == "DERIVED" and "RESEARCH" in one[0].SeriesDescription
    assert len({dataset.SOPInstanceUID for dataset in one + other}) == 6
    assert len({dataset.SeriesInstanceUID for dataset in one + other}) == 2


@pytest.mark.parametrize("header", [{"echo_time_ms": [2.0, 4.0]}, {}])
def test_echoes_and_frames_come_back(tmp_path, header):
    data = np.arange(1, 7).reshape(3, 2, 1, 1, 1) * IMAGES
    series(tmp_path / "s", data, axes=("frame", "echo", "slice"), header=header)
    assert_shows(tmp_path / "s", data, 1e-4)


def test_a_complex_image_is_two_series(tmp_path):
    data = coil_images(IMAGES, 1)[:, 0]
    series(tmp_path / "s", data)
    assert_refused(tmp_path / "s", r"9001 \(3 magnitude.*9002 \(3 phase")
    assert_shows(tmp_path / "s", IMAGES, 1e-4, key="9001")
    np.testing.assert_allclose(plain(tmp_path / "s", key="9002"), np.abs(np.angle(data)), atol=1e-4)


def test_a_nominal_position_is_not_passed_on_as_real(tmp_path):
    write(IMAGES, tmp_path / "s", "dicom")
    assert_shows(tmp_path / "s", IMAGES, 1e-4)
    assert not read(tmp_path / "s").geometry.oriented


def test_a_new_series_replaces_ours_and_nothing_else(tmp_path):
    series(tmp_path / "s")
    (tmp_path / "s/notes.txt").write_text("mine")
    assert [file.name for file in series(tmp_path / "s", IMAGES[:1])] == ["kweave-000001.dcm", "notes.txt"]


def test_a_series_never_goes_into_the_input_folder(tmp_path):
    files = series(tmp_path / "s")
    for source in (tmp_path / "s", files[0]):
        with pytest.raises(KweaveError, match="overwrite the input"):
            write(plain(source), tmp_path / "s", "dicom")


def test_a_folder_as_it_really_is(tmp_path):
    """Names in no order and with no suffix, a copy of one file, and strays."""
    folder = tmp_path / "export/DICOM"
    for file, name in zip(series(folder), ("IM10", "IM2", "IM1"), strict=True):
        file.rename(folder / name)
    shutil.copy(folder / "IM2", folder / "IM2 (1)")
    (folder / "._IM1.dcm").write_bytes(b"resource fork")
    (folder / "README.txt").write_text("hello")
    assert_shows(folder, IMAGES, 1e-4)
    assert_shows(folder.parent, IMAGES, 1e-4)
    assert find_scans(tmp_path) == [folder]


def test_series_are_never_mixed(tmp_path):
    series(tmp_path / "a")
    for file in series(tmp_path / "b", 2 * IMAGES):
        file.rename(tmp_path / "a" / f"b{file.name}")
    assert_refused(tmp_path / "a", r"2 DICOM series: 9001\.1 .*9001\.2 .*--key")
    edit((tmp_path / "a").glob("b*"), SeriesNumber=4)
    assert_shows(tmp_path / "a", 2 * IMAGES, 1e-4, key="4")


def test_compressed_pixels(tmp_path):
    for file in series(tmp_path / "s"):
        dataset = pydicom.dcmread(file)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(file)
    assert_shows(tmp_path / "s", IMAGES, 1e-4)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
    dataset.save_as(file)
    assert_refused(tmp_path / "s", "packed as MPEG2")


def test_a_missing_slice_costs_the_position(tmp_path):
    series(tmp_path / "s", phantom(5))[1].unlink()
    scan = read(tmp_path / "s")
    assert not scan.geometry.oriented and "evenly spaced" in scan.notes[0]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        ({"Rows": 10}, "damaged"),
        ({"Rows": 60000}, "above the limit"),
        ({"NumberOfFrames": 10**9}, "above the limit"),
    ],
)
def test_refusals(tmp_path, tags, cause):
    edit(series(tmp_path / "s"), **tags)
    assert_refused(tmp_path / "s", cause)


@pytest.mark.parametrize("name", ["prostate_t2_cor", "enhanced_siemens_xa10.dcm"])
def test_real_dicom_matches_dcm2niix(shared_data, tmp_path, name):
    source = shared_data / "formats/dicom" / name
    (tmp_path / "in").mkdir()
    for file in source.iterdir() if source.is_dir() else [source]:
        shutil.copy(file, tmp_path / "in")
    run("dcm2niix", "-o", tmp_path, "-f", "theirs", tmp_path / "in")
    write(plain(source), tmp_path / "ours.nii")
    ours, theirs = (
        nibabel.as_closest_canonical(nibabel.load(tmp_path / f"{n}.nii")) for n in ("ours", "theirs")
    )
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-2)
    np.testing.assert_allclose(ours.get_fdata(), theirs.get_fdata(), atol=1e-2)


def test_multi_frame_files_in_one_folder_are_scans_of_their_own(shared_data):
    names = [path.name for path in find_scans(shared_data / "formats/dicom")]
    assert names == ["enhanced_siemens_xa10.dcm", "enhanced_small.dcm", "prostate_t2_cor"]


def test_real_frames_with_no_geometry(shared_data):
    path = shared_data / "formats/dicom/enhanced_small.dcm"
    assert_shows(path, pydicom.dcmread(path).pixel_array)


@pytest.fixture(params=["ismrmrd", "twix", "dicom"])
def identified(request, tmp_path):
    readouts = raw.lines(raw.one_slice()[1])
    if request.param == "ismrmrd":
        return raw.write_ismrmrd(tmp_path / "raw.h5", readouts, raw.header(rest=SUBJECT))
    if request.param == "twix":
        return raw.write_twix(tmp_path / "raw.dat", raw.twix_measurement(readouts))
    edit(
        series(tmp_path / "in"), PatientName="Secret^Name", PatientID="ID-778899", PatientBirthDate="19610203"
    )
    return tmp_path / "in"


def leaks(content):
    return [secret for secret in SECRETS if secret.encode() in content]


@pytest.mark.parametrize("keep", [False, True])
def test_identity_reaches_dicom_on_request_and_nothing_else(identified, tmp_path, cli, keep):
    image = replace(plain(identified, keep_identity=keep), provenance={"model": "none"})
    for format in FORMATS:
        write(image, tmp_path / "out" / f"image.{format}", format)
    for file in (path for path in (tmp_path / "out").rglob("*") if path.is_file()):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert leaks(content) == (list(SECRETS[:3]) if keep and file.suffix == ".dcm" else [])
    printed = cli("info", identified, "--json")
    assert printed.status == 0 and not leaks((printed.out + printed.err + repr(read(identified))).encode())
