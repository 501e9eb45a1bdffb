"""Each method's own scores on measured k-space. The self-check is off, so no fallback can stand in."""

import numpy as np
import pytest

from benchmarks.scans import SCANS
from kweave import load_model, reconstruct

# PSNR of the bundled weights under `equispaced` at 4x and at 8x.
DEFAULT = {
    "brain_t1_8coil": (33.96, 28.38),
    "brain_16coil": (37.54, 23.43),
    "brain_t1_sag_1coil": (28.02, 21.51),
    "knee_sag_1coil": (24.47, 20.51),
    "brain_t2_1coil": (31.02, 26.83),
    "siat05": (29.62, 24.13),
    "flash_16coil": (31.88, 26.09),
    "gre_32coil": (30.51, 22.77),
    "mprage_4coil": (31.80, 25.20),
    "pd_8coil": (41.55, 32.51),
    "t2_4coil": (38.29, 30.55),
}
# pygrappa's PSNR at R = 2, 3 and 4, with 24 ACS lines.
PYGRAPPA = {
    "brain_16coil": (57.4, 52.7, 48.9),
    "gre_32coil": (45.5, 40.9, 37.3),
    "flash_16coil": (38.9, 36.0, 32.5),
    "pd_8coil": (49.9, 45.7, 41.3),
    "brain_t1_8coil": (39.8, 33.9, 27.8),
}

pytestmark = pytest.mark.usefixtures("shared_data")


def score(kspace, mask, model):
    return reconstruct(kspace, mask, model, self_check=False).provenance["scores"]["psnr"]


def as_scanned(name, model, rates=(2, 3, 4)):
    kspace = SCANS[name].kspace()
    line = np.arange(kspace.shape[-1]) - kspace.shape[-1] // 2
    return np.array([score(kspace, (line % rate == 0) | (abs(line + 0.5) < 12), model) for rate in rates])


@pytest.mark.parametrize("name", DEFAULT)
def test_the_network_keeps_its_scores(name):
    kspace, model = SCANS[name].kspace(), load_model()
    for rate, pinned in zip((4, 8), DEFAULT[name], strict=True):
        assert score(kspace, f"equispaced:{rate}", model) > pinned - 0.1


def test_grappa_is_on_average_no_worse_than_pygrappa():
    gains = np.array([as_scanned(name, "grappa") - theirs for name, theirs in PYGRAPPA.items()])
    assert gains.mean(0).min() > 0
    assert gains.min() > -1


@pytest.mark.parametrize("model", ["sense", "cs"])
@pytest.mark.parametrize("name", ["brain_16coil", "brain_t1_8coil"])
def test_sense_and_cs_are_within_reach_of_grappa(name, model):
    assert (as_scanned(name, model) - PYGRAPPA[name]).min() > -4
