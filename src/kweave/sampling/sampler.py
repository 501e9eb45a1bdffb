"""A policy together with the classifiers that it serves."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from kweave.data.labels import LABELS
from kweave.errors import KweaveError
from kweave.models.registry import construct
from kweave.sampling import schedule
from kweave.sampling.actions import Choice, take_points, take_rows
from kweave.sampling.classifier import Classifier, build_classifier
from kweave.sampling.config import SAMPLERS, ClassifierConfig, Preset, SamplerConfig
from kweave.sampling.patterns import arrange
from kweave.sampling.policies import POLICIES


class Reading(NamedTuple):
    """What the classifiers make of the samples so far."""

    logits: Tensor
    """(batch, labels, 2)."""
    features: Tensor
    """(batch, labels, positions, channels), for the policy."""

    @property
    def margins(self) -> Tensor:
        """The log-odds `(batch, labels)` of disease, and of the worse grade."""
        return self.logits[..., 1] - self.logits[..., 0]


class Sampler(nn.Module):
    """Chooses k-space samples for a diagnosis. `rollout` and `Acquisition` run it.

    Its classifiers are `disease`, and optionally `severity` and the fully sampled `full_disease` and
    `full_severity`. The first two share the view of the first.
    """

    classifiers: Any
    policy: Any
    stop_margin: Tensor
    """Log-odds of disease beyond which acquisition may stop. Validation sets it."""

    def __init__(self, config: SamplerConfig) -> None:
        super().__init__()
        if "disease" not in config.classifiers:
            raise KweaveError("a sampler needs a disease classifier; train one, and give it as `disease`")
        self.config = config
        self.classifiers = nn.ModuleDict(
            {role: construct(Classifier, options, role) for role, options in config.classifiers.items()}
        ).requires_grad_(False)
        self.labels = [label for label in LABELS if label in self.classifiers]
        self.seen = cast(ClassifierConfig, self.classifiers["disease"].config)
        self.window = self.seen.window
        self.policy = POLICIES[config.policy](config, self.window, len(self.labels))
        self.register_buffer("stop_margin", torch.tensor(torch.inf))
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Frozen parts stay in evaluation mode."""
        self.training = mode
        for part in (self.policy, *self.classifiers.values()):
            part.train(mode and next(part.parameters()).requires_grad)
        return self

    def counts(self, matrix: tuple[int, int]) -> list[int]:
        """How many samples a scan of this matrix has at the start, and at most after each step."""
        config, n_points = self.config, matrix[0] * matrix[1]
        counts = schedule.counts(n_points, config.start, config.end, config.steps, config.shape)
        if min(matrix) < self.window or counts[-1] > self.window**2:
            raise KweaveError(
                f"this sampler takes {counts[-1]:,} points of a {matrix[0]} x {matrix[1]} matrix from its "
                f"central {self.window} x {self.window}, which cannot be; train one with another window"
            )
        return counts

    def budgets(self, matrix: tuple[int, int], rates: Sequence[float] | None = None) -> list[int]:
        """The number of samples at each rate, by default at the sampler's own."""
        n_points, most = matrix[0] * matrix[1], self.counts(matrix)[-1]
        return [schedule.checked_budget(n_points, rate, most) for rate in rates or self.config.rates]

    def oracle(self, label: str) -> Classifier:
        """The classifier for fully sampled slices: one of its own if there is any."""
        return self.classifiers[f"full_{label}" if f"full_{label}" in self.classifiers else label]

    def begin(self, batch: int, n_samples: int) -> Tensor:
        """The order `(batch, window, window)` before the first step."""
        order = arrange(self.config.initial, self.window, None, n_samples, batch, self.stop_margin.device)
        return order.masked_fill(order >= n_samples, self.window**2).expand(batch, -1, -1)

    def read(self, kspace: Tensor, mask: Tensor, most: int) -> Reading:
        """Classify the samples of `kspace` `(batch, window, window)` under a mask of at `most` points."""
        image, logits, features = self.classifiers["disease"].view(kspace, mask, most), [], []
        for label in self.labels:
            maps = self.classifiers[label].maps(image)
            logits.append(self.classifiers[label].logits(maps[-1]))
            # As in ASSDM: the height is averaged out, and width and channel become the axes of a picture.
            pooled = [adaptive_avg_pool2d(x.mean(2).mT, self.config.features) for x in reversed(maps)]
            features.append(torch.cat(pooled, 2))
        return Reading(torch.stack(logits, 1).float(), torch.stack(features, 1))

    def choose(
        self,
        reading: Reading,
        order: Tensor,
        counts: list[int],
        step: int,
        draws: int = 0,
        exact: bool = True,
    ) -> Choice:
        """Take step `step`, counted from 1.

        Args:
            draws: how many random choices to stack along the batch. With 0, one choice of the best samples.
            exact: see `log_probabilities`.
        """
        logits = self.policy(reading.features, order < self.window**2)
        logits, order = (x.repeat(max(draws, 1), 1, 1) for x in (logits, order))
        explore = draws > 0 or self.config.policy == "assdm"  # ASSDM draws at test time too.
        total, last = counts[step], step == len(counts) - 1
        if self.config.actions == "points":
            return take_points(logits, order, counts[step - 1], total, explore, exact)
        if self.config.actions == "rows":
            return take_rows(logits, order, total, last, explore, exact)
        order, log_probability = take_rows(logits.mT, order.mT, total, last, explore, exact)
        return Choice(order.mT, log_probability)

    def acts(self, counts: list[int], step: int) -> bool:
        """Whether a step can add anything. On small grids many cannot."""
        fills = self.config.actions != "points" and step == len(counts) - 1
        return counts[step] > counts[step - 1] or fills


def build_sampler(
    preset: Preset = "paper", classifiers: Mapping[str, Classifier] | None = None, **options: Any
) -> Sampler:
    """An untrained policy around copies of `classifiers`, by default an untrained pair of the preset."""
    classifiers = classifiers or {label: build_classifier(preset) for label in LABELS}
    _check_alike(classifiers)
    # Only the disease classifier keeps its prior: the oracles need none, and severity shares it.
    held = {
        role: dataclasses.asdict(classifier.config) | ({} if role == "disease" else {"prior": 0})
        for role, classifier in classifiers.items()
    }
    sampler = construct(Sampler, {**SAMPLERS[preset], **options, "classifiers": held}, "the sampler")
    for role, classifier in classifiers.items():
        copy, weights = sampler.classifiers[role], classifier.state_dict()
        copy.load_state_dict(weights if role == "disease" else weights | copy.view.state_dict(prefix="view."))
    return sampler


def _check_alike(classifiers: Mapping[str, Classifier]) -> None:
    first = next(iter(classifiers.values())).config
    for role, classifier in classifiers.items():
        for key in ("size", "source", *(("window", "prior") if role in LABELS else ())):
            if getattr(classifier.config, key) != getattr(first, key):
                raise KweaveError(f"the {role} classifier has another {key}; train them all with the same")
