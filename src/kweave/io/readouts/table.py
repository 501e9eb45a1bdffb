"""What the ISMRMRD and twix readers hand to `sorting`: a table of readouts, and what the header says."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.io.guards import Refusal
from kweave.io.readouts.grids import Extent

COUNTERS = ("repetition", "set", "frame", "echo", "slice")
"""Readouts that differ in any of these belong to different images. All others that coincide are averaged."""

TABLE = np.dtype(
    [
        *((name, "i4") for name in ("kind", "line", "partition", "average", *COUNTERS)),
        *((name, "i4") for name in ("coils", "samples", "centre", "discard_first", "discard_last")),
        ("reversed", "?"),
        ("position", "f4", 3),
        ("directions", "f4", (3, 3)),
    ]
)
"""A row for each readout. `position` is the centre of its slice, and `directions` are those in which the
pixel index of an inverse FFT grows along readout, line and partition, all in LPS millimetres."""

Rows = NDArray[np.intp]
Source = Callable[[Rows], Iterator[NDArray[np.complex64]]]
"""Reads these rows of the table from the file, each as `(coil, sample)`."""
Points = Callable[[Rows], Iterator[NDArray[Any]]]
"""Where the kept samples of these rows lie, each as `(sample, 3)` along the table's `directions`."""


class Kind(IntEnum):
    OTHER = 0
    """Motion navigators, feedback, dummy and body-coil readouts."""
    IMAGE = 1
    CALIBRATION = 2
    """For coil maps alone, unless it proves to be part of the image's own acquisition."""
    NOISE = 3
    NAVIGATOR = 4
    """Phase correction: echoes with no phase encoding."""
    USED_NAVIGATOR = 5


@dataclass(frozen=True)
class Protocol:
    """What the header says."""

    extents: tuple[Extent, Extent, Extent]
    """Of the readout, the lines and the partitions."""
    centre: tuple[int, int]
    """The line and the partition that hold DC, or 0 if unknown."""
    separate_calibration: bool
    facts: Mapping[str, Any]
    measured_centre: bool = True
    """False where a converter worked `centre` out, so that the samples may overrule it."""


@dataclass(frozen=True)
class Choices:
    """What a reader decided on its way, for `Scan.notes` and `Scan.reading`."""

    notes: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)

    def add(self, note: str, **reading: Any) -> None:
        self.notes.append(note)
        self.reading.update(reading)


@dataclass
class Readouts:
    """A measurement on its way to a `Scan`. Each step changes it in place."""

    table: NDArray[Any]
    source: Source
    protocol: Protocol
    format: str
    choices: Choices
    reference: Source | None = None
    """Reads the same rows from an EPI reference scan."""
    reference_rows: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    """(row,), negative where that scan has no such row."""

    def correct(self, step: Callable[[Source], Source]) -> None:
        """Pass all samples through `step`."""
        self.source, self.reference = step(self.source), self.reference and step(self.reference)

    def turn_axes(self, order: Sequence[int]) -> None:
        """Make these axes the readout, the lines and the partitions."""
        self.table["directions"] = self.table["directions"][:, list(order)]
        x, y, z = (self.protocol.extents[axis] for axis in order)
        self.protocol = replace(self.protocol, extents=(x, y, z))


def ranks_of(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """Number the distinct rows of these `(row,)` counters from 0, in order, the first counter slowest."""
    keys = np.ascontiguousarray(np.stack(columns, 1), ">u4")  # Big-endian bytes sort as their numbers do.
    return np.unique(keys.view(f"V{4 * len(columns)}").ravel(), return_inverse=True)[1]


def ranks_by(rows: NDArray[Any], *names: str) -> NDArray[np.intp]:
    """`ranks_of` these columns of the table's `rows`."""
    return ranks_of(*(rows[name] for name in names))


def unsupported(what: str) -> Refusal:
    """The error for a scan that a Cartesian FFT would turn into a wrong image."""
    return Refusal(
        f"this is {what}, which kweave cannot reconstruct correctly; use the scanner's images or another tool"
    )


def unplaced(what: str, otherwise: str = "") -> Refusal:
    """The error for a scan that does not say where its samples lie."""
    remedy = "pass its Pulseq .seq or its trajectory with --trajectory" + (otherwise and f", or {otherwise}")
    return Refusal(f"this is {what}; {remedy}")


@contextmanager
def describing(table: NDArray[Any], format: str, facts: Mapping[str, Any]) -> Iterator[None]:
    """Add what is known of the scan to any `Refusal` from this block."""
    try:
        yield
    except Refusal as refusal:
        is_image = table["kind"] == Kind.IMAGE
        rows = table[is_image] if is_image.any() else table
        counts = {name: len(np.unique(rows[name])) for name in (*COUNTERS, "partition", "line")}
        axes = {name: count for name, count in counts.items() if count > 1 or name == "slice"}
        axes |= {"coil": int(rows["coils"].max(initial=0)), "sample": int(rows["samples"].max(initial=0))}
        refusal.found = {
            "format": format,
            "axes": axes,
            "readouts": len(rows),
            "noise_samples": int(table["samples"][table["kind"] == Kind.NOISE].sum()),
            "header": {name: value for name, value in facts.items() if name != "identity"},
        }
        raise
