"""`kweave eval`: compare reconstructors on fully sampled data."""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kweave.cli.options import add_input_options

if TYPE_CHECKING:
    from kweave.evaluation.reconstruction.comparison import Comparison


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "required": True}
    add("data", help="a fully sampled scan, or a folder of them")
    add("--models", **several, metavar="M", help="default, zero-filled, sense, cs, grappa, or checkpoints")
    add("--mask", **several, metavar="SPEC|FILE", help="one or more, such as equispaced:4")
    add("-o", "--output", required=True, help="the folder for metrics.csv, summary.csv and report.html")
    add("--protocol", choices=("raw", "paper"), help="if unset, raw for k-space and paper for images")
    add(
        "--dataset",
        choices=("fastmri", "cc359", "acdc", "prostate158", "m4raw"),
        help="choose and size the slices as HiFi-MambaV2 does for this dataset",
    )
    add("--pattern", help="only the files that match, such as '*_t2.nii.gz'")
    add("--trim", type=int, metavar="N", help="drop this many slices at each end of a volume")
    add("--size", type=int, metavar="N", help="crop or pad images to this side")
    add("--device", help="cpu, cuda or cuda:1; if unset, a CUDA GPU when there is one")
    add("--no-self-check", action="store_true", help="score the default model without its self-check")
    add("--model-class", metavar="FILE.py:NAME", help="the class of a checkpoint of your own network")
    add_input_options(parser)


def run(args: Any) -> None:
    from dataclasses import fields

    from kweave.data.volumes import Selection
    from kweave.evaluation.reconstruction import evaluate
    from kweave.kernels.layers import reuse_freed_memory
    from kweave.recon.folder import place

    reuse_freed_memory()
    comparison = evaluate(
        args.data,
        args.models,
        args.mask,
        args.output,
        selection=Selection(**{field.name: args[field.name] for field in fields(Selection)}),
        model_class=args.model_class,
        self_check=not args.no_self_check,
        device=args.device,
        progress=True,
    )
    if place()[0] == 0:
        print(*table(comparison), f"Wrote {Path(args.output, 'report.html')} and its CSV files", sep="\n")


def table(comparison: "Comparison") -> Iterator[str]:
    """The means over volumes, a block for each mask."""
    yield f"Protocol {comparison.protocol}: {comparison.n_volumes} volume(s), {comparison.n_slices} slice(s)"
    width, mask = max(len(row.model) for row in comparison.summaries), None
    for row in comparison.summaries:
        if row.mask != mask:
            mask = row.mask
            yield f"\nMask {mask}, true acceleration {row.acceleration:.2f}x"
            yield f"  {'':{width}}    PSNR    SSIM    NMSE  s/slice    GMACs"
        scores = f"{row.psnr.value:8.2f}{row.ssim.value:8.4f}{row.nmse.value:8.4f}"
        macs = f"{row.macs / 1e9:.2f}" if row.macs else "-"
        yield f"  {row.model:{width}}{scores}{row.seconds_per_slice:9.3f}{macs:>9}"
    yield ""
    for note in comparison.notes:
        yield f"Note: {note}"
