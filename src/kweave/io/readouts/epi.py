"""EPI: which readouts give each echo train its phase, and the source that takes the N/2 ghost out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.errors import KweaveError
from kweave.io.readouts.ghost_phase import Mismatch, along_readout, exponent, from_image, from_navigators
from kweave.io.readouts.table import COUNTERS, Kind, Readouts, Rows, Source, ranks_by, ranks_of, unsupported
from kweave.physics.fft import fftc, ifftc

_METHODS = {
    "reference": "the reference scan",
    "navigators": "its navigators",
    "data": "the image lines alone",
}


def alternating(table: NDArray[Any]) -> NDArray[np.bool_]:
    """`(row,)`: whether a readout is in an image, or an ACS scan, whose lines run both ways."""
    is_used = np.isin(table["kind"], (Kind.IMAGE, Kind.CALIBRATION))
    if not table["reversed"][is_used].any():
        return table["reversed"] & is_used
    images = ranks_by(table, "kind", *COUNTERS)
    backward = np.bincount(images, table["reversed"])
    return np.asarray(is_used & ((backward > 0) & (backward < np.bincount(images)))[images])


def deghost(readouts: Readouts) -> None:
    """Have the source align the backward and forward lines of any echo trains. It follows `turn_forward`."""
    table, choices = readouts.table, readouts.choices
    is_epi = alternating(table)
    if not is_epi.any():
        if readouts.reference:
            raise KweaveError("it is not an EPI scan, and has no ghost; leave --ghost-reference out")
        return
    image = table[is_epi & (table["kind"] == Kind.IMAGE)]
    if len(image) and len(image) >= 2 * (
        ranks_by(image, *COUNTERS, "average", "line", "partition").max() + 1
    ):
        raise unsupported("an EPI scan that measures each line several times, as with readout segments")
    trains = np.full(len(table), -1)
    fits: list[_Fit] = []
    for rows in _split(np.flatnonzero(is_epi), table["slice"][is_epi]):
        for fit in _fits(readouts, rows):
            trains[fit.lines] = len(fits)
            fits.append(fit)
    methods = [name for name in _METHODS if any(fit.method == name for fit in fits)]
    origin = " and ".join(_METHODS[name] for name in methods)
    note = f"EPI: reversed the backward lines and corrected the N/2 ghost from {origin}; distortion is left"
    choices.add(note, ghost_correction=methods)
    if len(np.unique(image["average"])) > 1:
        choices.add("its averages were added as complex numbers, which loses signal if their phases differ")
    readouts.source = _Deghosted(readouts.source, table, trains, fits)
    for fit in fits:
        if fit.method == "navigators":
            table["kind"][fit.echoes] = Kind.USED_NAVIGATOR


@dataclass(frozen=True, eq=False)
class _Fit:
    method: str
    lines: Rows
    """The rows that it corrects."""
    source: Source
    echoes: Rows
    """Those of `source` that have no phase encoding, if any."""
    like: "_Fit | None" = None
    """An earlier fit, whose lines have already refined its echoes' phase."""


def _fits(readouts: Readouts, rows: Rows) -> Iterator[_Fit]:
    """The `rows` of one slice in groups that share a mismatch."""
    table = readouts.table
    if readouts.reference:
        image = rows[table["kind"][rows] == Kind.IMAGE]
        first = image[(ranks_by(table[image], *COUNTERS) == 0) & (readouts.reference_rows[image] >= 0)][:128]
        if not _takes_turns(table, first):
            raise KweaveError(
                "the reference scan lacks some slices; pass the one that was taken for this scan"
            )
        _check_reference(_lines(readouts.reference, table, first), table["reversed"][first])
        yield _Fit("reference", rows, readouts.reference, first)
        return
    alike = [table[name] == table[name][rows[-1]] for name in ("slice", "coils", "samples")]
    navigators = np.flatnonzero((table["kind"] == Kind.NAVIGATOR) & np.all(alike, 0))
    # A run of navigators serves the slice's lines up to the next run.
    runs = [run for run in _split(navigators, np.searchsorted(rows, navigators)) if _takes_turns(table, run)]
    if runs:
        latest = np.maximum(np.searchsorted([run[0] for run in runs], rows) - 1, 0)
        firsts: dict[tuple[int, ...], _Fit] = {}
        for members in _split(rows, ranks_of(latest, table["kind"][rows], table["echo"][rows])):
            key, run = table[["kind", "echo"]][members[0]].item(), runs[latest[rows.searchsorted(members[0])]]
            fit = _Fit("navigators", members, readouts.source, run, firsts.get(key))
            firsts.setdefault(key, fit)
            yield fit
        return
    for members in _split(rows, ranks_by(table[rows], "kind", *COUNTERS)):
        yield _Fit("data", members, readouts.source, rows[:0])


