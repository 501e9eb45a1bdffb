"""ISMRMRD, and through it the step from readouts to k-space that twix shares."""

import re

import h5py
import numpy as np
import pytest

from kweave.io import read
from kweave.io.arrays import stored
from kweave.physics.coverage import coverage
from kweave.physics.fft import fftc, ifftc, resize_centred, rss
from tests.io.raw_files import (
    CALIBRATION,
    CALIBRATION_AND_IMAGE,
    NOISE,
    OBLIQUE,
    REVERSE,
    SHAPE,
    header,
    limits,
    lines,
    one_slice,
    oversampled,
    write_ismrmrd,
)
from tests.io.support import assert_refused, assert_shows, plain, run
from tests.layouts import coil_images, phantom

IMAGE, KSPACE = one_slice()
DIRECTIONS = dict(zip(("read_dir", "phase_dir", "slice_dir"), OBLIQUE, strict=True))


@pytest.fixture
def made(tmp_path):
    return lambda *arguments, **options: write_ismrmrd(tmp_path / "raw.h5", *arguments, **options)


def zero_filled(kspace):
    return resize_centred(rss(ifftc(kspace)), SHAPE)[None]


@pytest.mark.parametrize("storage", [{}, {"chunks": (7,)}, {"chunks": None}, {"compression": "gzip"}])
def test_any_hdf5_storage(made, storage):
    scan = read(made(lines(KSPACE)[::-1], group="scan", **storage))
    assert scan.matrix == SHAPE and scan.noise is None and scan.phase_axis == "y"
    assert_shows(scan, IMAGE)


@pytest.mark.parametrize(("samples", "width"), [(48, 23), (47, 24), (31, 21)])
def test_oversampling_of_any_size_is_removed_exactly(made, samples, width):
    images = coil_images(phantom(1, (20, samples)), 2)[0]
    plane = read(made(lines(fftc(images)), header((samples, 20, 1), (width, 20, 1))))[0]
    np.testing.assert_allclose(ifftc(plane.kspace), resize_centred(images, (20, width)), atol=1e-5)


def test_other_readouts_are_kept_apart(made):
    junk = np.full((3, 48), 1e3 + 1j)
    others = [{"data": junk, "line": 10, "flags": 1 << flag - 1} for flag in (23, 24, 26, 27, 28, 30, 31)]
    body_coil = [{"data": junk[:2], "flags": flags} for flags in (1 << 28, NOISE)]
    scan = read(made([{"data": junk[:, :30], "flags": NOISE}, *body_coil, *lines(KSPACE), *others]))
    assert_shows(scan, IMAGE)
    assert np.array_equal(scan.noise, junk[:, :30])


def test_averages_are_averaged_and_other_counters_are_axes(made):
    counters = list(np.ndindex(2, 2, 2, 3))
    readouts = [
        readout
        for number, (repetition, set_, phase, echo) in enumerate(counters, 1)
        for readout in lines(number * KSPACE, repetition=repetition, set=set_, phase=phase, contrast=echo)
    ]
    readouts += lines(0.5 * KSPACE, range(8, 12), average=1) + lines(1.5 * KSPACE, range(8, 12), average=2)
    scan = read(made(readouts))
    assert scan.axes == {"repetition": 2, "set": 2, "frame": 2, "echo": 3, "slice": 1}
    assert_shows(scan, np.arange(1, 25).reshape(2, 2, 2, 3, 1, 1, 1) * IMAGE)


def test_interleaved_slices_are_put_in_order(made):
    images = phantom(5, SHAPE)
    kspace = oversampled(images)
    readouts = [
        {"data": kspace[place, :, line], "line": line, "slice": counter, "position": 6 * place * OBLIQUE[2]}
        | DIRECTIONS
        for line in range(20)
        for counter, place in enumerate([0, 2, 4, 1, 3])
    ]
    scan = read(made(readouts))
    assert_shows(scan, images)
    np.testing.assert_allclose(scan.geometry.spacing, (6, 1, 1), 1e-5)


def test_slices_that_no_affine_fits_get_no_position(made):
    readouts = [
        readout
        for counter, depth in enumerate([0, 5, 17])
        for readout in lines(KSPACE, slice=counter, position=depth * OBLIQUE[2], **DIRECTIONS)
    ]
    scan = read(made(readouts))
    assert not scan.geometry.oriented and "evenly spaced" in scan.notes[0]


