"""Samples and a trajectory, in every layout and unit, become the same scan."""

import json
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from kweave.errors import KweaveError
from kweave.io import from_array, read
from kweave.io.arrays.stored import whole
from kweave.io.formats import arrays_in
from kweave.io.options import Options
from kweave.io.trajectories.given import Trajectory
from kweave.io.trajectories.scans import trajectory_scan
from kweave.physics.fft import fftc
from kweave.physics.trajectories import make_trajectory
from tests.io.off_grid import COILS, SIDE, adjoint, measured
from tests.io.support import assert_refused, run

MATRIX = (SIDE, SIDE)
SPOKES = make_trajectory("radial:golden,spokes=13", MATRIX)
ARMS = make_trajectory("spiral,arms=6", MATRIX)
SAMPLES = measured(SPOKES)


def assert_holds(plane, samples, points):
    assert np.allclose(plane.trajectory, points, atol=1e-3) and plane.mask.all()
    assert np.allclose(plane.kspace, samples, atol=1e-4 * abs(samples).max())


@given(
    st.sampled_from(
        ["radial:golden,spokes=13", "radial,spokes=64", "radial:golden,spokes=4", "spiral,arms=6"]
    ),
    st.permutations(range(3)),
    st.permutations(range(3)),
    st.booleans(),
)
def test_axes_are_matched_in_any_order_even_where_sizes_coincide(spec, order, trajectory_order, is_complex):
    points = make_trajectory(spec, MATRIX)
    stored = points.transpose(trajectory_order)
    if is_complex:
        stored = np.moveaxis(stored, trajectory_order.index(2), -1) @ [1, 1j]
    scan = from_array(measured(points).transpose(order), trajectory=stored)
    assert (scan.matrix, scan.readouts) == (MATRIX, points.shape[:2])
    assert_holds(scan[0], measured(points), points)


@given(
    st.sampled_from(["radial:golden,spokes=13", "radial,spokes=64", "spiral,arms=6"]),
    st.permutations(range(3)),
)
def test_a_spec_finds_the_axes_in_the_samples(spec, order):
    points = make_trajectory(spec, MATRIX)
    scan = from_array(measured(points).transpose(order), trajectory=spec.split(",")[0], matrix=MATRIX)
    assert_holds(scan[0], measured(points), points)


@pytest.mark.parametrize("points", [SPOKES, ARMS])
@pytest.mark.parametrize(("flat_samples", "flat_points"), [(True, True), (True, False), (False, True)])
def test_lists_of_points_are_cut_into_readouts(points, flat_samples, flat_points):
    samples = measured(points)
    scan = from_array(
        samples.reshape(4, -1) if flat_samples else samples,
        trajectory=points.reshape(-1, 2).T if flat_points else points,
    )
    assert_holds(scan[0], samples, points)


@pytest.mark.parametrize("points", [SPOKES, ARMS])
@pytest.mark.parametrize(
    ("units", "edge"), [("cycles/fov", 16), ("cycles/pixel", 0.5), ("radians/pixel", np.pi), ("relative", 1)]
)
def test_units_are_worked_out(points, units, edge):
    scan = from_array(measured(points), trajectory=points * edge / 16, matrix=MATRIX)
    assert scan.reading["trajectory_units"] == units
    assert_holds(scan[0], measured(points), points)


@pytest.mark.parametrize(("units", "scale"), [("cycles/m", 5), ("radians/m", 10 * np.pi), ("cycles/fov", 1)])
def test_a_field_of_view_tells_units_per_metre(units, scale):
    facts = ({"slice": 1}, 4, (13, 64), Options(), Trajectory(SPOKES * scale, "stored"))
    scan = trajectory_scan(lambda _: SAMPLES, *facts, matrix=MATRIX, field_of_view=(200, 200))
    assert scan.reading["trajectory_units"] == units
    assert_holds(scan[0], SAMPLES, SPOKES)


