"""Siemens raw data (twix), VB to XA. twixtools supplies the record layouts and parses the protocol."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan
from kweave.errors import KweaveError
from kweave.io.arrays.scans import Options
from kweave.io.formats import companions, pulseq, twix_protocol
from kweave.io.guards import Refusal, damaged
from kweave.io.readouts.corrections import Scaled
from kweave.io.readouts.counters import split_sets
from kweave.io.readouts.epi import alternating
from kweave.io.readouts.off_grid import off_grid_scan
from kweave.io.readouts.ramps import regrid_ramps
from kweave.io.readouts.sorting import read_noise, to_scan
from kweave.io.readouts.table import TABLE, Choices, Kind, Readouts, Rows, Source, describing, unsupported

_NOT_IMAGE = (
    *("RTFEEDBACK", "HPFEEDBACK", "REFPHASESTABSCAN", "PHASESTABSCAN"),
    *("RETRO_DUMMYSCAN", "B1_CONTROLLOOP", "noname60"),
)
_COUNTERS = {
    "line": "Lin",
    "partition": "Par",
    "average": "Ave",
    "repetition": "Rep",
    "set": "Set",
    "frame": "Phs",
    "echo": "Eco",
    "slice": "Sli",
}
_FREE_COUNTERS = ("Ida", "Idb", "Idc", "Idd", "Ide")
_VE_CHANNEL_HEADER = 32
_MOST_PROTOCOL_BYTES = 2**26


@cache
def _twixtools(name: str) -> Any:
    """A self-contained module of twixtools. Importing the package would load pyplot, which takes a second."""
    package: Any = find_spec("twixtools")
    spec: Any = PathFinder.find_spec(name, package.submodule_search_locations)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True, eq=False)
class _Samples:
    """Reads rows. Each coil's samples follow a header of `gap` bytes."""

    path: Path
    spans: NDArray[np.int64]
    """(row, 3): start in the file, coils, samples."""
    gap: int

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        with self.path.open("rb", buffering=0) as stream:
            for start, n_coils, n_samples in self.spans[rows].tolist():
                stream.seek(start)
                block = np.frombuffer(stream.read(n_coils * (self.gap + 8 * n_samples)), "<c8")
                yield block.reshape(n_coils, self.gap // 8 + n_samples)[:, self.gap // 8 :]


def read(path: Path, options: Options) -> Scan:
    with path.open("rb") as stream:
        is_ve, measurements = _measurements(stream)
        numbers = [str(number) for number in range(1, len(measurements) + 1)]
        if options.key not in (None, *numbers):
            raise KweaveError(f"it has no measurement {options.key!r}; pick --key from {', '.join(numbers)}")
        chosen = int(options.key or len(measurements)) - 1
        choices = Choices(reading={"measurement": chosen + 1})
        if len(measurements) > 1 and options.key is None:
            choices.add(f"it holds {len(measurements)} measurements; read the last (--key picks another)")
        settings = _settings(stream, *measurements[chosen])
        heads, samples = _walk(stream, path, is_ve, *measurements[chosen])
        table = _table(heads)
        is_image = table["kind"] == Kind.IMAGE
        protocol = settings.protocol(heads[is_image], options.keep_identity)
        with describing(table, "Siemens twix", protocol.facts):
            settings.check_one_band()
            if _flagged(heads, "SLICE_ACCEL_REFSCAN").any():
                raise unsupported("a simultaneous multi-slice scan")
            source = _at_one_gain(table, _flagged(heads, "RAWDATACORRECTION"), samples, settings, choices)
            split_sets(table, {name: heads["Counter"][name] for name in _FREE_COUNTERS}, choices)
            scan = _placed(
                Readouts(table, source, protocol, "Siemens twix", choices), heads, settings, options
            )
        # From VD on, the noise scan is part of the coil adjustment that precedes the measurement.
        for earlier in measurements[:chosen][::-1]:
            if scan.noise is None:
                heads, samples = _walk(stream, path, is_ve, *earlier)
                scan = replace(scan, noise=read_noise(_table(heads), samples, scan.n_coils))
    return scan


def unsorted(path: Path) -> tuple[NDArray[Any], Source]:
    """The table and the samples of the last measurement."""
    with path.open("rb") as stream:
        is_ve, measurements = _measurements(stream)
        heads, samples = _walk(stream, path, is_ve, *measurements[-1])
    return _table(heads), samples


def _placed(
    readouts: Readouts, heads: NDArray[Any], settings: twix_protocol.Settings, options: Options
) -> Scan:
    """The scan, by whatever says where its samples lie."""
    companions.take_lone_calibration(readouts, options)
    companions.attach_reference(readouts, options)
    if sequence := companions.sequence_for(options):
        return pulseq.sequence_scan(sequence, readouts, options, -1)
    if options.trajectory is not None:
        return off_grid_scan(readouts, options)
    is_image, is_epi = readouts.table["kind"] == Kind.IMAGE, bool(alternating(readouts.table).any())
    settings.check_cartesian(heads[is_image], is_epi, options.cartesian)
    if not options.cartesian:
        settings.check_one_image(readouts.table[is_image])
    if is_epi:
        regrid_ramps(readouts, settings.lobe(), -heads["ReadOutOffcentre"])
    return to_scan(readouts)


def _at_one_gain(
    table: NDArray[Any],
    flagged: NDArray[np.bool_],
    source: Source,
    settings: twix_protocol.Settings,
    choices: Choices,
) -> Source:
    """Raw data correction: the scanner takes bright lines at a lower gain, and marks them to be scaled."""
    is_used = np.isin(table["kind"], (Kind.IMAGE, Kind.CALIBRATION))
    if not flagged[is_used].any():
        return source
    n_coils = int(table["coils"][is_used].max())
    factors = settings.gain_factors(n_coils)
    if factors is None and not flagged[is_used].all():
        raise Refusal(
            "its receiver gain changes between lines (raw data correction), and its protocol lacks the "
            "factors; export it again with its whole header"
        )
    if factors is None:
        note = (
            "all its lines are marked for raw data correction, whose factors it lacks; they keep their gain"
        )
        choices.add(note, raw_data_correction="no factors")
        return source
    note = f"{np.count_nonzero(flagged & is_used)} readouts were scaled by its raw data correction factors"
    choices.add(note, raw_data_correction="applied")
    return Scaled(source, flagged & (table["coils"] == n_coils), factors[:, None])


def _measurements(stream: IO[bytes]) -> tuple[bool, list[tuple[int, int]]]:
    """Whether the file is VD or later, and where each measurement starts and ends."""
    size = stream.seek(0, 2)
    stream.seek(0)
    first, count = struct.unpack("<II", stream.read(8))
    if not 0 < count <= 64:
        raise KweaveError("this is not Siemens raw data, or it is damaged; pass a twix .dat file")
    if first >= 10_000:  # In VB, the length of the one protocol.
        return False, [(0, size)]
    layout = _twixtools("hdr_def").MrParcRaidFileEntry
    entries = np.frombuffer(stream.read(count * layout.itemsize), layout, count)
    spans = [
        (at, min(at + length, size) if length else size) for at, length in entries[["off_", "len_"]].tolist()
    ]
    if not all(start < end for start, end in spans):
        raise damaged("a measurement lies past its end")
    return True, spans


def _settings(stream: IO[bytes], start: int, end: int) -> twix_protocol.Settings:
    """The parts of the protocol that we use."""
    stream.seek(start)
    length, count = struct.unpack("<II", stream.read(8))
    if not 8 < length <= min(end - start, _MOST_PROTOCOL_BYTES):
        raise damaged("its protocol runs past its end")
    text, at, buffers = stream.read(length - 8), 0, {}
    for _ in range(count):
        name_end = text.index(0, at)
        name, (size,) = text[at:name_end].decode(), struct.unpack_from("<I", text, name_end + 1)
        at = name_end + 5 + size
        if name in twix_protocol.BUFFERS:
            buffers[name] = _twixtools("twixprot").parse_buffer(text[at - size : at].decode("latin-1"))
    return twix_protocol.Settings(buffers, text.decode("latin-1"))


def _walk(stream: IO[bytes], path: Path, is_ve: bool, start: int, end: int) -> tuple[NDArray[Any], _Samples]:
    """The header of every readout in a measurement, without reading its samples."""
    definitions = _twixtools("mdh_def")
    record = definitions.Scan_header if is_ve else definitions.VB17_header
    layout = np.dtype(record)
    lead, gap = (layout.itemsize, _VE_CHANNEL_HEADER) if is_ve else (0, layout.itemsize)
    unpack = struct.Struct(f"<I{record.EvalInfoMask.offset - 4}xQHH").unpack_from
    last, no_samples = (1 << definitions.mask_dict[name] for name in ("ACQEND", "SYNCDATA"))
    stream.seek(start)
    at = start + int.from_bytes(stream.read(4), "little")
    heads, spans = bytearray(), []
    while at + layout.itemsize <= end:
        stream.seek(at)
        head = stream.read(layout.itemsize)
        length, flags, n_samples, n_coils = unpack(head)
        if flags & last:
            break
        if flags & no_samples:
            length %= 2**25
        else:
            length = (lead + n_coils * (gap + 8 * n_samples)) * (n_coils > 0)
            heads += head
            spans.append((at + lead, n_coils, n_samples))
        if length < layout.itemsize:
            raise damaged("a readout has no length")
        at += length
    else:
        raise damaged("it ends before its last readout")
    found = np.frombuffer(heads, layout)
    # A true end mark is a stub of the same measurement. A stray bit, or a lost place, can look like one.
    if spans and end - at > 2 * (at - spans[-1][0]) > 0:
        mark = np.frombuffer(head, layout)[0]
        if mark["SamplesInScan"] > 32 or mark["MeasUID"] not in (0, found["MeasUID"][-1]):
            raise damaged("its readouts do not follow one another")
    return found, _Samples(path, np.array(spans, np.int64).reshape(-1, 3), gap)


def _flagged(heads: NDArray[Any], *names: str) -> NDArray[np.bool_]:
    return heads["EvalInfoMask"] & np.uint64(sum(1 << _twixtools("mdh_def").mask_dict[n] for n in names)) != 0


def _table(heads: NDArray[Any]) -> NDArray[Any]:
    table = np.zeros(len(heads), TABLE)
    counters = heads["Counter"]
    for name, stored in _COUNTERS.items():
        table[name] = counters[stored]
    is_reference = _flagged(heads, "PATREFSCAN") & ~_flagged(heads, "PATREFANDIMASCAN")
    # EPI's navigators are marked as feedback too.
    kinds = {Kind.NOISE: ["NOISEADJSCAN"], Kind.NAVIGATOR: ["PHASCOR"], Kind.OTHER: list(_NOT_IMAGE)}
    marks = [_flagged(heads, *names) for names in kinds.values()]
    table["kind"] = np.select([*marks, is_reference], [*kinds, Kind.CALIBRATION], Kind.IMAGE)
    table["reversed"] = _flagged(heads, "REFLECT")
    table["coils"], table["samples"] = heads["UsedChannels"], heads["SamplesInScan"]
    table["centre"] = heads["CenterCol"]
    table["discard_first"], table["discard_last"] = heads["CutOff"]["Pre"], heads["CutOff"]["Post"]
    slices = heads["SliceData"]
    table["position"] = np.stack([slices["SlicePos"][name] for name in ("Sag", "Cor", "Tra")], 1)
    # The quaternion has its scalar first, and turns (phase, read, slice) into the patient's axes.
    phase, readout, normal = _twixtools("quat").quaternion_to_directions(slices["Quaternion"].T[[1, 2, 3, 0]])
    # Siemens' samples have the opposite sign of k, so the pixels of an inverse FFT run the other way.
    table["directions"] = -np.array([readout, phase, normal]).transpose(2, 0, 1)
    return table
