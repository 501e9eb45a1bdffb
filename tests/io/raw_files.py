"""Generated ISMRMRD and twix files. A readout is a dict of its samples `(coil, sample)` and header fields."""

import struct

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from kweave.io.formats.twix import _twixtools
from kweave.physics.fft import fftc, resize_centred
from tests.layouts import coil_images, ismrmrd_xml, phantom

ALIASES = {"line": "kspace_encode_step_1", "partition": "kspace_encode_step_2"}
COUNTERS = [*ALIASES.values(), "average", "slice", "contrast", "phase", "repetition", "set", "segment"]
HEAD = np.dtype(
    [
        *[("version", "u2"), ("flags", "u8")],
        *[(name, "u4") for name in ("measurement_uid", "scan_counter", "acquisition_time_stamp")],
        ("physiology_time_stamp", "u4", 3),
        *[(name, "u2") for name in ("number_of_samples", "available_channels", "active_channels")],
        ("channel_mask", "u8", 16),
        *[(name, "u2") for name in ("discard_pre", "discard_post", "center_sample", "encoding_space_ref")],
        *[("trajectory_dimensions", "u2"), ("sample_time_us", "f4")],
        *[(name, "f4", 3) for name in ("position", "read_dir", "phase_dir", "slice_dir")],
        ("patient_table_position", "f4", 3),
        ("idx", [*[(name, "u2") for name in COUNTERS], ("user", "u2", 8)]),
        *[("user_int", "i4", 8), ("user_float", "f4", 8)],
    ]
)
RECORD = np.dtype([("head", HEAD), ("traj", h5py.vlen_dtype("f4")), ("data", h5py.vlen_dtype("f4"))])
NOISE, CALIBRATION, CALIBRATION_AND_IMAGE, REVERSE = (1 << flag - 1 for flag in (19, 20, 21, 22))
OBLIQUE = Rotation.from_euler("xyz", (25, -35, 50), degrees=True).as_matrix().T
"""Rows are the read, phase and slice directions."""
SHAPE = (20, 24)


def oversampled(images, coils=3):
    """K-space `(slice, coil, H, 2 W)` of `images`."""
    height, width = images.shape[-2:]
    return fftc(resize_centred(coil_images(images, coils), (height, 2 * width))).astype(np.complex64)


