import json

import numpy as np

from tests import layouts
from tests.io.raw_files import (
    header,
    limits,
    lines,
    one_slice,
    twix_measurement,
    twix_protocol,
    write_ismrmrd,
    write_twix,
)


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


def test_info_gives_the_nominal_r_and_partial_fourier(cli, tmp_path):
    rate = "<accelerationFactor><kspace_encoding_step_1>2</kspace_encoding_step_1></accelerationFactor>"
    xml = header(encoding=limits(10, more=f"<parallelImaging>{rate}</parallelImaging>"))
    readouts = lines(one_slice()[1][..., 6:], [5, 7, 8, 9, 10, 11, 13, 15, 17, 19], center_sample=18)
    path = write_ismrmrd(tmp_path / "a.h5", readouts, xml)
    facts = json.loads(cli("info", path, "--json").out)
    assert (facts["nominal_acceleration"], facts["partial_fourier"]) == (2, [0.75, 0.875])
    assert "0.75 in y, 0.875 in x" in cli("info", path).out


def test_info_describes_a_scan_that_recon_refuses(cli, refused, tmp_path):
    paths = {}
    for kind in ("GR", "EP"):
        protocol = twix_protocol({"sPat.lAccelFactPE": 2}, tScanningSequence=kind)
        paths[kind] = write_twix(tmp_path / f"{kind}.dat", twix_measurement(lines(one_slice()[1]), protocol))
    usual, facts = (json.loads(cli("info", path, "--json").out) for path in paths.values())
    assert facts.keys() >= usual.keys() and usual["refused"] is None and usual["partial_fourier"] == [1, 1]
    assert facts["axes"] == {"slice": 1, "line": 20, "coil": 3, "sample": 48}
    assert (facts["nominal_acceleration"], facts["sequence"]) == (2, {"echo_time_ms": 3})
    result = cli("info", paths["EP"])
    assert result.status == 0 and "recon refuses it" in result.out and "EPI" in result.out
    assert facts["refused"] in refused("recon", paths["EP"], "-o", tmp_path / "a.npy")


def test_info_describes_a_scan_whose_samples_are_refused(cli, shared_data, tmp_path):
    (tmp_path / "bare.dat").symlink_to(
        shared_data / "trajectories/pulseq/radial.dat"
    )  # With no sequence beside it.
    facts = json.loads(cli("info", tmp_path / "bare.dat", "--json").out)
    assert "radial" in facts["refused"] and (facts["coils"], facts["matrix"]) == (4, [256, 256])
