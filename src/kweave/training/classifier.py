"""Training a classifier on undersampled slices, from scratch or inside a trained sampler."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from kweave.checkpoint import load_model
from kweave.data.batches import Batch
from kweave.data.labelled import matrix_of
from kweave.data.labels import LABELS
from kweave.errors import KweaveError
from kweave.sampling.classifier import Classifier, build_classifier
from kweave.sampling.patterns import Pattern, arrange
from kweave.sampling.rollout import rollout
from kweave.sampling.sampler import Sampler
from kweave.sampling.schedule import budget, checked_budget
from kweave.training.diagnosis import Diagnosis, DiagnosisRecipe
from kweave.training.recipe import require
from kweave.training.task import Record, Task

SLICES_PER_MASK = 16
"""Slices of a batch that share one mask and rate."""


@dataclass
class ClassifierRecipe(DiagnosisRecipe):
    """Train a disease or a severity classifier."""

    task: str = "classifier"
    label: Literal["disease", "severity"] = "disease"
    masks: list[Pattern | Literal["full", "learned"]] = field(default_factory=lambda: ["uniform"])
    """Each is used equally often. `full` alone trains the oracle; `learned` is the sampler's own choice."""
    rates: list[float] = field(default_factory=lambda: [20, 10, 8, 6, 4])
    initial: Pattern = "disk"
    """What masks start with."""
    start: float | None = None
    """The rate of that start: by default the highest of `rates`."""
    smoothing: float = 0.1
    sampler: str | None = None
    """Fine-tune this sampler's classifier instead of `model`. The result is a sampler, with its own start."""

    def build_task(self, model: nn.Module | None = None) -> Task:
        require(bool(self.masks), "masks", "at least one")
        require(bool(self.rates), "rates", "at least one")
        require(self.start is None or self.start >= 1, "start", "a rate of 1 or more")
        require(0 <= self.smoothing < 1, "smoothing", "a number from 0 to below 1")
        require(self.sampler is not None or "learned" not in self.masks, "masks", "a sampler for `learned`")
        if model is None and self.sampler is not None:
            model = load_model(self.sampler)
            if not (isinstance(model, Sampler) and self.label in model.labels):
                raise KweaveError(
                    f"this is no sampler with a {self.label} classifier; give one", self.sampler
                )
        return Classification(model or build_classifier(self.model.preset, **self.model.options), self)


class Classification(Diagnosis):
    """Weighted, smoothed cross-entropy. Validation scores every mask at every rate."""

    def __init__(self, model: Any, recipe: ClassifierRecipe) -> None:
        self.model, self.recipe = model, recipe
        self.tunes = isinstance(model, Sampler)
        self.classifier: Classifier = model.classifiers[recipe.label] if self.tunes else model
        self.view = (model.classifiers["disease"] if self.tunes else model).view
        self.initial = model.config.initial if self.tunes else recipe.initial
        self.start = model.config.start if self.tunes else recipe.start or max(recipe.rates)
        model.requires_grad_(False)
        self.classifier.requires_grad_(True)
        super().__init__(recipe, self.classifier.config, [recipe.label])
        if self.view.rank and not self.tunes:
            # Fitted to all slices with one seed, so that disease and severity get the same prior.
            slices = self.train_set if recipe.label == "disease" else self.slices(self.table.split("train"))
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                self.view.fit(self.examples(slices))

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        masks, rates = self.recipe.masks, self.recipe.rates
        images = []
        for kspace in self.kspace(batch, augment=True).split(SLICES_PER_MASK):
            mask, rate = masks[torch.randint(len(masks), ())], rates[torch.randint(len(rates), ())]
            n_samples = self._budget(mask, rate, batch)
            images.append(self._image(kspace, self._order(mask, kspace, batch, n_samples), n_samples))
        logits = self.classifier(torch.cat(images)).float()
        weights = logits.new_tensor([1, self.weights[0]])
        labels = batch["labels"][:, LABELS.index(self.recipe.label)]
        yield cross_entropy(logits, labels, weights, reduction="none", label_smoothing=self.recipe.smoothing)

    def validate(self, batch: Batch) -> Sequence[Record]:
        kspace, columns = self.kspace(batch), dict[Any, Tensor]()
        if self.tunes:
            learned, margins = self.acquired(batch)
            columns["steps"] = margins[..., 0]
        for mask in self.recipe.masks:
            order = learned if mask == "learned" else self._order(mask, kspace, batch, 0)
            for rate in [1] if mask == "full" else self.recipe.rates:
                logits = self.classifier(self._image(kspace, order, self._budget(mask, rate, batch)))
                columns[self.recipe.label, mask, rate] = logits.float().diff()[:, 0]
        return self.records(batch, columns)

    def describe(self) -> dict[str, Any]:
        recipe = self.recipe
        return super().describe() | {"label": recipe.label, "masks": recipe.masks, "rates": recipe.rates}

    def _budget(self, mask: str, rate: float, batch: Batch) -> int:
        matrix = matrix_of(batch)
        if mask == "full":
            return 0
        most = self.model.counts(matrix)[-1] if mask == "learned" else self.config.window**2
        return checked_budget(math.prod(matrix), rate, most)

    def _order(self, mask: Any, kspace: Tensor, batch: Batch, n_samples: int) -> Tensor | None:
        if mask == "full":
            return None
        if mask != "learned":
            n_initial = max(budget(math.prod(matrix_of(batch)), self.start), 1)
            return arrange(mask, self.config.window, self.initial, n_initial, 1, kspace.device)
        self.model.eval()
        order = rollout(self.model, kspace, self.model.counts(matrix_of(batch)), until=n_samples).order
        self.model.train()
        return order

    def _image(self, kspace: Tensor, order: Tensor | None, n_samples: int) -> Tensor:
        return self.view(kspace, None if order is None else order < n_samples, n_samples)
