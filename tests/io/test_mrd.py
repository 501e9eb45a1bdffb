"""Streams of both versions, written by their own libraries, open as the same readouts do in HDF5."""

import datetime
import json
import pickle
import re
import struct
import tracemalloc
from io import BytesIO, StringIO

import ismrmrd
import mrd
import numpy as np
import pytest
from ismrmrd.serialization import ConfigFile, ConfigText, ProtocolSerializer

from kweave.io import find_scans, read
from kweave.io.formats import mrd2, mrd_stream
from tests.io.raw_files import NOISE, OBLIQUE, SHAPE, header, limits, lines, oversampled, write_ismrmrd
from tests.io.support import assert_refused, assert_shows, plain
from tests.layouts import phantom

IMAGES = phantom(2, SHAPE)
RATE = "<kspace_encoding_step_1>2</kspace_encoding_step_1><kspace_encoding_step_2>1</kspace_encoding_step_2>"
XML = header(
    encoding=limits(
        9, last=18, more=f"<parallelImaging><accelerationFactor>{RATE}</accelerationFactor></parallelImaging>"
    ),
    rest="<subjectInformation><patientName>Secret^Name</patientName><patientGender>F</patientGender>"
    "<patientBirthdate>1961-02-03</patientBirthdate></subjectInformation>"
    "<studyInformation><studyTime>13:02:03</studyTime></studyInformation>"
    "<acquisitionSystemInformation><systemVendor>Siemens</systemVendor>"
    "<systemFieldStrength_T>2.89</systemFieldStrength_T></acquisitionSystemInformation>"
    "<sequenceParameters><TE>4.6</TE><flipAngle_deg>15</flipAngle_deg></sequenceParameters>",
)


def readouts(images=IMAGES, coils=3):
    """A noise scan, then oblique slices with their trajectories."""
    noise = np.random.default_rng(0).normal(size=(coils, 96)).astype("f4").view("c8")
    found = [{"data": noise, "flags": NOISE}]
    directions = dict(zip(("read_dir", "phase_dir", "slice_dir"), OBLIQUE.astype("f4"), strict=True))
    for index, kspace in enumerate(oversampled(images, coils)):
        place = directions | {"position": (5 * index * OBLIQUE[2] + 7).astype("f4"), "slice": index}
        for readout in lines(kspace, **place):
            points = np.stack([np.arange(48), np.full(48, readout["line"])], 1).astype("f4")
            found.append(readout | {"traj": points})
    return found


def fill(head, readout):
    for name, value in readout.items():
        if name in ("line", "slice"):
            setattr(head.idx, "slice" if name == "slice" else "kspace_encode_step_1", value)
        elif name == "flags":
            head.flags = type(head.flags)(value)
        elif name not in ("data", "traj"):
            getattr(head, name)[:] = value.tolist()


def version_1(records, xml=XML):
    stream = BytesIO()
    with ProtocolSerializer(stream) as writer:
        for message in (ConfigFile("default.xml"), ConfigText("<config/>"), "text"):
            writer.serialize(message)
        stream.write(struct.pack("<HI", 3, len(xml)) + xml.encode())
        others = [ismrmrd.Waveform.from_array(np.ones((2, 5), "u4")), "text", np.ones((2, 3), "c8")]
        others += [ismrmrd.Image.from_array(np.zeros((2, 3, 4, 5), kind)) for kind in ("u2", "i8", "c16")]
        for index, readout in enumerate(records):
            acquisition = ismrmrd.Acquisition.from_array(readout["data"], readout.get("traj"))
            fill(acquisition, readout)
            for message in (acquisition, *(others if index == 3 else ())):
                writer.serialize(message)
    return stream.getvalue()


