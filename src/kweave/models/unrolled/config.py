"""The sizes and switches of the unrolled network. The defaults are those of the bundled model."""

from dataclasses import dataclass

from kweave.errors import KweaveError

MIRRORED_AXES = ((), (-2, -1), (-2,), (-1,))


@dataclass(frozen=True)
class UnrolledConfig:
    """The options of `unrolled`."""

    groups: int = 10
    """Cascades, each followed by data consistency."""
    unit_every: int = 0
    """Every this many cascades, one has a HiFi-MambaV2 unit at its coarsest level. With 0, none has."""
    full_width: int = 0
    """Channels at full resolution. With 0 there is no such level."""
    fine_width: int = 32
    """Channels at half resolution."""
    width: int = 48
    """Channels at a quarter and an eighth of the resolution."""
    state: int = 8
    """The state size of a unit's scan."""
    solver_steps: int = 4
    """Conjugate-gradient steps of each data consistency."""
    local_trust: bool = True
    """Each cascade also says how sure it is of each pixel, and takes a second set of coil maps."""
    real: bool = False
    """Take every image to be real, as those of the `paper` protocol are."""
    views: int = 1
    """Outside training, average the results of this many mirrored views, from 1 to 4."""

    def __post_init__(self) -> None:
        for name in ("groups", "unit_every", "full_width", "fine_width", "width", "state", "solver_steps"):
            if getattr(self, name) < (least := int(name not in ("unit_every", "full_width"))):
                raise KweaveError(f"{name} cannot be {getattr(self, name)}; give {least} or more")
        if not 1 <= self.views <= len(MIRRORED_AXES):
            raise KweaveError(f"views cannot be {self.views}; give 1 to {len(MIRRORED_AXES)}")
