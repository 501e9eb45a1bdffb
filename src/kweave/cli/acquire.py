"""`kweave acquire`: run a trained sampler on a scan."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from kweave.cli.options import add_input_options, input_options
from kweave.errors import KweaveError


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", help="a fully sampled scan, which answers the sampler's requests")
    add("--sampler", required=True, metavar="S", help="a sampler's checkpoint or run folder")
    add("-o", "--output", required=True, help="the folder for the masks, probabilities and picture")
    add("--rate", type=float, help="end at this acceleration; if unset, at the end of the schedule")
    add("--stop-early", action="store_true", help="end each slice once its diagnosis is confident")
    add("--slices", help="which slices, counted from 0, as in 0,4 or 2:8")
    add("--device", help="cpu, cuda or cuda:1; if unset, a CUDA GPU when there is one")
    add_input_options(parser, trajectories=False)


def run(args: Any) -> None:
    from kweave.evaluation.sampling import load_sampler
    from kweave.evaluation.sampling.replay import MASKS, PICTURE, PROBABILITIES, STEPS, replay, write_replays
    from kweave.io import Inputs, read
    from kweave.io.writing import check_folder
    from kweave.progress import track
    from kweave.recon.choices import choose_device, choose_slices

    scan, folder = read(args.input, **input_options(args)), Path(args.output).expanduser()
    if scan.readouts:
        raise KweaveError(
            "it is not Cartesian, and samplers choose points of a grid; pass a scan that is", scan.path
        )
    check_folder(folder, (MASKS, STEPS, PROBABILITIES, PICTURE), Inputs([scan.path], [args.sampler]))
    sampler = load_sampler(args.sampler).to(choose_device(args.device))
    indices = track(choose_slices(args.slices, scan)[1], "Acquiring")
    replays = [replay(scan, index, sampler, args.rate, args.stop_early) for index in indices]
    write_replays(replays, scan, sampler, folder)
    print("slice  samples", *(f"{f'p({label})':>12}" for label in sampler.labels))
    for each in replays:
        print(f"{each.index:5} {each.history[-1][1]:8}", *(f"{p:12.2f}" for p in each.probabilities.values()))
    print(f"Wrote {MASKS}, {STEPS}, {PROBABILITIES} and {PICTURE} in {folder}. For research, not diagnosis.")
