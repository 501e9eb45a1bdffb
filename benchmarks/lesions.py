"""How much of a lesion's contrast survives at 4x: `python -m benchmarks.lesions`. Quality, not time."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import ndimage

from benchmarks.harness import SHARED_DATA
from benchmarks.quality import OPEN_SCAN
from benchmarks.scans import SCANS
from kweave import load_model, read, reconstruct
from kweave.io import from_array
from kweave.physics.fft import fftc, ifftc, rss
from kweave.physics.simulation import add_noise, smooth_field

MASK = "equispaced:4"
MODELS = {name: load_model(name) for name in ("zero-filled", "cs", "default")}
INSERT_CONTRAST = 0.25
INSERT_SCANS = 6
INSERTS_A_PASS = 6


@dataclass(frozen=True)
class Lesion:
    source: str
    region: NDArray[np.bool_]
    images: Sequence[NDArray]
    """The truth, then each model's."""
    contrasts: Sequence[float]
    """In the same order."""

    @property
    def kept(self) -> NDArray:
        return np.divide(self.contrasts[1:], self.contrasts[0])


def tumours() -> Iterator[Lesion]:
    """Each positive slice of the LGG test patients, as one coil with a smooth phase and noise."""
    folder = SHARED_DATA / "diagnosis"
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["split"], row["disease"]) == ("test", "1")]
    for number, row in enumerate(rows):
        rng, image = np.random.default_rng(number), read(folder / row["file"])[int(row["slice"])].target
        image = image / image.max()
        region, ring = brightest_patch(image, int(row["lesion_pixels"]))
        images = _images(
            add_noise(fftc(image * np.exp(1j * smooth_field(image.shape, 1, rng))), 0.01, rng)[None]
        )
        yield Lesion(row["patient"], region, images, [x[region].mean() - x[ring].mean() for x in images])


def brightest_patch(image: NDArray, area: int) -> tuple[NDArray, NDArray]:
    """A stand-in for a tumour's outline, which the table lacks, and the ring of brain around it.

    It is the first connected patch of `area` pixels to appear inside the skull as a threshold falls.
    """
    inside = ndimage.distance_transform_edt(ndimage.binary_fill_holes(image > 0.08)) > 14
    smooth = ndimage.gaussian_filter(image, 1) * inside
    for level in np.quantile(smooth[inside], np.linspace(0.999, 0.3, 200)):
        labels = ndimage.label(smooth > level)[0]
        sizes = np.bincount(labels.ravel())[1:]
        if sizes.max(initial=0) >= area:
            break
    region = labels == sizes.argmax() + 1
    return region, ndimage.binary_dilation(region, iterations=5) & ~ndimage.binary_dilation(region) & inside


def inserts(radius: float) -> Iterator[Lesion]:
    """Discs a quarter brighter or darker than the tissue, painted into the coil images of the real scans.

    Their contrast is the change from the same method's image of the untouched scan.
    """
    for scan in list(SCANS.values())[:INSERT_SCANS]:
        name, kspace, options = scan.file, scan.kspace(), ""
        if scan.transposed:  # Inserts are placed in the reader's orientation.
            kspace, options = np.ascontiguousarray(kspace.mT), ",axis=y"
        coils, plain, rng = ifftc(kspace), _images(kspace, options), np.random.default_rng(0)
        tissue = ndimage.minimum_filter(ndimage.gaussian_filter(rss(coils), 1), 7)
        places = np.argwhere(tissue > 0.25 * np.quantile(rss(coils), 0.99))
        y, x = np.indices(tissue.shape)
        for sign in (1, -1):
            # One from each band of the scan, so that they lie apart.
            centres = [rng.choice(band) for band in np.array_split(places, 2 * INSERTS_A_PASS)[::2]]
            regions = [np.hypot(y - row, x - column) <= radius for row, column in centres]
            images = _images(fftc(coils * (1 + sign * INSERT_CONTRAST * np.any(regions, 0))), options)
            for region in regions:
                changes = [(new - old)[region].mean() for new, old in zip(images, plain, strict=True)]
                yield Lesion(name, region, images, changes)


def draw(path: Path, cases: Sequence[Lesion]) -> None:
    """A row for each lesion, cropped around it."""
    figure = Figure(figsize=(10, 2.8 * len(cases)), facecolor="black", layout="constrained")
    for row, lesion in zip(figure.subplots(len(cases), 1 + len(MODELS)), cases, strict=True):
        y, x = np.argwhere(lesion.region).mean(0).round().astype(int)
        crop = np.s_[max(y - 28, 0) : y + 28, max(x - 28, 0) : x + 28]
        titles = [f"{name}, {kept:.0%} kept" for name, kept in zip(MODELS, lesion.kept, strict=True)]
        for axes, image, title in zip(row, lesion.images, ["Fully sampled", *titles], strict=True):
            axes.imshow(image[crop], cmap="gray", vmin=0, vmax=1.6 * lesion.images[0][lesion.region].mean())
            axes.contour(
                ndimage.binary_dilation(lesion.region, iterations=3)[crop],
                [0.5],
                colors="orange",
                linewidths=0.6,
            )
            axes.set_title(title, color="white")
            axes.set_axis_off()
    figure.savefig(path, dpi=80)


def _images(kspace: NDArray, options: str = "") -> list[NDArray]:
    scan = from_array(kspace.astype(np.complex64)[None], "slice,coil,y,x", "kspace")
    return [
        rss(ifftc(kspace)),
        *(reconstruct(scan, MASK + options, model).data[0] for model in MODELS.values()),
    ]


def main() -> None:
    groups = {"LGG tumours": list(tumours())}
    groups |= {f"Inserts, {2 * radius:g} pixels wide": list(inserts(radius)) for radius in (3.5, 1.5)}
    print("| Median, lowest tenth and worst share kept | Count |", " | ".join(MODELS), "|")
    for name, lesions in groups.items():
        shares = np.quantile([lesion.kept for lesion in lesions], [0.5, 0.1, 0], 0).T
        print(
            f"| {name} | {len(lesions)} |",
            " | ".join(" / ".join(f"{x:.2f}" for x in own) for own in shares),
            "|",
        )
    worst = [sorted(lesions, key=lambda lesion: lesion.kept[-1]) for lesions in groups.values()]
    print("The worst are in", ", ".join(ranked[0].source for ranked in worst))
    draw(Path("runs/lesions.png"), [ranked[0] for ranked in worst])
    may_show = [next(x for x in ranked if x.source == OPEN_SCAN) for ranked in worst[1:]]
    draw(Path("docs/images/lesions.png"), [worst[0][0], *may_show])


if __name__ == "__main__":
    main()