@pytest.mark.parametrize("declared", [(48, 20), (36, 14)], ids=["whole grid", "measured part"])
def test_asymmetric_echo_and_partial_fourier(made, declared):
    readouts = lines(KSPACE[:, 6:, 12:], center_sample=12)
    xml = header(encoding=limits(4)).replace("<x>48</x><y>20</y>", "<x>{}</x><y>{}</y>".format(*declared), 1)
    scan = read(made(readouts, xml))
    expected = KSPACE.copy()
    expected[:, :6] = expected[..., :12] = 0
    assert np.array_equal(scan[0].kspace, expected)
    assert_shows(scan, zero_filled(expected))
    assert coverage(scan[0].mask).fully_sampled


def test_discarded_samples_and_reversed_echoes(made):
    padded = np.pad(KSPACE, ((0, 0), (0, 0), (3, 5)), constant_values=99)
    readouts = lines(padded, discard_pre=3, discard_post=5, center_sample=27)
    scan = read(made(readouts + lines(KSPACE[..., ::-1], contrast=1, flags=REVERSE)))
    assert_shows(scan, np.stack([IMAGE, IMAGE]))


def test_phase_oversampling_goes_and_a_finer_matrix_is_interpolated(made):
    kspace = fftc(resize_centred(coil_images(IMAGE, 3)[0], (30, 48)))
    xml = header((96, 60, 1), (48, 40, 1), fov=(240, 200, 5)).replace(
        "<x>96</x><y>60</y>", "<x>48</x><y>30</y>"
    )
    image = plain(made(lines(kspace), xml))
    assert image.shape == (1, 40, 48) and image.geometry.spacing == (5, 5, 5)
    np.testing.assert_allclose(2 * image.data[:, ::2, ::2], IMAGE, atol=1e-5)


def test_embedded_calibration_lines_are_image_lines(made):
    readouts = lines(KSPACE, [0, 2, 4, 6, 14, 16, 18]) + lines(KSPACE, [7, 9, 11, 13], flags=CALIBRATION)
    plane = read(made(readouts + lines(KSPACE, [8, 10, 12], flags=CALIBRATION | CALIBRATION_AND_IMAGE)))[0]
    assert plane.calibration is None
    assert np.flatnonzero(~plane.mask[:, 0]).tolist() == [1, 3, 5, 15, 17, 19]


@pytest.mark.parametrize("first", [6, 0], ids=["image's counters", "own counters"])
@pytest.mark.parametrize(
    "mode", ["", "<parallelImaging><calibrationMode>Separate</calibrationMode></parallelImaging>"]
)
def test_a_separate_calibration_scan_never_enters_the_image(made, first, mode):
    reference = [{"data": 7 * KSPACE[:, 6 + n], "line": first + n, "flags": CALIBRATION} for n in range(8)]
    readouts = reference + [row for rep in (0, 1) for row in lines(KSPACE, range(0, 20, 2), repetition=rep)]
    expected = fftc(coil_images(IMAGE, 3)[0])
    for plane in read(made(readouts, header(encoding=limits(10, more=mode)))):
        np.testing.assert_allclose(plane.kspace, expected * (np.arange(20) % 2 == 0)[:, None], atol=1e-5)
        np.testing.assert_allclose(plane.calibration[:, 6:14], 7 * expected[:, 6:14], atol=1e-4)
        assert np.count_nonzero(plane.calibration.any((0, 2))) == 8


def test_interleaved_repetitions_share_their_centre_for_maps_only(made):
    scan = read(made([row for rep in range(4) for row in lines(KSPACE, range(rep, 20, 4), repetition=rep)]))
    assert np.flatnonzero(scan[3].mask[:, 0]).tolist() == [3, 7, 11, 15, 19]
    np.testing.assert_allclose(rss(ifftc(scan[3].calibration)), IMAGE[0], atol=1e-5)


@pytest.mark.parametrize("in_memory", [2**27, 0])
def test_3d(made, monkeypatch, in_memory):
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", in_memory)
    monkeypatch.setattr("kweave.io.readouts.assembly.BLOCK_SAMPLES", 1000)
    images = phantom(6, (12, 10))
    volume = np.pad(coil_images(images, 2), ((3, 3), (0, 0), (0, 0), (1, 1)))
    kspace = fftc(volume, (0, 2, 3)).transpose(3, 1, 2, 0)
    readouts = [
        row | {"partition": z, "contrast": echo}
        for echo in (0, 1)
        for z in range(12)
        for row in lines((1 + echo) * kspace[z])
    ]
    scan = read(made(readouts + readouts[70:80], header((12, 12, 12), (6, 12, 10), fov=(6, 24, 30))))
    assert_shows(scan, np.stack([images, 2 * images]))
    assert scan.geometry.spacing == (1, 2, 3) and scan.phase_axis is None


