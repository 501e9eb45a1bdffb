import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave.data.simulated import simulate_sample
from kweave.physics.fft import ifftc
from kweave.physics.simulation import Simulation, add_noise, simulate_kspace, smooth_field
from tests.scans import head

SMALL = Simulation(generated_share=0.3, widths=(48, 64), pixels=1600)


def sample(seed, shape_seed):
    rngs = map(np.random.default_rng, (seed, shape_seed))
    plane, mask = simulate_sample(np.abs(head()), SMALL, ["equispaced:4", "poisson:4"], *rngs)
    return plane.kspace, mask


@given(st.integers(0, 999), st.integers(0, 999))
def test_samples_repeat_and_stack_within_a_batch(seed, shape_seed):
    kspace, mask = sample(seed, shape_seed)
    assert kspace.dtype == np.complex64
    assert np.isfinite(kspace).all()
    assert mask[mask.shape[0] // 2, mask.shape[1] // 2]
    assert np.array_equal(kspace, sample(seed, shape_seed)[0])
    assert sample(seed + 1, shape_seed)[0].shape == (len(kspace), *mask.shape)


@pytest.mark.parametrize(("real_share", "is_real"), [(0.0, False), (1.0, True)])
def test_phase_breaks_conjugate_symmetry(real_share, is_real):
    simulation = Simulation(real_share=real_share, phase=(2, 3))
    image = ifftc(simulate_kspace(np.abs(head()), (40, 40), 1, simulation, np.random.default_rng(0)))
    assert (np.abs(image.imag).max() < 1e-5) == is_real


@pytest.mark.parametrize(("generated_share", "is_generated"), [(0.0, False), (1.0, True)])
def test_a_generated_body_owes_nothing_to_the_image(generated_share, is_generated):
    simulation = Simulation(generated_share=generated_share)
    first, second = (
        simulate_kspace(image, (16, 48), 2, simulation, np.random.default_rng(0))
        for image in (np.abs(head()), np.abs(head()) ** 2)
    )
    assert np.array_equal(first, second) == is_generated


def test_noise_and_fields_have_their_stated_size():
    rng = np.random.default_rng(0)
    assert add_noise(np.zeros((100, 100)), 0.3, rng).real.std() == pytest.approx(0.3, rel=0.03)
    assert smooth_field((200, 300), 20, rng).std() == pytest.approx(1, rel=0.15)
