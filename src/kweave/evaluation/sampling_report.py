"""The tables and the page of a comparison of samplers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kweave.atomic import replacing
from kweave.data.labels import LABELS, Row
from kweave.evaluation.bootstrap import MIN_GROUPS, Bootstrap
from kweave.evaluation.report import chart, colour, embed_figure, embed_image, write_report
from kweave.evaluation.sampling.runs import AVERAGE, EARLY, FULL, LEARNED, Run
from kweave.evaluation.sampling.scores import Quality
from kweave.evaluation.spreadsheet import write_csv
from kweave.sampling.sampler import Sampler

SCORES, SUMMARY, REPORT = "scores.csv", "summary.csv", "report.html"
TITLES = {"auc": "AUC", "accuracy": "Balanced accuracy"}


@dataclass(frozen=True)
class SamplingComparison:
    """Everything that the report shows."""

    table: str
    rows: Sequence[Row]
    sampler: Sampler
    severity: str
    """What the table calls the severity label."""
    runs: Mapping[str, Run]
    scores: Mapping[str, Bootstrap]
    """By label; for example `scores["disease"].interval(("auc", "learned", 8))`."""
    model: str
    shown: Sequence[int]
    truth: NDArray[np.float32] | None
    """The image of the first shown slice."""
    quality: Mapping[tuple[str, float], Quality]

    @property
    def rates(self) -> Sequence[float]:
        return self.runs[LEARNED].rates

    def verdicts(self) -> Iterator[str]:
        """Whether the learned sampler beats scanning the centre, a sentence for each rate."""
        for rate in self.rates:
            parts = []
            for rival, name in (("disk", "the growing disk"), ("half-disk", "the half-plane disk")):
                gap = self.scores["disease"].difference(("auc", LEARNED, rate), ("auc", rival, rate))
                if gap.known:
                    verb = ("beats" if gap.value > 0 else "loses to") if gap.excludes_zero else "ties with"
                    interval = f", {gap.low:+.3f} to {gap.high:+.3f}"
                else:
                    verb, interval = "cannot be ranked against", ", from too few patients"
                parts.append(f"{verb} {name} ({gap.value:+.3f}{interval})")
            yield f"At {rate:,g}x it {' and '.join(parts)}."


def write_comparison(comparison: SamplingComparison, folder: Path) -> None:
    """Write the scores of each slice, their summary and the report: all of them, or none."""
    with replacing(folder / REPORT) as page:
        _write_files(comparison, page.parent)


def _write_files(comparison: SamplingComparison, folder: Path) -> None:
    names = [name for name in comparison.runs if name != FULL]
    learned = comparison.runs[LEARNED]
    write_report(
        folder / REPORT,
        "sampling.html",
        comparison=comparison,
        names=names,
        titles=TITLES,
        variants={"learned": LEARNED, "early": EARLY, "average": AVERAGE, "full": FULL},
        n_patients=len({row.patient for row in comparison.rows}),
        min_groups=MIN_GROUPS,
        n_positive=sum(row.disease for row in comparison.rows),
        charts={label: _chart(comparison, names, label) for label in comparison.scores},
        masks={name: [*map(embed_image, comparison.runs[name].masks[comparison.shown[0]])] for name in names},
        visits=[embed_image(visits, len(comparison.rows), "magma") for visits in np.asarray(learned.visits)],
        embed_image=embed_image,
    )
    scores = [
        f"{label}_{score}{end}" for label in LABELS for score in TITLES for end in ("", "_low", "_high")
    ]
    columns = ["sampler", "acceleration", "samples", "independent_samples", *scores, "psnr", "ssim"]
    write_csv(folder / SUMMARY, columns, _summary_rows(comparison))
    columns = ["sampler", "acceleration", "patient", "slice", "p_disease", "p_severity"]
    write_csv(folder / SCORES, columns, _score_rows(comparison))


def _score_rows(comparison: SamplingComparison) -> Iterator[list[Any]]:
    for name, run in comparison.runs.items():
        no_severity = [""] * (len(LABELS) - len(run.labels))
        for r, rate in enumerate(run.rates):
            for row, probabilities in zip(comparison.rows, expit(run.margins[:, r]).tolist(), strict=True):
                yield [name, f"{rate:g}", row.patient, row.slice, *probabilities, *no_severity]


def _summary_rows(comparison: SamplingComparison) -> Iterator[list[Any]]:
    for name, run in comparison.runs.items():
        for r, rate in enumerate(run.rates):
            cells: list[Any] = run.samples[:, r].mean(0).tolist()
            if name == FULL:
                cells[1] = np.nan
            for label in LABELS:
                scored = label in comparison.scores and label in run.labels
                for score in TITLES:
                    cells += (
                        comparison.scores[label].interval((score, name, rate)) if scored else [np.nan] * 3
                    )
            cells += comparison.quality.get((name, rate), (np.nan, np.nan))[:2]
            yield [name, f"{rate:g}", *("" if np.isnan(cell) else round(float(cell), 4) for cell in cells)]


def _chart(comparison: SamplingComparison, names: Sequence[str], label: str) -> str:
    rates, scores = comparison.rates, comparison.scores[label]
    with chart(11, 4) as figure:
        for axes, (score, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
            for n, name in enumerate(names):
                if label not in comparison.runs[name].labels:
                    continue
                value, low, high = np.transpose([scores.interval((score, name, rate)) for rate in rates])
                leads = name == LEARNED
                style = (
                    {"lw": 2.5, "zorder": 3} if leads else {"lw": 1.2, "ms": 4, "ls": "-" if n < 9 else ":"}
                )
                axes.plot(rates, value, marker="o", color=colour(n), label=name, **style)
                if leads:
                    axes.fill_between(rates, low, high, color=colour(n), alpha=0.1, lw=0)
            axes.axhline(scores.interval((score, FULL, 1)).value, color="#1b2330", ls="--", lw=1, label=FULL)
            axes.set(xscale="log", xlabel="Acceleration", ylabel=title)
            axes.set_xticks(rates, [f"{rate:,g}×" for rate in rates])  # noqa: RUF001
            axes.minorticks_off()
            axes.invert_xaxis()
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        return embed_figure(figure)
