"""Training a policy on frozen classifiers: by REINFORCE, or for LOUPE through a relaxed mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kweave.checkpoint import load_model, read_notes
from kweave.data.batches import Batch, Draw
from kweave.data.labelled import matrix_of
from kweave.errors import KweaveError
from kweave.sampling.classifier import Classifier
from kweave.sampling.design import designed_logits, round_lesions
from kweave.sampling.rollout import blended, cross_entropy, margins_at, reinforce
from kweave.sampling.sampler import Sampler, build_sampler
from kweave.training.diagnosis import Diagnosis, DiagnosisRecipe
from kweave.training.recipe import require
from kweave.training.task import Record, Task

ROLES = ("disease", "severity", "full_disease", "full_severity")


@dataclass
class SamplerRecipe(DiagnosisRecipe):
    """Train a sampler. Its checkpoint holds the classifiers."""

    task: str = "sampler"
    disease: str | None = None
    """The checkpoint or run folder of the disease classifier."""
    severity: str | None = None
    """That of the severity classifier, if there are grades."""
    full_disease: str | None = None
    """That of a disease classifier for fully sampled slices, the oracle of reports."""
    full_severity: str | None = None
    draws: int = 1
    """Tries for each slice and step. With one, the baseline is the batch; with more, the other tries."""
    exact: bool = True
    """Use the exact probability of a draw without replacement."""
    entropy: float = 0.0
    """The weight of a reward for exploring. The paper has none."""
    balanced: bool = False
    """Keep only as many slices without disease as there are with it."""
    horizon: float | None = None
    """End the training rollouts once they pass this rate."""
    lesion_radius: float | None = None
    """Start from the fixed mask that best detects round lesions of this radius, as a share of the image."""

    def build_task(self, model: nn.Module | None = None) -> Task:
        require(1 <= self.draws <= 256, "draws", "1 to 256")
        require(self.entropy >= 0, "entropy", "0 or more")
        smallest = min(self.batch_size, self.micro_batch or self.batch_size)
        require(smallest * self.draws > 1, "batch_size", "2 or more, or more draws, for the baseline")
        if model is None:
            require(self.disease is not None, "disease", "the checkpoint of a trained classifier")
            classifiers = {role: _classifier(path, role) for role in ROLES if (path := getattr(self, role))}
            model = build_sampler(self.model.preset, classifiers, **self.model.options)
        return Sampling(model, self)


class Sampling(Diagnosis):
    """Validation scores the policy's best choices at the sampler's rates."""

    model: Sampler

    def __init__(self, model: Any, recipe: SamplerRecipe) -> None:
        self.model, self.recipe = model, recipe
        disease = model.classifiers["disease"]
        designable = model.config.policy == "hierasample" and disease.view.rank
        radius = recipe.lesion_radius
        require(
            radius is None or (designable and 0 < radius < 0.5), "lesion_radius", "0 to 0.5, with a prior"
        )
        super().__init__(recipe, disease.config, model.labels)
        if recipe.balanced:
            rows = self.train_set.rows
            sick, well = ([row for row in rows if row.disease == label] for label in (1, 0))
            kept = np.random.default_rng(recipe.seed).permutation(len(well))[: len(sick)]
            self.train_set = self.slices(sick + [well[index] for index in sorted(kept)])
            self.weights[0] = len(kept) / len(sick)
        if radius:
            matrix = matrix_of(self.train_set[Draw(0)])
            n_initial = model.counts(matrix)[0]
            initial = model.begin(1, n_initial)[0] < n_initial
            lesions = round_lesions(self.examples(self.train_set, diseased=True), radius)
            model.policy.preference.data = designed_logits(
                disease.view, lesions, initial, model.budgets(matrix)
            )

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        sampler, recipe, matrix = self.model, self.recipe, matrix_of(batch)
        kspace, counts = self.kspace(batch, augment=True), sampler.counts(matrix)
        labels, weights = batch["labels"][:, : len(self.labels)], kspace.real.new_tensor(self.weights)
        if sampler.config.policy != "loupe":
            (until,) = sampler.budgets(matrix, [recipe.horizon or sampler.config.end])
            options = (recipe.draws, recipe.exact, recipe.entropy, until)
            yield from reinforce(sampler, kspace, labels, weights, counts, *options)
            return
        budgets = sampler.budgets(matrix)
        n_samples = budgets[torch.randint(len(budgets), ())]
        initial = sampler.begin(1, counts[0]) < counts[0]
        mask = sampler.policy.relaxed(n_samples).view(initial.shape).masked_fill(initial, 1)
        logits = sampler.read(kspace, mask, 2 * n_samples).logits
        yield blended(cross_entropy(logits, labels, weights), 0.5)

    def validate(self, batch: Batch) -> Sequence[Record]:
        order, steps = self.acquired(batch)
        margins = margins_at(self.model, self.kspace(batch), order, self.model.budgets(matrix_of(batch)))
        columns: dict[Any, Tensor] = {
            (label, "learned", rate): margins[:, r, n]
            for n, label in enumerate(self.labels)
            for r, rate in enumerate(self.model.config.rates)
        }
        return self.records(batch, columns | {"steps": steps[..., 0]})

    def pictures(self, batch: Batch) -> dict[str, Tensor]:
        order = self.acquired({key: values[:8] for key, values in batch.items()}).order
        return {"masks_earliest-brightest": torch.cat([*(1 - order / self.model.window**2)], 1)}


def _classifier(path: str, role: str) -> Classifier:
    model, label = load_model(path), role.removeprefix("full_")
    if not isinstance(model, Classifier) or read_notes(path)["training"].get("label", label) != label:
        raise KweaveError(f"this is not a {label} classifier; give the run of one as {role}", path)
    return model
