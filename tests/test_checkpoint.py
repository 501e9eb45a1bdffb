import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from kweave import KweaveError, Reconstructor, build_model, make_mask
from kweave.checkpoint import load_model, read_notes, save_model
from kweave.models.own import as_reconstructor
from kweave.physics.fft import ifftc
from tests.scans import kspace_of
from tests.training.networks import Coils, Plain
from tests.training.runs import TINY

KSPACE = torch.randn(2, 1, 24, 20, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
MASK = torch.arange(20) % 2 == 0


@pytest.fixture
def path(tmp_path):
    save_model(build_model("unet", width=2, levels=1), tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


def rewrite(path, **notes):
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | {key: json.dumps(value) for key, value in notes.items()}
    save_file({key: value.clone() for key, value in load_file(path).items()}, path, metadata)


@pytest.mark.parametrize("name", ["hifi-mamba-v2", "hifi-mamba-v1"])
def test_a_model_comes_back_the_same(path, name):
    model = build_model(name, **TINY).eval()
    save_model(model, path, training={"protocol": "raw"}, licence="CC0")
    state = torch.get_rng_state()
    loaded = load_model(path)
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.config == model.config
    assert torch.equal(loaded(KSPACE, MASK), model(KSPACE, MASK))
    notes = read_notes(path)
    assert (notes["format_version"], notes["architecture"]["name"]) == (1, name)
    assert (notes["training"], notes["licence"]) == ({"protocol": "raw"}, "CC0")


@pytest.mark.parametrize(
    ("n_coils", "pixels"),
    [(1, [0.49750, 0.60541, 0.53162, 0.35828]), (4, [0.52555, 0.38535, 0.44896, 0.25495])],
)
def test_a_checkpoint_of_the_first_release_gives_the_image_that_it_gave_then(n_coils, pixels):
    model = load_model(Path(__file__).with_name("stored") / "compact-0.1.0.safetensors")
    kspace, mask = kspace_of(n_coils, (32, 40), 0.02), make_mask("equispaced:3", (32, 40))
    image = model(torch.tensor(kspace)[None], torch.tensor(mask))
    assert image[0, 16, 10:30:5].tolist() == pytest.approx(pixels, abs=1e-3)


def test_half_precision_halves_the_file_and_spares_large_values(path):
    model = Plain(width=512)
    model.never.data *= 1e6
    save_model(model, path)
    size = path.stat().st_size
    save_model(model, path, half=True)
    assert path.stat().st_size < 0.6 * size
    loaded = load_model(path, lambda: Plain(width=512)).network
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-6)


def test_a_file_written_to_format_1_opens(tmp_path):
    """Spelt out, so that no later change to the writer can hide a change to the format."""
    notes = {"format_version": 1, "kweave": "0.1.0", "crc32": 0xACA16A6A, "training": {}, "licence": ""}
    notes["architecture"] = {"name": "own", "class": "PReLU", "options": {"num_parameters": 1}}
    save_file({"weight": torch.ones(1)}, tmp_path / "m", {key: json.dumps(v) for key, v in notes.items()})
    assert load_model(tmp_path / "m", nn.PReLU).network.weight.item() == 1


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_flipped_file_is_refused(path, place, cut):
    whole = path.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    damaged = bytearray(whole[: int(place * len(whole))] if cut else whole)
    if not cut:
        damaged[start + int(place * (len(whole) - start - 1))] ^= 1
    path.with_name("bad").write_bytes(damaged)
    with pytest.raises(KweaveError, match=r"bad: .*; copy"):
        load_model(path.with_name("bad"))


def test_pickles_and_foreign_weights_are_refused(tmp_path):
    torch.save(Plain().state_dict(), tmp_path / "m.pt")
    save_file({"a": torch.ones(1)}, tmp_path / "m.safetensors")
    for name, cause in (("m.pt", "not a readable"), ("m.safetensors", "not from kweave"), ("x", "no such")):
        with pytest.raises(KweaveError, match=cause):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("notes", "cause"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"format_version": "one"}, "not a readable"),
        ({"architecture": None}, "no network"),
        ({"architecture": {"name": "this:s", "options": {}}}, "no model"),
        ({"architecture": {"name": "own", "class": "this:s", "options": {}}}, "supply its class"),
        ({"architecture": {"name": "unet", "options": {"width": 3, "levels": 1}}}, "do not fit"),
        ({"architecture": {"name": "unet", "options": {"wide": 3}}}, "wide"),
    ],
)
def test_notes_that_do_not_fit_are_refused_and_import_nothing(path, notes, cause):
    rewrite(path, **notes)
    with pytest.raises(KweaveError, match=cause) as caught:
        load_model(path)
    assert caught.value.path == path
    assert "this" not in sys.modules


def test_weights_with_nan_are_refused(path):
    model = Plain()
    model.rare.data[0] = torch.nan
    save_model(model, path)
    with pytest.raises(KweaveError, match="NaN at 'rare'"):
        load_model(path, Plain)


@dataclass(frozen=True)
class GainConfig:
    sizes: tuple[int, ...] = (1,)


class Gain(Reconstructor):
    def __init__(self, config: GainConfig):
        super().__init__()
        self.config = config
        self.gain = self.tied = nn.Parameter(torch.rand(config.sizes))

    def solve(self, problem):
        kspace = problem.samples
        return ifftc(kspace) * self.gain


@pytest.mark.parametrize("model", [Plain(), Coils(), Gain(GainConfig((24, 20)))], ids=type)
def test_an_own_model_loads_with_its_class(path, model):
    save_model(model.eval(), path)
    assert torch.equal(load_model(path, type(model))(KSPACE, MASK), as_reconstructor(model)(KSPACE, MASK))


def test_a_wrapped_magnitude_is_kept_at_any_scale():
    model, kspace = Plain().eval(), KSPACE.expand(2, 3, 24, 20) * MASK
    kspace = kspace / ifftc(kspace).abs().amax((1, 2, 3), keepdim=True) / 3**0.5
    torch.testing.assert_close(
        as_reconstructor(model)(1e8 * kspace, MASK) / 1e8, model(kspace, MASK)[:, 0].abs()
    )
    assert not as_reconstructor(model)(0 * kspace, MASK).any()


def test_a_wrong_output_shape_is_explained():
    class Flat(nn.Module):
        def forward(self, kspace, mask):
            return kspace.abs().flatten(1)

    with pytest.raises(KweaveError, match=r"Flat returned shape \(2, 480\)"):
        as_reconstructor(Flat())(KSPACE, MASK)


def test_loading_the_default_imports_no_training_code():
    code = "import sys, kweave; kweave.load_model('default'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"lightning", "kweave.training"} & set(modules.split())
