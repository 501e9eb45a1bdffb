import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kweave import build_model, make_mask
from kweave.models.rivals.parts import from_windows, to_windows
from kweave.models.rivals.reconformer import Layer, ReconFormerConfig
from kweave.physics.fft import fftc

PUBLISHED_PARAMETERS = {
    "unet": 7_756_097,
    "ista-net-plus": 1_190_000,
    "lmo": 5_400_000,
    "reconformer": 1_141_299,
    "fps-former": 12_519_184,
    "e2e-varnet": 29_936_966,
}
TINY = {
    "unet": {"width": 8, "levels": 2},
    "ista-net-plus": {"width": 8, "phases": 2},
    "lmo": {"width": 8, "blocks": 1},
    "reconformer": {"width": 6, "iterations": 3, "heads": 3, "window": 4},
    "fps-former": {"width": 4, "mixer_steps": 1},
    "e2e-varnet": {"width": 4, "levels": 2, "cascades": 2, "map_width": 4},
}
each_rival = pytest.mark.parametrize("name", TINY)


def tiny(name):
    torch.manual_seed(0)
    return build_model(name, **TINY[name])


def discs(count, side=16):
    """Random discs of random brightness, `(count, side, side)`."""
    row, column, radius, brightness = torch.rand(4, count, 1, 1)
    grid = torch.linspace(-0.5, 1.5, side)
    return (torch.hypot(grid[:, None] - row, grid - column) < 0.3 + 0.4 * radius) * (0.5 + brightness / 2)


@each_rival
def test_the_default_size_is_the_published_one(name):
    with torch.device("meta"):
        learned = sum(p.numel() for p in build_model(name).parameters() if p.requires_grad)
    rounded = PUBLISHED_PARAMETERS[name] % 10_000 == 0
    assert learned == pytest.approx(PUBLISHED_PARAMETERS[name], rel=0.01 if rounded else 0)


@each_rival
@settings(max_examples=5)
@given(coils=st.integers(1, 5), height=st.integers(1, 37), width=st.integers(1, 37))
def test_any_shape_works_at_any_scale_and_an_empty_slice_gives_zeros(name, coils, height, width):
    model = tiny(name).eval()
    kspace = torch.randn(coils, height, width, dtype=torch.complex64)
    with torch.no_grad():
        images = model(torch.stack([kspace, kspace * 1e-8, kspace * 0]), torch.arange(width) % 5 != 1)
    assert images.shape == (3, height, width)
    torch.testing.assert_close(images[1] * 1e8, images[0], rtol=0, atol=1e-3 * float(images[0].max()))
    assert not images[2].any()


@pytest.mark.parametrize("name", ["lmo", "reconformer"])
def test_hard_consistency_keeps_the_measured_samples(name):
    kspace, mask = torch.randn(1, 1, 15, 18, dtype=torch.complex64), torch.rand(15, 18) < 0.4
    result = fftc(tiny(name).coil_images(kspace, mask))
    torch.testing.assert_close(result[..., mask], kspace[..., mask], rtol=0, atol=1e-4)


@each_rival
def test_every_weight_gets_a_finite_gradient_under_autocast(name):
    model, kspace = tiny(name), torch.randn(2, 2, 9, 10, dtype=torch.complex64)
    kspace[1] = 0
    with torch.autocast("cpu", torch.bfloat16):
        image = model(kspace, torch.arange(10) % 3 != 0)
    (image.sum() + model.auxiliary_loss()).backward()
    assert image.dtype == torch.float32
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@each_rival
def test_it_learns_to_beat_zero_filling_on_unseen_images(name):
    model, mask = tiny(name), torch.from_numpy(make_mask("radial:3", (16, 16)))

    def error(reconstructor, truth):
        return (reconstructor(fftc(truth[:, None] + 0j), mask) - truth).abs().mean()

    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps := 40)
    for _ in range(steps):
        optimizer.zero_grad()
        (error(model, discs(4)) + model.auxiliary_loss()).backward()
        optimizer.step()
        schedule.step()
    unseen = discs(16)
    with torch.no_grad():
        assert error(model.eval(), unseen) < 0.9 * error(build_model("zero-filled"), unseen)


@given(height=st.integers(1, 20), width=st.integers(1, 20), window=st.integers(1, 8))
def test_windows_hold_square_patches_and_go_back_together(height, width, window):
    x = torch.randn(2, 6, height, width)
    windows = to_windows(x, 3, window)
    assert torch.equal(from_windows(windows, window, height, width), x)
    assert torch.equal(
        windows[0, 1].T.view(2, window, window)[:, :height, :width], x[0, 2:4, :window, :window]
    )


def test_reconformer_s_history_is_the_running_mean_of_its_logits():
    layer, history, expected = Layer(6, True, ReconFormerConfig(width=6)), None, None
    for x in torch.randn(3, 1, 6, 8, 8):
        q, k = layer(x, None)[1]
        expected = q @ k.mT if history is None else 0.25 * expected + 0.75 * q @ k.mT
        history = layer(x, history)[1]
    torch.testing.assert_close(history[0] @ history[1].mT, expected)


def seen_by(layer, network, x):
    """The input that `layer` gets when `network` runs on `x`."""
    seen = []
    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        network(x)
    return seen[0]


def test_the_u_net_clamps_its_input_and_mirrors_odd_sides_as_fastmri_does():
    network, x = tiny("unet").network, torch.rand(1, 1, 21, 18)
    x[..., 3, 4] = 100
    expected = ((x - x.mean()) / x.std()).clamp(-6, 6)
    torch.testing.assert_close(seen_by(network.encoders[0], network, x), expected)
    enlarged = seen_by(network.decoders[-1], network, x)[:, :8]
    assert torch.equal(enlarged[:, :, 20], enlarged[:, :, 18])


def test_varnet_pads_evenly_to_a_multiple_of_16_as_fastmri_does():
    network, x = tiny("e2e-varnet").cascades[0], torch.rand(1, 2, 21, 18)
    x[..., 3, 4] = 100
    expected = torch.zeros(1, 2, 32, 32)
    expected[..., 5:26, 7:25] = (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True)
    torch.testing.assert_close(seen_by(network.encoders[0], network, x), expected)
