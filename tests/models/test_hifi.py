import pytest
import torch

from kweave import KweaveError, build_model, make_mask
from kweave.models.hifi.blocks import haar_low, sflap_low
from kweave.models.hifi.config import UnitConfig
from kweave.models.hifi.moe import MixtureOfExperts
from kweave.physics.fft import fftc

TINY = {"width": 8, "groups": 2, "units_per_group": 1, "state": 4, "crm_expansion": 2}


def undersampled(n_coils=1, shape=(19, 22), batch=2):
    torch.manual_seed(0)
    kspace = torch.randn(batch, n_coils, *shape, dtype=torch.complex64)
    return kspace, torch.from_numpy(make_mask("equispaced:2", shape))


@pytest.mark.parametrize(
    ("name", "patch_size", "expected"),
    [
        ("hifi-mamba-v2", 2, 14_227_824),
        ("hifi-mamba-v2", 1, 14_217_456),
        ("hifi-mamba-v1", 2, 2_843_472),
        ("hifi-mamba-v1", 1, 2_832_720),
    ],
)
def test_parameter_counts(name, patch_size, expected):
    assert sum(p.numel() for p in build_model(name, patch_size=patch_size).parameters()) == expected


@pytest.mark.parametrize("patch_size", [1, 2, 4])
@pytest.mark.parametrize("shape", [(16, 16), (13, 23), (3, 6)])
def test_single_coil_output_keeps_the_measured_samples(patch_size, shape):
    kspace, mask = undersampled(shape=shape)
    model = build_model("hifi-mamba-v2", patch_size=patch_size, **TINY).eval()
    result = fftc(model.coil_images(kspace, mask))
    torch.testing.assert_close(result * mask, kspace * mask, atol=1e-5, rtol=1e-5)
    assert result[..., ~mask].abs().max() > 0


@pytest.mark.parametrize(
    ("n_coils", "options"),
    [
        (1, {"splitter": "haar", "lsgp": False, "experts": 0, "crm_wiring": "parallel", "dfsa": "pixel"}),
        (1, {"experts": 0, "lsgp_residual": False}),
        (1, {"experts": 7, "shared_experts": 2, "gate": "hard", "balance": "mean"}),
        (3, {"consistency": "stack", "n_coils": 3}),
        (5, {"consistency": "sense"}),
    ],
)
def test_every_parameter_of_a_variant_gets_a_finite_gradient(n_coils, options):
    model = build_model("hifi-mamba-v2", **TINY, **options)
    image = model(*undersampled(n_coils))
    (image.mean() + model.auxiliary_loss()).backward()
    assert image.shape == (2, 19, 22)
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_sense_with_one_coil_is_the_single_coil_rule():
    kspace, mask = undersampled()
    single = build_model("hifi-mamba-v2", **TINY).eval()
    sense = build_model("hifi-mamba-v2", consistency="sense", **TINY).eval()
    sense.load_state_dict(single.state_dict(), strict=False)
    torch.testing.assert_close(sense(kspace, mask), single(kspace, mask), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("gate", "learns"), [("prob", True), ("hard", False)])
def test_the_reconstruction_loss_reaches_the_router(gate, learns):
    model = build_model("hifi-mamba-v2", gate=gate, drop_path=0.0, **TINY)
    model(*undersampled()).mean().backward()
    for moe in (module for module in model.modules() if isinstance(module, MixtureOfExperts)):
        gradient = moe.router.weight.grad
        assert (gradient is not None and bool(gradient.any())) == learns


def test_sparse_dispatch_equals_dense_experts():
    torch.manual_seed(0)
    moe = MixtureOfExperts(UnitConfig(width=6))
    x = torch.randn(2, 5, 7, 12)
    probabilities = moe.router(x).softmax(-1)
    chosen = probabilities * (probabilities == probabilities.amax(-1, keepdim=True))
    routed = sum(chosen[..., index, None] * expert(x) for index, expert in enumerate(moe.routed))
    torch.testing.assert_close(moe(x), moe.merge(moe.shared[0](x) + routed))
    shares = (chosen > 0).float().mean((1, 2))
    torch.testing.assert_close(moe.shares, shares.mean(0))
    torch.testing.assert_close(moe.balance_loss, 4 * (shares * probabilities.mean((1, 2))).sum(1).mean())


def test_a_constant_is_all_low_band():
    constant = torch.full((1, 7, 10, 3), 2.5)
    torch.testing.assert_close(sflap_low(constant), constant)
    torch.testing.assert_close(haar_low(constant), 2 * constant)


def test_data_consistency_stays_float32_under_autocast():
    kspace, mask = undersampled()
    with torch.autocast("cpu", torch.bfloat16):
        result = build_model("hifi-mamba-v2", **TINY).coil_images(kspace, mask)
    torch.testing.assert_close(fftc(result) * mask, kspace * mask, atol=1e-5, rtol=1e-5)


def test_the_wrong_coil_count_and_bad_options_are_explained():
    with pytest.raises(KweaveError, match="1 coil"):
        build_model("hifi-mamba-v2", **TINY)(*undersampled(n_coils=2))
    with pytest.raises(KweaveError, match="splitter"):
        build_model("hifi-mamba-v2", splitter="db4")
