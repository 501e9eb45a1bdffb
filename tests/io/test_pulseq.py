"""Scans with no labels, sorted by their Pulseq sequence."""

import gc
import shutil
import sys

import numpy as np
import pytest

from kweave.errors import KweaveError
from kweave.io import Inputs, read
from kweave.io.finding import survey
from kweave.recon.folder import stamp
from tests.io.raw_files import sampled, twix_measurement, twix_protocol, write_twix
from tests.io.support import assert_refused, assert_shows, brightest_point
from tests.layouts import coil_images, phantom

pp = pytest.importorskip("pypulseq")

N, FIELD = 16, 0.032
IMAGE = phantom(1, (N, N))
MARKER = np.zeros((1, N, N))
MARKER[0, N // 2 + 3, N // 2 - 5] = 1
CENTRIC = sorted(range(-N // 2, N // 2), key=abs)


def line(ky, way=1, kz=0):
    return np.array([-way * N / 2, ky, kz]), np.array([way * N / 2, ky, kz])


def spoke(angle, kz=0):
    end = N / 2 * np.array([np.cos(angle), np.sin(angle), 0])
    return np.array([0, 0, kz]) - end, np.array([0, 0, kz]) + end


def measured(folder, shots, coils=None, samples=N, channels="xyz", cut=1):
    """A twix file and its sequence. A shot is a slice's offset, and each readout's ends and gain."""
    system = pp.Opts(max_grad=1e9, max_slew=1e14)
    sequence, readouts = pp.Sequence(system), []
    sequence.set_definition("FOV", [FIELD, FIELD, FIELD])
    coils = coil_images(IMAGE, 4)[0] if coils is None else coils

    def lobes(areas, flat):
        return [
            pp.make_trapezoid(
                axis, amplitude=area / FIELD / 1.6e-3, flat_time=flat, rise_time=1e-5, system=system
            )
            for axis, area in zip(channels, areas, strict=True)
            if abs(area) > 1e-9
        ]

    for offset, echoes in shots:
        select = pp.make_trapezoid(channels[2], amplitude=1e5, flat_time=1e-4, rise_time=1e-5, system=system)
        pulse = pp.make_block_pulse(
            0.3, delay=1e-5, duration=1e-4, freq_offset=1e5 * offset, use="excitation", system=system
        )
        sequence.add_block(pulse, select)
        at = np.array([0, 0, select.area / 2 * FIELD])
        for (start, end), gain in echoes:
            ramp = (end - start) * 0.5e-5 / 1.6e-3
            sequence.add_block(pp.make_delay(2e-3), *lobes(start - ramp - at, flat=1.59e-3))
            sequence.add_block(
                pp.make_adc(samples, duration=1.6e-3, delay=1e-5), *lobes(end - start, flat=1.6e-3)
            )
            at = end + ramp
            points = start + np.outer((np.arange(samples) + 0.5) / samples, end - start)
            data = gain * sampled(coils, points[:, :2]) * np.sqrt(2 * N / samples)
            readouts += [{"data": part} for part in np.split(data, cut, 1)]
    sequence.write(str(folder / "scan.seq"), check_timing=False)
    readouts = [row | {"line": n} for n, row in enumerate(readouts)]
    return write_twix(folder / "scan.dat", twix_measurement(readouts, twix_protocol(iNoOfFourierLines=1)))


@pytest.mark.parametrize("samples", [N, 2 * N])
def test_echoes_slices_and_repetitions_in_centric_order(tmp_path, samples):
    shots = [
        (0.005 * depth, [(line(ky, way), (1 + repetition) * (2 + depth) / (2 - way)) for way in (1, -1)])
        for repetition in (0, 1)
        for ky in CENTRIC
        for depth in (1, -1, 0)
    ]
    scan = read(measured(tmp_path, shots, samples=samples))
    assert scan.axes == {"repetition": 2, "echo": 2, "slice": 3}
    np.testing.assert_allclose(scan.geometry.spacing, (5, 2, 2), 1e-3)
    gains = np.einsum("r,e,s->res", [1, 2], [1, 1 / 3], [1, 2, 3])
    assert_shows(scan, gains[..., None, None] * IMAGE, 0.03)


def test_segments_fill_one_image(tmp_path):
    shots = [(0, [(line(ky), 1) for ky in range(first - N // 2, N // 2, 4)]) for first in range(4)]
    assert_shows(measured(tmp_path, shots), IMAGE, 1e-3)


def test_unlabelled_navigators_and_acs_of_epi(tmp_path):
    def train(lines):
        return 0, [(line(ky, (-1) ** n), np.exp(0.4j * (-1) ** n)) for n, ky in enumerate([0, 0, 0, *lines])]

    scan = read(measured(tmp_path, [train(range(-4, 4)), train(range(-8, 8, 2)), train(range(-8, 8, 2))]))
    assert scan.axes == {"repetition": 2, "slice": 1} and scan.reading["ghost_correction"] == ["navigators"]
    assert scan.matrix == (N, N) and scan[1].mask.any(1).sum() == scan[1].calibration.any((0, 2)).sum() == 8
    np.testing.assert_allclose(scan[1].kspace[:, 4:12:2], scan[1].calibration[:, 4:12:2], atol=1e-4)


@pytest.mark.parametrize("channels", ["xyz", "yxz", "zyx"])
@pytest.mark.parametrize("kind", ["lines", "spokes", "cut spokes", "stack"])
def test_a_marker_is_in_its_place(tmp_path, channels, kind):
    paths = [line(ky) for ky in CENTRIC] if kind == "lines" else [spoke(n * np.pi / 12) for n in range(12)]
    shots = [(0.004, [(path, 1)]) for path in paths]
    if kind == "stack":
        shots = [
            (0, [(spoke(n * np.pi / 12, kz), np.exp(2j * np.pi * kz / 8))])
            for n in range(12)
            for kz in range(-4, 4)
        ]
    path = measured(tmp_path, shots, MARKER, channels=channels, cut=1 + (kind == "cut spokes"))
    scan = read(path)
    assert (scan.readouts is None) == (kind == "lines") and scan.image_size == (N, N)
    # With no rotation, the gradients' x is the patient's y and their y its x. Pixels run against them.
    axes = dict(zip("xyz", np.eye(3)[[1, 0, 2]], strict=True))
    expected = np.array([10, -6, 4]) @ [axes[name] for name in channels]
    np.testing.assert_allclose(brightest_point(scan), expected, atol=1e-2)


def test_bipolar_echoes_of_spokes(tmp_path):
    shots = [(0, [(spoke(n * np.pi / 6 + turn), 1) for turn in (0, np.pi)]) for n in range(12)]
    scan = read(measured(tmp_path, shots))
    assert scan.axes == {"echo": 2, "slice": 1} and scan.readouts == (12, N)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # pypulseq leaves a bad file open.
def test_the_sequence_is_an_input(tmp_path, monkeypatch):
    path = measured(tmp_path, [(0, [(line(ky), 1)]) for ky in CENTRIC])
    sequence, before = path.with_suffix(".seq"), stamp(path)
    assert not survey(tmp_path).others and sequence in Inputs([path]).files
    other = shutil.move(sequence, tmp_path / "other.seq")
    assert stamp(path) != before and list(survey(tmp_path).others) == [other]
    assert_shows(path, IMAGE, 1e-3, trajectory=other)
    sequence.write_text("[BLOCKS]\nnonsense")
    with pytest.raises(KweaveError, match=r"scan\.seq: .*cannot read this sequence"):
        read(path)
    gc.collect()
    monkeypatch.setitem(sys.modules, "pypulseq", None)
    with pytest.raises(KweaveError, match=r"kweave\[pulseq\]"):
        read(path, trajectory=other)


def test_images_that_cannot_be_told_apart_are_refused(tmp_path):
    shots = [(0, [(line(ky), 1)]) for ky in CENTRIC * 2 + CENTRIC[:4]]
    assert_refused(measured(tmp_path, shots), "label them")


def test_real_scans(shared_data):
    folder = shared_data / "trajectories/pulseq"
    echoes, radial = read(folder / "three_echoes.dat"), read(folder / "radial.dat")
    assert echoes.axes == {"echo": 3, "slice": 1} and echoes[2].mask.shape == (256, 256)
    assert radial.readouts == radial.matrix == (256, 256) and radial.geometry.spacing == (3, 1, 1)
    assert_refused(folder / "centric_two_images.dat", "--trajectory")
    assert_refused(folder / "epi_ramp_no_blips.dat", "--ghost-reference")
    assert_refused(folder / "epi.dat", "does not fit", trajectory=folder / "epi_ramp.seq")
    assert_refused(
        shared_data / "formats/twix/vb_gre_1coil.dat", "does not fit", trajectory=folder / "radial.seq"
    )
