"""Small untrained networks and labelled scans."""

import numpy as np
import torch

from kweave.sampling.classifier import build_classifier
from kweave.sampling.sampler import build_sampler
from tests.layouts import phantom, write_nifti

CLASSIFIER = {"window": 16, "stem": 4, "widths": [4, 16], "hidden": 8}
SAMPLER = {"start": 64, "end": 16, "steps": 3, "rates": [64, 32, 16], "features": [16, 16], "cnn_width": 2}


def random_kspace(batch, side=16, seed=0):
    return torch.randn(
        batch, side, side, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed)
    )


def tiny_sampler(prior=0, **options):
    """Its policy has random weights throughout, so that it adapts to the slice."""
    torch.manual_seed(0)
    classifiers = {
        label: build_classifier("small", **CLASSIFIER, prior=prior) for label in ("disease", "severity")
    }
    if prior:
        classifiers["disease"].view.fit(random_kspace(64))
    sampler = build_sampler("small", classifiers, **{**SAMPLER, **options})
    for weight in sampler.policy.parameters():
        weight.data.normal_(0, 0.3)
    return sampler.eval()


def write_table(folder, splits=("train", "train", "val", "test", "test"), shapes=((32, 32),)):
    """A patient of four slices for each of `splits`. The last two slices have the disease, in both grades."""
    lines = ["file,patient,slice,disease,severity,split"]
    for n, split in enumerate(splits):
        write_nifti(folder / f"scan{n}.nii", np.abs(phantom(4, shapes[n % len(shapes)], seed=n)))
        lines += [
            f"scan{n}.nii,P{n},{k},{labels},{split}" for k, labels in enumerate(("0,", "0,", "1,0", "1,1"))
        ]
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder / "labels.csv"