def header_2(**encoding):
    spaces = {
        name: mrd.EncodingSpaceType(
            matrix_size=mrd.MatrixSizeType(x=x, y=20, z=1),
            field_of_view_mm=mrd.FieldOfViewMm(x=float(x), y=20.0, z=3.0),
        )
        for name, x in (("encoded_space", 48), ("recon_space", 24))
    }
    rate = mrd.AccelerationFactorType(kspace_encoding_step_1=2, kspace_encoding_step_2=1)
    usual = {
        "encoding_limits": mrd.EncodingLimitsType(kspace_encoding_step_1=mrd.LimitType(maximum=18, center=9)),
        "parallel_imaging": mrd.ParallelImagingType(acceleration_factor=rate),
    }
    return mrd.Header(
        subject_information=mrd.SubjectInformationType(
            patient_name="Secret^Name",
            patient_birthdate=datetime.date(1961, 2, 3),
            patient_gender=mrd.PatientGender.F,
        ),
        study_information=mrd.StudyInformationType(study_time=mrd.Time.from_components(13, 2, 3)),
        acquisition_system_information=mrd.AcquisitionSystemInformationType(
            system_vendor="Siemens", system_field_strength_t=2.89, station_name="ends in\0"
        ),
        sequence_parameters=mrd.SequenceParametersType(t_e=[4.6], flip_angle_deg=[15.0]),
        encoding=[mrd.EncodingType(**spaces | usual | encoding)],
    )


def items_2(records):
    image = mrd.ImageHeader(image_type=mrd.ImageType.MAGNITUDE)
    meta = {"a": [mrd.ImageMetaValue.String("b"), mrd.ImageMetaValue.Int64(-300)]}
    counts = np.arange(600, dtype="u4").reshape(2, -1) ** 2
    yield mrd.StreamItem.WaveformUint32(mrd.Waveform(data=counts))
    yield mrd.StreamItem.ImageInt16(mrd.Image(head=image, data=np.full((1, 1, 2, 3), -300, "i2"), meta=meta))
    yield mrd.StreamItem.ArrayComplexFloat(np.ones((2, 3, 4), "c8"))
    for readout in records:
        points = readout.get("traj", np.empty((0, 0), "f4")).T.copy()
        acquisition = mrd.Acquisition(data=readout["data"].copy(), trajectory=points)
        fill(acquisition.head, readout)
        yield mrd.StreamItem.Acquisition(acquisition)


def version_2(records, head=None, more=(), is_text=False):
    stream = StringIO() if is_text else BytesIO()
    with (mrd.NDJsonMrdWriter if is_text else mrd.BinaryMrdWriter)(stream) as writer:
        writer.write_header(head or header_2())
        writer.write_data(items_2(records))
        writer.write_data(list(more))
    return stream.getvalue().encode() if is_text else stream.getvalue()


WRITERS = {
    "stream": version_1,
    "binary": version_2,
    "ndjson": lambda records: version_2(records, is_text=True),
}
each_kind = pytest.mark.parametrize("kind", WRITERS)


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="a.mrd"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return saved


def assert_same(scan, expected):
    for name in ("axes", "matrix", "grid", "crop", "header", "notes", "reading"):
        assert getattr(scan, name) == getattr(expected, name)
    np.testing.assert_array_equal(scan.geometry.affine, expected.geometry.affine)
    np.testing.assert_array_equal(scan.noise, expected.noise)
    np.testing.assert_array_equal([s.kspace for s in scan], [s.kspace for s in expected])


@each_kind
@pytest.mark.parametrize("keep_identity", [False, True])
def test_it_opens_as_the_hdf5_file_does(saved, tmp_path, kind, keep_identity):
    path = saved(WRITERS[kind](readouts()), "a.bin")
    pickled = pickle.dumps(read(path, keep_identity=keep_identity))
    expected = read(write_ismrmrd(tmp_path / "b.h5", readouts(), XML), keep_identity=keep_identity)
    assert_same(pickle.loads(pickled), expected)
    assert (b"Secret" in pickled) == keep_identity
    assert expected.geometry.oriented and expected.noise is not None
    assert_shows(path, plain(expected).data)
    assert path in find_scans(tmp_path)


@each_kind
def test_trajectories_come_as_samples_by_dimensions(saved, monkeypatch, kind):
    for reader in (mrd_stream, mrd2):
        monkeypatch.setattr(reader, "scan_of", lambda header, records, options: records)
    records = (mrd_stream if kind == "stream" else mrd2).read(saved(WRITERS[kind](readouts())), None)
    empty, points = records.field("traj", np.array([0, 5]))
    assert len(empty) == 0
    np.testing.assert_array_equal(points, readouts()[5]["traj"].ravel())


