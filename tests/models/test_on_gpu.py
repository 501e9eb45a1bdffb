"""Whole networks on a GPU give what they give on a CPU."""

import copy

import pytest
import torch

from kweave.models.registry import build_model
from tests.gpu import NEEDS_GPU

pytestmark = NEEDS_GPU

SMALL = {"width": 32, "groups": 2, "dropout": 0.0, "drop_path": 0.0}
MODELS = [
    ("hifi-mamba-v2", SMALL, 1),
    ("hifi-mamba-v2", SMALL | {"consistency": "sense"}, 3),
    ("hifi-mamba-v1", SMALL, 1),
    ("unrolled", {}, 3),
]


def image_and_gradient(model, n_coils, device, autocast=None):
    kspace = torch.randn(2, n_coils, 45, 38, dtype=torch.complex64, generator=torch.manual_seed(0))
    mask = (torch.arange(38) % 3 == 0) | ((torch.arange(38) - 19).abs() < 5)
    with torch.autocast(device, autocast, enabled=autocast is not None):
        image = model.to(device)(kspace.to(device), mask)
        loss = image.sum() + model.auxiliary_loss()
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return image.detach().cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def distance(value, truth):
    """In norm, as rounding may send a few pixels to another expert."""
    return float((value - truth).norm() / truth.norm())


def assert_matches_cpu(name, options, n_coils, tolerance, autocast=None, compiled=False):
    torch.manual_seed(0)
    model = build_model(name, **options)
    truths = image_and_gradient(copy.deepcopy(model), n_coils, "cpu")
    if compiled:
        model.compile()
    image, gradient = image_and_gradient(model, n_coils, "cuda", autocast)
    assert image.dtype == torch.float32
    assert distance(image, truths[0]) < tolerance
    assert distance(gradient, truths[1]) < 10 * tolerance


@pytest.mark.parametrize(("autocast", "tolerance"), [(None, 3e-3), (torch.bfloat16, 3e-2)], ids=str)
@pytest.mark.parametrize(("name", "options", "n_coils"), MODELS)
def test_image_and_gradients_match_the_cpu(name, options, n_coils, autocast, tolerance):
    assert_matches_cpu(name, options, n_coils, tolerance, autocast)


def test_the_compiled_network_matches_the_cpu():
    assert_matches_cpu(*MODELS[0], 3e-2, torch.bfloat16, compiled=True)
