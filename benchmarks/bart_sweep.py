"""BART at its best on each real scan: `python -m benchmarks.bart_sweep`, which rewrites `bart_sweep.csv`.

The maps, the regulariser, its weight, and whether the samples are put back are all chosen by the truth,
which no user has. Each run's scores are cached, so a sweep that was stopped carries on.
"""

import csv
import itertools
import json
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.bart import bart, coil_images, require_bart, write_slice
from benchmarks.scans import RATES, SCANS
from kweave import make_mask
from kweave.metrics import psnr
from kweave.physics.fft import fftc, ifftc, rss

RESULTS = Path(__file__).with_suffix(".csv")
CACHE = Path("runs/bart-sweep")
UNIT = "unit map"
# The command that makes the maps, and the options of `pics` that go with them. `-c` asks for a real image.
MAPS = [("ecalib -m1 -c0 -k4", ""), ("ecalib -m2", ""), ("caldir 24", ""), ("ecalib -m2 -c0 -k4", "")]
NARROW_ACS, NARROW_MAPS = 10, [("ecalib -m1 -c0 -k3", "")]  # tried too, with fewer lines than that
ONE_COIL_MAPS = [(UNIT, ""), (UNIT, "-c "), ("caldir 24", ""), ("caldir 24", "-c ")]
REGULARISERS = ("W", "T")  # wavelets and total variation
# Weights are 10^(notch / 8).
FIRST_NOTCH, NOTCHES, COARSE_STRIDE = -20, range(-48, 1), 4
REFINEMENTS = ((2, 2), (1, 1))  # a stride in notches, and how many of the leading designs take part
HOPELESS = 1.5  # dB behind the best design with the same regulariser, at that design's weight
LEAST_GAIN = 0.005  # dB; a flatter slope is not followed


class Result(NamedTuple):
    psnr: float
    maps: str
    pics: str
    samples_put_back: bool


class Case:
    """One scan under one mask."""

    def __init__(self, kspace: NDArray, rate: int, folder: Path, cache: Path) -> None:
        self.kspace, self.folder, self.cache = kspace, folder, cache
        self.mask, self.truth = make_mask(f"equispaced:{rate}", kspace.shape[1:]), rss(ifftc(kspace))
        self.samples = write_slice(folder / "samples", kspace * self.mask)
        self.scores = json.loads(cache.read_text()) if cache.exists() else {}
        is_narrow = round(0.32 / rate * kspace.shape[-1]) < NARROW_ACS  # the centre of `equispaced`
        self.choices = MAPS + NARROW_MAPS * is_narrow if len(kspace) > 1 else ONE_COIL_MAPS
        self.made: set[str] = set()

    def best(self) -> Result:
        """Search the weight of every promising design coarsely, and of the leaders finely."""
        notches: dict[tuple[str, str], int] = {}
        for kind in REGULARISERS:
            start, lead = FIRST_NOTCH, 0.0
            for maps, options in self.choices:
                design = (maps, f"{options}-R {kind}:6:0:")
                if self._run(design, start).psnr > lead - HOPELESS:
                    notch = notches[design] = self._climb(design, start, COARSE_STRIDE)
                    lead, start = max((lead, start), (self._run(design, notch).psnr, notch))
        for stride, n_leaders in REFINEMENTS:
            for design in sorted(notches, key=lambda one: self._run(one, notches[one]))[-n_leaders:]:
                notches[design] = self._climb(design, notches[design], stride)
        return max(itertools.starmap(self._run, notches.items()))

    def _climb(self, design: tuple[str, str], notch: int, stride: int) -> int:
        for step in (stride, -stride):
            first = notch
            while (
                notch + step in NOTCHES
                and self._run(design, notch + step).psnr > self._run(design, notch).psnr + LEAST_GAIN
            ):
                notch += step
            if notch != first:
                break
        return notch

    def _run(self, design: tuple[str, str], notch: int) -> Result:
        maps, pics = design[0], f"pics -S -i100 {design[1]}{10 ** (notch / 8):.2g}"
        if (key := f"{maps}; {pics}") not in self.scores:
            try:
                self.scores[key] = self._scores(self._maps(maps), pics)
            except CalledProcessError:  # `ecalib` aborts where the ACS is narrower than its kernel.
                self.scores[key] = [0.0, 0.0]
            self.cache.write_text(json.dumps(self.scores, indent=1))
        plain, put_back = self.scores[key]
        return Result(max(plain, put_back), maps, pics, put_back > plain)

    def _maps(self, command: str) -> Path:
        stem = self.folder / command.replace(" ", "")
        if command == UNIT:
            write_slice(stem, np.ones_like(self.kspace))
        elif command not in self.made:
            bart(command, self.samples, stem)
            self.made.add(command)
        return stem

    def _scores(self, maps: Path, pics: str) -> list[float]:
        """PSNR of the result as it is, and with the measured samples put back. A diverged run scores 0."""
        bart(pics, self.samples, maps, self.folder / "image")
        estimate = fftc(coil_images(maps, self.folder / "image", self.kspace.shape))
        if not np.isfinite(estimate).all():
            return [0.0, 0.0]
        # BART's centred FFT differs from ours by a constant phase where an even side is no multiple of 4.
        estimate *= np.exp(1j * np.angle(np.vdot(estimate * self.mask, self.kspace)))
        return [
            psnr(self.truth, rss(ifftc(x))) for x in (estimate, np.where(self.mask, self.kspace, estimate))
        ]


def tuned_psnr() -> dict[tuple[str, int], float]:
    """The stored result for each scan and rate."""
    with RESULTS.open(newline="") as file:
        return {(row["scan"], int(row["rate"])): float(row["psnr"]) for row in csv.DictReader(file)}


def main() -> None:
    require_bart()
    CACHE.mkdir(parents=True, exist_ok=True)
    rows = [["scan", "rate", *Result._fields]]
    for rate, (name, scan) in itertools.product(RATES, SCANS.items()):
        with TemporaryDirectory() as scratch:
            best = Case(scan.kspace(), rate, Path(scratch), CACHE / f"{name}-{rate}.json").best()
        rows.append([name, rate, f"{best.psnr:.2f}", *best[1:]])
        print(*rows[-1], sep=" | ", flush=True)
    with RESULTS.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
