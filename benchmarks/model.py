"""HiFi-MambaV2 beside its floor: its published MACs at the best float32 matrix-product rate of this run."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.harness import Measurement, Row, best_seconds, in_fresh_process, measure

MACS_AT_320 = {1: 687.15e9, 2: 172.21e9}  # by patch size, from the paper's Table V


def run() -> Iterator[Row]:
    rate = in_fresh_process(best_product_rate)
    name = f"floor at {2 * rate / 1e9:.0f} GFLOP/s"

    def floor(patch: int, size: int, passes: int) -> Measurement:
        return Measurement(passes * MACS_AT_320[patch] * (size / 320) ** 2 / rate)

    p2 = measure(inference, 2, 320)
    yield Row("V2 P2 inference, 320x320", p2, name, floor(2, 320, 1), "1.75x the floor")
    p1 = measure(inference, 1, 320, repeats=2, warm_up=False)
    yield Row("V2 P1 inference, 320x320", p1, "P2", p2, "4.4x P2, under 2 GB")
    step = measure(training_step, 2, 128, False)
    yield Row("V2 P2 training step, 128x128", step, name, floor(2, 128, 3), "2.4x the floor")
    step = measure(training_step, 1, 320, True, repeats=1, warm_up=False)
    yield Row("V2 P1 training step, 320x320, recomputing", step, name, floor(1, 320, 3), "under 8 GB")


def best_product_rate() -> float:
    """MACs a second, by the fastest of torch's linear layer, its 1x1 convolution, and our own kernel."""
    import torch
    import torch.nn.functional as F

    from kweave.kernels import layers

    layers.reuse_freed_memory()
    rates = []
    for tokens, n_in, n_out in [(4096, 192, 384), (25_600, 192, 384), (4096, 384, 192), (2048, 2048, 2048)]:
        x, weight = torch.randn(1, tokens // 64, 64, n_in), torch.randn(n_out, n_in)
        products = [
            partial(F.linear, x, weight),
            partial(F.conv2d, x.movedim(-1, 1), weight[..., None, None]),
            partial(layers.linear, x, weight),
        ]
        rates += [tokens * weight.numel() / best_seconds(product, 8) for product in products]
    return max(rates)


def inference(patch: int, size: int) -> Callable[[], object]:
    import torch

    from kweave import build_model, make_mask
    from kweave.kernels.layers import reuse_freed_memory

    reuse_freed_memory()  # as the commands do
    torch.manual_seed(0)
    model = build_model("hifi-mamba-v2", patch_size=patch).eval()
    kspace, mask = (
        torch.randn(1, 1, size, size, dtype=torch.complex64),
        make_mask("equispaced:4", (size, size)),
    )
    return partial(torch.no_grad()(model), kspace, torch.from_numpy(mask))


def training_step(patch: int, size: int, recompute: bool) -> Callable[[], object]:
    """Forward, loss, backward and an AdamW update, for one slice."""
    import torch

    from kweave import build_model, make_mask
    from kweave.kernels.layers import reuse_freed_memory
    from kweave.physics.fft import fftc
    from kweave.training.step import recompute_blocks

    reuse_freed_memory(training=True)
    torch.manual_seed(0)
    model = build_model("hifi-mamba-v2", patch_size=patch)
    if recompute:
        recompute_blocks(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    truth, mask = torch.rand(1, size, size), torch.from_numpy(make_mask("equispaced:4", (size, size)))
    kspace = fftc(truth[:, None].to(torch.complex64))

    def step() -> None:
        optimizer.zero_grad()
        ((model(kspace, mask) - truth).abs().mean() + model.auxiliary_loss()).backward()
        optimizer.step()

    return step
