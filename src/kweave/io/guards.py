"""What stands between a file and the program: size limits, and one line for any damage."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kweave.acquisition import Slice
from kweave.errors import KweaveError, concerning

MAX_SIDE = 8192
MAX_COILS = 512
MAX_SLICE_SAMPLES = 2**27
MAX_SLICES = 200_000
MAX_SAMPLES = 2**35


class Refusal(KweaveError):
    """A sound file that kweave cannot reconstruct. `kweave info` still describes it."""

    found: Mapping[str, Any] | None = None
    """What its reader had learned: `format`, `axes`, `readouts`, `noise_samples` and `header`."""


def check_size(axes: Mapping[str, int], n_coils: int, matrix: Sequence[int]) -> None:
    """Refuse an empty or absurd scan, before anything is allocated for it."""
    n_slices, per_slice = math.prod(axes.values()), n_coils * math.prod(matrix)
    if min(n_coils, *matrix, *axes.values()) < 1:
        raise KweaveError("it is empty: one of its axes has no entries; export it again")
    check_limit(max(matrix), MAX_SIDE, "samples along a side")
    check_limit(n_coils, MAX_COILS, "coils")
    check_limit(per_slice, MAX_SLICE_SAMPLES, "samples in a slice")
    check_limit(n_slices, MAX_SLICES, "slices")
    check_limit(n_slices * per_slice, MAX_SAMPLES, "samples")


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise KweaveError(
            f"it declares {count:,} {what}, above the limit of {limit:,}; check its header and axes"
        )


def damaged(detail: str) -> KweaveError:
    """The error for a file that breaks the rules of its format."""
    return KweaveError(f"the file is truncated or damaged ({detail}); copy or export it again")


@contextmanager
def parsing(path: Path | None) -> Iterator[None]:
    """Turn whatever a format's library raises on a bad file into the one-line error."""
    with concerning(path), np.errstate(all="ignore"):  # Non-finite samples are reported by `Scan`.
        try:
            yield
        except (KweaveError, MemoryError):
            raise
        except (FileNotFoundError, PermissionError) as error:
            raise KweaveError(f"{error.strerror}; check the path and its permissions") from error
        except OSError as error:
            raise damaged(str(error)) from error
        except Exception as error:
            # A parser's own words can quote the header, and so the patient.
            raise damaged("its contents do not parse") from error


@dataclass(frozen=True)
class Guarded:
    """A slice loader under `parsing`. Unlike a closure, it can be sent to a worker process."""

    load: Callable[[int], Slice]
    path: Path

    def __call__(self, index: int) -> Slice:
        with parsing(self.path):
            return self.load(index)
