"""`kweave eval-sampling`: compare samplers on a table of labelled slices."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kweave.cli.options import add_input_options
from kweave.errors import KweaveError

if TYPE_CHECKING:
    from kweave.evaluation.sampling_report import SamplingComparison
    from kweave.sampling.sampler import Sampler

COLUMNS = ("file", "patient", "slice", "disease", "severity", "split")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", help="a CSV table of labelled slices; its test rows are scored")
    add("--sampler", required=True, metavar="S", help="a sampler's checkpoint or run folder")
    add("-o", "--output", required=True, help="the folder for scores.csv, summary.csv and report.html")
    add("--rivals", nargs="+", metavar="[NAME=]S", help="further trained samplers, such as LOUPE and ASSDM")
    add("--rates", nargs="+", type=float, metavar="R", help="accelerations; if unset, the sampler's")
    add("--model", default="zero-filled", metavar="M", help="the reconstructor for image quality")
    add("--quality-slices", type=int, default=8, metavar="N", help="how many slices to reconstruct")
    add("--fastmri", metavar="FOLDER", help="read the table as fastMRI+'s knee.csv, with these scans")
    for column in COLUMNS:
        add(f"--{column}-column", metavar="NAME", help="if unset, the name that the sampler was trained with")
    add("--device", help="cpu, cuda or cuda:1; if unset, a CUDA GPU when there is one")
    add_input_options(parser, trajectories=False)


def run(args: Any) -> None:
    from kweave.checkpoint import read_notes
    from kweave.data.labelled import Labels
    from kweave.data.labels import Columns
    from kweave.evaluation.sampling import evaluate_sampling, load_sampler

    sampler, training = load_sampler(args.sampler), read_notes(args.sampler)["training"]
    stored = training.get("columns", {}) | ({} if "severity" in sampler.labels else {"severity": "none"})
    columns = Columns(**{key: args[f"{key}_column"] or stored.get(key, key) for key in COLUMNS})
    comparison = evaluate_sampling(
        Labels(
            args.labels,
            columns,
            args.fastmri,
            training.get("pathology"),
            args.axes,
            args.key,
            args.domain,
            args.centring,
            args.cartesian,
        ),
        sampler,
        args.output,
        rivals=_rivals(args.rivals or []),
        rates=args.rates,
        model=args.model,
        quality_slices=args.quality_slices,
        device=args.device,
        checkpoints=[args.sampler, *(_name_and_path(text)[1] for text in args.rivals or [])],
    )
    print(*_table(comparison), "Does the learned sampler beat scanning the centre?", sep="\n")
    print(*comparison.verdicts(), f"Wrote {Path(args.output, 'report.html')} and its CSV files", sep="\n")


def _rivals(texts: Sequence[str]) -> dict[str, "Sampler"]:
    from kweave.evaluation.sampling import load_sampler

    rivals = {}
    for text in texts:
        name, path = _name_and_path(text)
        rival = load_sampler(path)
        if (name := name or rival.config.policy) in rivals:
            raise KweaveError(f"two rivals are called {name!r}; name them, as in first=PATH second=PATH")
        rivals[name] = rival
    return rivals


def _name_and_path(text: str) -> tuple[str, str]:
    name, _, path = ("", "", text) if Path(text).exists() else text.rpartition("=")
    return name, path


def _table(comparison: "SamplingComparison") -> Iterator[str]:
    width = max(map(len, comparison.runs)) + 2
    for label, scores in comparison.scores.items():
        yield f"{f'{label.capitalize()} AUC':{width}}" + "".join(f"{rate:8g}x" for rate in comparison.rates)
        for name, run in comparison.runs.items():
            if label in run.labels:
                values = (scores.interval(("auc", name, rate)).value for rate in run.rates)
                yield f"{name:{width}}" + "".join(f"{value:9.3f}" for value in values)
        yield ""
