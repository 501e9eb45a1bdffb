import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image

from kweave import build_model
from kweave.checkpoint import save_model

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "spectra_and_experts.py")


@pytest.mark.parametrize("checkpoint", [[], ["v2.safetensors"]])
def test_it_draws_both_pictures_as_documented(checkpoint, tmp_path, monkeypatch):
    save_model(build_model("hifi-mamba-v2", width=8, groups=1, patch_size=8), tmp_path / "v2.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [EXAMPLE, *checkpoint, "-o", "pictures"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    for name in ("spectra.png", "experts.png"):
        with Image.open(tmp_path / "pictures" / name) as picture:
            assert len(picture.getcolors(2**24)) > 100


def test_a_wave_peaks_at_its_own_frequency():
    wave = 5 + torch.cos(torch.arange(16) * torch.pi / 2).expand(1, 16, 16)[..., None]
    (spectrum,) = runpy.run_path(EXAMPLE)["log_spectra"](wave)
    assert (spectrum > -1).nonzero().tolist() == [[8, 4], [8, 12]]
    assert spectrum.max() == pytest.approx(0)