@pytest.mark.parametrize("scale", [0.11, 5, 1000])
def test_doubtful_units_are_asked_for(scale):
    with pytest.raises(KweaveError, match="--trajectory-units"):
        from_array(SAMPLES, trajectory=SPOKES * scale)
    scan = from_array(SAMPLES, trajectory=SPOKES * scale, trajectory_units="relative", matrix=MATRIX)
    assert_holds(scan[0], SAMPLES, SPOKES)


def test_the_matrix_is_the_widest_that_the_spacing_resolves():
    assert from_array(SAMPLES, trajectory=SPOKES / SIDE).matrix == (64, 64)
    assert from_array(SAMPLES, trajectory=(SPOKES / SIDE).round(3)).matrix[0] in (62, 64)
    sparse = make_trajectory(
        "spiral,arms=6,oversampling=0.7", MATRIX
    )  # Its turns lie closer than its samples.
    assert from_array(measured(sparse), trajectory=sparse / SIDE).matrix == MATRIX
    oblong = make_trajectory("radial:golden,spokes=13", (46, 36))
    assert from_array(measured(oblong), trajectory=oblong).matrix == (46, 36)


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        (SPOKES[:-1], {}, "does not fit"),
        (SPOKES[:, :-1], {"axes": "coil,readout,sample"}, "does not fit"),
        (np.where(SPOKES > 15, np.nan, SPOKES), {}, "NaN"),
        (SPOKES * 0, {}, "zero"),
        (SPOKES * 3, {"matrix": MATRIX}, "far outside"),
        (SPOKES * 1e4, {"trajectory_units": "cycles/fov"}, "far outside"),
        (np.dstack([SPOKES, SPOKES[::-1, :, 0]]), {}, "3D"),
        (SPOKES[..., 0], {}, "components"),
        ("radial,spokes=12", {}, "12 readouts"),
        ("spiral", {}, "--matrix"),
        ("golden", {}, "no trajectory file or spec"),
        (SPOKES, {"matrix": (0, 32)}, "--matrix"),
        (SPOKES, {"axes": "coil,y,x"}, "name sample"),
    ],
)
def test_a_bad_trajectory_is_one_line(points, options, cause):
    with pytest.raises(KweaveError, match=cause):
        from_array(SAMPLES, trajectory=points, **options)


def test_a_spec_is_refused_for_cartesian_lines():
    y, x = np.mgrid[-32:32, -32:32]
    with pytest.raises(KweaveError, match="do not cross DC"):
        from_array(fftc(np.hypot(y, x) < 20) + 0j, trajectory="radial")


def test_samples_just_outside_the_grid_are_left_out():
    scan = from_array(SAMPLES, trajectory=SPOKES, matrix=(24, 24))
    assert np.array_equal(scan[0].mask, (abs(SPOKES) <= 12.5).all(-1)) and "outside the grid" in scan.notes[0]
    assert not scan[0].kspace[:, ~scan[0].mask].any()


@pytest.mark.parametrize("n_frames", [2, 3, 4])
def test_frames_have_their_own_spokes(tmp_path, n_frames):
    points = make_trajectory("radial:golden", MATRIX, (13 * n_frames, 64)).reshape(n_frames, 13, 64, 2)
    series = np.stack([*map(measured, points)])
    np.save(tmp_path / "k.npy", series)
    for scan in (
        from_array(series.T, trajectory=points.T),
        pickle.loads(pickle.dumps(read(tmp_path / "k.npy", trajectory=points))),
        from_array(series, "frame,coil,spoke,sample", trajectory="radial:golden", matrix=MATRIX),
    ):
        assert scan.axes == {"frame": n_frames, "slice": 1}
        assert_holds(scan[-1], series[-1], points[-1])
    scan = from_array(
        series, "frame,coil,spoke,sample", trajectory="radial:golden,frames=same", matrix=MATRIX
    )
    assert np.array_equal(scan[-1].trajectory, points[0])


