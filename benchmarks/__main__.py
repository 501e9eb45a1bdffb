"""Run the suites and print their figures. A suite is a module here with `run() -> Iterator[Row]`."""

import argparse
import os
import pkgutil
import platform
import sys
import time
from importlib import import_module
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from benchmarks.harness import Measurement, Row
from kweave.errors import KweaveError

MODULES = pkgutil.iter_modules([str(Path(__file__).parent)])
NOT_TIMINGS = (
    "__main__",
    "bart",
    "bart_sweep",
    "grappa",
    "harness",
    "kernels",
    "lesions",
    "quality",
    "scans",
    "trajectories_bart",
)
SUITES = [module.name for module in MODULES if module.name not in NOT_TIMINGS]


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time kweave beside its peers and floors."
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all but gpu")
    names = parser.parse_args().suites or [name for name in SUITES if name != "gpu"]
    if unknown := set(names) - set(SUITES):
        parser.error(f"no suite is called {min(unknown)}; choose from {', '.join(SUITES)}")

    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    console.print(
        f"{os.cpu_count()} {platform.machine()} cores. MB: peak memory (and the part after set-up). dB: PSNR."
    )
    status = 0
    for name in names:
        figures = [Column(title, justify="right", no_wrap=True) for title in ("Time", "MB", "dB") * 2]
        table = Table("What", *figures[:3], "Beside", *figures[3:], "Ratio", "Target", box=box.MARKDOWN)
        start = time.perf_counter()
        try:
            with console.status(f"Running {name}"):
                for row in import_module(f"benchmarks.{name}").run():
                    table.add_row(*_cells(row))
        except KweaveError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 2
        if table.rows:
            console.print(f"## {name} ({time.perf_counter() - start:.0f} s)", table)
    return status


def _cells(row: Row) -> list[str]:
    ratio = ""
    if row.peer_result:
        ours, theirs = row.result.seconds, row.peer_result.seconds
        ratio = f"{theirs / ours:,.2f}x as fast" if ours < theirs else f"{ours / theirs:,.2f}x as long"
    return [row.what, *_figures(row.result), row.peer, *_figures(row.peer_result), ratio, row.target]


def _figures(result: Measurement | None) -> tuple[str, str, str]:
    if result is None:
        return "", "", ""
    duration = f"{result.seconds * 1e3:.3g} ms" if result.seconds < 0.1 else f"{result.seconds:.2f} s"
    peak = "" if result.peak_mb is None else f"{result.peak_mb:,.0f}"
    memory = peak if result.added_mb is None else f"{peak} ({result.added_mb:,.0f})"
    return duration, memory, "" if result.psnr is None else f"{result.psnr:.2f}"


if __name__ == "__main__":
    sys.exit(main())
