import numpy as np
import pytest

from kweave.io import read
from kweave.io.formats import twix
from kweave.physics.fft import fftc, ifftc, resize_centred, rss
from tests.io.raw_files import SHAPE, lines, one_slice, twix_measurement, twix_protocol, write_twix
from tests.io.support import assert_refused, assert_shows
from tests.layouts import coil_images, phantom

IMAGE, KSPACE = one_slice()
JUNK = np.full((3, 48), 1e3 + 1j)


@pytest.fixture
def made(tmp_path):
    def make(readouts, protocol=None, is_ve=True):
        path, measurement = tmp_path / "meas.dat", twix_measurement(readouts, protocol, is_ve)
        write_twix(path, measurement) if is_ve else path.write_bytes(measurement)
        return path

    return make


@pytest.mark.parametrize("is_ve", [True, False])
def test_counters_and_flags(made, is_ve):
    others = [{"data": JUNK, "flags": [flag]} for flag in ("NOISEADJSCAN", "PHASCOR", "RTFEEDBACK")]
    others += [{"data": JUNK, "flags": ["SYNCDATA"]}] * is_ve
    echoes = (
        lines(0.5 * KSPACE)
        + lines(1.5 * KSPACE, Ave=1)
        + lines(2 * KSPACE[..., ::-1], Eco=1, flags=["REFLECT"])
    )
    scan = read(made(others + echoes, is_ve=is_ve))
    assert_shows(scan, np.stack([IMAGE, 2 * IMAGE]))
    assert np.array_equal(scan.noise, JUNK)
    assert scan.header == {"echo_time_ms": [3, 6], "slice_thickness_mm": 4}
    np.testing.assert_allclose(scan.geometry.spacing, (4, 2, 2))


def test_free_counters_are_never_merged(made):
    assert_shows(made(lines(KSPACE) + lines(3 * KSPACE, Idb=1)), np.stack([IMAGE, 3 * IMAGE]))


def test_the_last_measurement_is_taken_with_noise_from_an_earlier_one(tmp_path):
    adjustment = twix_measurement([{"data": JUNK, "flags": ["NOISEADJSCAN"]}, *lines(5 * KSPACE)])
    path = write_twix(tmp_path / "meas.dat", adjustment, twix_measurement(lines(KSPACE)))
    scan = read(path)
    assert_shows(scan, IMAGE)
    assert "2 measurements; read the last" in scan.notes[0]
    assert np.array_equal(scan.noise, JUNK)
    assert_shows(path, 5 * IMAGE, key="1")
    assert_refused(path, "pick --key from 1, 2", key="3")


@pytest.mark.parametrize(("mode", "n_lines"), [("0x2", 14), ("0x4", 10)])
def test_integrated_and_separate_reference_lines(made, mode, n_lines):
    readouts = lines(KSPACE, range(0, 20, 2)) + lines(KSPACE, [7, 9, 11, 13], flags=["PATREFSCAN"])
    plane = read(made(readouts, twix_protocol({"sPat.ucRefScanMode": mode})))[0]
    assert plane.mask[:, 0].sum() == n_lines
    assert (plane.calibration is None) == (mode == "0x2")


def test_3d_with_slice_and_phase_oversampling(made):
    images = phantom(4, (10, 8))
    kspace = fftc(np.pad(coil_images(images, 2), ((2, 2), (0, 0), (2, 2), (1, 1))), (0, 2, 3)).transpose(
        3, 1, 2, 0
    )
    readouts = [row for z in range(10) for row in lines(kspace[z], Par=z, CenterLin=7, CenterPar=5)]
    settings = {"sKSpace.ucDimension": "0x4", "sKSpace.lImagesPerSlab": 8}
    scan = read(made(readouts, twix_protocol(settings, (10, 4), iPEFTLength=14, i3DFTLength=10)))
    assert_shows(scan, images)
    np.testing.assert_allclose(scan.geometry.spacing, (2, 2, 0.5))


SPOKES = np.tile(fftc(coil_images(phantom(1, (64, 64)), 1))[0, :, 32:33], (1, 40, 1))


@pytest.mark.parametrize(
    ("readouts", "protocol", "cause"),
    [
        (lines(KSPACE), twix_protocol({"sKSpace.ucTrajectory": "0x2"}), r"non-Cartesian \(radial\)"),
        (
            lines(KSPACE),
            twix_protocol({"sSliceAcceleration.lMultiBandFactor": 2}),
            "simultaneous multi-slice",
        ),
        (lines(KSPACE), twix_protocol(tScanningSequence="EP"), "EPI"),
        (lines(SPOKES), twix_protocol(iNoOfFourierLines=1), "radial"),
        (lines(KSPACE), twix_protocol(shape=(SHAPE[0], 10**7)), "above the limit"),
    ],
    ids=["radial", "multiband", "epi", "unlabelled radial", "absurd"],
)
def test_refusals(made, readouts, protocol, cause):
    assert_refused(made(readouts, protocol), cause)