@each_kind
def test_a_truncated_stream_is_refused(saved, kind):
    content = WRITERS[kind](readouts())
    for length in (*np.linspace(3, len(content) - 9, 23, dtype=int), len(content) - 2):
        assert_refused(saved(content[:length]), "truncated or damaged")


@pytest.mark.parametrize("kind", ["stream", "binary"])
def test_two_streams_in_one_file_are_refused(saved, kind):
    assert_refused(saved(2 * WRITERS[kind](readouts())), "its own file")


@each_kind
def test_a_stream_without_readouts_is_refused(saved, kind):
    assert_refused(saved(WRITERS[kind]([])), "holds no readouts")


@pytest.mark.parametrize("kind", ["stream", "binary"])
def test_opening_holds_no_samples(saved, kind):
    path = saved(WRITERS[kind](readouts(phantom(10, SHAPE), coils=64)))
    read(path)  # Imports count too.
    tracemalloc.start()
    read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2


@each_kind
def test_the_size_limits_hold(saved, kind):
    assert_refused(saved(WRITERS[kind](lines(np.ones((513, 20, 2), "c8")))), "513 coils, above the limit")


def test_version_2_refuses_what_it_would_get_wrong(saved):
    bands = mrd.ParallelImagingType(multiband=mrd.MultibandType(multiband_factor=2))
    assert_refused(saved(version_2(readouts(), header_2(parallel_imaging=bands))), "multi-slice")
    bucket = mrd.StreamItem.AcquisitionBucket(mrd.AcquisitionBucket())
    assert_refused(saved(version_2(readouts(), more=[bucket])), "part-way through a reconstruction")
    assert_refused(saved(version_2([readouts()[1] | {"line": 2**16 + 3}])), "65,539 .*above the limit")
    assert_refused(saved(version_2([readouts()[1] | {"traj": np.ones((5, 2), "f4")}])), "does not fit")
    assert_refused(saved(version_2(readouts()).replace(b'"name":"Mrd"', b'"name":"Pet"')), "holds Pet, not")


def test_readouts_of_release_2_0_have_no_head_around_their_fields(saved):
    """The bytes of a record are those of its fields, so only the schema changes."""
    old, content = mrd.MrdWriterBase.schema, version_2(readouts())
    schema = json.loads(old)
    types = {definition["name"]: definition for definition in schema["types"]}
    types["Acquisition"]["fields"][:1] = types["AcquisitionHeader"]["fields"]
    types["AcquisitionHeader"]["fields"] = []
    new = json.dumps(schema | {"types": list(types.values())}, separators=(",", ":"))
    flat = content.replace(old.encode(), new.ljust(len(old)).encode())
    assert_same(read(saved(flat)), read(saved(content, "b.mrd")))


def test_the_real_version_2_file(shared_data):
    """Its schema is one that mrd-python refuses."""
    scan = read(shared_data / "formats/ismrmrd/lowfield_v2.mrd")
    assert (dict(scan.axes), scan.matrix, scan.noise.shape) == ({"slice": 60}, (60, 10), (1, 60))
    assert scan.geometry.spacing == pytest.approx((160 / 60, 160 / 60, 16))
    assert scan.header["field_strength_t"] == 0.088
    # Each readout's samples lie just before its trajectory: 7 x 60 numbers, the first always the same.
    content = scan.path.read_bytes()
    ends = [found.start() for found in re.finditer(re.escape(struct.pack("<BBf", 7, 60, -184.375)), content)]
    kspace = np.reshape([np.frombuffer(content, "c8", 60, end - 480) for end in ends], (10, 60, 60))
    assert_shows(scan, abs(np.fft.fftshift(np.fft.ifftn(kspace, norm="ortho"))).T)


def test_a_real_scan_as_a_stream(shared_data, saved):
    source, stream = shared_data / "formats/ismrmrd/skyra_phantom_grappa3.h5", BytesIO()
    with ismrmrd.Dataset(source, mode="r") as dataset, ProtocolSerializer(stream) as writer:
        writer.serialize(ismrmrd.xsd.CreateFromDocument(dataset.read_xml_header()))
        for row in range(dataset.number_of_acquisitions()):
            writer.serialize(dataset.read_acquisition(row))
    assert_same(read(saved(stream.getvalue())), read(source))
