"""Write an image as a series of classic MR Image files, marked as derived and for research."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds, validate_value

from kweave import __version__
from kweave.acquisition import Geometry, Image
from kweave.atomic import located, replacing
from kweave.errors import KweaveError
from kweave.io.formats.png import white_level
from kweave.io.geometry import SWAP_LPS_RAS
from kweave.io.inputs import SERIES_FILES

IDENTITY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "FrameOfReferenceUID"),
)
"""What `keep_identity` carries over. Nothing else of the patient or the study is ever copied."""
FACTS = {
    "repetition_time_ms": "RepetitionTime",
    "flip_angle_deg": "FlipAngle",
    "field_strength_t": "MagneticFieldStrength",
    "slice_thickness_mm": "SliceThickness",
}
NOMINAL = "Position and orientation are nominal: the input has none."
UNITS = "KWEAVE"
"""The label of the Real World Value Mapping that leads from our stored levels to the image's units."""

_REQUIRED_BUT_UNKNOWN = (
    *("ReferringPhysicianName", "Laterality", "PatientPosition", "PositionReferenceIndicator"),
    *("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"),
)
_LEVELS = 2**15 - 1  # Some viewers and converters take 16-bit pixels for signed.
_COMMENT_LENGTH = 10240
_PRIVATE_GROUP = 0x0071


def write(image: Image, folder: Path) -> None:
    """Fill `folder`. A series that an earlier run left there is replaced; other files stay."""
    target = located(folder)
    is_new = not target.exists()
    old = set(target.glob(SERIES_FILES))
    with replacing(folder if is_new else folder / "series") as scratch:
        staging = scratch if is_new else scratch.parent
        staging.mkdir(exist_ok=True)
        for number, dataset in enumerate(_datasets(image), 1):
            buffer = BytesIO()  # pydicom puts a traceback into the text of a failed write.
            dataset.save_as(buffer, enforce_file_format=True)
            (staging / (name := f"kweave-{number:06}.dcm")).write_bytes(buffer.getbuffer())
            old.discard(target / name)
    for file in old:
        file.unlink()


def _datasets(image: Image) -> Iterator[Dataset]:
    """One dataset, refilled for each file. A complex image is a magnitude series and a phase series."""
    dataset = _common(image)
    provenance = json.dumps(dict(image.provenance))
    dataset.ImageComments = _abridged(image.provenance)
    geometry = image.geometry or Geometry.from_spacing(1, 1, 1)
    affine = SWAP_LPS_RAS @ geometry.affine if geometry.oriented else np.diag([*geometry.spacing[::-1], 1])
    _set_plane(dataset, affine)
    data = image.data
    parts = {"M": np.abs(data), "P": np.angle(data)} if data.dtype.kind == "c" else {"M": data}
    sizes = dict(zip(image.axes, image.shape, strict=False))
    echo_times = np.atleast_1d(image.header.get("echo_time_ms", []))
    times = {name: size for name, size in sizes.items() if name not in ("echo", "slice")}
    for series_number, (part, values) in enumerate(parts.items(), 9001):
        dataset.SeriesInstanceUID, dataset.SeriesNumber = generate_uid(None), series_number
        dataset.ImageType = ["DERIVED", "SECONDARY", "OTHER", part]
        slope, intercept = _set_scale(dataset, values, is_phase=part == "P")
        if dataset.ImageComments != provenance:  # In every file, it would grow with the square of the slices.
            dataset.private_block(_PRIVATE_GROUP, "kweave", create=True).add_new(1, "UT", provenance)
        for number, index in enumerate(np.ndindex(image.shape[:-2]), 1):
            at = dict(zip(sizes, index, strict=True))
            dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(None), number
            dataset.ImagePositionPatient = _decimals(affine[:3] @ (0, 0, at.get("slice", 0), 1))
            dataset.EchoNumbers = at.get("echo", 0) + 1
            if len(echo_times) >= sizes.get("echo", 1):
                dataset.EchoTime = _decimals(echo_times[at.get("echo", 0)])
            if times:
                moment = int(np.ravel_multi_index([at[name] for name in times], tuple(times.values()))) + 1
                dataset.TemporalPositionIdentifier = dataset.AcquisitionNumber = moment
                dataset.NumberOfTemporalPositions = int(np.prod(list(times.values())))
            levels = (values[index].astype(np.float64) - intercept) / slope
            dataset.PixelData = np.rint(levels).clip(0, _LEVELS).astype("<u2").tobytes()
            yield dataset
            dataset.remove_private_tags()