def test_epi_from_an_interpreter_is_told_by_its_pace(made):
    protocol = twix_protocol({"tSequenceFileName": '"pulseq_v1_4"'})
    paced = [[row | {"TimeStamp": int(ticks * row["line"])} for row in lines(KSPACE)] for ticks in (0.3, 1.2)]
    assert_refused(made(paced[0], protocol), "EPI")
    assert_shows(made(paced[1], protocol), resize_centred(IMAGE, (20, 48)))


def test_an_end_mark_among_the_readouts_is_damage(made):
    readouts = lines(KSPACE)
    readouts[15]["flags"] = ["ACQEND"]
    assert_refused(made(readouts), "damaged")


FACTORS = """<ParamDouble."dRawDataCorrectionFactorIm"> { <Precision> 16 } } }
{ <MinSize> 0 { { "A" } { 9.1 } { 2.0 } { -0.5 } } {{ "B" }{ 9.2 }{ 8.0 }{ }} { { "C" } { 1e1 } { } { 3 } } }
<ParamLong."Next"> { }"""


@pytest.mark.parametrize("is_ve", [True, False])
def test_raw_data_correction_is_applied_or_refused(made, is_ve):
    quiet = KSPACE / np.array([2 - 0.5j, 8, 3j])[:, None, None]
    readouts = lines(KSPACE, range(8)) + lines(quiet, range(8, 20), flags=["RAWDATACORRECTION"])
    scan = read(made(readouts, twix_protocol(more=FACTORS), is_ve))
    assert_shows(scan, IMAGE)
    assert scan.reading["raw_data_correction"] == "applied"
    assert_refused(made(readouts, is_ve=is_ve), "raw data correction")
    assert_shows(made(lines(KSPACE, flags=["RAWDATACORRECTION"]), is_ve=is_ve), IMAGE)


def test_the_factors_of_a_real_scan_are_found(shared_data):
    with (shared_data / "formats/twix/ve_gre_2coil.dat").open("rb") as stream:
        settings = twix._settings(stream, *twix._measurements(stream)[1][-1])
    np.testing.assert_allclose(settings.gain_factors(2), [2.010299 - 0.193098j, 2.003815 + 0.141164j], 1e-6)
    assert settings.gain_factors(3) is None


def test_a_free_counter_that_counts_lines_or_shots_splits_nothing(made):
    assert_shows(made([row | {"Ida": row["line"], "Idc": row["line"] % 4} for row in lines(KSPACE)]), IMAGE)


def test_unlabelled_pulseq_images_are_refused_unless_overruled(made):
    path = made(lines(np.tile(KSPACE, (1, 5, 1))), twix_protocol(iNoOfFourierLines=1))
    assert_refused(path, "only counts readouts.*--cartesian")
    assert read(path, cartesian=True)[0].mask.shape == (100, 48)


def test_an_adjustment_scan_of_an_interpreter_is_named(made):
    readouts = lines(KSPACE, flags=["NOISEADJSCAN"])
    assert_refused(made(readouts, twix_protocol(iNoOfFourierLines=1)), "no image readouts")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "only counts readouts") for name in ("three_echoes", "centric_two_images")),
        *((name, "EPI") for name in ("epi", "epi_ramp", "epi_ramp_no_blips")),
        ("radial", "radial"),
    ],
)
def test_real_pulseq_scans_are_refused_without_their_sequence(shared_data, tmp_path, name, cause):
    (tmp_path / "scan.dat").symlink_to(shared_data / f"trajectories/pulseq/{name}.dat")
    assert_refused(tmp_path / "scan.dat", f"{cause}.*--trajectory")


@pytest.mark.filterwarnings("ignore")  # twixtools' own.
@pytest.mark.parametrize(("name", "size", "pixel"), [("ve_gre_2coil", 160, 1.25), ("vb_gre_1coil", 256, 1)])
def test_real_scans_match_twixtools(shared_data, name, size, pixel):
    import twixtools

    path = shared_data / f"formats/twix/{name}.dat"
    reference = twixtools.read_twix(str(path), verbose=False, parse_pmu=False)[-1]
    kspace = np.stack([block.data for block in reference["mdb"] if block.is_image_scan()], 1)
    scan = read(path)
    assert_shows(scan, resize_centred(rss(ifftc(kspace)), (size, size))[None])

    placed = reference["geometry"][0]
    lps = np.diag([-1, -1, 1, 1]) @ scan.geometry.affine
    np.testing.assert_allclose(lps @ (size // 2, size // 2, 0, 1), [*placed.offset, 1], atol=1e-3)
    directions = placed.prs_to_pcs() @ placed.rps_to_prs()
    np.testing.assert_allclose(lps[:3, :2], pixel * directions[:, :2], atol=1e-5)
