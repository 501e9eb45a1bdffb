"""A separate ACS scan, in the forms in which people have one."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import kweave
from kweave.metrics import psnr
from kweave.physics.fft import fftc, ifftc, resize_centred
from tests.io import raw_files as raw
from tests.scans import coil_maps, image_of, kspace_of

KSPACE = kspace_of(6, (48, 48)).astype(np.complex64)
VOLUME = np.stack([KSPACE, np.roll(KSPACE, 2, 0)])
OVERSAMPLED = fftc(resize_centred(ifftc(KSPACE), (48, 96)))
EVEN = np.arange(48) % 2 == 0


def block(kspace):
    return resize_centred(kspace, (24, 24))


@pytest.fixture
def score(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(truth, *arguments):
        assert cli("recon", *arguments, "--model", "grappa", "-o", "out.npy").status == 0
        return psnr(image_of(truth), np.load("out.npy").squeeze())

    return run


def test_it_may_be_a_variable_of_the_scans_file(score):
    scipy.io.savemat("s.mat", {"data": (KSPACE * EVEN).T, "ref": block(KSPACE).T})
    options = ("--key", "data", "--axes", "x,y,coil", "--calibration", "s.mat:ref")
    assert score(KSPACE, "s.mat", *options) > 38


def test_its_axes_follow_from_the_scans_coils_and_slices(score):
    np.save("s.npy", VOLUME * EVEN)
    scipy.io.savemat("c.mat", {"acs": block(VOLUME).transpose(2, 3, 1, 0)})
    assert score(VOLUME, "s.npy", "--calibration", "c.mat") > 38


def test_it_takes_the_scans_axes_although_it_would_open_without(score):
    np.save("s.npy", (VOLUME * EVEN).swapaxes(2, 3))
    np.save("c.npy", block(VOLUME).swapaxes(2, 3))
    assert score(VOLUME, "s.npy", "--axes", "slice,coil,x,y", "--calibration", "c.npy") > 38


def write(name, readouts):
    if name.endswith(".dat"):
        centred = [{**readout, "CenterLin": 24} for readout in readouts]
        protocol = raw.twix_protocol(shape=(48, 48))
        return raw.write_twix(Path(name), raw.twix_measurement(centred, protocol))
    header = raw.header((96, 48, 1), (48, 48, 1), encoding=raw.limits(24, last=47))
    return raw.write_ismrmrd(name, readouts, header)


@pytest.mark.parametrize(("suffix", "flags"), [("h5", raw.CALIBRATION), ("dat", ["PATREFSCAN"])])
@pytest.mark.parametrize("kind", ["alone", "counted from 0", "in another scan"])
def test_it_may_be_the_flagged_lines_of_a_scanner_file(score, suffix, flags, kind):
    image = raw.lines(OVERSAMPLED, range(0, 48, 2))
    acs = {
        "alone": raw.lines(OVERSAMPLED, range(12, 36), flags=flags),
        "counted from 0": raw.lines(OVERSAMPLED[:, 12:36], flags=flags),
        "in another scan": image + raw.lines(OVERSAMPLED, range(12, 36), flags=flags),
    }[kind]
    assert score(KSPACE, write(f"s.{suffix}", image), "--calibration", write(f"c.{suffix}", acs)) > 38


def test_an_array_that_keeps_the_readouts_oversampling_is_refused(tmp_path):
    scan = write(str(tmp_path / "s.h5"), raw.lines(OVERSAMPLED, range(0, 48, 2)))
    with pytest.raises(kweave.KweaveError, match="oversampling"):
        kweave.reconstruct(scan, model="sense", calibration=OVERSAMPLED[:, 12:36])


def test_a_block_cut_from_unshifted_kspace_shares_its_origin(tmp_path):
    shifted = np.fft.fftshift(np.fft.fft2(ifftc(KSPACE), norm="ortho"), (1, 2))[None]
    np.save(tmp_path / "s.npy", np.fft.ifftshift(shifted * EVEN, (2, 3)))
    np.save(tmp_path / "c.npy", block(shifted))
    scan = kweave.read(tmp_path / "s.npy", centring="fft2")
    image = kweave.reconstruct(scan, model="grappa", calibration=tmp_path / "c.npy")
    assert psnr(image_of(KSPACE), image.data[0]) > 38


def test_maps_may_be_a_tensor_in_a_graph():
    maps = torch.tensor(coil_maps(6, (48, 48)), requires_grad=True)
    assert psnr(image_of(KSPACE), kweave.reconstruct(KSPACE * EVEN, model="sense", maps=maps).data[0]) > 35


def test_a_blank_middle_slice_does_not_set_the_phase():
    alone = kweave.reconstruct(KSPACE, keep_phase=True).data[0]
    assert np.allclose(kweave.reconstruct(np.stack([KSPACE, 0 * KSPACE]), keep_phase=True).data[0], alone)