def _abridged(provenance: Mapping[str, Any]) -> str:
    """JSON that fits Image Comments. The longest entries give way, and `abridged` names them."""
    kept = dict(provenance)
    names = sorted(kept, key=lambda name: len(json.dumps(kept[name])))
    while len(text := json.dumps(kept)) > _COMMENT_LENGTH:
        if not names:
            return json.dumps({"abridged": True})
        del kept[name := names.pop()]
        kept["abridged"] = [*kept.get("abridged", []), name]
    return text


def _decimals(values: Any) -> list[str]:
    return [format_number_as_ds(float(f"{value:.9g}") + 0.0) for value in np.atleast_1d(values)]


def _common(image: Image) -> Dataset:
    now = datetime.now()
    is_placed = image.geometry is not None and image.geometry.oriented
    fields: dict[Any, Any] = {
        **dict.fromkeys((*IDENTITY, *_REQUIRED_BUT_UNKNOWN)),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": MRImageStorage,
        "Modality": "MR",
        "Manufacturer": "kweave",
        "SoftwareVersions": __version__,
        "StudyInstanceUID": generate_uid(None),
        "FrameOfReferenceUID": generate_uid(None),
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
        "SeriesDescription": "kweave reconstruction, RESEARCH ONLY",
        "DerivationDescription": "Reconstructed by kweave for research, not for diagnosis."
        + f" {NOMINAL}" * (not is_placed),
        "ScanningSequence": "RM",
        "SequenceVariant": "NONE",
        "Rows": image.shape[-2],
        "Columns": image.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        **{tag: _decimals(image.header[name]) for name, tag in FACTS.items() if name in image.header},
        **_identity(image.header.get("identity", {})),
    }
    if not is_placed:  # Nominal positions must not be overlaid on the study's other series.
        fields["FrameOfReferenceUID"] = generate_uid(None)
    dataset = Dataset()
    dataset.update(fields)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def _identity(given: Mapping[str, str]) -> dict[str, str]:
    """The values that DICOM accepts. Anonymisers leave such things as `xxxxxxxx` for a date."""
    accepted = {}
    for name in IDENTITY:
        kind = dictionary_VR(name)
        text = re.sub("[-:]" if kind in ("DA", "TM") else r"[\\\x00-\x1f]", "", given.get(name, ""))
        try:
            validate_value(kind, text, config.RAISE)
        except ValueError:
            continue
        if text:
            accepted[name] = text
    return accepted


def _set_plane(dataset: Dataset, affine: NDArray[np.float64]) -> None:
    lengths = np.linalg.norm(affine[:3, :2], axis=0)
    along_row, along_column = (affine[:3, :2] / lengths).T
    if abs(along_row @ along_column) > 1e-3:
        raise KweaveError("the image's rows and columns are sheared, which DICOM cannot hold; write NIfTI")
    dataset.ImageOrientationPatient = _decimals(np.r_[along_row, along_column])
    dataset.PixelSpacing = _decimals(lengths[::-1])
    gap = abs(affine[:3, 2] @ np.cross(along_row, along_column))
    dataset.SpacingBetweenSlices = _decimals(gap)
    dataset.setdefault("SliceThickness", _decimals(gap))


def _set_scale(dataset: Dataset, values: NDArray[Any], is_phase: bool) -> tuple[float, float]:
    """Set the series' window and its way back to the image's units. Returns that slope and intercept.

    Rescale Slope cannot carry the units: DCMTK rounds rescaled values to integers, and a window must be
    at least 1 wide. So viewers work on the stored levels, which look the same at any scale.
    """
    low, high = (-np.pi, np.pi) if is_phase else (min(float(values.min()), 0.0), float(values.max()))
    slope = (high - low) / (_LEVELS - is_phase) or 1.0  # An even count gives zero phase a level of its own.
    white = high if is_phase or low < 0 else white_level(values)
    width = max(round((white - low) / slope), 1) + 1
    dataset.WindowCenter, dataset.WindowWidth = _decimals(width / 2), _decimals(width)

    unit, mapping = Dataset(), Dataset()
    unit.CodingSchemeDesignator = "UCUM"
    unit.CodeValue, unit.CodeMeaning = ("rad", "radian") if is_phase else ("[arb'U]", "arbitrary unit")
    mapping.MeasurementUnitsCodeSequence = [unit]
    mapping.LUTLabel, mapping.LUTExplanation = UNITS, "Phase" if is_phase else "The units of the input"
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", _LEVELS)
    mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept = slope, low
    dataset.RealWorldValueMappingSequence = [mapping]
    return slope, low