def stack(depth):
    """Slices `(slice, coil, spoke, sample)`, their partitions, and those's `(z, spoke, sample, 3)`."""
    slices = SAMPLES * (1 + 0.1 * np.arange(depth))[:, None, None, None]
    points = [np.dstack([SPOKES, np.full(SPOKES.shape[:2], z - depth // 2)]) for z in range(depth)]
    return slices, fftc(slices, (0,)), np.stack(points)


@pytest.mark.parametrize("depth", [6, 7])
def test_a_stack_of_stars_becomes_slices(depth):
    slices, partitions, points = stack(depth)
    shuffled = np.random.default_rng(0).permutation(depth)
    interleaved = partitions[shuffled].transpose(1, 2, 0, 3).reshape(4, -1, 64)
    for scan in (
        from_array(partitions, trajectory=points),
        from_array(partitions, "z,coil,spoke,sample", trajectory=SPOKES),
        from_array(partitions, "z,coil,spoke,sample", trajectory="radial:golden", matrix=MATRIX),
        from_array(interleaved, trajectory=points[shuffled].swapaxes(0, 1).reshape(-1, 64, 3)),
    ):
        assert scan.axes == {"slice": depth}
        for plane, samples in zip(scan, slices, strict=True):
            assert_holds(plane, samples, SPOKES)


def test_stacks_that_need_more_are_named():
    _, partitions, points = stack(8)
    with pytest.raises(KweaveError, match=r"--axes .*z,coil,readout,sample"):
        from_array(partitions, trajectory=SPOKES)
    with pytest.raises(KweaveError, match="kz axis is undersampled"):
        from_array(partitions[[0, 2, 3, 4, 6]], trajectory=points[[0, 2, 3, 4, 6]])
    assert from_array(partitions[2:], trajectory=points[2:]).axes == {"slice": 8}  # Partial Fourier.
    points[1::2, ..., :2] = SPOKES[..., ::-1]
    with pytest.raises(KweaveError, match="differ from one kz partition"):
        from_array(partitions, trajectory=points)


@pytest.mark.parametrize("shape", [(32, 32), (31, 24)])
@pytest.mark.parametrize("normalised", [False, True])
def test_points_on_a_grid_are_sorted_into_cartesian_kspace(shape, normalised):
    kspace = fftc(COILS[:, : shape[0], : shape[1]])
    lines = np.random.default_rng(0).permutation(shape[0])
    points = np.dstack(np.meshgrid(*(np.arange(n) - n // 2 for n in shape), indexing="ij"))[lines]
    scan = from_array(kspace[:, lines], trajectory=points / shape if normalised else points)
    assert (scan.readouts, scan.matrix, scan[0].trajectory) == (None, shape, None)
    assert np.allclose(scan[0].kspace, kspace, atol=1e-5)


def save(path, **arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        savemat(path, arrays) if path.suffix == ".mat" else np.savez(path, **arrays)


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".h5"])
def test_a_container_opens_by_itself_unless_it_is_ambiguous(tmp_path, suffix):
    path = tmp_path / f"scan{suffix}"
    for inner in ({"k": SPOKES @ [1, 1j]}, {"p": SPOKES}, {"kx": SPOKES[..., 0], "ky": SPOKES[..., 1]}):
        save(path, kspace=SAMPLES, w=abs(SPOKES[..., 0]), **inner)
        assert_holds(read(path)[0], SAMPLES, SPOKES)
    save(path, data=SAMPLES[0], nominal=SPOKES * 0.9, measured=SPOKES)
    assert_refused(path, f"--trajectory {path}:(nominal|measured) or")
    assert_holds(read(path, trajectory=f"{path}:measured")[0], SAMPLES[:1], SPOKES)


def test_smooth_maps_beside_cartesian_kspace_are_no_trajectory(tmp_path):
    y, x = np.mgrid[-16:16, -16:16]
    save(tmp_path / "scan.npz", kspace=fftc(COILS), b1=y + 1j * x, phase=np.exp(0.1j * x))
    assert "trajectory" not in read(tmp_path / "scan.npz").reading


@pytest.mark.parametrize("flags", [("-r", "-G"), ("-r", "-D", "-o", 2)])
def test_barts_files_give_the_picture_of_its_adjoint(tmp_path, flags):
    traj, samples, image = (tmp_path / name for name in ("traj", "samples", "image"))
    run("bart", "traj", *flags, "-x", 32, "-y", 21, traj)
    run("bart", "phantom", "-k", "-s", 2, "-t", traj, samples)
    run("bart", "nufft", "-a", traj, samples, image)
    expected = np.moveaxis(whole(arrays_in(image)["array"])[:, :, 0], -1, 0)
    scan = read(samples, trajectory=traj)
    ours = adjoint(scan[0], scan.matrix)
    assert ours.shape == expected.shape and not np.any(scan.reading["gradient_delays"])
    assert abs(np.vdot(ours, expected)) > 0.999 * np.linalg.norm(ours) * np.linalg.norm(expected)


def test_barts_frames_and_partitions(tmp_path):
    slices, partitions, points = stack(4)
    for name, array in {
        "k": partitions.T[None],
        "t": points.T[:, :, :, None],
    }.items():  # kz along dimension 13
        (tmp_path / f"{name}.hdr").write_text(
            "# Dimensions\n{} {} {} {} 1 1 1 1 1 1 1 1 1 {}\n".format(*array.shape)
        )
        array.T.astype("<c8").tofile(tmp_path / f"{name}.cfl")
    assert_holds(read(tmp_path / "k", trajectory=tmp_path / "t")[1], slices[1], SPOKES)
    run("bart", "traj", "-r", "-G", "-x", 32, "-y", 5, "-t", 5, tmp_path / "t")
    run("bart", "phantom", "-k", "-t", tmp_path / "t", tmp_path / "k")
    scan, expected = (
        read(tmp_path / "k", trajectory=tmp_path / "t"),
        whole(arrays_in(tmp_path / "t")["array"]),
    )
    assert np.array_equal(scan[1].trajectory, expected.real[:2, ..., 1].squeeze().T)


def test_the_commands_describe_protect_and_refuse(tmp_path, cli, refused):
    scan, trajectory = tmp_path / "k.npy", tmp_path / "t.npy"
    np.save(scan, SAMPLES)
    np.save(trajectory, SPOKES / SIDE)
    options = ("--trajectory", trajectory, "--matrix", 32, 32)
    facts = json.loads(cli("info", scan, *options, "--json").out)
    assert (facts["readouts"], facts["samples"], facts["matrix"]) == (13, 64, [32, 32])
    assert "13 of 64 samples" in cli("info", scan, *options).out
    assert "overwrite the input" in refused("recon", scan, *options, "-o", trajectory)
    save(tmp_path / "both.npz", data=SAMPLES, traj=SPOKES)
    assert "not Cartesian" in refused(
        "acquire", tmp_path / "both.npz", "--sampler", "s", "-o", tmp_path / "a"
    )


@pytest.mark.parametrize(
    ("name", "spec", "axes", "side"),
    [
        ("radial_cardiac_12coil", None, "sample,readout,coil", 256),
        ("radial_cardiac_dynamic_3coil", None, "sample,readout,frame,coil", 288),
        ("radial_liver_golden_1coil", "radial:golden", "sample,readout", 384),
        ("spiral_phantom_8coil", None, "sample,readout,coil", 374),
    ],
)
def test_real_arrays_open(shared_data, name, spec, axes, side):
    scan = read(shared_data / "trajectories" / f"{name}.mat", trajectory=spec)
    assert (scan.reading["axes"], scan.matrix) == (axes, (side, side)) and scan[-1].mask.all()
