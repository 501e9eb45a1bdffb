"""A rollout stays on the GPU."""

import warnings

import pytest
import torch

from kweave.sampling.rollout import rollout
from kweave.sampling.sampler import build_sampler
from tests.gpu import NEEDS_GPU

pytestmark = NEEDS_GPU


def waits_for_the_host(steps, actions):
    sampler = build_sampler("small", steps=steps, actions=actions).cuda().eval()
    kspace = torch.randn(3, sampler.window, sampler.window, dtype=torch.complex64, device="cuda")
    rollout(sampler, kspace)
    with warnings.catch_warnings(record=True) as caught, torch.autocast("cuda", torch.bfloat16):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            assert rollout(sampler, kspace).margins.isfinite().all()  # itself one wait
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("actions", ["points", "rows"])
def test_no_step_waits_for_the_host(actions):
    assert waits_for_the_host(6, actions) == waits_for_the_host(1, actions) > 0
