"""Look inside HiFi-MambaV2: what its blocks do to the spectrum, and which expert serves each pixel.

    python examples/spectra_and_experts.py [CHECKPOINT] [-o FOLDER]

`spectra.png` follows the paper's Figure 1: log-magnitude spectra of 16 channels before and after a
convolutional block, a scan and a whole unit. `experts.png` maps each unit's routing.
With no checkpoint, a small network first learns from the pictured slice, for a few seconds.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from torch import Tensor, nn

import kweave
from kweave.models.hifi.unit import Unit
from kweave.physics.fft import fftc


def log_spectra(features: Tensor) -> Tensor:
    """Of each channel of `(1, h, w, channel)`, in decades below that channel's strongest frequency."""
    channels = features[0].movedim(-1, 0)
    magnitude = fftc(channels - channels.mean((1, 2), keepdim=True)).abs()
    return (magnitude / magnitude.amax((1, 2), keepdim=True)).nan_to_num().clamp_min(1e-3).log10()


def draw_spectra(seen: dict[str, tuple[Tensor, Tensor]]) -> Figure:
    figure = Figure((11, 10), layout="constrained")
    for (title, pair), column in zip(seen.items(), figure.subplots(3, len(seen)).T, strict=True):
        for when, features, panel in zip(("before", "after"), pair, column, strict=False):
            spectra = log_spectra(features)
            tiles = nn.functional.adaptive_avg_pool2d(spectra[torch.arange(16) % len(spectra)], 14)
            tiles = nn.functional.pad(tiles, (0, 1, 0, 1), value=torch.nan)
            panel.imshow(tiles.view(4, 4, 15, 15).transpose(1, 2).reshape(60, 60).numpy(), vmin=-3, vmax=0)
            panel.set_title(f"{title}, {when}")
            panel.set_axis_off()
            frequencies = torch.fft.fftshift(torch.fft.fftfreq(spectra.shape[1]))  # the grid is square
            rings = (torch.hypot(frequencies[:, None], frequencies) * 20).round()
            profile = [20 * spectra[:, rings == ring].mean().item() for ring in range(1, 11)]
            column[2].plot(np.arange(1, 11) / 20, profile, label=when)
        column[2].set(xlabel="Cycles a token", ylabel="Mean over all channels (dB)", ylim=(-60, 0))
        column[2].legend()
    return figure


def draw_experts(image: np.ndarray, choices: list[np.ndarray], n_experts: int) -> Figure:
    rows = len(choices) // 4 + 1
    figure = Figure((12, 3.3 * rows), layout="constrained")
    colours = colormaps["viridis"].resampled(n_experts)
    figure.add_subplot(rows, 4, 1, title="Reconstruction", xticks=[], yticks=[]).imshow(image, "gray")
    for number, choice in enumerate(choices, 1):
        panel = figure.add_subplot(rows, 4, number + 1, title=f"Unit {number}", xticks=[], yticks=[])
        shown = panel.imshow(choice[0], colours, vmin=-0.5, vmax=n_experts - 0.5, interpolation="nearest")
    figure.colorbar(shown, ax=figure.axes, label="Expert", ticks=range(n_experts), shrink=0.5)
    return figure


def briefly_trained(image: Tensor, steps: int = 40, side: int = 48) -> nn.Module:
    """A small HiFi-MambaV2 that has learned from random crops of `image` `(1, 1, H, W)`."""
    torch.manual_seed(0)
    model = kweave.build_model("hifi-mamba-v2", width=16, groups=3, units_per_group=1, dropout=0, drop_path=0)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    mask = torch.from_numpy(kweave.make_mask("equispaced:4", (side, side)))
    for top, left in torch.randint(48, 208 - side, (steps, 2)):  # within the head
        crop = image[..., top : top + side, left : left + side] / image.max()
        optimizer.zero_grad()
        ((model(fftc(crop), mask) - crop[:, 0]).abs().mean() + model.auxiliary_loss()).backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint", nargs="?", help="a checkpoint or run folder of hifi-mamba-v2")
    parser.add_argument("-o", "--output", type=Path, default=Path())
    args = parser.parse_args()
    with get_sample_data("s1045.ima.gz") as file:  # a real brain slice that ships with matplotlib
        truth = torch.tensor(np.frombuffer(file.read(), ">u2").reshape(1, 1, 256, 256).astype(np.float32))
    try:
        model = kweave.load_model(args.checkpoint) if args.checkpoint else briefly_trained(truth)
    except kweave.KweaveError as error:
        parser.error(str(error))
    units = [module for module in model.modules() if isinstance(module, Unit) and module.moe]
    if not units:
        parser.error("this model has no HiFi-MambaV2 units; give a checkpoint of hifi-mamba-v2, or none")

    unit, seen = units[len(units) // 2], {}
    blocks = {unit.high_crm: "Convolutional block", unit.mamba: "Scan of the low band", unit: "Whole unit"}
    for block in blocks:
        block.register_forward_hook(
            lambda module, inputs, output: seen.update({blocks[module]: (inputs[0].clone(), output.clone())})
        )
    with torch.no_grad():
        image = model(fftc(truth), torch.from_numpy(kweave.make_mask("equispaced:4", (256, 256))))[0]

    args.output.mkdir(parents=True, exist_ok=True)
    draw_spectra(seen).savefig(args.output / "spectra.png")
    choices = [unit.moe.choice.numpy() for unit in units]
    draw_experts(image.numpy(), choices, unit.config.experts).savefig(args.output / "experts.png")
    print(f"Wrote spectra.png and experts.png in {args.output}")


if __name__ == "__main__":
    main()
