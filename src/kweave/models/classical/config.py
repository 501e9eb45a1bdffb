"""The one option of the classical methods."""

import math
from dataclasses import dataclass

from kweave.errors import KweaveError


@dataclass(frozen=True)
class Regularisation:
    """The options of `sense`, `cs` and `grappa`."""

    weight: float | None = None
    """Lambda, in place of the automatic one. It does not depend on the scan's units."""

    def __post_init__(self) -> None:
        if self.weight is not None and not 0 <= self.weight < math.inf:
            raise KweaveError(f"the weight cannot be {self.weight}; give 0 or more, such as 0.01")
