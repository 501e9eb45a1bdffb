"""What the protocol of a Siemens measurement says about its grid, its sequence and its patient."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import Refusal
from kweave.io.readouts.counters import only_counts_readouts
from kweave.io.readouts.grids import Extent
from kweave.io.readouts.ramps import Lobe
from kweave.io.readouts.table import Protocol, unplaced, unsupported

BUFFERS = ("Config", "Meas", "MeasYaps")
_TRAJECTORIES = {2: "radial", 4: "spiral", 8: "BLADE"}
_INTEGRATED_REFERENCE = (0, 1, 2)  # ucRefScanMode: absent, undefined, or lines among those of the image.
_FIRST_SLICE = "MeasYaps.sSliceArray.asSlice.0"
_NUMBER = r"[-+.\deE]*"
# { { "name" } { FFT scale } { real part } { imaginary part } }
_COIL_RECORD = rf'{{\s*{{\s*"[^"]*"\s*}}\s*{{\s*{_NUMBER}\s*}}' + 2 * rf"\s*{{\s*({_NUMBER})\s*}}" + r"\s*}"


class Settings:
    """Looks up paths such as `MeasYaps.sKSpace.lBaseResolution`. The scanner leaves out what is 0."""

    def __init__(self, buffers: Mapping[str, Any], text: str = "") -> None:
        self._buffers = buffers
        self._text = text  # The parser passes over arrays of records.

    def get(self, path: str) -> Any:
        node: Any = self._buffers
        for step in path.split("."):
            try:
                node = node[int(step) if step.isdigit() else step]
            except (LookupError, TypeError):
                return ""
        return node

    def number(self, path: str) -> float:
        value = self.get(path) or 0
        return int(value, 0) if isinstance(value, str) else value

    def check_one_band(self) -> None:
        if self.number("MeasYaps.sSliceAcceleration.lMultiBandFactor") > 1:
            raise unsupported("a simultaneous multi-slice scan")

    def check_cartesian(self, heads: NDArray[Any], is_alternating: bool, is_told: bool) -> None:
        """Refuse a scan whose counters and flags do not place its samples.

        Args:
            heads: those of the image readouts.
            is_alternating: whether they are marked as running both ways.
            is_told: whether the user says that they are Cartesian.
        """
        trajectory = int(self.number("MeasYaps.sKSpace.ucTrajectory"))
        if trajectory > 1:
            raise unplaced(f"a non-Cartesian ({_TRAJECTORIES.get(trajectory, 'custom')}) scan")
        if is_told:
            return
        # An interpreter need not mark reversed lines. But only EPI fits several lines in a tick of 2.5 ms.
        ticks = np.diff(heads["TimeStamp"])[np.diff(heads["Counter"]["Lin"]) != 0]
        if self._is_interpreted() and (is_alternating or (ticks.any() and np.mean(ticks == 0) > 0.4)):
            otherwise = "--cartesian if its samples are evenly spaced" * is_alternating
            raise unplaced("a Pulseq EPI scan, whose timing only its sequence holds", otherwise)
        if "EP" in re.findall(r"\w+", str(self.get("Meas.tScanningSequence"))) and not is_alternating:
            raise unplaced(
                "an EPI scan that marks no readout as reversed", "--cartesian if they all run one way"
            )

    def lobe(self) -> Lobe | None:
        """The readout gradient, if the samples need regridding. Mode 2 is a trapezoid, and 4 a sinusoid."""
        mode = self.number("Meas.alRegridMode.0")
        if mode < 2:
            return None
        if mode not in (2, 4):
            raise unsupported(f"an EPI scan with an unknown shape of gradient (regridding mode {mode:g})")
        names = ("Rampup", "Flattop", "Rampdown", "DelaySamples")
        up, flat, down, delay = (self.number(f"Meas.alRegrid{name}Time.0") for name in names)
        return Lobe(up, flat, down, delay, self.number("Meas.aflRegridADCDuration.0"), mode == 4)

    def check_one_image(self, rows: NDArray[Any]) -> None:
        """Refuse a Pulseq scan with no labels whose image `rows` are too many for one image."""
        if self._is_interpreted() and only_counts_readouts(rows):
            # Nobody encodes twice as finely across the readout as along it, where samples cost no time.
            read_mm, phase_mm = (self.number(f"{_FIRST_SLICE}.d{name}FOV") for name in ("Readout", "Phase"))
            n_samples = rows["samples"].max()
            if len(rows) >= 1.9 * n_samples * max(phase_mm / read_mm if read_mm else 1, 1):
                raise Refusal(
                    f"this Pulseq scan's line counter only counts readouts, and {len(rows)} of {n_samples} "
                    "samples are several images or not Cartesian; pass its .seq with --trajectory, "
                    "or --cartesian if they are one Cartesian image"
                )

    def gain_factors(self, n_coils: int) -> NDArray[np.complex64] | None:
        """`(coil,)`, the raw data correction factors, which are listed in the order of the channels."""
        for heading in re.finditer('"dRawDataCorrectionFactorIm"', self._text):
            listed = self._text[heading.end() :].partition("<Param")[0]
            for coils in re.finditer(rf"(?:{_COIL_RECORD}\s*)+", listed):
                records = re.findall(_COIL_RECORD, coils[0])
                factors = np.array([complex(float(real or 0), float(imag or 0)) for real, imag in records])
                if len(factors) == n_coils and factors.all():
                    return factors.astype(np.complex64)
        return None

    def protocol(self, heads: NDArray[Any], keep_identity: bool) -> Protocol:
        """`heads` are those of the image readouts."""
        centre = [int(heads[name].max(initial=0)) for name in ("CenterLin", "CenterPar")]
        centre = [0, 0] if self._is_interpreted() else centre
        separate = self.number("MeasYaps.sPat.ucRefScanMode") not in _INTEGRATED_REFERENCE
        facts = self._facts(len(np.unique(heads["Counter"]["Eco"])))
        if keep_identity:
            facts["identity"] = self._identity()
        return Protocol(self._extents(), (centre[0], centre[1]), separate, facts)

    def _is_interpreted(self) -> bool:
        """An interpreter such as Pulseq sets the field of view, and leaves the matrix at its default."""
        name = str(self.get("MeasYaps.tSequenceFileName")).lower()
        return "pulseq" in name or self.number("Meas.iNoOfFourierLines") <= 1

    def _extents(self) -> tuple[Extent, Extent, Extent]:
        read_mm, phase_mm, slab_mm = (
            self.number(f"{_FIRST_SLICE}.{name}") for name in ("dReadoutFOV", "dPhaseFOV", "dThickness")
        )
        oversampling = self.number("Meas.flReadoutOSFactor") or 2
        if self._is_interpreted():
            return Extent(0, read_mm * oversampling), Extent(0, phase_mm), Extent(0, slab_mm)

        def extent(length: str, kept: str, millimetres: float) -> Extent:
            """The FFT's `length` counts oversampling and interpolation; `kept` pixels are left."""
            size, recon = int(self.number(length)), int(self.number(kept))
            return Extent(size, millimetres * size / recon if recon else millimetres, recon, millimetres)

        base = int(self.number("MeasYaps.sKSpace.lBaseResolution"))
        columns = int(self.number("Config.NImageCols"))
        is_3d = self.number("MeasYaps.sKSpace.ucDimension") == 4
        return (
            Extent(round(base * oversampling), read_mm * oversampling, columns or base, read_mm),
            extent("Meas.iPEFTLength", "Config.NImageLins", phase_mm),
            extent("Meas.i3DFTLength", "MeasYaps.sKSpace.lImagesPerSlab", slab_mm)
            if is_3d
            else Extent(1, slab_mm),
        )

    def _facts(self, n_echoes: int) -> dict[str, Any]:
        echo_times = [self.number(f"MeasYaps.alTE.{echo}") / 1000 for echo in range(max(n_echoes, 1))]
        rates = [self.number(f"MeasYaps.sPat.lAccelFact{name}") for name in ("PE", "3D")]
        is_stated = any(rates) and not self._is_interpreted()
        facts = {
            "echo_time_ms": echo_times if n_echoes > 1 else echo_times[0],
            "repetition_time_ms": self.number("MeasYaps.alTR.0") / 1000,
            "flip_angle_deg": self.number("MeasYaps.adFlipAngleDegree.0"),
            "field_strength_t": self.number("Meas.flMagneticFieldStrength"),
            "nominal_acceleration": (rates[0] or 1) * (rates[1] or 1) * is_stated,
        }
        return {name: value for name, value in facts.items() if value}

    def _identity(self) -> dict[str, str]:
        def text(name: str) -> str:
            return str(self.get(f"Config.{name}")).removesuffix(".0")  # The parser takes a date for a number.

        return {
            "PatientName": text("tPatientName"),
            "PatientID": text("PatientID"),
            "PatientBirthDate": text("PatientBirthDay"),
            "PatientSex": {"1": "F", "2": "M", "3": "O"}.get(text("PatientSex"), ""),
            "FrameOfReferenceUID": text("FrameOfReference"),
        }