def sampled(images, points):
    """`(coil, sample)` of `(coil, H, W)` at `(sample, 2)` (x, y) cycles, scaled as if oversampled twice."""
    y, x = (
        np.exp(-2j * np.pi * np.outer(k, np.arange(n) - n // 2) / n)
        for k, n in zip(points.T[::-1], images.shape[1:], strict=True)
    )
    return np.einsum("chw,sh,sw->cs", images, y, x) / np.sqrt(2 * images[0].size)


def lines(kspace, which=None, **fields):
    """The readouts of `(coil, line, sample)`."""
    which = range(kspace.shape[1]) if which is None else which
    return [{"data": kspace[:, line], "line": line, **fields} for line in which]


def one_slice():
    """An image `(1, H, W)` and its k-space `(coil, H, 2 W)`."""
    image = phantom(1, SHAPE)
    return image, oversampled(image)[0]


def limits(centre, partition=0, more="", last=0, segments=0):
    steps = "".join(
        f"<kspace_encoding_step_{n}><maximum>{top}</maximum><center>{at}</center></kspace_encoding_step_{n}>"
        for n, at, top in ((1, centre, last), (2, partition, 0))
    )
    steps += f"<segment><maximum>{segments - 1}</maximum></segment>" * (segments > 0)
    return f"<encodingLimits>{steps}</encodingLimits><trajectory>cartesian</trajectory>{more}"


def header(encoded=(48, 20, 1), recon=(24, 20, 1), **options):
    return ismrmrd_xml(encoded, recon, **options)


def written_by(vendor, **parameters):
    """The part of a header that names the vendor and holds the user parameters."""
    listed = "".join(
        f"<userParameterLong><name>{name}</name><value>{value}</value></userParameterLong>"
        for name, value in parameters.items()
    )
    system = (
        f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation>"
    )
    return f"{system}<userParameters>{listed}</userParameters>"


def write_ismrmrd(path, readouts, xml=None, group="dataset", **storage):
    records = np.zeros(len(readouts), RECORD)
    heads = records["head"]
    for row, readout in enumerate(readouts):
        fields = dict(readout)
        data = np.ascontiguousarray(fields.pop("data"), np.complex64)
        points = np.asarray(fields.pop("traj", np.empty((0, 0))), np.float32)
        records["data"][row], records["traj"][row] = data.view("f4").ravel(), points.ravel()
        sizes = {"active_channels": len(data), "number_of_samples": data.shape[1]}
        sizes |= {"center_sample": data.shape[1] // 2, "trajectory_dimensions": points.shape[1]}
        for name, value in (sizes | fields).items():
            name = ALIASES.get(name, name)
            (heads["idx"] if name in (*COUNTERS, "user") else heads)[name][row] = value
    with h5py.File(path, "a") as file:
        file.create_dataset(f"{group}/xml", data=[xml or header()], dtype=h5py.string_dtype("ascii"))
        file.create_dataset(
            f"{group}/data", data=records, **(storage or {"chunks": (1,), "maxshape": (None,)})
        )
    return path


def twix_protocol(settings=(), shape=SHAPE, more="", **parameters):
    """The protocol block of a measurement. `settings` are ASCCONV lines, and `parameters` XProtocol ones."""
    height, width = shape
    slab = {"dReadoutFOV": 2 * width, "dPhaseFOV": 2 * height, "dThickness": 4}
    settings = {
        "sKSpace.lBaseResolution": width,
        "sKSpace.ucTrajectory": "0x1",
        "sKSpace.ucDimension": "0x2",
        **{f"sSliceArray.asSlice[0].{name}": value for name, value in slab.items()},
        "alTE[0]": 3000,
        "alTE[1]": 6000,
        **dict(settings),
    }
    parameters = {
        **{"NImageCols": width, "NImageLins": height, "iPEFTLength": height, "iNoOfFourierLines": height},
        **{"tPatientName": "Secret^Name", "PatientID": "ID-778899", "PatientBirthDay": "19610203"},
        **parameters,
    }
    xprotocol = "".join(f'<ParamString."{name}"> {{ "{value}" }}\n' for name, value in parameters.items())
    ascconv = "".join(f"{name} = {value}\n" for name, value in settings.items())
    texts = {"Config": xprotocol + more, "Meas": xprotocol}
    texts["MeasYaps"] = f"### ASCCONV BEGIN ###\n{ascconv}### ASCCONV END ###"
    body = b"".join(f"{n}\0".encode() + struct.pack("<I", len(t)) + t.encode() for n, t in texts.items())
    body = body.ljust(10_240 - 8, b"\0")
    return struct.pack("<II", len(body) + 8, len(texts)) + body


def twix_measurement(readouts, protocol=None, is_ve=True):
    definitions = _twixtools("mdh_def")
    chunks = [protocol or twix_protocol()]
    for readout in [*readouts, {"data": np.zeros((1, 16)), "flags": ["ACQEND"]}]:
        fields = dict(readout)
        data = np.asarray(fields.pop("data"), np.complex64)
        head = np.zeros((), np.dtype(definitions.Scan_header if is_ve else definitions.VB17_header))
        head["EvalInfoMask"] = sum(1 << definitions.mask_dict[name] for name in fields.pop("flags", ()))
        head["UsedChannels"], head["SamplesInScan"] = data.shape
        head["CenterCol"], head["CenterLin"] = data.shape[1] // 2, SHAPE[0] // 2
        head["SliceData"] = (tuple(fields.pop("position", (0, 0, 0))), fields.pop("quaternion", (1, 0, 0, 0)))
        for name, value in fields.items():
            name = {"line": "Lin"}.get(name, name)
            (head if name in head.dtype.names else head["Counter"])[name] = value
        before = bytes(32) if is_ve else head.tobytes()
        head["FlagsAndDMALength"] = head.nbytes * is_ve + data.nbytes + len(data) * len(before)
        chunks += [head.tobytes() * is_ve, *(before + coil.tobytes() for coil in data)]
    return b"".join(chunks)


def write_twix(path, *measurements):
    """A VE file. A VB file is the bytes of its one measurement."""
    starts = np.cumsum([10_240, *map(len, measurements)])
    entries = (
        struct.pack("<IIQQ128x", 1, 1, at, len(m)) for at, m in zip(starts, measurements, strict=False)
    )
    index = struct.pack("<II", 0, len(measurements)) + b"".join(entries)
    path.write_bytes(index.ljust(10_240, b"\0") + b"".join(measurements))
    return path
