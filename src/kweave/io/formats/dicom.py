"""DICOM images, as a classic series or enhanced multi-frame files. A folder's series are never mixed."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import get_decoder, pixel_array
from pydicom.uid import UID

from kweave.acquisition import Geometry, Scan
from kweave.errors import KweaveError
from kweave.io.arrays.layout import Labelled
from kweave.io.arrays.scans import Options, image_scan
from kweave.io.arrays.stored import Index
from kweave.io.finding import dicom_files
from kweave.io.formats.dicom_series import FACTS, IDENTITY, NOMINAL, UNITS
from kweave.io.geometry import stack_geometry
from kweave.io.guards import check_size, damaged, parsing

_PARTS = {code: part for part in ("phase", "real", "imaginary") for code in (part.upper(), part[0].upper())}


@dataclass(frozen=True)
class _Frame:
    path: Path
    number: int
    series: tuple[int, str]
    """Number and UID."""
    instance: str
    part: str
    shape: tuple[int, int]
    spacing: tuple[float, ...]
    """Between rows and between columns."""
    thickness: float
    orientation: tuple[float, ...]
    corner: tuple[float, ...]
    echo: tuple[float, float]
    """Echo time and number."""
    time: tuple[float, ...]
    rescale: tuple[float, float]


@dataclass(frozen=True, eq=False)
class _Pixels:
    """Frames as an array `(frame, echo, slice, y, x)`, decoded one at a time."""

    frames: NDArray[Any]
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.frames.shape, *self.frames.flat[0].shape)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        frame: Any = self.frames[index[:3]]
        with parsing(frame.path), warnings.catch_warnings(action="ignore"):
            stored = pixel_array(frame.path, index=frame.number)
        slope, intercept = frame.rescale
        return (stored[index[3:]] * slope + intercept).astype(np.float32)


def read(path: Path, options: Options) -> Scan:
    # pydicom's warnings quote the values that they are about, names included.
    with warnings.catch_warnings(action="ignore"):
        found: dict[object, _Frame] = {}  # Copies of a file count once.
        for file in [path] if path.is_file() else dicom_files(path):
            with parsing(file):
                found |= {(one.instance, one.corner, one.time): one for one in _frames(file)}
        frames, geometry, notes = _arrange(_choose(list(found.values()), options.key))
        dataset = pydicom.dcmread(frames.flat[0].path, stop_before_pixels=True)
        facts: dict[str, Any] = {
            name: float(dataset[tag].value) for name, tag in FACTS.items() if dataset.get(tag)
        }
        if options.keep_identity:
            facts["identity"] = {name: str(dataset.get(name) or "") for name in IDENTITY}
    echo_times = [frame.echo[0] for frame in frames[0, :, 0]]
    if any(echo_times):
        facts["echo_time_ms"] = echo_times if len(echo_times) > 1 else echo_times[0]
    labelled = Labelled(_Pixels(frames), ("frame", "echo", "slice", "y", "x"))
    return image_scan(labelled, "DICOM", geometry=geometry, header=facts, notes=notes)


def are_whole_series(files: list[Path]) -> bool:
    """Whether each file is a multi-frame series of its own."""
    seen = set()
    with suppress(KweaveError), parsing(None), warnings.catch_warnings(action="ignore"):
        for file in files:
            dataset = pydicom.dcmread(file, stop_before_pixels=True)
            if int(dataset.get("NumberOfFrames") or 1) == 1 or dataset.SeriesInstanceUID in seen:
                break
            seen.add(dataset.SeriesInstanceUID)
    return len(seen) == len(files)


def _frames(path: Path) -> Iterator[_Frame]:
    dataset = pydicom.dcmread(path, defer_size=2**16)
    if "PixelData" not in dataset:
        kind = dataset.file_meta.MediaStorageSOPClassUID
        if "Image Storage" in kind.name or "Rows" in dataset or not dataset:
            raise damaged("it has no pixels")
        return  # A report, a presentation state or a directory.
    n_frames, shape = int(dataset.get("NumberOfFrames") or 1), (dataset.Rows, dataset.Columns)
    check_size({"slice": n_frames}, 1, shape)
    syntax = dataset.file_meta.TransferSyntaxUID
    if not _can_decode(syntax):
        raise KweaveError(
            f"its pixels are packed as {syntax.name}; unpack them with dcmdjpeg or gdcmconv --raw"
        )
    pixels: Any = dataset.get_item("PixelData", keep_deferred=True)
    needed = n_frames * shape[0] * shape[1] * dataset.get("SamplesPerPixel", 1) * dataset.BitsAllocated // 8
    held = min(pixels.length, path.stat().st_size - pixels.value_tell)
    if not (held >= 16 * n_frames if syntax.is_compressed else needed <= held <= needed + 1):
        raise damaged("its pixels do not fill its rows and columns")

    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    each = dataset.get("PerFrameFunctionalGroupsSequence")
    for number in range(n_frames):
        yield _frame(path, number, dataset, [*([each[number]] if each else []), *shared])


def _can_decode(syntax: UID) -> bool:
    try:
        return get_decoder(syntax).is_available and not syntax.is_deflated
    except NotImplementedError:
        return False


def _frame(path: Path, number: int, dataset: pydicom.Dataset, groups: list[pydicom.Dataset]) -> _Frame:
    def value(sequence: str, name: str) -> Any:
        """An enhanced file keeps in its functional groups what a classic one keeps at the top."""
        holders = [*(group[sequence][0] for group in groups if sequence and group.get(sequence)), dataset]
        return next((holder[name].value for holder in holders if holder.get(name) not in (None, "")), None)

    def numbers(sequence: str, name: str, count: int) -> tuple[float, ...]:
        found = tuple(map(float, value(sequence, name) or ()))
        return found if len(found) == count and np.isfinite(found).all() else ()

    def scalar(sequence: str, name: str) -> float:
        return float(np.ravel(value(sequence, name) or 0)[0])

    kinds = [
        *np.atleast_1d(dataset.get("ImageType") or []),
        value("MRImageFrameTypeSequence", "ComplexImageComponent"),
    ]
    part = next((_PARTS[kind] for kind in kinds[::-1] if kind in _PARTS), "magnitude")
    is_nominal = NOMINAL in str(dataset.get("DerivationDescription"))
    measures, rescale = "PixelMeasuresSequence", "PixelValueTransformationSequence"
    return _Frame(
        path,
        number,
        (int(dataset.get("SeriesNumber") or 0), str(dataset.get("SeriesInstanceUID"))),
        str(dataset.get("SOPInstanceUID") or path),
        "mosaic" if "MOSAIC" in kinds else "colour" if dataset.get("SamplesPerPixel", 1) > 1 else part,
        (dataset.Rows, dataset.Columns),
        numbers(measures, "PixelSpacing", 2),
        abs(scalar(measures, "SpacingBetweenSlices") or scalar(measures, "SliceThickness")),
        (0.0,) * 6 if is_nominal else numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6),
        numbers("PlanePositionSequence", "ImagePositionPatient", 3),
        (scalar("MREchoSequence", "EffectiveEchoTime") or scalar("", "EchoTime"), scalar("", "EchoNumbers")),
        (
            scalar("FrameContentSequence", "TemporalPositionIndex"),
            *(scalar("", name) for name in ("TemporalPositionIdentifier", "TriggerTime", "InstanceNumber")),
            number,
        ),
        _own_units(dataset) or (scalar(rescale, "RescaleSlope") or 1, scalar(rescale, "RescaleIntercept")),
    )


def _own_units(dataset: pydicom.Dataset) -> tuple[float, float] | None:
    """The slope and intercept of a series that kweave wrote. Scanners map to other quantities here."""
    mappings = dataset.get("RealWorldValueMappingSequence") or []
    ours = next((mapping for mapping in mappings if mapping.get("LUTLabel") == UNITS), None)
    return None if ours is None else (ours.RealWorldValueSlope, ours.RealWorldValueIntercept)


def _choose(frames: list[_Frame], key: str | None) -> list[_Frame]:
    """One stack: frames of one series, kind, size and orientation."""
    stacks: list[list[_Frame]] = []
    for frame in sorted(frames, key=lambda frame: (frame.series, frame.time)):
        stack = next((stack for stack in stacks[::-1] if _belong_together(stack[0], frame)), None)
        if stack is None:
            stacks.append(stack := [])
        stack.append(frame)
    if not stacks:
        raise KweaveError("it holds no DICOM images; pass a scan file, or the folder of a series")
    numbers = [stack[0].series[0] for stack in stacks]
    named = {
        f"{number}.{numbers[: at + 1].count(number)}" if numbers.count(number) > 1 else str(number): stack
        for at, (number, stack) in enumerate(zip(numbers, stacks, strict=True))
    }
    if key not in named and (key is not None or len(named) > 1):
        listing = ", ".join(
            f"{name} ({len(s)} {s[0].part} of {s[0].shape})" for name, s in list(named.items())[:40]
        )
        raise KweaveError(f"it holds {len(named)} DICOM series: {listing}; pick one with --key")
    chosen = stacks[0] if key is None else named[key]
    if chosen[0].part in ("mosaic", "colour"):
        raise KweaveError(f"it holds {chosen[0].part} images, not plain slices; convert them with dcm2niix")
    return chosen


def _belong_together(one: _Frame, other: _Frame) -> bool:
    kinds = {(frame.series, frame.part, frame.shape) for frame in (one, other)}
    mine, theirs = (frame.spacing + frame.orientation for frame in (one, other))
    return len(kinds) == 1 and len(mine) == len(theirs) and math.dist(mine, theirs) < 1e-3


def _arrange(frames: list[_Frame]) -> tuple[NDArray[Any], Geometry | None, tuple[str, ...]]:
    """`frames`, which are in order of time, as an array `(frame, echo, slice)`."""
    first = frames[0]
    in_plane = np.reshape(first.orientation or (0.0,) * 6, (2, 3))
    directions = np.array([*in_plane, np.cross(*in_plane)])
    has_places = all(frame.corner for frame in frames)
    normal = directions[2] if directions.any() else (0, 0, 1)
    corners = np.array([frame.corner if has_places else (0, 0, at) for at, frame in enumerate(frames)], float)
    depths = corners @ normal
    ordered = np.sort(depths)
    slices = np.searchsorted(ordered[1:][np.diff(ordered) > 0.01], depths, "right")
    if slices[0] == slices.max():  # Keep the direction in which the series is numbered.
        slices = slices.max() - slices
    echoes = np.unique([frame.echo for frame in frames], axis=0, return_inverse=True)[1].ravel()
    shape = echoes.max() + 1, slices.max() + 1
    places = np.ravel_multi_index((echoes, slices), shape)
    counts = np.bincount(places, minlength=shape[0] * shape[1])
    if counts.min() != counts.max():
        raise KweaveError("its slices have unequal numbers of images, so some are missing; export it again")
    order = np.argsort(places, kind="stable").reshape(*shape, -1).transpose(2, 0, 1)
    arranged = np.array(frames, object)[order]
    if not (first.spacing and min(first.spacing) > 0):
        return arranged, None, ()
    spacing = (*first.spacing[::-1], first.thickness or 1)
    stacked = np.broadcast_to(directions * has_places, (shape[1], 3, 3))
    return arranged, *stack_geometry(corners[order[0, 0]], stacked, spacing)
