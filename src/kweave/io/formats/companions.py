"""The other files that an ISMRMRD or twix scan is read with: its sequence, and an EPI reference scan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.formats import existing, format_of, module
from kweave.io.guards import parsing
from kweave.io.options import Options
from kweave.io.readouts.calibration import centre_of_block
from kweave.io.readouts.table import Kind, Readouts, Rows, Source
from kweave.io.trajectories.given import is_sequence

_READERS = {"twix": "twix", "hdf5": "ismrmrd"}


def sequence_for(options: Options) -> Path | None:
    """The `.seq` that the options name, or else the one beside the scan."""
    if options.trajectory is not None or options.cartesian:
        return Path(options.trajectory) if is_sequence(options.trajectory) else None
    return options.sequence_beside


def take_lone_calibration(readouts: Readouts, options: Options) -> None:
    """Under `--cartesian`, as `--calibration` reads it, a file of ACS lines alone is an image of its own."""
    table = readouts.table
    rows = np.flatnonzero(table["kind"] == Kind.CALIBRATION)
    if not options.cartesian or not len(rows) or (table["kind"] == Kind.IMAGE).any():
        return
    table["kind"][rows] = Kind.IMAGE
    # The header's centre is that of the imaging scan, and a reference scan may count its lines from 0.
    line, partition = (
        centre_of_block(int(table[name][rows].min()), int(table[name][rows].max()), centre)
        for name, centre in zip(("line", "partition"), readouts.protocol.centre, strict=True)
    )
    readouts.protocol = replace(readouts.protocol, centre=(line, partition))


def attach_reference(readouts: Readouts, options: Options) -> None:
    """Let the readouts of `--ghost-reference` stand in for the scan's first ones, whose timing they share."""
    if options.ghost_reference is None:
        return
    with parsing(Path(options.ghost_reference)):
        path = existing(Path(options.ghost_reference))
        if (reader := _READERS.get(format_of(path) or "")) is None:
            raise KweaveError("this is no EPI reference scan; pass a twix or ISMRMRD .h5 file")
        table, source = module(reader).unsorted(path)
    theirs, ours = (np.flatnonzero(rows["kind"] == Kind.IMAGE) for rows in (table, readouts.table))
    theirs = theirs if len(theirs) else np.flatnonzero(table["kind"] == Kind.NAVIGATOR)
    theirs, ours = theirs[: len(ours)], ours[: len(theirs)]
    names = ["coils", "samples", "slice", *["reversed"] * bool(table["reversed"][theirs].any())]
    if not len(theirs) or any((table[name][theirs] != readouts.table[name][ours]).any() for name in names):
        raise KweaveError(
            f"the readouts of {path.name} differ from its own in their coils, samples or order; "
            "pass the reference scan that was taken for it"
        )
    readouts.reference_rows = np.full(len(readouts.table), -1)
    readouts.reference_rows[ours] = theirs
    readouts.reference = _Mapped(source, readouts.reference_rows)
    readouts.choices.reading["ghost_reference"] = path.name


@dataclass(frozen=True, eq=False)
class _Mapped:
    source: Source
    rows: Rows

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        return self.source(self.rows[rows])