@pytest.mark.parametrize(
    ("edit", "width"),
    [
        (lambda xml: re.sub("<reconSpace>.*</reconSpace>", "", xml), 48),
        (lambda xml: re.sub("<fieldOfView_mm>.*?</fieldOfView_mm>", "", xml), 24),
        (lambda xml: re.sub(r"\d+\.0", "0", xml), 24),
        (lambda xml: xml.replace("cartesian", "Cartesian").replace("encodedSpace", "EncodedSpace"), 24),
        (lambda xml: re.sub(' xmlns="[^"]*"|<trajectory>.*</trajectory>', "", xml), 24),
        (lambda xml: "<ismrmrdHeader/>", 48),
    ],
)
def test_sparse_and_sloppy_headers(made, edit, width):
    readouts = lines(KSPACE, center_sample=0)
    assert_shows(made(readouts, edit(header())), resize_centred(IMAGE, (20, width)))


def test_slabs_are_kept_apart(made):
    images = phantom(6, (12, 10))
    kspace = fftc(coil_images(images, 2), (0, 2, 3)).transpose(3, 1, 2, 0)
    readouts = [row for n in (1, 2) for z in range(10) for row in lines(n * kspace[z], partition=z, slice=n)]
    scan = read(made(readouts, header((6, 12, 10), (6, 12, 10))))
    assert scan.axes == {"slab": 2, "slice": 6} and not scan.geometry.oriented
    assert_shows(scan, np.stack([images, 2 * images]))


def test_the_encoding_with_most_readouts_is_read(made):
    scout, main = (
        re.search("<encoding>.*</encoding>", xml)[0] for xml in (header((8, 4, 1), (8, 4, 1)), header())
    )
    readouts = lines(np.ones((3, 4, 8))) + lines(KSPACE, encoding_space_ref=1)
    scan = read(made(readouts, f"<ismrmrdHeader>{scout}{main}</ismrmrdHeader>"))
    assert_shows(scan, IMAGE)
    assert "several encodings" in scan.notes[0]


def with_trajectory(turn):
    along = np.arange(48) / 48 - 0.5
    return [
        row
        | {"traj": np.stack([along * np.cos(turn * n), along * np.sin(turn * n) + (not turn) * n / 20], 1)}
        for n, row in enumerate(lines(KSPACE))
    ]


def test_a_stored_cartesian_trajectory_is_fine(made):
    assert_shows(made(with_trajectory(0), header().replace("cartesian", "other")), IMAGE)


def traced(kspace, order=range(20), direction=lambda line: 1, counted=False, **fields):
    """Readouts whose stored trajectory alone says which way they run."""
    return [
        {"data": kspace[:, y, :: direction(y)], "line": n if counted else y, **fields}
        | {"traj": np.stack([np.arange(48) - 24, np.full(48, y - 10)], 1)[:: direction(y)]}
        for n, y in enumerate(order)
    ]


def test_a_stored_trajectory_turns_a_bipolar_echo(made):
    readouts = traced(KSPACE) + traced(KSPACE, direction=lambda line: -1, contrast=1)
    assert_shows(made(readouts), np.stack([IMAGE, IMAGE]))


