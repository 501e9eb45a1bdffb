"""Compare a trained sampler with its rivals on the test rows of a table."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import nn

from kweave.checkpoint import load_model
from kweave.data.labelled import LabelledSlices, Labels
from kweave.errors import KweaveError, concerning
from kweave.evaluation import sampling_report
from kweave.evaluation.sampling.runs import AVERAGE, EARLY, FULL, LEARNED, Contest, fixed_rivals
from kweave.evaluation.sampling.scores import diagnosis_scores, image_quality
from kweave.io.inputs import Inputs
from kweave.io.writing import check_folder
from kweave.recon.choices import choose_device, choose_model
from kweave.sampling.sampler import Sampler


def load_sampler(source: str | os.PathLike[str]) -> Sampler:
    """`load_model`, refusing any other kind of checkpoint.

    Args:
        source: the checkpoint or the folder of a `task: sampler` run.
    """
    sampler = load_model(source)
    if not isinstance(sampler, Sampler):
        raise KweaveError("this is not a sampler; give the checkpoint of a `task: sampler` run", source)
    return sampler


def evaluate_sampling(
    labels: Labels,
    sampler: Sampler,
    output: str | os.PathLike[str] | None = None,
    *,
    rivals: Mapping[str, Sampler] | None = None,
    rates: Sequence[float] | None = None,
    model: str | os.PathLike[str] | nn.Module = "zero-filled",
    quality_slices: int = 8,
    device: str | torch.device | None = None,
    checkpoints: Sequence[str | os.PathLike[str]] = (),
) -> "sampling_report.SamplingComparison":
    """Score `sampler`, its variants, the fixed rivals and the fully sampled oracle at equal budgets.

    Args:
        labels: the table, whose `test` rows are scored.
        sampler: from `load_sampler`.
        output: the folder for `scores.csv`, `summary.csv` and `report.html`.
        rivals: further trained samplers, by name. Each is judged by its own classifiers.
        rates: by default the sampler's.
        model: the reconstructor for image quality, as in `kweave.reconstruct`.
        quality_slices: how many slices, spread over the table, are reconstructed.
        checkpoints: the files that the samplers came from, which no output may replace.
    """
    rivals, rates = rivals or {}, sorted(set(rates or sampler.config.rates), reverse=True)
    _check_rivals(sampler, rivals)
    if quality_slices < 1:
        raise KweaveError("image quality needs slices; ask for 1 or more")
    device = choose_device(device)
    reconstructor, model_name = choose_model(model, device)
    table = labels.read()
    if output is not None:
        inputs = Inputs([table.path, *{row.file for row in table.rows}], [model, *checkpoints])
        check_folder(
            output, (sampling_report.SCORES, sampling_report.SUMMARY, sampling_report.REPORT), inputs
        )
    # In one order, so that random masks do not depend on how the table was sorted.
    rows = sorted(table.split("test"), key=lambda row: (row.patient.casefold(), row.file, row.slice))
    samplers = [each.to(device).eval() for each in (sampler, *rivals.values())]
    side = max(classifier.config.window for each in samplers for classifier in each.classifiers.values())
    slices = LabelledSlices(labels, rows, side, sampler.seen.size, sampler.seen.source)

    n_shown = min(quality_slices, len(rows))
    spread = ((2 * n + 1) * len(rows) // (2 * n_shown) for n in range(n_shown))
    shown = sorted(spread, key=lambda index: -rows[index].disease)  # The first one is pictured.
    with concerning(table.path):
        runs = Contest(slices, sampler, rates, shown).run(rivals)
    comparison = sampling_report.SamplingComparison(
        table=table.path.name,
        rows=rows,
        sampler=sampler,
        severity=labels.columns.severity if labels.fastmri is None else f"{labels.pathology} grade",
        runs=runs,
        scores=diagnosis_scores(runs, rows),
        model=model_name,
        shown=shown,
        truth=slices.plane(rows[shown[0]]).target,
        quality=image_quality(runs, slices, shown, reconstructor, device),
    )
    if output is not None:
        sampling_report.write_comparison(comparison, Path(output).expanduser())
    return comparison


def _check_rivals(sampler: Sampler, rivals: Mapping[str, Sampler]) -> None:
    for name, rival in rivals.items():
        if name in (LEARNED, EARLY, AVERAGE, FULL, *fixed_rivals(sampler)):
            raise KweaveError(f"the name {name!r} is taken; call the rival something else")
        if (rival.seen.size, rival.seen.source) != (sampler.seen.size, sampler.seen.source):
            raise KweaveError(f"the rival {name!r} has another size or source; train both with the same")
