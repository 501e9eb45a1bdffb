"""What the classifier and sampler tasks share: labelled slices, and validation by AUC."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kweave.data.augmentation import Augmentation
from kweave.data.batches import Batch, Draw
from kweave.data.labelled import LabelledSlices, Labels, matrix_of
from kweave.data.labels import LABELS, UNGRADED, Row
from kweave.metrics import auc
from kweave.physics.fft import resize_centred
from kweave.sampling.config import ClassifierConfig, Preset
from kweave.sampling.rollout import Trajectory, rollout
from kweave.sampling.sampler import Sampler
from kweave.sampling.stopping import stopping_threshold
from kweave.training.recipe import Recipe
from kweave.training.task import Record, Task

N_EXAMPLES = 4096
"""Slices behind the fitted prior and the designed mask."""


@dataclass
class Network:
    """The network to train."""

    preset: Preset = "small"
    options: dict[str, Any] = field(default_factory=dict)
    """Settings laid over the preset, such as `--model.options.window 64`."""


@dataclass
class DiagnosisRecipe(Recipe):
    """A run on labelled slices."""

    data: Labels = field(default_factory=Labels)
    augmentation: Augmentation = field(default_factory=Augmentation)
    model: Network = field(default_factory=Network)


class Diagnosis(Task):
    """A record holds a slice's `labels`, and its log-odds under keys `(label, mask, rate)`."""

    train_set: LabelledSlices
    val_set: LabelledSlices

    def __init__(self, recipe: DiagnosisRecipe, config: ClassifierConfig, labels: Sequence[str]) -> None:
        self.data, self.augmentation, self.config, self.labels = (
            recipe.data,
            recipe.augmentation,
            config,
            labels,
        )
        self.table = recipe.data.read()
        self.weights = []
        for label in labels:
            self.table.split("val", label)
            classes = Counter(getattr(row, label) for row in self.table.split("train", label))
            self.weights.append(classes[0] / classes[1])
        self.train_set = self.slices(self.table.split("train", labels[0]))
        self.val_set = self.slices(self.table.split("val"))

    def slices(self, rows: Sequence[Row]) -> LabelledSlices:
        # Interpolation blurs the edge of k-space, so augmentation works with a margin.
        side = self.config.window + (32 if self.augmentation else 0)
        return LabelledSlices(self.data, rows, side, self.config.size, self.config.source)

    def kspace(self, batch: Batch, augment: bool = False) -> Tensor:
        """The window `(batch, window, window)` that the networks see."""
        kspace = self.augmentation(batch["kspace"]) if augment else batch["kspace"]
        return resize_centred(kspace, (self.config.window,) * 2)

    def examples(self, slices: LabelledSlices, diseased: bool = False) -> Tensor:
        """Augmented windows, spread evenly over `slices`, or over those with disease."""
        indices = [index for index, row in enumerate(slices.rows) if row.disease or not diseased]
        n_examples = min(N_EXAMPLES, len(indices) * (8 if self.augmentation else 1))
        by_shape = defaultdict(list)
        for n in range(n_examples):
            kspace = slices[Draw(indices[n * len(indices) // n_examples])]["kspace"]
            by_shape[kspace.shape].append(kspace)
        stacks = (part for group in by_shape.values() for part in torch.stack(group).split(64))
        return torch.cat([self.kspace({"kspace": part}, augment=True) for part in stacks])

    def acquired(self, batch: Batch) -> Trajectory:
        return rollout(self.model, self.kspace(batch), self.model.counts(matrix_of(batch)))

    def records(self, batch: Batch, columns: dict[Any, Tensor]) -> list[Record]:
        lists = {key: values.tolist() for key, values in {"labels": batch["labels"], **columns}.items()}
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]

    def summarise(self, records: Sequence[Record]) -> dict[str, float]:
        """The mean AUC over labels, masks and rates, then the parts of that mean."""
        columns: dict[Any, Any] = {key: np.array([record[key] for record in records]) for key in records[0]}
        truths = dict(zip(LABELS, columns.pop("labels").T, strict=True))
        if isinstance(self.model, Sampler):
            # Set here, so that the threshold is saved with the weights that it was found for.
            self.model.stop_margin.fill_(stopping_threshold(columns.pop("steps"), truths["disease"]))
        aucs = defaultdict(list)
        for (label, mask, rate), margins in columns.items():
            known = truths[label] != UNGRADED
            value = auc(truths[label][known], margins[known])
            for name in ("auc", f"{label}_{rate:g}x", mask):
                aucs[name].append(value)
        parts = {name: values for name, values in aucs.items() if len(values) < len(columns) or name == "auc"}
        return {name: float(np.mean(parts[name])) for name in sorted(parts, key=lambda name: name != "auc")}

    def describe(self) -> dict[str, Any]:
        rows = self.train_set.rows
        return {
            "columns": dataclasses.asdict(self.data.columns),
            "pathology": self.data.pathology,
            "augmentation": dataclasses.asdict(self.augmentation),
            "patients": len({row.patient for row in rows}),
            "slices": len(rows),
        }

    def data_list(self) -> dict[str, Any]:
        sets = {"train": self.train_set, "val": self.val_set}
        return {part: Counter(row.file.name for row in slices.rows) for part, slices in sets.items()}
