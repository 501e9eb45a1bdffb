"""EPI from twix and ISMRMRD: reversed lines, ramp sampling and the N/2 ghost."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from kweave.io import read
from kweave.io.readouts.ghost_phase import along_readout, from_image, from_navigators
from kweave.physics.fft import fftc, ifftc, rss
from tests.io.raw_files import (
    CALIBRATION,
    REVERSE,
    header,
    limits,
    sampled,
    twix_measurement,
    twix_protocol,
    write_ismrmrd,
    write_twix,
    written_by,
)
from tests.io.support import assert_refused, assert_shows, plain
from tests.layouts import coil_images, phantom

N = 32
IMAGE = phantom(1, (N, N))
COILS = coil_images(IMAGE, 6)[0]
KSPACE = fftc(COILS)
NAVIGATOR = 1 << 23
EVEN = (np.arange(2 * N) - N + 0.5) / 2
# A lobe of 100, 200 and 100 microseconds, whose ADC runs from 20 to 380 and so spans an area of 296.
TIMES = 20 + (np.arange(2 * N) + 0.5) * 360 / (2 * N) - 200
RAMPED = np.sign(TIMES) * (abs(TIMES) - np.maximum(abs(TIMES) - 100, 0) ** 2 / 200) * N / 296
TIMING = {
    "rampUpTime": 100,
    "flatTopTime": 200,
    "rampDownTime": 100,
    "acqDelayTime": 20,
    "dwellTime": 180 / N,
}
DESCRIPTION = (
    "<trajectoryDescription><identifier>ConventionalEPI</identifier>{}</trajectoryDescription>".format(
        "".join(
            f"<userParameterLong><name>{n}</name><value>{v}</value></userParameterLong>"
            for n, v in TIMING.items()
        )
    )
)


def train(lines, kx=EVEN, navigators=0, flags=0, delay=0.4, phase=0.3, blips=1, off_centre=0, **fields):
    """Echoes that are late by `delay` cycles, and off resonance if they are navigators."""
    readouts = []
    for echo, line in enumerate([N // 2] * navigators + list(lines), -navigators):
        way = 1 - 2 * (echo % 2)
        data = sampled(COILS, np.stack([way * (kx + delay), np.full(len(kx), blips * (line - N // 2))], 1))
        data = data * np.exp(1j * (way * phase + 0.4 * min(echo, 0)))
        # The receiver's steady frequency follows the flat top.
        data = data * np.exp(2j * np.pi * off_centre * way * (TIMES * N / 296 - kx))
        marks = flags | REVERSE * (way < 0) | NAVIGATOR * (echo < 0)
        readouts.append({"data": data, "line": line, "flags": marks, **fields})
    return readouts


def epi_header(more="", encoded=2 * N):
    return header((encoded, N, 1), (N, N, 1), encoding=limits(N // 2, more=more)).replace("cartesian", "epi")


@pytest.fixture
def made(tmp_path):
    return lambda readouts, xml=None, name="epi.h5": write_ismrmrd(
        tmp_path / name, readouts, xml or epi_header()
    )


def assert_near(found, expected, tolerance=0.03):
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-0.7, 0.7), st.floats(-30, 30), st.sampled_from([1, 2]), st.sampled_from([1, 2]))
def test_the_phase_is_found_in_aliased_and_segmented_lines(constant, slope, rate, shots):
    places = np.arange(0, N, rate)
    is_backward = np.arange(len(places)) // shots % 2 == 1
    error = np.exp(1j * np.outer(is_backward, constant + slope * along_readout(N)))
    projections = ifftc(KSPACE, (-1,))
    found = from_image(fftc(projections[:, places] * error, (-1,)), is_backward, places)
    np.testing.assert_allclose(found, (constant, slope, 0), atol=0.1)
    drift = np.exp(0.5j * np.arange(len(places)))[:, None]
    found = from_navigators(fftc(projections[:, [N // 2]] * error * drift, (-1,)), is_backward)
    np.testing.assert_allclose(found, (constant, slope, 0), atol=0.03)


@pytest.mark.parametrize(("navigators", "method"), [(3, "navigators"), (0, "data")])
@pytest.mark.parametrize(
    ("kx", "xml"),
    [(EVEN, None), (RAMPED, epi_header(DESCRIPTION)), (RAMPED, epi_header(DESCRIPTION, N))],
    ids=["even", "ramps", "oversampling not stated"],
)
def test_each_slice_is_corrected_by_its_own_phase(made, navigators, method, kx, xml):
    readouts = train(range(N), kx, navigators) + train(
        range(N), kx, navigators, delay=-0.6, phase=1.1, slice=1
    )
    scan = pickle.loads(pickle.dumps(read(made(readouts, xml))))
    assert scan.reading["ghost_correction"] == [method] and scan.geometry.spacing[1:] == (1, 1)
    assert_near(plain(scan).data, np.r_[IMAGE, IMAGE], 0.05)


@pytest.mark.parametrize("navigators", [3, 0])
@pytest.mark.parametrize("mode", ["separate", "embedded"])
def test_accelerated_partial_fourier_with_acs(made, navigators, mode):
    lines = range(6, N, 2)
    if mode == "separate":
        readouts = train(range(8, 24), RAMPED, navigators, CALIBRATION, delay=0.1) + train(
            lines, RAMPED, navigators
        )
    else:
        lines = sorted({*lines, *range(12, 20)})
        readouts = train(lines, RAMPED, navigators)
        readouts = [row | {"flags": row["flags"] | CALIBRATION * (row["line"] % 2)} for row in readouts]
    more = f"{DESCRIPTION}<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging>"
    plane = read(made(readouts, epi_header(more)))[0]
    assert np.flatnonzero(plane.mask.all(1)).tolist() == list(lines)
    assert_near(plane.kspace, KSPACE * plane.mask, 0.05)
    if mode == "separate":
        assert_near(plane.calibration[:, 8:24], KSPACE[:, 8:24], 0.05)


def test_the_lines_refine_what_navigators_miss(made):
    readouts = train([], navigators=3, delay=0.3, phase=0.2)
    for row in train(range(N)):  # A sloping passband.
        readouts.append(
            row | {"data": fftc(ifftc(row["data"], (-1,)) * np.exp(0.5 * along_readout(2 * N)), (-1,))}
        )
    assert_near(plain(made(readouts + [row | {"repetition": 1} for row in readouts])).data[1], IMAGE, 0.02)


def test_blank_navigators_are_passed_over(made):
    blank = [row | {"data": 0 * row["data"]} for row in train([], navigators=3)]
    assert_near(plain(made(blank + train(range(N)))).data, IMAGE)


def test_each_segment_follows_its_own_navigators(made):
    first, second = (train(range(n, N, 2), RAMPED, 3, phase=1.45 + 0.3 * n, segment=n) for n in (0, 1))
    assert_near(plain(made(first + second, epi_header(DESCRIPTION))).data, IMAGE)


def test_a_gradient_echo_acs_is_not_regridded(made):
    acs = [
        {
            "data": sampled(COILS, np.c_[EVEN - 0.25, np.full(2 * N, y - N // 2)]),
            "line": y,
            "flags": CALIBRATION,
        }
        for y in range(8, 24)
    ]
    plane = read(made(acs + train(range(0, N, 2), RAMPED, 3), epi_header(DESCRIPTION)))[0]
    assert_near(plane.calibration[:, 8:24], KSPACE[:, 8:24])


def test_3d(made):
    readouts = [row for z in range(4) for row in train(range(N), partition=z)]
    image = plain(made(readouts, header((2 * N, N, 4), (N, N, 4), encoding=limits(N // 2, 2)))).data
    assert_near(image[..., 2].T, 2 * IMAGE[0])


def test_a_reference_scan_gives_the_phase(made):
    path, reference = made(train(range(N))), made(train(range(N), blips=0), name="reference.h5")
    scan = read(path, ghost_reference=reference)
    assert scan.reading["ghost_correction"] == ["reference"]
    assert_near(plain(scan).data, IMAGE)
    # Only a reference can tell that the object lies where its ghost might.
    turned = made(train(range(N), blips=0, phase=0.3 + np.pi / 2), name="turned.h5")
    assert_near(plain(path, ghost_reference=turned).data, np.roll(IMAGE, N // 2, 1))
    assert_refused(path, "phase-encoded", ghost_reference=path)
    short = made([row | {"data": row["data"][:2]} for row in train(range(N), blips=0)], name="short.h5")
    assert_refused(path, "differ from its own", ghost_reference=short)


@pytest.mark.parametrize("container", ["twix", "ismrmrd"])
def test_siemens_ramps_off_centre(tmp_path, made, container):
    readouts = train(range(N), RAMPED, 3, off_centre=0.3, delay=0)
    if container == "ismrmrd":
        placed = {"position": (-0.3 * N, 0, 0), "read_dir": (1, 0, 0)}
        xml = epi_header(DESCRIPTION).replace("<encoding>", written_by("SIEMENS") + "<encoding>")
        path = made([row | placed for row in readouts], xml)
    else:
        names = {"REFLECT": REVERSE, "PHASCOR": NAVIGATOR, "RTFEEDBACK": NAVIGATOR}
        readouts = [
            row | {"flags": [name for name in names if row["flags"] & names[name]]} for row in readouts
        ]
        readouts = [row | {"CenterLin": N // 2, "ReadOutOffcentre": -0.3 * 2 * N} for row in readouts]
        times = {
            "RampupTime": 100,
            "FlattopTime": 200,
            "RampdownTime": 100,
            "DelaySamplesTime": 20,
            "Mode": 2,
        }
        timing = {f"alRegrid{name}": value for name, value in times.items()} | {"aflRegridADCDuration": 360}
        protocol = twix_protocol(
            shape=(N, N), tScanningSequence="EP", **{n: f"{v} 0" for n, v in timing.items()}
        )
        path = write_twix(tmp_path / "epi.dat", twix_measurement(readouts, protocol))
    assert read(path).reading["ghost_correction"] == ["navigators"]
    assert_near(plain(path).data, IMAGE)


@pytest.mark.parametrize("kx", [EVEN, RAMPED], ids=["even", "ramps"])
@pytest.mark.parametrize("rate", [1, 2])
def test_a_stored_trajectory_places_lines_that_the_counter_only_counts(made, kx, rate):
    lines = range(N - rate, -1, -rate)
    readouts = [
        {"data": row["data"], "line": n, "traj": np.c_[(-1) ** n * kx, np.full(2 * N, lines[n] - N // 2)] / N}
        for n, row in enumerate(train(lines, kx))
    ]
    scan = read(made(readouts))
    assert scan.image_size == (N, N) and scan[0].mask.any(1).sum() == len(lines)
    assert_near(plain(scan).data[0], rss(ifftc(KSPACE * scan[0].mask.any(1)[:, None])), 0.05)


def test_what_cannot_be_placed_is_refused(made):
    assert_refused(made(train(range(N)) * 3, name="a.h5"), "readout segments")
    assert_refused(made(train([N // 2] * N), name="b.h5"), "--ghost-reference")
    one_way = made([{"data": np.repeat(KSPACE, 2, -1)[:, y], "line": y} for y in range(N)], name="c.h5")
    assert_refused(one_way, "marks no readout as reversed.*--cartesian")
    assert_shows(one_way, plain(one_way, cartesian=True).data, cartesian=True)
    assert_refused(one_way, "not an EPI scan", cartesian=True, ghost_reference=one_way)


def ghost_level(image):
    """The mean where the object's N/2 ghost falls, less that of the other background, over the object's."""
    parts, _ = ndimage.label(ndimage.binary_fill_holes(image > 0.2 * np.percentile(image, 95)))
    body = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    ghost, outside = np.roll(body, len(image) // 2, 0), ~ndimage.binary_dilation(body, iterations=2)
    quiet = outside & ~ndimage.binary_dilation(ghost, iterations=2)
    return (image[ghost & outside].mean() - image[quiet].mean()) / image[body].mean()


@pytest.mark.parametrize(
    ("name", "method", "size"),
    [
        ("formats/twix/ve_epi_2coil.dat", "navigators", 80),
        ("trajectories/epi_koma.mrd", "data", 102),
        ("trajectories/pulseq/epi.dat", "data", 96),
        ("trajectories/pulseq/epi_ramp.dat", "data", 96),
        ("trajectories/pulseq/epi_ramp.dat", "reference", 96),
    ],
)
def test_real_ghosts_are_under_five_percent(shared_data, name, method, size):
    if "pulseq" in name:
        pytest.importorskip("pypulseq")
    reference = shared_data / "trajectories/pulseq/epi_ramp_no_blips.dat" if method == "reference" else None
    scan = read(shared_data / name, ghost_reference=reference)
    assert scan.reading["ghost_correction"] == [method] and scan.image_size == (size, size)
    assert ghost_level(plain(scan).data[0]) < 0.05


def test_the_real_phantom_is_as_wide_as_in_its_gradient_echo(shared_data):
    images = [plain(shared_data / f"formats/twix/ve_{name}_2coil.dat") for name in ("epi", "gre")]
    epi, gre = (
        np.ptp(np.flatnonzero((image.data[0] > 0.5 * np.percentile(image.data, 90)).sum(0) > 2))
        * image.geometry.spacing[2]
        for image in images
    )
    assert abs(epi - gre) < 4
