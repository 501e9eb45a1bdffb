"""Outputs that stored checkpoints rely on. A change of the core must not move them."""

import numpy as np
import pytest
import torch

from kweave import build_model, make_mask, reconstruct
from tests.scans import kspace_of

HIFI = {"width": 8, "groups": 2, "units_per_group": 1, "state": 2}
# The network, its options and its coils; then the image's mean, and its product with a fixed pattern.
SEEDED = [
    ("hifi-mamba-v2", HIFI, 1, (0.3268, -3.9341)),
    ("hifi-mamba-v2", HIFI | {"consistency": "stack", "n_coils": 3}, 3, (0.3277, -4.3949)),
    ("hifi-mamba-v1", HIFI | {"consistency": "sense"}, 14, (0.3236, -2.7558)),
    ("ista-net-plus", {"width": 8, "phases": 2}, 1, (0.314, -4.7414)),
    ("ista-net-plus", {"width": 8, "phases": 2}, 4, (0.3072, -5.6355)),
    ("lmo", {"width": 8, "blocks": 1}, 4, (0.3188, -3.83)),
    ("reconformer", {"width": 6, "iterations": 2, "heads": 3, "window": 4}, 4, (0.3263, -2.3607)),
    ("fps-former", {"width": 4, "mixer_steps": 1}, 4, (0.3641, -6.2571)),
    ("e2e-varnet", {"width": 4, "levels": 2, "cascades": 2, "map_width": 4}, 4, (0.4334, -8.4545)),
]


def fingerprint(name, options, n_coils):
    torch.manual_seed(0)
    model = build_model(name, **options).eval()
    mask = make_mask("equispaced:2", (32, 32))
    image = reconstruct(kspace_of(n_coils, (32, 32))[None], mask, model, self_check=False).data[0]
    return float(image.mean()), float((image * np.random.default_rng(0).normal(size=(32, 32))).sum())


@pytest.mark.parametrize(("name", "options", "n_coils", "expected"), SEEDED)
def test_a_seeded_network_gives_the_released_image(name, options, n_coils, expected):
    assert fingerprint(name, options, n_coils) == pytest.approx(expected, abs=2e-3, rel=1e-3)
