"""Whatever the scan, a method gives an image that is no worse than zero-filling, or says why it cannot."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from kweave import KweaveError, load_model, make_mask, reconstruct
from kweave.io import from_array
from kweave.metrics import psnr
from kweave.physics.fft import ifftc
from kweave.physics.simulation import add_noise
from kweave.recon.slices import reconstruct_slice
from tests.recon.test_pipeline import Inventor
from tests.scans import folded_kspace, image_of, kspace_of

METHODS = ["default", "sense", "cs", "grappa"]
PATTERNS = [
    "regular:2,centre=0.3",
    "regular:3,centre=0.3,axis=y",
    "regular:2,centre=0",
    "equispaced:2",
    "equispaced:4",
    "equispaced:8",
    "random:3,axis=y",
    "poisson:4",
    "radial:4",
]
LINE = np.arange(64) - 32


def scan_of(kspace):
    return from_array(
        kspace, "slice,coil,y,x"[6 * (4 - kspace.ndim) :], "kspace", centring="centred", cartesian=True
    )


def image(kspace, mask=None, model="default", **options):
    return reconstruct(scan_of(kspace), mask, model, **options).data[0]


@pytest.mark.parametrize("model", METHODS)
@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(32, 72), st.integers(32, 72)),
    n_coils=st.sampled_from([1, 2, 3, 4, 8, 16]),
    pattern=st.sampled_from(PATTERNS),
    noise=st.sampled_from([0, 0.003, 0.03, 0.2]),
    exponent=st.integers(-30, 30),
)
def test_finite_and_no_worse_than_zero_filling_or_refused(model, shape, n_coils, pattern, noise, exponent):
    scale = np.float32(10.0**exponent)
    kspace = kspace_of(n_coils, shape, noise)
    truth = image_of(kspace)
    try:
        result = image(kspace * scale, pattern, model) / scale
    except KweaveError as error:
        assert "ACS" in str(error) or "GRAPPA" in str(error)
        return
    # Unfolding cannot but amplify noise, so at an SNR near 1 an image may pay a little for losing its ghosts.
    allowance = 1.0 if noise > 0.1 else 0.1
    assert psnr(truth, result) > psnr(truth, image_of(kspace * make_mask(pattern, shape))) - allowance


@pytest.mark.parametrize("model", [*METHODS, "zero-filled"])
@pytest.mark.parametrize("peak", [1e-32, 1e-25, 1e25, 1e38])
def test_scale_does_not_matter(model, peak):
    kspace, mask = kspace_of(4), "regular:2,centre=0.3"
    kspace = kspace.astype(complex) / np.abs(kspace).max()
    plain, scaled = (
        image((kspace * x).astype(np.complex64), mask, model, keep_phase=True) for x in (1, peak)
    )
    assert np.linalg.norm(scaled.astype(complex) / peak - plain) < 5e-3 * np.linalg.norm(plain)


@pytest.mark.parametrize("model", METHODS)
@pytest.mark.parametrize("n_coils", [1, 8])
@pytest.mark.parametrize("offset", [0, 1])
def test_a_scan_with_no_acs_is_refused(model, n_coils, offset):
    with pytest.raises(KweaveError, match=r"aliased.*ACS"):
        image(kspace_of(n_coils) * (offset == LINE % 2), model=model)


@pytest.mark.parametrize("model", METHODS)
@pytest.mark.parametrize("moved", ["block", "k-space"])
@pytest.mark.parametrize("shift", [-8, 8, 11])
def test_an_acs_off_centre_is_found(model, moved, shift):
    kspace = np.roll(kspace_of(8), shift * (moved == "k-space"), -1)
    mask = (LINE % 2 == 1) | (abs(LINE - shift) < 7)
    assert psnr(image_of(kspace), image(kspace * mask, model=model)) > 33


@pytest.mark.parametrize("kspace", [kspace_of(8, noise=0), folded_kspace()], ids=["clean", "folded"])
def test_cs_converges_with_any_maps(kspace):
    maps = np.stack([ifftc(kspace)] * 2)[None]  # Two equal sets double the operator's norm.
    assert psnr(image_of(kspace), image(kspace, "regular:2,centre=0.3", "cs", maps=maps)) > 35


@pytest.mark.parametrize("model", ["default", "sense", Inventor(0.5)], ids=["default", "sense", "fallback"])
def test_heavy_noise_is_unfolded(model):
    clean, mask = kspace_of(8, noise=0), (LINE % 2 == 0) | (abs(LINE) < 3)
    plane = scan_of(add_noise(clean, 0.12, np.random.default_rng(0)) * mask)[0]
    result = reconstruct_slice(load_model(model) if isinstance(model, str) else model, plane)
    missing = ifftc(clean * ~mask)
    assert np.vdot(missing, result.coil_images.numpy()).real > 0.7 * np.vdot(missing, missing).real


def test_a_fallback_is_as_bright_as_the_truth():
    kspace = add_noise(kspace_of(8), 0.06, np.random.default_rng(0))
    measured, acs = kspace * (LINE % 3 == 0), kspace_of(8) * (abs(LINE) < 12)
    result = reconstruct(scan_of(measured), model=Inventor(0.5), calibration=scan_of(acs))
    body = image_of(kspace_of(8)) > 0.3
    assert result.provenance["self_check"]["fallbacks"][0] in ("cs", "sense")
    assert result.data[0][body].mean() == pytest.approx(image_of(kspace)[body].mean(), rel=0.05)


def test_a_mask_follows_the_phase_encoding_unless_it_names_an_axis():
    scan = replace(scan_of(kspace_of()), phase_axis="y")
    for spec, meant in (("equispaced:4", "equispaced:4,axis=y"), ("equispaced:4,axis=x", "equispaced:4")):
        expected = image_of(kspace_of() * make_mask(meant, (64, 64)))
        np.testing.assert_allclose(reconstruct(scan, spec, "zero-filled").data[0], expected, atol=1e-5)


def test_the_provenance_names_every_choice():
    noise = add_noise(np.zeros((16, 200)), 1, np.random.default_rng(0))
    scan = replace(scan_of(kspace_of(16)), noise=noise, notes=("a note",))
    facts = reconstruct(scan, "equispaced:2", "sense", calibration=scan, keep_phase=True).provenance
    assert facts["preparation"] == {"whitened": True, "virtual_coils": 12, "maps": "espirit", "acs": "given"}
    assert (facts["notes"], facts["phase_reference"]) == (["a note"], "strongest virtual coil")


@pytest.mark.parametrize("model", METHODS)
def test_no_tensor_is_of_double_precision(model):
    """Apple's GPUs have none."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            seen.add(getattr(result, "dtype", None))
            return result

    seen, noise = set(), add_noise(np.zeros((4, 200)), 1, np.random.default_rng(0))
    # Points, since the kernel for lines is the CPU's alone.
    mask = make_mask("regular:2,centre=0.3", (64, 64)) & make_mask("regular:2,centre=0.3,axis=y", (64, 64))
    network = load_model(model)
    with Watch():
        reconstruct(replace(scan_of(kspace_of()), noise=noise), mask, network)
    assert torch.complex64 in seen and not seen & {torch.float64, torch.complex128}
