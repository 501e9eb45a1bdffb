"""`kweave mask`: make a sampling mask."""

from argparse import ArgumentParser
from typing import Any


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "spec",
        help="KIND:RATE[,axis=y][,offset=1][,centre=0.08][,seed=1]; "
        "KIND is equispaced, regular, random, poisson or radial",
    )
    parser.add_argument("--shape", nargs=2, type=int, required=True, help="H and W")
    parser.add_argument("-o", "--output", required=True, help="a .npy, .cfl, .png or .csv file")


def run(args: Any) -> None:
    from kweave.io import write_mask
    from kweave.physics.coverage import coverage
    from kweave.physics.masks import acceleration, make_mask

    mask = make_mask(args.spec, args.shape)
    write_mask(mask, args.output)
    rows, columns = coverage(mask).calibration
    print(f"True acceleration {acceleration(mask):.2f}x: {mask.sum()} of {mask.size} points")
    print(f"Fully sampled centre {rows} x {columns}\nWrote {args.output}")
