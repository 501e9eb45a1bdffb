"""Every linear operator under one adjoint test, and the solvers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave import KweaveError, make_mask
from kweave.operators import Cartesian, NonCartesian, Sense, TotalVariation, conjugate_gradient, fista
from kweave.physics.fft import fftc
from kweave.physics.trajectories import make_trajectory

sides = st.integers(7, 24)
MASKS = ["equispaced:1", "equispaced:2", "random:2,axis=y", "radial:3"]
TRAJECTORIES = ["radial:golden,spokes=9", "spiral:2,arms=3"]


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex128)


def inner(a, b):
    return (a.conj() * b).sum()


def sampling_for(spec, shape):
    return (
        Cartesian(make_mask(spec, shape))
        if spec in MASKS
        else NonCartesian(make_trajectory(spec, shape), shape)
    )


@pytest.mark.parametrize("n_sets", [0, 1, 2], ids=["bare", "one set", "two sets"])
@given(st.sampled_from(MASKS + TRAJECTORIES), sides, sides, st.integers(1, 4))
def test_adjoint_normal_gradient_and_norm(n_sets, spec, height, width, n_coils):
    torch.manual_seed(0)
    operator = sampling_for(spec, (height, width))
    if n_sets:
        operator = Sense(operator, noise(2, n_sets, n_coils, height, width))
    x = noise(2, n_sets or n_coils, height, width).requires_grad_()
    samples = operator.forward(x)
    y = noise(*samples.shape)
    torch.testing.assert_close(inner(samples, y), inner(x, operator.adjoint(y)), atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(
        torch.autograd.grad(samples, x, y)[0], operator.adjoint(y), atol=1e-5, rtol=1e-5
    )
    normal = operator.normal(x)
    torch.testing.assert_close(normal, operator.adjoint(samples), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(torch.autograd.grad(normal, x, x)[0], normal, atol=1e-3, rtol=1e-3)
    for _ in range(20):
        x = operator.normal(x.detach() / x.norm())
    assert x.norm() <= 1.001 * torch.as_tensor(operator.norm_bound).max()


@given(sides, sides)
def test_the_nufft_is_the_direct_sum_and_on_the_grid_the_fft(height, width):
    torch.manual_seed(0)
    shape, x = (height, width), noise(1, 1, height, width)
    grid = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (5, 9, 2)) * shape
    waves = np.exp(-2j * np.pi * np.einsum("rsa,hwa->rshw", points / shape, grid))
    direct = torch.from_numpy((waves * x[0, 0].numpy()).sum((2, 3)) / np.sqrt(height * width))
    for trajectory, expected in ((points, direct), (grid, fftc(x)[0, 0])):
        samples = NonCartesian(trajectory, shape, weights=1).forward(x.to(torch.complex64))[0, 0]
        assert (samples - expected).norm() < 1e-4 * expected.norm()


def test_density_weights_are_the_areas_of_the_samples():
    grid = np.moveaxis(np.indices((16, 15)), 0, -1) - [8, 7]
    np.testing.assert_allclose(NonCartesian(grid, (16, 15)).weights, 1, atol=0.01)
    spokes = make_trajectory("radial,spokes=120", (64, 64))
    radii = np.linalg.norm(spokes, axis=-1)
    inside = (radii > 4) & (radii < 28)
    areas = radii * np.pi / 120 / 2
    np.testing.assert_allclose(NonCartesian(spokes, (64, 64)).weights[inside], areas[inside], rtol=0.05)


@pytest.mark.parametrize("spec", [*MASKS[1:], *TRAJECTORIES])
def test_a_split_parts_the_samples(spec):
    sampling = sampling_for(spec, (40, 48))
    kept, hidden = sampling.split()
    assert torch.equal(kept.mask ^ hidden.mask, sampling.mask)
    assert 0 < hidden.count < 0.4 * sampling.count


def test_bad_samplings_are_refused():
    with pytest.raises(KweaveError, match="shape"):
        Cartesian(torch.ones(8, dtype=torch.bool))
    with pytest.raises(KweaveError, match="finite"):
        NonCartesian(np.full((2, 8, 2), np.nan), (8, 8))


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_conjugate_gradients_solve_each_sample_at_any_scale(scale):
    torch.manual_seed(0)
    root, target = noise(2, 6, 6).to(torch.complex64), noise(2, 6, 1).to(torch.complex64)
    matrix = root @ root.mH + torch.eye(6)
    solution = conjugate_gradient(lambda x: matrix @ x, target * scale, steps=40)
    expected = torch.linalg.solve(matrix, target) * bool(scale)
    torch.testing.assert_close(solution * (1 / (scale or 1)), expected, atol=1e-4, rtol=1e-4)


def test_fista_finds_the_soft_threshold():
    y = torch.linspace(-2, 2, 9)[None]
    x = fista(lambda x: x - y, lambda x: torch.nn.functional.softshrink(x, 0.25), 0 * y, 0.5, steps=80)
    torch.testing.assert_close(x, torch.nn.functional.softshrink(y, 0.5))


def test_total_variation_lowers_a_plateau_by_its_edge_over_its_area():
    image = torch.zeros(1, 4, 16, dtype=torch.complex64)
    image[..., 4:12] = 1j
    result = TotalVariation(0.4, steps=600)(image)
    torch.testing.assert_close(result, image * 0.8 + 0.1j, atol=1e-3, rtol=0)


@pytest.mark.parametrize("spec", ["equispaced:2", TRAJECTORIES[0]])
def test_the_solvers_are_differentiable(spec):
    torch.manual_seed(0)
    sense, zero_filled = Sense(sampling_for(spec, (8, 7)), noise(1, 2, 8, 7)), noise(1, 1, 8, 7)

    def solved(weight):
        start = sense.fit(zero_filled, zero_filled, weight, steps=3)
        step = 1 / sense.norm_bound
        return (
            fista(lambda x: sense.normal(x) - zero_filled, TotalVariation(weight * step), start, step, 3)
            .abs()
            .sum()
        )

    assert torch.autograd.gradcheck(solved, torch.tensor(0.3, dtype=torch.float64, requires_grad=True))


@given(st.integers(1, 40), st.integers(32, 260), st.integers(1, 3), st.integers(1, 2))
def test_the_fused_operator_matches_the_ffts_at_any_width(height, width, n_coils, n_sets):
    torch.manual_seed(0)
    mask = (torch.rand(2, 1, 1, width) < 0.4).expand(2, 1, height, width)
    sense = Sense(Cartesian(mask), noise(2, n_sets, n_coils, height, width).to(torch.complex64))
    x, y = noise(2, 2, n_sets, height, width).to(torch.complex64)
    x.requires_grad_()
    fused, plain = sense.normal(x), sense.adjoint(sense.forward(x))
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(z, x, y) for z in (fused, plain)), atol=1e-4, rtol=1e-4)


def test_fit_weighs_each_part_of_each_pixel_by_its_variance():
    torch.manual_seed(0)
    sense = Sense(Cartesian(torch.rand(2, 1, 9, 8) < 0.5), noise(2, 2, 3, 9, 8))
    prior, zero_filled = noise(2, 2, 9, 8), sense.adjoint(noise(2, 3, 9, 8))
    parts = 0.2 + torch.rand(2, 2, 9, 8, 2, dtype=torch.float64)
    x = sense.fit(prior, zero_filled, 0.5, 100, torch.view_as_complex(parts))
    pull = torch.view_as_complex(0.5 * torch.view_as_real(x - prior) / parts)
    torch.testing.assert_close(sense.normal(x) + pull, zero_filled, atol=1e-5, rtol=0)


def test_fit_solves_the_normal_equations():
    torch.manual_seed(0)
    sense = Sense(Cartesian(torch.rand(2, 1, 9, 8) < 0.5), noise(2, 3, 9, 8))
    prior, zero_filled = noise(2, 1, 9, 8), sense.adjoint(noise(2, 3, 9, 8))
    x = sense.fit(prior, zero_filled, 0.5, 60)
    torch.testing.assert_close(sense.normal(x) + 0.5 * x, zero_filled + 0.5 * prior, atol=1e-5, rtol=0)


def test_the_normal_operator_maps_over_real_images():
    torch.manual_seed(0)
    mask = (torch.arange(40) % 3 == 0).expand(2, 1, 20, 40)
    sense = Sense(Cartesian(mask), torch.randn(2, 3, 20, 40, dtype=torch.complex64))
    images = torch.randn(2, 4, 1, 20, 40, requires_grad=True)
    mapped = torch.vmap(sense.normal, 1, 1)(images)
    plain = torch.stack([sense.adjoint(sense.forward(image)) for image in images.unbind(1)], 1)
    torch.testing.assert_close(mapped, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(result.real.square().sum(), images) for result in (mapped, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
