"""The ISMRMRD XML header, which fastMRI files carry too. Old writers leave parts out and vary the case."""

import math
import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

_FACTS = {
    "echo_time_ms": "sequenceParameters/TE",
    "repetition_time_ms": "sequenceParameters/TR",
    "inversion_time_ms": "sequenceParameters/TI",
    "flip_angle_deg": "sequenceParameters/flipAngle_deg",
    "field_strength_t": "acquisitionSystemInformation/systemFieldStrength_T",
}


class Header:
    """Looks up paths such as `encoding/trajectory`, whatever the namespace and the letter case."""

    def __init__(self, xml: bytes) -> None:
        self.root = ElementTree.fromstring(xml.strip(b"\0 \n").decode(errors="replace"))
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()

    def texts(self, path: str) -> list[str]:
        return [(element.text or "").strip() for element in self.root.iterfind(path.lower())]

    def text(self, path: str) -> str:
        return next(iter(self.texts(path)), "")

    def number(self, path: str) -> float | None:
        text = self.text(path)
        return float(text) if text and math.isfinite(float(text)) else None

    def triple(self, path: str) -> list[float]:
        """x, y and z, with 0 for what is missing."""
        return [max(self.number(f"{path}/{axis}") or 0, 0) for axis in "xyz"]

    def parameter(self, name: str) -> float | None:
        """The first user parameter that is a number and whose name matches the pattern `name`."""
        for element in self.root.iterfind(".//userparameters/*"):
            if re.fullmatch(name, element.findtext("name", "").strip(), re.IGNORECASE):
                text = element.findtext("value", "").strip().lower()
                with suppress(ValueError):
                    return float({"true": "1", "false": "0"}.get(text, text))
        return None

    def facts(self) -> dict[str, Any]:
        """`Scan.header`."""
        found = {name: [float(text) for text in self.texts(path) if text] for name, path in _FACTS.items()}
        facts: dict[str, Any] = {name: numbers[0] for name, numbers in found.items() if numbers}
        if len(found["echo_time_ms"]) > 1:
            facts["echo_time_ms"] = found["echo_time_ms"]
        rates = [self.number(f"encoding//accelerationFactor/kspace_encoding_step_{n}") for n in (1, 2)]
        if any(rates):
            facts["nominal_acceleration"] = math.prod(rate or 1 for rate in rates)
        return facts
