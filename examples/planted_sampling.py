"""Train a sampler on a generated task that only an adaptive one can solve. It takes half a minute.

    python examples/planted_sampling.py [FOLDER]

One bright point near the centre of k-space says which of six outer regions matters. That region has
signal if the slice has the disease, and the budget beyond the centre is two points: one region.
"""

import sys
from pathlib import Path

import numpy as np

from kweave.data.labelled import Labels
from kweave.evaluation.sampling import evaluate_sampling, load_sampler
from kweave.evaluation.sampling_report import SamplingComparison
from kweave.training.classifier import ClassifierRecipe
from kweave.training.diagnosis import Network
from kweave.training.loop import train
from kweave.training.recipe import Optimizer, Schedule
from kweave.training.sampler import SamplerRecipe

SIDE, N_CENTRE, N_OUTER = 12, 9, 2
START, END = SIDE**2 / N_CENTRE, SIDE**2 / (N_CENTRE + N_OUTER)
# Offsets (y, x) from DC: each cue, and the first of its region's two neighbouring points.
CUES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1)])
REGIONS = np.array([(-4, -4), (-4, 3), (0, -5), (0, 4), (4, -4), (4, 3)])
# Two points reach two regions at best. Even an ideal observer must then guess on four slices in six.
BEST_FIXED_AUC = 1 - (1 - N_OUTER / len(REGIONS)) ** 2 / 2


def write_data(folder: Path) -> Labels:
    """Write the k-space of 480 slices and their table."""
    rng, splits = np.random.default_rng(0), ["train"] * 240 + ["val"] * 96 + ["test"] * 144
    slices, centre = np.arange(len(splits)), SIDE // 2
    disease, cue = slices % 2, slices // 2 % len(CUES)
    kspace = rng.normal(0, 0.05, (len(slices), SIDE, SIDE, 2)) @ [1, 1j]
    kspace[:, centre, centre] += 3
    kspace[slices, *(centre + CUES[cue]).T] += 2
    for neighbour in ((0, 0), (0, 1)):
        kspace[slices, *(centre + REGIONS[cue] + neighbour).T] += disease
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "kspace.npy", kspace[:, None].astype(np.complex64))
    rows = [f"kspace.npy,p{n // 4},{n},{disease[n]},{split}" for n, split in enumerate(splits)]
    (folder / "labels.csv").write_text("\n".join(["file,patient,slice,disease,split", *rows]))
    return Labels(str(folder / "labels.csv"))


def main(folder: Path) -> SamplingComparison:
    """Train a classifier, then a policy for it, and compare that with its rivals."""
    data = write_data(folder)
    sizes = {"stem": 16, "widths": [16, 16], "hidden": 16}
    classifier = train(
        ClassifierRecipe(
            output=str(folder / "classifier"),
            data=data,
            model=Network("small", {"window": SIDE, "source": "raw", **sizes}),
            rates=[1, 1.5, 3],
            start=START,
            batch_size=32,
            optimizer=Optimizer(lr=1e-2),
            schedule=Schedule(steps=80, validations=1),
        )
    )
    schedule = {"start": START, "end": END, "steps": 1, "rates": [START, END]}
    sampler = train(
        SamplerRecipe(
            output=str(folder / "sampler"),
            data=data,
            disease=str(classifier),
            model=Network("small", {**schedule, "features": [4, 16]}),
            draws=16,
            entropy=0.1,
            batch_size=24,
            optimizer=Optimizer(lr=5e-3, clip=1),
            schedule=Schedule(steps=100, validations=2),
        )
    )
    return evaluate_sampling(data, load_sampler(sampler), folder / "report", quality_slices=2)


if __name__ == "__main__":
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/planted")
    comparison = main(output)
    for name, run in comparison.runs.items():
        print(
            f"{name:22} AUC {comparison.scores['disease'].interval(('auc', name, run.rates[-1])).value:.3f}"
        )
    print(f"No fixed mask can expect more than {BEST_FIXED_AUC:.3f}. See {output / 'report' / 'report.html'}")
