"""Radial and spiral scans, from samples to the picture."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kweave
from kweave.acquisition import Slice
from kweave.io import from_array
from kweave.measurement import acceleration_of
from kweave.metrics import psnr
from kweave.models.base import Reconstructor
from kweave.models.registry import build_model
from kweave.operators import NonCartesian, Sense
from kweave.operators.normal import Toeplitz
from kweave.physics.fft import ifftc, rss
from kweave.physics.trajectories import make_trajectory
from kweave.problem import UNFOLDING
from tests.io.off_grid import measured
from tests.scans import coil_maps, head, image_of, kspace_of

SHAPE, SPOKES = (40, 40), "radial:golden,spokes=16"


@pytest.fixture(scope="module")
def default():
    return kweave.load_model("default")


def scan_of(spec, kspace):
    """Samples by the direct sum, read as a user's would be."""
    points = make_trajectory(spec, kspace.shape[1:])
    samples = measured(points, ifftc(kspace))
    return from_array(samples, trajectory=points, matrix=kspace.shape[1:], trajectory_units="cycles/fov")


def saved(folder, spec, kspace):
    """The arguments of `recon` for such samples in a file."""
    points = make_trajectory(spec, kspace.shape[1:])
    np.save(folder / "scan.npy", measured(points, ifftc(kspace)))
    np.save(folder / "path.npy", points)
    return folder / "scan.npy", "--trajectory", folder / "path.npy", "--matrix", *kspace.shape[1:]


@pytest.mark.parametrize(
    ("spec", "n_coils", "shape"),
    [
        (SPOKES, 4, (35, 46)),
        (SPOKES, 1, (41, 41)),
        ("spiral:2,arms=12", 14, (40, 40)),
        ("spiral:2,arms=12", 1, (44, 37)),
        ("spiral,arms=1", 1, (40, 40)),
    ],
)
def test_every_method_beats_gridding(spec, n_coils, shape, default):
    kspace = kspace_of(n_coils, shape)
    results = [kweave.reconstruct(kspace, spec, model) for model in ("zero-filled", "sense", "cs", default)]
    gridding, sense, *better = (psnr(image_of(kspace), image.data[0]) for image in results)
    assert gridding == pytest.approx(results[0].provenance["zero_filled_scores"]["psnr"], abs=0.01)
    assert sense > gridding + (5 if n_coils > 1 else 0)
    assert min(better) > gridding + 6
    check = results[-1].provenance["self_check"]
    assert check["scores"][0] < 0.5 and check["fallbacks"] == [None]


@settings(max_examples=5)
@given(
    st.sampled_from(["radial:golden,spokes={}", "radial,spokes={}", "spiral:2,arms={}"]),
    st.integers(8, 30),
    st.sampled_from([1, 2, 5]),
    st.tuples(st.integers(32, 44), st.integers(32, 44)),
    st.sampled_from([0, 0.01, 0.08]),
)
def test_no_method_is_worse_than_gridding(default, spec, count, n_coils, shape, noise):
    for model in ("sense", "cs", default):
        made = kweave.reconstruct(kspace_of(n_coils, shape, noise), spec.format(count), model).provenance
        assert made["scores"]["psnr"] > made["zero_filled_scores"]["psnr"] - 0.1


@pytest.mark.parametrize("spec", [SPOKES, "radial,spokes=64"])
def test_the_image_scales_with_the_samples(spec, default):
    scan = scan_of(spec, kspace_of(3, SHAPE))
    plain = kweave.reconstruct(scan, model=default, self_check=False).data
    for scale in (1e-30, 1e33):
        plane = replace(scan[0], kspace=scan[0].kspace * np.float32(scale))
        image = kweave.reconstruct(replace(scan, load=[plane].__getitem__), model=default, self_check=False)
        np.testing.assert_allclose(image.data / scale, plain, atol=0.01)


def test_a_noise_scan_quiets_a_noisy_coil():
    kspace, rng = kspace_of(6, SHAPE, 0), np.random.default_rng(0)
    levels = np.array([0.05, *[0.005] * 5])[:, None]

    def noise(count):
        return (levels * (rng.normal(size=(6, count, 2)) @ [1, 1j])).astype(np.complex64)

    scan = scan_of(SPOKES, kspace)
    samples = scan[0].kspace + noise(scan[0].mask.size).reshape(scan[0].kspace.shape)
    scan = replace(scan, load=[replace(scan[0], kspace=samples)].__getitem__)
    plain, whitened = (kweave.reconstruct(replace(scan, noise=n), model="sense") for n in (None, noise(999)))
    assert whitened.provenance["preparation"]["whitened"]
    assert psnr(image_of(kspace), whitened.data[0]) > psnr(image_of(kspace), plain.data[0]) + 0.5


def test_too_little_centre_is_refused_unless_there_are_maps():
    kspace, spec = kspace_of(6, SHAPE), "spiral:2,arms=1"
    with pytest.raises(kweave.KweaveError, match=r"ACS.*--maps"):
        kweave.reconstruct(kspace, spec, "sense")
    image = kweave.reconstruct(kspace, spec, "sense", maps=coil_maps(6, SHAPE)[None])
    assert image.provenance["scores"]["psnr"] > 22


def test_widening_a_narrow_centre_gives_better_maps(monkeypatch):
    def score():
        image = kweave.reconstruct(kspace_of(6, SHAPE), "spiral:3,arms=14", "sense")
        return image.provenance["scores"]["psnr"]

    widened = score()
    monkeypatch.setattr(NonCartesian, "widened_acs", lambda self, samples, acs: acs)
    assert widened > score() + 0.5