@pytest.mark.parametrize("run", [1, 4])
def test_a_stored_trajectory_turns_the_lines_of_epi(made, run):
    assert_shows(made(traced(KSPACE, direction=lambda line: (-1) ** (line // run))), IMAGE, 0.01)


def test_a_stored_trajectory_outranks_the_line_counter(made):
    assert_shows(made(traced(KSPACE, sorted(range(20), key=lambda y: abs(y - 10)), counted=True)), IMAGE)


MULTIBAND = "<parallelImaging><multiband><multiband_factor>3</multiband_factor></multiband></parallelImaging>"


@pytest.mark.parametrize(
    ("readouts", "xml", "cause"),
    [
        (lines(KSPACE), header().replace("cartesian", "epi"), "EPI"),
        (lines(KSPACE), header().replace("cartesian", "spiral"), r"non-Cartesian \(spiral\)"),
        (lines(KSPACE), header().replace("cartesian", "other"), "non-Cartesian"),
        (lines(np.tile(KSPACE, (1, 3, 1))), None, "only counts readouts"),
        (lines(KSPACE), header(encoding=limits(10, more=MULTIBAND)), "simultaneous multi-slice"),
        (lines(KSPACE, flags=NOISE), None, "no image readouts"),
        (lines(KSPACE, [0] * 8), None, "spectroscopy"),
        (lines(KSPACE, range(4)), header(encoding=limits(10)), "stopped early"),
        (lines(KSPACE) + lines(KSPACE, [0], repetition=1), None, "repetition 1 has 1 readouts"),
        (lines(KSPACE) + lines(KSPACE[:2], slice=1), None, "number of coils"),
        ([*lines(KSPACE), {"data": KSPACE[:, 0], "line": 5000}], None, "span 5,001"),
        (lines(KSPACE, number_of_samples=46), None, "length does not fit"),
        (lines(KSPACE), header((10**9, 10**9, 1)), "above the limit"),
        (lines(KSPACE), header(recon=(60000, 20, 1)), "above the limit"),
        (lines(KSPACE, active_channels=60000), None, "60,000 coils"),
        (lines(KSPACE * np.nan), None, "NaN"),
        (lines(KSPACE), "<ismrmrdHeader", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals(made, readouts, xml, cause):
    assert_refused(made(readouts, xml), cause)


def test_two_datasets_need_a_key(made):
    made(lines(KSPACE), group="first")
    path = made(lines(2 * KSPACE), group="second")
    assert_refused(path, "first, second; pick one with --key")
    assert_shows(path, 2 * IMAGE, key="second")


def generated(folder, *options):
    """A file from the reference generator, and the root-sum-of-squares of the coil images in it."""
    run("ismrmrd_generate_cartesian_shepp_logan", "-m", 64, "-c", 8, "-o", folder / "g.h5", *options)
    with h5py.File(folder / "g.h5") as file:
        truth, maps = (file[f"dataset/{name}"][0].view(np.complex64) for name in ("phantom", "csm"))
    return folder / "g.h5", rss(truth * maps)[None]


@pytest.mark.parametrize("options", [(), ("-C",), ("-k",), ("-C", "-r", 3)])
def test_the_reference_generator_gives_its_phantom(tmp_path, options):
    path, truth = generated(tmp_path, "-n", 0, *options)
    assert_shows(path, np.stack([truth] * 3) if "-r" in options else truth)


def test_we_match_the_reference_reconstruction(tmp_path):
    path, _ = generated(tmp_path)
    run("ismrmrd_recon_cartesian_2d", path)
    with h5py.File(path) as file:
        reference = file["dataset/cpp/data"][0, 0]
    assert_shows(path, reference / np.sqrt(128 * 64))  # Its inverse FFT is not normalised.


@pytest.mark.parametrize("options", [("-a", 2, "-w", 16, "-C"), ("-a", 4, "-w", 24), ("-a", 2)])
def test_the_reference_generator_accelerated(tmp_path, options):
    from kweave import reconstruct

    path, truth = generated(tmp_path, "-n", 0.001, *options)
    image = reconstruct(path, model="cs").data
    assert image.shape == (options[1], 1, 64, 64)
    errors = np.linalg.norm((image - truth).reshape(len(image), -1), axis=1) / np.linalg.norm(truth)
    assert errors.max() < 0.05


def test_the_real_scan_lies_the_right_way_round(shared_data):
    scan = read(shared_data / "formats/ismrmrd/skyra_phantom_grappa3.h5")
    plane = scan[0]
    assert plane.kspace.shape == (14, 144, 192) and scan.noise.shape == (14, 384)
    assert np.abs(plane.kspace).sum((0, 2)).argmax() == 72
    assert coverage(plane.mask).calibration == (49, 192)
    # The header lists the channels of the spine array, under the phantom, and of the body array, on top.
    power = (np.abs(ifftc(plane.kspace)) ** 2).sum(2)
    rows = power @ np.arange(144) / power.sum(1)
    anterior = scan.geometry.affine[1, 1] * rows
    assert anterior[[0, 6, 7, 13]].min() > anterior[[2, 3, 4, 5, 8, 9, 10, 11]].max() + 20
