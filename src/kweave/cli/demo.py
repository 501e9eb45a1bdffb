"""`kweave demo`: undersample and reconstruct a real slice that ships with matplotlib."""

import gzip
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from kweave.cli.recon import summary

_MASK = "equispaced:4"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default=".", help="the folder for demo.png")


def run(args: Any) -> None:
    import numpy as np
    from matplotlib.cbook import get_sample_data

    from kweave.evaluation.picture import write_comparison
    from kweave.recon.pipeline import reconstruct

    packed = Path(get_sample_data("s1045.ima.gz", asfileobj=False)).read_bytes()
    truth = np.frombuffer(gzip.decompress(packed), ">u2").reshape(256, 256).astype(np.float32)
    result, zero_filled = (reconstruct(truth, _MASK, model) for model in ("default", "zero-filled"))
    path = Path(args.output).expanduser() / "demo.png"
    write_comparison(path, [(truth, zero_filled.data[0], result.data[0])])
    print(*summary(result.provenance), f"Wrote {path}", sep="\n")
