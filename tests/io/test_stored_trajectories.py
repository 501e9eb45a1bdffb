"""Non-Cartesian ISMRMRD and twix scans, on a stored trajectory or on `--trajectory`."""

import pickle

import numpy as np
import pytest

from kweave.io import read
from tests.io.raw_files import (
    NOISE,
    OBLIQUE,
    header,
    sampled,
    twix_measurement,
    twix_protocol,
    write_ismrmrd,
    write_twix,
)
from tests.io.support import assert_refused, brightest_point

N, FIELD = 16, 240
ANGLES = np.pi * np.arange(24) / 24
SPOKES = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)[:, None] * (np.arange(2 * N) - N)[:, None] / 2
MARKER = np.zeros((2, N, N))
MARKER[:, N // 2 + 3, N // 2 - 5] = 1, 0.5
POSITION = np.array([10.0, -20, 30])
PLACED = {"position": POSITION, **dict(zip(("read_dir", "phase_dir", "slice_dir"), OBLIQUE, strict=True))}
WHERE = POSITION + FIELD / N * (3 * OBLIQUE[1] - 5 * OBLIQUE[0])


def radial_header(depth=1):
    return header((2 * N, N, depth), (N, N, depth), fov=(FIELD, FIELD, 4 * depth)).replace(
        "cartesian", "radial"
    )


def spokes(traj=lambda points: points, gain=1, which=range(24), **fields):
    return [
        {"data": gain * sampled(MARKER, SPOKES[n]), "line": n, **PLACED, **fields}
        | ({"traj": traj(SPOKES[n])} if traj else {})
        for n in which
    ]


@pytest.fixture
def made(tmp_path):
    return lambda readouts, xml=None: write_ismrmrd(tmp_path / "raw.h5", readouts, xml or radial_header())


@pytest.mark.parametrize(
    "traj",
    [
        *(lambda k, by=by: k * by for by in (1, 2, 1 / N, 2 * np.pi / N, 1000 / FIELD, 2000 * np.pi / FIELD)),
        lambda k: np.c_[k / N, np.linalg.norm(k, axis=1)],
        lambda k: np.c_[k, 0 * k],
    ],
    ids=["fov", "encoded fov", "pixel", "radians", "metre", "radians a metre", "weights", "four columns"],
)
def test_a_marker_is_in_its_place_in_any_units(made, traj):
    noise = {"data": np.ones((2, 50)), "flags": NOISE}
    scan = pickle.loads(pickle.dumps(read(made([noise, *spokes(traj)]))))
    assert scan.readouts == (24, 2 * N) and scan.image_size == (N, N) and scan.noise.shape == (2, 50)
    np.testing.assert_allclose(scan[0].trajectory, SPOKES[..., ::-1], atol=1e-4)
    np.testing.assert_allclose(brightest_point(scan), WHERE, atol=1e-3)


def test_frames_and_slices_keep_their_own_spokes(made):
    readouts = [
        row
        for frame, which in enumerate((range(0, 24, 2), range(1, 20, 2)))
        for number, depth in enumerate((0, 2, 1))
        for row in spokes(
            gain=1 + depth, which=which, phase=frame, slice=number, position=POSITION + 5 * depth * OBLIQUE[2]
        )
    ]
    scan = read(made(readouts))
    assert scan.axes == {"frame": 2, "slice": 3} and scan[5].mask.any(1).sum() == 10
    np.testing.assert_allclose(scan[5].trajectory[:10], SPOKES[1:20:2, :, ::-1], atol=1e-4)
    np.testing.assert_allclose(brightest_point(scan), WHERE + 10 * OBLIQUE[2], atol=1e-3)


@pytest.mark.parametrize("told", ["counter", "counter and weights", "kz", "array"])
def test_a_stack_of_stars(made, told):
    readouts = []
    for z in range(6):
        third = {"counter and weights": np.abs(np.arange(2 * N) - N), "kz": np.full(2 * N, (z - 3) / 6)}.get(
            told
        )
        traj = (
            None
            if told == "array"
            else lambda k, third=third: k / N if third is None else np.c_[k / N, third]
        )
        readouts += spokes(traj, np.exp(-2j * np.pi * (z - 3) * 2 / 6), partition=z * (told != "kz"))
    scan = read(made(readouts, radial_header(6)), trajectory=SPOKES[..., ::-1] if told == "array" else None)
    assert scan.axes == {"slice": 6}
    np.testing.assert_allclose(brightest_point(scan), WHERE + 8 * OBLIQUE[2], atol=1e-3)


def test_given_spokes_follow_the_line_counter_and_share_averages(made):
    path = made(spokes(None, 0.5, range(23, -1, -1)) + spokes(None, 1.5, average=1))
    assert_refused(path, "stores no trajectory.*--trajectory")
    scan = read(path, trajectory=SPOKES[..., ::-1], matrix=(2 * N, 2 * N))
    np.testing.assert_allclose(scan[0].kspace[:, 5], sampled(MARKER, SPOKES[5]), atol=1e-6)
    np.testing.assert_allclose(brightest_point(scan), WHERE, atol=1e-3)


def test_a_twix_radial_scan_takes_a_spec(tmp_path):
    readouts = [{"data": row["data"], "line": row["line"], "position": POSITION} for row in spokes(None)]
    protocol = twix_protocol({"sKSpace.ucTrajectory": "0x2"}, (N, N))
    path = write_twix(tmp_path / "radial.dat", twix_measurement(readouts, protocol))
    scan = read(path, trajectory="radial")
    assert scan.readouts == (24, 2 * N) and scan.image_size == (N, N)
    cartesian = read(
        write_twix(
            tmp_path / "lines.dat",
            twix_measurement(
                [row | {"CenterLin": N // 2} for row in readouts[:N]], twix_protocol(shape=(N, N))
            ),
        ),
        cartesian=True,
    )
    np.testing.assert_allclose(scan.geometry.affine, cartesian.geometry.affine, atol=1e-4)


@pytest.mark.parametrize(
    ("traj", "cause"),
    [
        (lambda k: k * np.nan, "NaN"),
        (lambda k: k * 1e5, "far outside"),
        (lambda k: k[:-3], "does not fit"),
        (lambda k: np.c_[k, k[:, 0] + k[:, 1] ** 3 / 64], "3D trajectory"),
    ],
)
def test_bad_trajectories_are_refused(made, traj, cause):
    assert_refused(made(spokes(traj)), cause)


def test_the_real_spiral(shared_data):
    scan = read(shared_data / "trajectories/spiral_jemris.h5")
    assert scan.readouts == (15, 4940) and scan.matrix == (220, 220) and scan.geometry.spacing == (1, 1, 1)
