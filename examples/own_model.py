"""Train your own network and compare it with zero-filling: python examples/own_model.py TRAIN TEST [STEPS]"""

import sys

import torch
from torch import Tensor, nn

import kweave
from kweave.physics.fft import fftc, ifftc
from kweave.training.config import load_recipe
from kweave.training.loop import train


class SmallNet(nn.Module):
    """Any module will do that maps `(kspace, mask)` to complex coil images, or to a magnitude image."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.cnn = nn.Sequential(
            nn.Conv2d(2, width, 5, padding=2), nn.ReLU(), nn.Conv2d(width, 2, 5, padding=2)
        )

    def forward(self, kspace: Tensor, mask: Tensor) -> Tensor:
        coils = ifftc(kspace)  # (batch, coil, H, W)
        change = self.cnn(torch.view_as_real(coils.flatten(0, 1)).movedim(-1, 1)).float()
        coils = coils + torch.complex(change[:, 0], change[:, 1]).view_as(coils)
        return ifftc(torch.where(mask, kspace, fftc(coils)))  # Keep what was measured.


if __name__ == "__main__":
    folder, test, steps = [*sys.argv[1:], "300"][:3]
    recipe = load_recipe("--data.train", folder, "--schedule.steps", steps, "--optimizer.lr", "3e-3")
    run = train(recipe, SmallNet())
    mine = kweave.load_model(run / "best.safetensors", SmallNet)
    kweave.evaluate(test, {"mine": mine, "zero-filled": "zero-filled"}, "equispaced:4", run / "report")
    print("Open", run / "report" / "report.html")
