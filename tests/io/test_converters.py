"""What converters and datasets write into ISMRMRD, on generated files that follow their code."""

import json
import pickle
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kweave.io import read
from kweave.physics.fft import fftc, ifftc
from tests.io.raw_files import (
    CALIBRATION,
    OBLIQUE,
    REVERSE,
    header,
    limits,
    lines,
    one_slice,
    write_ismrmrd,
    written_by,
)
from tests.io.support import assert_refused, assert_shows
from tests.layouts import coil_images, phantom

IMAGE, KSPACE = one_slice()
LARGE = fftc(coil_images(phantom(1, (96, 64)), 3)[0]).astype(np.complex64)
VOLUME = fftc(coil_images(phantom(6, (32, 24)), 2), (0, 2, 3)).transpose(3, 1, 2, 0)
"""(partition 24, coil, line 32, sample 6)"""
SIEMENS, FLAG_29 = written_by("SIEMENS"), 1 << 28


@pytest.fixture
def made(tmp_path):
    names = count()
    return lambda *arguments: write_ismrmrd(tmp_path / f"{next(names)}.h5", *arguments)


def unpadded(*size, **options):
    return header(size, size, **options)


def user(**values):
    return [values.get(f"u{n}", 0) for n in range(8)]


def assert_same(scan, other):
    json.dumps(scan.reading)
    assert (scan.axes, scan.matrix, scan.image_size) == (other.axes, other.matrix, other.image_size)
    for plane, expected in zip(pickle.loads(pickle.dumps(scan)), other, strict=True):
        assert np.array_equal(plane.mask, expected.mask)
        np.testing.assert_allclose(plane.kspace, expected.kspace, atol=1e-5 * abs(expected.kspace).max())


@given(st.integers(1, 8), st.integers(1, 6))
def test_siemens_keeps_the_true_centre_in_the_user_counters(made, early_lines, early_partitions):
    line, partition = 16 - early_lines, 12 - early_partitions
    readouts = [
        row
        for z, plane in enumerate(VOLUME[early_partitions:])
        for row in lines(plane[:, early_lines:], partition=z, user=user(u5=line, u6=partition))
    ]
    scan, right = (
        read(made(readouts, unpadded(6, 32, 24, encoding=limits(*centre), rest=SIEMENS)))
        for centre in ((16, 12), (line, partition))
    )
    assert_same(scan, right)
    assert (scan.reading["centre_line"], scan.reading["centre_partition"]) == (line, partition)
    assert len(scan.notes) == len(right.notes) + 2 == 3


@pytest.mark.parametrize(("vendor", "value"), [("Lab", 8), ("SIEMENS", 300)])
def test_other_uses_of_user_5_move_nothing(made, vendor, value):
    xml = header(encoding=limits(10), rest=written_by(vendor))
    scan = read(made(lines(KSPACE, range(15), user=user(u5=value)), xml))
    assert scan.reading["centre_line"] == 10 and not scan.notes


