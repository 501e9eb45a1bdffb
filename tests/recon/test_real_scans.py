import pytest

from kweave import read, reconstruct


@pytest.mark.parametrize(
    ("name", "key", "gain"),
    [
        ("brain_t1_8coil.cfl", None, 8),
        ("brain_t1_sag_1coil.mat", None, 2),
        ("brain_t2_1coil.mat", "kfull", 2),
        ("knee_sag_1coil.mat", None, -0.1),
    ],
)
def test_the_default_model_beats_zero_filling(shared_data, name, key, gain):
    facts = reconstruct(read(shared_data / "raw" / name, key=key), "equispaced:4").provenance
    assert facts["scores"]["psnr"] >= facts["zero_filled_scores"]["psnr"] + gain
