"""The files that `kweave eval` writes: scores by volume, their summary, and the page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from kweave.atomic import replacing
from kweave.evaluation.bootstrap import MIN_GROUPS, Interval
from kweave.evaluation.reconstruction.comparison import BASELINE, METRICS, Case, Comparison, Summary
from kweave.evaluation.report import chart, colour, embed_figure, embed_image, write_report
from kweave.evaluation.spreadsheet import write_csv

_VOLUME_COLUMNS = ("model", "mask", "file", *METRICS, "seconds")
_ERROR_RANGE = 0.2  # of the range that the scores use
_ERROR_COLOURS = "inferno"
_ZOOM = 3


def write_comparison(comparison: Comparison, folder: Path) -> None:
    """Write `metrics.csv`, `summary.csv` and `report.html`: all of them, or none."""
    rows = [[getattr(score, column) for column in _VOLUME_COLUMNS] for score in comparison.scores]
    summaries = [_flat(summary, comparison.protocol) for summary in comparison.summaries]
    masks = dict.fromkeys(summary.mask for summary in comparison.summaries)
    with replacing(folder / "report.html") as page:
        write_csv(page.with_name("metrics.csv"), _VOLUME_COLUMNS, rows)
        write_csv(
            page.with_name("summary.csv"), list(summaries[0]), [list(row.values()) for row in summaries]
        )
        write_report(
            page,
            "reconstruction.html",
            comparison=comparison,
            sections=[_section(comparison, mask) for mask in masks],
            min_groups=MIN_GROUPS,
            error_range=_ERROR_RANGE,
            error_scale=embed_image(np.linspace(0, 1, 64)[None], colormap=_ERROR_COLOURS),
        )


def _flat(summary: Summary, protocol: str) -> dict[str, Any]:
    row: dict[str, Any] = {"model": summary.model, "mask": summary.mask, "protocol": protocol}
    for name, value in vars(summary).items():
        if isinstance(value, Interval):
            low, high = value[1:] if value.known else ("", "")
            row |= {name: value.value, f"{name}_low": low, f"{name}_high": high}
        else:
            row[name] = value
    return row


def _section(comparison: Comparison, mask: str) -> dict[str, Any]:
    summaries = [summary for summary in comparison.summaries if summary.mask == mask]
    models = [summary.model for summary in summaries]
    leader = summaries[0].leader
    worst = {model: comparison.worst[mask, model] for model in models if model == leader or model != BASELINE}
    scores = [score for score in comparison.scores if score.mask == mask]
    by_file: dict[str, dict[str, float]] = {}
    for score in scores:
        by_file.setdefault(score.file, {})[score.model] = score.psnr
    return {
        "mask": mask,
        "summaries": summaries,
        "leader": leader,
        "chart": _quality_against_cost(summaries),
        "middle": _gallery(comparison.middle[mask], models, leader),
        "worst": _gallery(worst.pop(leader), models, leader),
        "other_worst": [_gallery(case, [model], model) for model, case in worst.items()],
        "by_file": by_file,
    }


def _quality_against_cost(summaries: Sequence[Summary]) -> str:
    costs = {"GMACs a slice": [summary.macs / 1e9 for summary in summaries]}
    costs["Seconds a slice"] = [summary.seconds_per_slice for summary in summaries]
    costs = {label: values for label, values in costs.items() if any(values)}
    with chart(11, 3.4) as figure:
        panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
        panels[0].set_ylabel("PSNR (dB)")
        for panel, (label, values) in zip(panels, costs.items(), strict=True):
            panel.set(xscale="log", xlabel=label, xlim=(min(filter(None, values)) / 2, max(values) * 2))
            decades = np.log10(max(values) / min(filter(None, values)))
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter(NullFormatter())
            panel.margins(y=0.12)
            for index, (summary, cost) in enumerate(zip(summaries, values, strict=True)):
                point = (cost, summary.psnr.value)
                if not np.isfinite(point[1]):
                    continue
                if summary.model == BASELINE:
                    panel.axhline(point[1], color=colour(index), linestyle="--", linewidth=1)
                if cost:
                    panel.plot(*point, "o", color=colour(index), markersize=15, markeredgecolor="white")
                    panel.text(
                        *point, index + 1, color="white", ha="center", va="center_baseline", weight="bold"
                    )
        return embed_figure(figure)


def _gallery(case: Case, models: Sequence[str], focus: str) -> dict[str, Any]:
    """The truth and each model's image, zoomed where the error of `focus` is largest."""
    errors = {model: np.abs(case.images[model] - case.truth) for model in models}
    rows, columns = _largest_window(errors[focus])
    white = float(np.percentile(case.truth, 99.8) or case.peak)

    def panel(name: str, image: NDArray, third: str) -> dict[str, Any]:
        pictures = {"image": embed_image(image, white), "zoom": embed_image(image[rows, columns], white)}
        return {"name": name, "third": third, "psnr": case.psnr.get(name), **pictures}

    height, width = case.truth.shape
    box = (rows.start / height, columns.start / width, 1 - rows.stop / height, 1 - columns.stop / width)
    return {
        "case": case,
        "focus": focus,
        "inset": " ".join(f"{box[side]:.2%}" for side in (0, 3, 2, 1)),
        "truth": panel("", case.truth, embed_image(case.mask)),
        "panels": [
            panel(model, case.images[model], embed_image(error, _ERROR_RANGE * case.peak, _ERROR_COLOURS))
            for model, error in errors.items()
        ],
    }


def _largest_window(error: NDArray) -> tuple[slice, slice]:
    height, width = (side // _ZOOM for side in error.shape)
    energy = uniform_filter(np.nan_to_num(error).astype(float) ** 2, (height, width))
    fitting = energy[height // 2 :, width // 2 :][: len(error) - height + 1, : error.shape[1] - width + 1]
    top, left = np.unravel_index(fitting.argmax(), fitting.shape)
    return slice(top, top + height), slice(left, left + width)