@given(st.integers(12, 40), st.booleans(), st.sampled_from([1, 2, 3]), st.sampled_from([1e-20, 1, 1e20]))
def test_the_centre_of_a_half_scan_is_found_by_its_samples(made, missing, is_early, rate, scale):
    first = missing * is_early
    taken = [y - first for y in range(first, first + 96 - missing) if y % rate == 0 or abs(y - 48) < 6]
    readouts = lines(scale * LARGE[:, first:], taken)
    scan, right = (
        read(made(readouts, unpadded(64, 96, 1, encoding=limits(centre), rest=written_by("PHILIPS"))))
        for centre in ((95 - missing) // 2, 48 - first)
    )
    assert not right.notes and "signal peaks" in scan.notes[0]
    assert_same(scan, right)


def test_the_centre_of_a_partial_echo_is_found_by_its_samples(made):
    scan, right = (
        read(made(lines(LARGE[..., 20:], center_sample=at), unpadded(64, 96, 1))) for at in (22, 12)
    )
    assert_same(scan, right)


@pytest.mark.parametrize("kind", ["spike", "noise", "late echo"])
def test_a_right_centre_outlasts_odd_samples(made, kind):
    kspace, taken = LARGE.copy(), range(24, 96)
    if kind == "spike":
        kspace[:, 70, 5] = 100 * abs(LARGE).max()
    elif kind == "noise":
        kspace = np.random.default_rng(0).normal(size=(*LARGE.shape, 2)) @ [1, 1j]
    else:
        kspace, taken = np.roll(LARGE, 9, 1), [y for y in taken if y % 2 == 0 or abs(y - 48) < 12]
    scan = read(made(lines(kspace, taken), unpadded(64, 96, 1, encoding=limits(48))))
    assert scan.reading["centre_line"] == 48 and not scan.notes


@given(st.integers(0, 7), st.sampled_from(["", SIEMENS]), st.booleans())
def test_user_counters_keep_images_apart(made, which, vendor, runs_on):
    readouts = [
        row
        | {"user": np.roll([3 * (n + 2 * place * runs_on), row["line"], row["line"] % 4, *[0] * 5], which)}
        for place in (0, 1)
        for n, gain in enumerate((1, -0.4))
        for row in lines(gain * KSPACE, slice=place)
    ]
    scan = read(made(readouts, header(rest=vendor)))
    assert scan.axes == {"set": 2, "slice": 2} and scan.reading["set_counters"] == [f"user[{which}]"]
    assert_shows(scan, np.stack([IMAGE, 0.4 * IMAGE]).repeat(2, 1))


def test_interleaved_images_that_share_only_their_acs_stay_apart(made):
    readouts = [
        row | {"flags": CALIBRATION * (row["line"] % 2 != n)}
        for n in (0, 1)
        for row in lines(KSPACE, [y for y in range(20) if y % 2 == n or 7 < y < 12], user=user(u1=n))
    ]
    assert read(made(readouts)).axes == {"set": 2, "slice": 1}


@pytest.mark.parametrize(
    "counter",
    [
        lambda y, n: y,
        lambda y, n: y % 2,
        lambda y, n: y // 5 + 4 * n,
        lambda y, n: y + 20 * n,
        lambda y, n: n,
    ],
    ids=["line", "segment", "shot", "readout", "average"],
)
def test_user_counters_that_only_count_split_nothing(made, counter):
    readouts = [
        row | {"user": user(u0=counter(row["line"], n))}
        for n in (0, 1)
        for row in lines((0.5 + n) * KSPACE, average=n)
    ]
    scan = read(made(readouts))
    assert_shows(scan, IMAGE)
    assert scan.reading["ignored_counters"] == ["user[0]"] and not scan.notes


def test_flag_29(made):
    xml = header(rest=SIEMENS)
    quiet = lines(KSPACE / 2, range(7, 13), flags=FLAG_29)
    assert_refused(made(lines(KSPACE, [*range(7), *range(13, 20)]) + quiet, xml), "raw data correction")
    assert_shows(made(quiet + lines(KSPACE), xml), IMAGE)
    scan = read(made(lines(KSPACE, flags=FLAG_29), xml))
    assert_shows(scan, IMAGE)
    assert "raw data correction" in scan.notes[0]
    assert_shows(made(lines(KSPACE) + lines(KSPACE, set=1, flags=FLAG_29)), IMAGE)


@pytest.mark.parametrize(("y", "z"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_ge_chopping(made, y, z):
    def scan(y, z, rest):
        signs = (-1) ** np.add.outer(np.arange(24) * (1 - z), np.arange(32) * (1 - y))[:, None, :, None]
        readouts = [row for n, plane in enumerate(signs * VOLUME) for row in lines(plane, partition=n)]
        return read(made(readouts, unpadded(6, 32, 24, rest=rest)))

    assert_same(scan(y, z, written_by("GE MEDICAL SYSTEMS", ChopX=1, ChopY=y, ChopZ=z)), scan(1, 1, ""))


@pytest.mark.parametrize("last", [19, 20], ids=["last line", "number of lines"])
@pytest.mark.parametrize("segments", [0, 4])
def test_ge_calibration_echoes_stay_out_of_the_image(made, last, segments):
    junk = np.random.default_rng(0).normal(size=(4, 3, 48, 2)) @ [1, 1j]
    readouts = lines(KSPACE) + [{"data": echo, "line": 20 + n} for n, echo in enumerate(junk)]
    xml = header(encoding=limits(10, last=last, segments=segments), rest=written_by("GE MEDICAL SYSTEMS"))
    scan = read(made([row | {"segment": row["line"] % 4} for row in readouts], xml))
    assert_shows(scan, IMAGE)
    assert scan.reading["readouts_left_out"] == 4


def test_ge_calibration_echoes_correct_the_echo_train(made):
    def echo(line, samples):
        error = np.exp(1j * (line % 4) * (0.4 + 0.03 * np.arange(48)))
        spoilt = fftc(ifftc(samples, (-1,)) * error, (-1,))
        return {"data": spoilt * (-1) ** line, "line": line, "segment": line % 4}

    readouts = [echo(y, KSPACE[:, y if y < 20 else 10]) for y in range(24)]
    xml = header(encoding=limits(10, last=19, segments=4), rest=written_by("GE MEDICAL SYSTEMS", ChopY=0))
    assert_same(read(made(readouts, xml)), read(made(lines(KSPACE))))


@pytest.mark.parametrize("centre", [23, 12], ids=["as stored", "after reversal"])
def test_a_reversed_asymmetric_echo_keeps_its_phase(made, centre):
    forward = lines(KSPACE[..., 12:], center_sample=12)
    backward = lines(KSPACE[..., :11:-1], center_sample=centre, contrast=1, flags=REVERSE)
    first, second = read(made(forward + backward))
    assert np.array_equal(first.kspace, second.kspace) and first.kspace.shape == (3, 20, 48)


def test_a_field_of_view_in_metres(made):
    directions = dict(zip(("read_dir", "phase_dir", "slice_dir"), OBLIQUE, strict=True))

    def scan(unit):
        readouts = [
            row
            for n in range(3)
            for row in lines(KSPACE, slice=n, position=6 * unit * n * OBLIQUE[2], **directions)
        ]
        return read(made(readouts, header(fov=(240 * unit, 200 * unit, 5 * unit))))

    metres, millimetres = scan(1e-3), scan(1)
    np.testing.assert_allclose(metres.geometry.affine, millimetres.geometry.affine, atol=1e-3)
    assert metres.header == millimetres.header and "metres" in metres.notes[0] and not millimetres.notes


def test_pilot_tone_samples_are_left_out(made):
    clean, spoilt = KSPACE.copy(), KSPACE.copy()
    clean[..., [0, 1, 2, -1]], spoilt[..., [0, 1, 2, -1]] = 0, 99
    scan = read(made(lines(spoilt), header(rest=written_by("SIEMENS", PilotTone=1))))
    assert np.array_equal(scan[0].kspace, clean) and "pilot tone" in scan.notes[0]
    assert_shows(made(lines(KSPACE), header(rest=written_by("SIEMENS", PilotTone=0))), IMAGE)
