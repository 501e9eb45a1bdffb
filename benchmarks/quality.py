"""The model card's figures: `python -m benchmarks.quality [real] [hostile] [folded]`. Quality, not time."""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.bart_sweep import tuned_psnr
from benchmarks.harness import SHARED_DATA
from benchmarks.scans import RATES, SCANS
from kweave import KweaveError, Scan, load_model, read, reconstruct
from kweave.evaluation.picture import write_comparison
from kweave.io import from_array
from kweave.physics.fft import fftc, ifftc, resize_centred
from kweave.physics.simulation import add_noise, fold_over, random_coils, smooth_field
from kweave.recon.pipeline import coil_maps

OPEN_SCAN = "brain_t1_sag_1coil.mat"  # the only one whose licence allows a picture in the docs
HOSTILE = ["anatomy", "fast phase", "off-centre echo", "heavy noise", "no centre", "dots", "grid", "texture"]
HOSTILE += ["partial Fourier"]
SIDE = 160


def real(picture: Path = Path("runs/real-scans.png")) -> None:
    """PSNR on measured k-space, beside BART's stored sweep, and a picture of the first four scans at 4x."""
    models = {name: load_model(name) for name in ("zero-filled", "sense", "cs", "default")}
    bart, shown = tuned_psnr(), []
    for rate in RATES:
        spec, table = f"equispaced:{rate}", []
        print(f"\n| {spec} | BART, tuned |", " | ".join(models), "| default, checked | self-check |")
        for name, scan in SCANS.items():
            kspace = scan.kspace()
            images = [reconstruct(kspace, spec, model, self_check=False) for model in models.values()]
            images.append(reconstruct(kspace, spec, models["default"]))
            table.append([bart[name, rate], *(image.provenance["scores"]["psnr"] for image in images)])
            check = images[-1].provenance["self_check"]
            print(f"| {name} |", _cells(table[-1]), f"| {check['scores'][0]} {check['fallbacks'][0] or ''} |")
            shown.append(tuple(x.data[0] for x in (reconstruct(kspace), images[0], images[-1])))
        print("| Mean |", _cells(np.mean(table, 0)), "| |")
    write_comparison(picture, shown[:4])


def hostile(seed: int = 3, count: int = 16) -> None:
    """Gains over zero-filling on scans made to mislead the network. The limits came from other seeds."""
    slices, model = _validation_slices(), load_model()
    print("\n| Case | Mean gain | Worst gain | Worst without the self-check | Replaced | Refused |")
    for number, kind in enumerate(HOSTILE):
        gains, replaced = [], 0
        for case in range(count):
            rng = np.random.default_rng([seed, number, case])
            scan, spec = hostile_scan(kind, slices[rng.integers(len(slices))], (1, 6)[case % 2], rng)
            try:
                facts = [reconstruct(scan, spec, model, self_check=on).provenance for on in (True, False)]
            except KweaveError:
                continue
            gains.append([x["scores"]["psnr"] - x["zero_filled_scores"]["psnr"] for x in facts])
            replaced += any(facts[0]["self_check"]["fallbacks"])
        cells = _cells([np.mean(gains, 0)[0], *np.min(gains, 0)]) if gains else "| |"
        print(f"| {kind} | {cells} | {replaced} | {count - len(gains)} |", flush=True)


def folded(count: int = 8, picture: Path = Path("docs/images/examples.png")) -> None:
    """PSNR where the anatomy is wider than the field of view, and the model card's picture."""
    slices, models = _validation_slices(), ("zero-filled", "sense", "cs", "default")
    table = []
    for case in range(count):
        rng = np.random.default_rng(case)
        image = slices[(2 * case + 1) * len(slices) // (2 * count)]
        body = np.flatnonzero(image.max(0) > 0.15 * image.max())
        image = image[:, body[0] : body[-1] + 1] / image.max()
        coils = random_coils(image.shape, 8, rng) * image * np.exp(1j * smooth_field(image.shape, 1, rng))
        kspace = add_noise(fftc(fold_over(coils, round(0.12 * image.shape[1]))), 0.005, rng)
        scan, mask = _scan(kspace), "equispaced:3"
        images = [reconstruct(scan, mask, model) for model in models]
        first_set = coil_maps(scan, mask).reshape(-1, *kspace.shape)[0]
        images.append(reconstruct(scan, mask, maps=first_set))
        table.append([image.provenance["scores"]["psnr"] for image in images])
        if case == 2:
            example = _panels(scan, mask)
    print("\n|", " | ".join(models), "| default, one set |\n|", _cells(np.mean(table, 0)), "|")
    head = read(SHARED_DATA / "raw" / OPEN_SCAN)
    write_comparison(picture, [_panels(head, "equispaced:4"), _panels(head, "equispaced:8"), example])


def hostile_scan(
    kind: str, anatomy: NDArray, n_coils: int, rng: np.random.Generator
) -> tuple[Scan, str | NDArray]:
    """A fully sampled scan of this kind, and the mask to try on it."""
    shape = (SIDE, SIDE)
    y, x = np.indices(shape) - SIDE // 2
    image = np.abs(ifftc(resize_centred(fftc(anatomy), shape)))
    phase, noise = smooth_field(shape, 1, rng), 0.005
    specs = ["equispaced:4", "random:4", "equispaced:8", "poisson:6"]
    match kind:
        case "fast phase" | "partial Fourier":
            phase = 3 * smooth_field(shape, rng.uniform(5, 20), rng)
        case "off-centre echo":
            phase = phase + 2 * np.pi * rng.uniform(6, 40) * x / SIDE
        case "heavy noise":
            noise = rng.uniform(0.08, 0.4)
        case "no centre":
            specs = ["regular:2,centre=0", "random:3,centre=0", "equispaced:4,centre=0"]
        case "dots":
            image = rng.random(shape) < 0.003
        case "grid":
            frequency = 2 * np.pi / rng.uniform(3, 12)
            image = (np.sin(frequency * x) * np.sin(frequency * y) > 0) & (np.hypot(x, y) < 0.4 * SIDE)
        case "texture":
            image = np.abs(smooth_field(shape, rng.uniform(20, 60), rng))
    maps = random_coils(shape, n_coils, rng) if n_coils > 1 else np.ones((1, 1, 1))
    kspace = add_noise(fftc(maps * (image / image.max()) * np.exp(1j * phase)), noise, rng)
    scan = _scan(kspace)
    if kind == "partial Fourier":
        return scan, x >= -SIDE * rng.uniform(0.08, 0.25)
    return scan, f"{rng.choice(specs)},seed={rng.integers(1000)}"


def _scan(kspace: NDArray) -> Scan:
    """Made-up anatomy can look like a reader's mistake, so nothing is left to be worked out."""
    return from_array(kspace, "coil,y,x", "kspace", centring="centred", cartesian=True)


def _validation_slices() -> list[NDArray]:
    return [
        plane.target for path in sorted((SHARED_DATA / "images" / "val").iterdir()) for plane in read(path)
    ]


def _panels(scan: Scan, mask: str) -> tuple[NDArray, ...]:
    images = (reconstruct(scan), reconstruct(scan, mask, "zero-filled"), reconstruct(scan, mask))
    return tuple(image.data[0] for image in images)


def _cells(values: NDArray | list[float]) -> str:
    return " | ".join(f"{value:.2f}" for value in values)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "hostile", "folded"]:
        {"real": real, "hostile": hostile, "folded": folded}[part]()
