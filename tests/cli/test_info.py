import json

import numpy as np

from tests import layouts


def test_info_describes_an_undersampled_scan(cli, tmp_path):
    mask = (np.arange(40) % 4 == 0) | (abs(np.arange(40) - 20) < 4)
    layouts.write_fastmri(tmp_path / "f.h5", mask=mask)
    facts = json.loads(cli("info", tmp_path / "f.h5", "--json").out)
    assert facts["format"] == "fastMRI"
    assert facts["axes"] == {"slice": 3, "coil": 4, "y": 64, "x": 40}
    assert (facts["coils"], facts["matrix"], facts["image_size"]) == (4, [64, 40], [32, 32])
    assert (facts["spacing"], facts["acceleration"], facts["calibration"]) == ([3, 1, 1], 2.5, [64, 9])
    text = cli("info", tmp_path / "f.h5").out
    assert "2.50" in text and "3 x 1 x 1 mm" in text


def test_info_takes_the_input_options(cli, refused, tmp_path):
    np.savez(tmp_path / "k.npz", one=np.ones((3, 8, 8), complex), two=np.ones((5, 8, 8), complex))
    assert "--key" in refused("info", tmp_path / "k.npz")
    result = cli("info", tmp_path / "k.npz", "--key", "two", "--axes", "echo,y,x", "--domain", "image")
    assert "echo 5" in result.out and "images" in result.out


def test_a_missing_file_gets_one_line(refused, tmp_path):
    assert "absent.h5: no such file" in refused("info", tmp_path / "absent.h5")
