"""`kweave recon` on a folder: every scan gets its turn, and all that gets none is named."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kweave.cli.main import report
from kweave.errors import KweaveError
from kweave.progress import track
from kweave.recon.folder import Job, place


def run_jobs(
    jobs: Sequence[Job],
    left_out: Sequence[KweaveError],
    settings: Mapping[str, Any],
    reconstruct: Callable[[Path, Path], None],
) -> int:
    """Do this process's share of `jobs`, and return the exit status.

    Args:
        left_out: what may be a scan, and has no job. Each counts as a failure.
        settings: all that decides a result, as JSON values. A job that is done with these is skipped.
        reconstruct: takes a scan and its output.
    """
    rank, n_processes = place()
    tally: Counter[str] = Counter()
    for problem in left_out if rank == 0 else ():
        report(problem)
        tally["failed"] += 1
    for job in track(jobs[rank::n_processes], "Scans"):
        try:
            if job.is_done(settings):
                tally["skipped"] += 1
                continue
            print(f"{job.source}:")
            reconstruct(job.source, job.output)
            job.mark_done(settings)
            tally["made"] += 1
        except Exception as error:  # whatever is wrong with one scan, the others still get their turn
            report(error, job.source)
            tally["failed"] += 1
    print(
        f"{tally['made']} reconstructed, {tally['skipped']} skipped (already done), {tally['failed']} failed"
    )
    return 2 if tally["failed"] else 0