def _split(rows: Rows, keys: NDArray[Any]) -> list[Rows]:
    return np.split(rows[np.argsort(keys, kind="stable")], np.cumsum(np.bincount(ranks_of(keys)))[:-1])


def _takes_turns(table: NDArray[Any], rows: Rows) -> bool:
    return len(np.unique(table["reversed"][rows])) == 2


def _check_reference(lines: NDArray[Any], is_backward: NDArray[np.bool_]) -> None:
    """With phase encoding, the central lines would outshine the first. Noise shows neither."""
    power = np.square(np.abs(lines[:, is_backward == is_backward[0]]), dtype=float).sum((0, 2))
    if not power[0] > 0.1 * power.max():
        raise KweaveError(
            "the reference scan is phase-encoded or blank; pass one that was taken with no blips"
        )


def _lines(source: Source, table: NDArray[Any], rows: Rows) -> NDArray[np.complex64]:
    """`(coil, row, sample)` in the order of rising k, about a common centre."""
    facts = table[rows]
    half = int(np.maximum(facts["centre"], facts["samples"] - facts["centre"]).max())
    lines = np.zeros((facts["coils"][0], len(rows), 2 * half), np.complex64)
    for index, (row, samples) in enumerate(zip(facts, source(rows), strict=True)):
        start, first, stop = half - row["centre"], row["discard_first"], row["samples"] - row["discard_last"]
        lines[:, index, start + first : start + stop] = samples[:, :: 1 - 2 * row["reversed"]][:, first:stop]
    return lines


@dataclass(frozen=True, eq=False)
class _Deghosted:
    """Each mismatch is fitted when its lines are first read."""

    source: Source
    table: NDArray[Any]
    trains: NDArray[np.intp]
    """(row,): an index of `fits`, or -1."""
    fits: list[_Fit]
    found: dict[_Fit, Mismatch] = field(default_factory=dict)

    def __call__(self, rows: Rows) -> Iterator[NDArray[np.complex64]]:
        trains, ways = self.trains[rows].tolist(), (1 - 2 * self.table["reversed"][rows]).tolist()
        mismatches = {train: self._mismatch(self.fits[train]) for train in set(trains) - {-1}}
        for train, way, samples in zip(trains, ways, self.source(rows), strict=True):
            if train >= 0:
                # A delay moves both echoes, in opposite ways, so each goes back by half.
                half = way * exponent(mismatches[train], along_readout(samples.shape[1])) / 2
                projection = ifftc(samples[:, ::way], (-1,)) * np.exp(half).astype(np.complex64)
                samples = fftc(projection, (-1,))[:, ::way]
            yield samples

    def _mismatch(self, fit: _Fit) -> Mismatch:
        if fit not in self.found:
            now, before = self._measured(fit), self._measured(fit.like) if fit.like else None
            if fit.like and now is not None and before is not None:
                # The navigators follow any drift, and what they miss stays the same.
                drift = now - before
                drift[0] = np.angle(np.exp(1j * drift[0]))  # A whole turn would negate the shot.
                self.found[fit] = self._mismatch(fit.like) + drift
            else:
                self.found[fit] = self._from_image(fit.lines, now)
        return self.found[fit]

    def _measured(self, fit: _Fit) -> Mismatch | None:
        if len(fit.echoes) == 0:
            return None
        return from_navigators(_lines(fit.source, self.table, fit.echoes), self.table["reversed"][fit.echoes])

    def _from_image(self, rows: Rows, start: Mismatch | None) -> Mismatch:
        """By the brightest partition of the first image among `rows`."""
        table = self.table
        parts = _split(rows, ranks_by(table[rows], "kind", *COUNTERS, "average"))[0]
        rows, *others = _split(parts, table["partition"][parts])
        if others:
            rows = max(rows, *others, key=lambda part: np.abs(_lines(self.source, table, part)).max())
        places, first = np.unique(table["line"][rows], return_index=True)
        return from_image(
            _lines(self.source, table, rows[first]), table["reversed"][rows[first]], places, start
        )
