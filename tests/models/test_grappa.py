import numpy as np
import pytest

from kweave import KweaveError, reconstruct
from kweave.metrics import psnr
from tests.scans import image_of, kspace_of

Y, X = np.indices((64, 61)) - np.array([32, 30])[:, None, None]
BLOCK = (abs(Y) < 12) & (abs(X) < 12)
PATTERNS = {
    "columns": (X % 3 == 0) | (abs(X) < 10),
    "rows, skipping DC's": (Y % 2 == 1) | (abs(Y) < 10),
    "partial Fourier and echo": ((X % 3 == 0) | (abs(X) < 10)) & (X > -20) & (Y > -22),
    "two axes": (Y % 2 == 0) & (X % 2 == 0) | BLOCK,
    "two axes, shifted": (Y % 2 == 0) & ((X + Y // 2) % 2 == 0) | BLOCK,
    "two axes, under a shutter": ((Y % 2 == 0) & (X % 2 == 0) | BLOCK) & (np.hypot(Y, X) < 31),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_regular_patterns_are_filled(name):
    kspace, mask = kspace_of(12, (64, 61), noise=0.001), PATTERNS[name]
    scanned = (
        (X > -20) & (Y > -22) if "partial" in name else np.hypot(Y, X) < 31 if "shutter" in name else True
    )
    truth = image_of(kspace * scanned)
    result = reconstruct(kspace * mask, model="grappa").data[0]
    assert psnr(truth, result) > psnr(truth, image_of(kspace * mask)) + (6 if "shutter" in name else 9)


@pytest.mark.parametrize(
    ("n_coils", "mask", "cause"),
    [(1, "regular:2", "from 1 coil"), (16, "poisson:3", "regular pattern"), (8, "regular:6", "more ACS")],
)
def test_what_it_cannot_do_is_named(n_coils, mask, cause):
    with pytest.raises(KweaveError, match=cause):
        reconstruct(kspace_of(n_coils), mask, "grappa")
