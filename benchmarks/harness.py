"""Measure a function or a command in a process of its own, so that its peak memory is its own."""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

Case = Callable[..., Callable[[], object]]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float | None = None  # resident memory of the whole process
    added_mb: float | None = None  # the part of that peak which came after set-up
    psnr: float | None = None  # of the image that was made


@dataclass(frozen=True)
class Row:
    """One figure, beside the peer or floor that was measured in the same run."""

    what: str
    result: Measurement
    peer: str = ""
    peer_result: Measurement | None = None
    target: str = ""


def measure(case: Case, *arguments: Any, repeats: int = 3, warm_up: bool = True) -> Measurement:
    """The best time of the function that `case(*arguments)` sets up and returns."""
    return in_fresh_process(_time_case, case, arguments, repeats, warm_up)


def measure_command(command: Sequence[object], repeats: int = 1) -> Measurement:
    """The best time of a whole command, start-up included."""
    return in_fresh_process(_time_command, [str(word) for word in command], repeats)


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    # A child inherits its parent's peak memory figure; the fork server is a parent that stays small.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def _time_case(case: Case, arguments: tuple[Any, ...], repeats: int, warm_up: bool) -> Measurement:
    work = case(*arguments)
    before = _peak_mb(resource.RUSAGE_SELF)
    if warm_up:
        work()
    seconds, peak = best_seconds(work, repeats), _peak_mb(resource.RUSAGE_SELF)
    return Measurement(seconds, peak, peak - before)


def _time_command(command: list[str], repeats: int) -> Measurement:
    def run() -> None:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")

    return Measurement(best_seconds(run, repeats), _peak_mb(resource.RUSAGE_CHILDREN))


def _peak_mb(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