def test_about_as_many_spokes_as_pixels_are_fully_sampled_and_a_lone_one_is_not():
    points = make_trajectory("radial,spokes=250,oversampling=1", (256, 256))
    plane = Slice(np.ones((1, 250, 256), np.complex64), np.ones((250, 256), bool), trajectory=points)
    assert acceleration_of(plane, (256, 256)) == 1
    assert NonCartesian(make_trajectory("radial,spokes=1", SHAPE), SHAPE).acceleration > 10


@pytest.mark.parametrize("model", ["grappa", build_model("unet")])
def test_cartesian_models_refuse_and_name_those_that_work(model):
    with pytest.raises(kweave.KweaveError, match="Cartesian scans only; use default, sense, cs"):
        kweave.reconstruct(kspace_of(4, SHAPE), SPOKES, model)


@pytest.mark.parametrize("spec", [SPOKES, "spiral,arms=1"])
def test_held_back_samples_lie_outside_the_centre(spec):
    sampling = NonCartesian(make_trajectory(spec, (64, 64)), (64, 64))
    kept, hidden = sampling.split()
    assert torch.equal(kept.mask ^ hidden.mask, sampling.mask)
    assert not (hidden.mask & ~sampling.outside_acs()).any()
    assert float(hidden.count / sampling.outside_acs().sum()) == pytest.approx(0.25, abs=0.05)


class Inventor(Reconstructor):
    """Adds stripes that were never there."""

    needs = UNFOLDING

    def __init__(self):
        super().__init__()
        self.strength = torch.nn.Parameter(torch.tensor(0.5))

    def solve(self, problem):
        image = problem.zero_filled
        stripes = torch.randn(image.shape[-2:], generator=torch.Generator().manual_seed(0))
        return problem.operator.expand(image * (1 + self.strength * stripes))


@pytest.mark.parametrize("n_coils", [1, 8])
def test_a_bad_network_is_replaced(n_coils):
    made = kweave.reconstruct(kspace_of(n_coils, SHAPE), SPOKES, Inventor()).provenance
    assert made["self_check"]["fallbacks"] == ["cs"]
    assert made["scores"]["psnr"] > made["zero_filled_scores"]["psnr"] + 6


def test_a_full_scan_is_gridded_and_takes_a_mask(cli, refused, tmp_path):
    kspace = kspace_of(4, SHAPE)
    command = ["recon", *saved(tmp_path, "radial:golden,spokes=64", kspace), "-o", tmp_path / "out.npy"]
    assert "by gridding and conjugate gradients" in cli(*command).out
    assert psnr(image_of(kspace), np.load(tmp_path / "out.npy").squeeze()) > 27
    assert "PSNR" in cli(*command, "--mask", "equispaced:4", "--model", "sense").out
    assert psnr(image_of(kspace), np.load(tmp_path / "out.npy").squeeze()) > 25
    assert "from a Cartesian scan only" in refused(*command, "--mask", SPOKES)


def test_saved_maps_give_the_same_image_with_its_phase(cli, tmp_path):
    scan, maps = saved(tmp_path, SPOKES, kspace_of(4, (36, 42))), tmp_path / "maps.npy"
    command = ["recon", *scan, "--model", "sense", "--complex", "-o"]
    assert cli(*command, tmp_path / "a.npy", "--save-maps", maps).status == 0
    assert cli(*command, tmp_path / "b.npy", "--maps", maps).status == 0
    first, second = (np.load(tmp_path / name).squeeze() for name in ("a.npy", "b.npy"))
    assert np.linalg.norm(first - second) < 0.05 * np.linalg.norm(first)

    np.save(maps, coil_maps(4, (36, 42))[None])
    cli(*command, tmp_path / "c.npy", "--maps", maps)
    truth = head((36, 42))
    assert np.linalg.norm(np.load(tmp_path / "c.npy").squeeze() - truth) < 0.15 * np.linalg.norm(truth)


def test_the_trajectory_file_is_never_overwritten(tmp_path):
    path, _, points, *_ = saved(tmp_path, SPOKES, kspace_of(2, SHAPE))
    image = kweave.reconstruct(kweave.read(path, trajectory=points, matrix=SHAPE), model="zero-filled")
    assert image.companions == (points,)
    with pytest.raises(kweave.KweaveError, match="overwrite the input"):
        kweave.write(image, points)


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
def test_the_image_lies_as_that_of_bart(cli, tmp_path):
    for command in ("traj -r -x32 -y64 t", "phantom -k -t t k", "nufft -i -t t k theirs"):
        subprocess.run(["bart", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    cli("recon", tmp_path / "k.cfl", "--trajectory", tmp_path / "t.cfl", "-o", tmp_path / "ours.cfl")
    ours, theirs = (abs(np.fromfile(tmp_path / f"{name}.cfl", np.complex64)) for name in ("ours", "theirs"))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.95


@pytest.mark.parametrize(("shape", "sets"), [((21, 40), 2), ((47, 17), 1)])
def test_the_fused_normal_operator_equals_the_plain_one(shape, sets):
    sampling = NonCartesian(make_trajectory(SPOKES, shape), shape)
    torch.manual_seed(0)
    sense = Sense(sampling, torch.randn(2, sets, 3, *shape, dtype=torch.complex64))
    image = torch.randn(2, sets, *shape, dtype=torch.complex64, requires_grad=True)
    assert not isinstance(sampling.normal_with(sense.maps), Toeplitz)
    fused, plain = sense.normal(image), sense.adjoint(sense.forward(image))
    torch.testing.assert_close(fused, plain, atol=1e-3, rtol=0)
    gradients = [torch.autograd.grad(rss(each).sum(), image)[0] for each in (fused, plain)]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=0)
