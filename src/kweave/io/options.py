"""What the user says about a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from kweave.errors import KweaveError
from kweave.io.arrays.centring import Centring
from kweave.io.guards import MAX_SIDE
from kweave.io.trajectories.units import UNITS


@dataclass(frozen=True)
class Options:
    """The arguments of `kweave.read`."""

    axes: str | Sequence[str] | None = None
    key: str | None = None
    domain: str | None = None
    keep_identity: bool = False
    centring: str | None = None
    cartesian: bool = False
    trajectory: Any = None
    """A spec, a path, `FILE:VARIABLE` or an array."""
    matrix: tuple[int, int] | None = None
    trajectory_units: str | None = None
    correct_delays: bool = True
    ghost_reference: str | os.PathLike[str] | None = None
    sequence_beside: Path | None = None
    """The Pulseq file with the scan's stem, if there is one."""

    def __post_init__(self) -> None:
        if self.domain not in (None, "image", "kspace"):
            raise KweaveError(f"there is no domain {self.domain!r}; choose image or kspace")
        if self.centring is not None:
            Centring.parse(self.centring)
        if self.trajectory_units not in (None, *UNITS):
            raise KweaveError(f"there are no units {self.trajectory_units!r}; choose {', '.join(UNITS)}")
        if self.trajectory is not None and (self.cartesian or self.domain == "image"):
            raise KweaveError("--trajectory rules out --cartesian and --domain image; pass just one")
        if self.matrix is not None:
            sides = [] if isinstance(self.matrix, Integral) else list(self.matrix)
            if len(sides) != 2 or not all(isinstance(n, Integral) and 2 <= n <= MAX_SIDE for n in sides):
                raise KweaveError(f"--matrix {self.matrix} is no size; give H and W, from 2 to {MAX_SIDE}")
            object.__setattr__(self, "matrix", tuple(map(int, sides)))

    def with_defaults(self, domain: str, centring: str | None = None) -> "Options":
        """These options, with what a format defines where the user says nothing."""
        return replace(self, domain=self.domain or domain, centring=self.centring or centring)
