"""Scoring against scikit-image and scikit-learn, the bootstrap, and the whole eval commands."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import SHARED_DATA, Row, measure, measure_command


def score_volume(shape: tuple[int, int, int], ours: bool) -> Callable[[], object]:
    import numpy as np
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    from kweave import metrics

    truth, noise = np.random.default_rng(0).random((2, *shape), np.float32)
    image = truth + noise / 10
    if ours:
        return lambda: (metrics.psnr(truth, image), metrics.ssim(truth, image), metrics.nmse(truth, image))
    peak = truth.max()
    return lambda: (
        peak_signal_noise_ratio(truth, image, data_range=peak),
        np.mean([structural_similarity(*pair, data_range=peak) for pair in zip(truth, image, strict=True)]),
        np.linalg.norm(truth - image) ** 2 / np.linalg.norm(truth) ** 2,
    )


def area_under_curve(n_cases: int, ours: bool) -> Callable[[], object]:
    import numpy as np
    from sklearn.metrics import roc_auc_score

    from kweave.metrics import auc

    scores, chance = np.random.default_rng(0).random((2, n_cases))
    labels = chance < scores
    return lambda: (auc if ours else roc_auc_score)(labels, scores)


def bootstrap(n_slices: int) -> Callable[[], object]:
    import numpy as np

    from kweave.evaluation.bootstrap import paired_bootstrap
    from kweave.metrics import auc

    scores, chance = np.random.default_rng(0).random((2, n_slices))
    labels, patients = chance < scores, np.arange(n_slices) // 20
    return lambda: paired_bootstrap(lambda rows: {"auc": auc(labels[rows], scores[rows])}, patients)


def run() -> Iterator[Row]:
    for shape in ((20, 128, 128), (35, 320, 320)):
        ours, theirs = (measure(score_volume, shape, ours) for ours in (True, False))
        yield Row(f"PSNR, SSIM and NMSE of {'x'.join(map(str, shape))}", ours, "scikit-image", theirs, "2x")
    ours, theirs = (measure(area_under_curve, 100_000, ours) for ours in (True, False))
    yield Row("AUC of 100,000 cases", ours, "scikit-learn", theirs, "2x")
    for n_slices in (200, 5000):
        yield Row(f"Bootstrap of an AUC, {n_slices:,} slices", measure(bootstrap, n_slices, repeats=1))
    if (data := SHARED_DATA / "acdc128" / "val").is_dir():
        with tempfile.TemporaryDirectory() as folder:
            options = ["--models", "zero-filled", "--mask", "radial:4", "-o", folder]
            whole = measure_command([sys.executable, "-m", "kweave", "eval", data, *options])
        yield Row("kweave eval of zero-filling on 218 slices, with its report", whole)
    if (table := SHARED_DATA / "diagnosis" / "labels.csv").is_file():
        with tempfile.TemporaryDirectory() as folder:
            options = [
                "--sampler",
                Path(__file__).parent / "weights" / "lgg-sampler.safetensors",
                "-o",
                folder,
            ]
            whole = measure_command([sys.executable, "-m", "kweave", "eval-sampling", table, *options])
        yield Row("kweave eval-sampling on 216 slices, with its report", whole)
