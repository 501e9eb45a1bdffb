"""BART at its best on trajectories: `python -m benchmarks.trajectories_bart` rewrites the CSV beside it.

The maps, the regulariser, its weight, the density weights, the brightness, and whether the samples are put
back are chosen by the truth. Each scan gets that whole search on its first case. The others start from there
and search the weight, and for the spiral the maps too. Scores are cached, so a stopped sweep carries on.
"""

import csv
import itertools
import json
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.bart import bart, require_bart
from benchmarks.scans import SCANS
from kweave.acquisition import Slice
from kweave.measurement import make_pattern, sampling_of, undersampled
from kweave.metrics import psnr
from kweave.physics.fft import ifftc, rss

RESULTS = Path(__file__).with_suffix(".csv")
CACHE = Path("runs/trajectories-bart")
NAMES = [
    "brain_t1_8coil",
    "brain_16coil",
    "flash_16coil",
    "gre_32coil",
    "mprage_4coil",
    "pd_8coil",
    "t2_4coil",
]
SPECS = [*(f"radial:golden,spokes={count}" for count in (32, 24, 48)), "spiral:4,arms=32"]
MAPS = ("ecalib -m1 -c0", "ecalib -m1 -c0 -k4 -r12", "ecalib -m2 -k5 -r20")
# On 24 spokes of `brain_16coil`, with density weights, 100 iterations gain nothing over 50.
TV, WAVELETS = "-i40 -u0.05 -C3 -R T", "-i50 -e -R W"


class Design(NamedTuple):
    maps: str = MAPS[0]
    regulariser: str = TV
    notch: int = -8
    """The weight is 10^(notch / 3)."""
    density_weights: bool = True

    @property
    def pics(self) -> str:
        return f"pics -S {self.regulariser}:3:0:{10 ** (self.notch / 3):.2g}"


def simulated(kspace: NDArray, spec: str) -> Slice:
    """The samples that `--mask SPEC` takes of `(coil, H, W)`, with the truth as their target."""
    plane = Slice(kspace, np.ones(kspace.shape[1:], bool), target=rss(ifftc(kspace)))
    return undersampled(plane, make_pattern(spec, plane))


def fitted_psnr(truth: NDArray, image: NDArray) -> float:
    """PSNR at the brightness that fits the truth best."""
    truth, image = truth / truth.max(), image / image.max()
    return psnr(truth, image * (np.vdot(image, truth) / np.vdot(image, image)))


class Bart:
    """BART's commands on one slice, with its files in `folder`."""

    def __init__(self, plane: Slice, folder: Path) -> None:
        self.plane, self.folder = plane, folder
        self.sampling = sampling_of(plane, plane.target.shape)
        self._write("trajectory", np.pad(plane.trajectory, ((0, 0), (0, 0), (0, 1))).T)
        self._write("samples", plane.kspace.T[None])
        self._write("weights", self.sampling.gain[0].numpy().T.reshape(1, *plane.mask.shape[::-1]))

    def calibrate(self, ecalib: str) -> None:
        """Invert the centre of k-space on a small grid, as BART's own examples do, and make maps of it."""
        height, width = self.sampling.shape
        self._run("nufft -i -t -d32:32:1", "trajectory", "samples", "coarse")
        self._run("fft -u 3", "coarse", "centre")
        self._run(f"resize -c 0 {height} 1 {width}", "centre", "acs")
        self._run(ecalib, "acs", ecalib)

    def solve(self, design: Design) -> NDArray[np.complex64]:
        """Coil images `(coil, H, W)`."""
        weights = f"-p {self.folder / 'weights'}" * design.density_weights
        self._run(f"{design.pics} {weights} -t", "trajectory", "samples", design.maps, "image")
        maps, image = (
            np.fromfile(self.folder / f"{name}.cfl", np.complex64).reshape(-1, n, *self.sampling.shape[::-1])
            for name, n in ((design.maps, len(self.plane.kspace)), ("image", 1))
        )
        return np.ascontiguousarray((maps * image).sum(0).mT)

    def scores(self, design: Design) -> list[float]:
        """PSNR of the result as it is, and with the measured samples put back. A failed run scores 0."""
        try:
            if not (self.folder / f"{design.maps}.cfl").exists():
                self.calibrate(design.maps)
            coils = torch.from_numpy(self.solve(design))[None]
        except CalledProcessError:
            return [0.0, 0.0]
        if not (coils.isfinite().all() and coils.any()):
            return [0.0, 0.0]
        samples, predicted = (
            torch.tensor(self.plane.kspace) * self.sampling.gain,
            self.sampling.forward(coils),
        )
        gain = (predicted.conj() * samples).sum() / predicted.abs().square().sum()
        put_back = gain * coils + self.sampling.adjoint(samples - gain * predicted)
        return [fitted_psnr(self.plane.target, rss(each)[0].numpy()) for each in (coils, put_back)]

    def _run(self, command: str, *names: str) -> None:
        bart(command, *(self.folder / name for name in names))

    def _write(self, name: str, array: NDArray) -> None:
        array.astype(np.complex64).T.tofile(self.folder / f"{name}.cfl")
        (self.folder / f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")


def tuned(peer: Bart, start: Design | None, new_maps: bool, cache: Path) -> tuple[Design, list[float]]:
    """The best design and its scores. A `start` keeps its regulariser, and without `new_maps` its maps."""
    scores = json.loads(cache.read_text()) if cache.exists() else {}

    def score(design: Design) -> float:
        if repr(design) not in scores:
            scores[repr(design)] = peer.scores(design)
            cache.write_text(json.dumps(scores, indent=1))
        return max(scores[repr(design)])

    def climbed(design: Design) -> Design:
        for step in (1, -1):
            first = design
            while score(following := design._replace(notch=design.notch + step)) > score(design) + 0.02:
                design = following
            if design != first:
                break
        return design

    best = start or Design()
    best = climbed(max((best._replace(maps=maps) for maps in MAPS), key=score) if new_maps else best)
    if start is None:
        best = max(best, climbed(best._replace(regulariser=WAVELETS)), key=score)
        best = max(best, best._replace(density_weights=False), key=score)
    return best, scores[repr(best)]


def tuned_psnr() -> dict[tuple[str, str], float]:
    """The stored result for each scan and trajectory."""
    with RESULTS.open(newline="") as file:
        return {(row["scan"], row["trajectory"]): float(row["psnr"]) for row in csv.DictReader(file)}


def main() -> None:
    require_bart()
    CACHE.mkdir(parents=True, exist_ok=True)
    rows = [["scan", "trajectory", "psnr", "maps", "pics", "density_weights", "samples_put_back"]]
    starts: dict[str, Design] = {}
    for spec, name in itertools.product(SPECS, NAMES):
        with TemporaryDirectory() as scratch:
            peer = Bart(simulated(SCANS[name].kspace(), spec), Path(scratch))
            new_maps = spec in (SPECS[0], SPECS[-1])
            best, scores = tuned(peer, starts.get(name), new_maps, CACHE / f"{name}-{spec}.json")
        starts.setdefault(name, best)
        choices = [best.maps, best.pics, best.density_weights, scores[1] > scores[0]]
        rows.append([name, spec, f"{max(scores):.2f}", *choices])
        print(*rows[-1], sep=" | ", flush=True)
    with RESULTS.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
