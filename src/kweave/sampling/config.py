"""The settings of classifiers and samplers. The defaults are the paper's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from kweave.data.labelled import Source
from kweave.errors import KweaveError
from kweave.sampling.patterns import Pattern
from kweave.sampling.schedule import Shape

Preset = Literal["paper", "small", "assdm"]


@dataclass(frozen=True)
class ClassifierConfig:
    """What a classifier looks at, and the size of its network."""

    window: int = 320
    """The side of the central square of k-space that is seen, and that samples are taken from."""
    size: int | None = 320
    """Crop or pad each image to this side first. With None, each scan keeps its own matrix."""
    source: Source = "magnitude"
    """K-space is made from the magnitude image, or from the complex image of a single coil (`raw`)."""
    prior: int = 0
    """The rank of the Gaussian model that fills in unmeasured samples. With 0 they stay zero."""
    stem: int = 64
    stem_pool: bool = True
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    squeeze: int = 16
    """The reduction of squeeze-and-excitation, or 0 for none."""
    mamba_blocks: int = 3
    """With 0, the head is ASSDM's: average pooling and no channel attention."""
    expansion: int = 2
    hidden: int = 2048
    dropout: float = 0.5

    def __post_init__(self) -> None:
        _need(8 <= self.window <= (self.size or 1024) <= 1024, "a window from 8 to the size, at most 1024")
        _need(0 <= self.prior * self.window**2 <= 2**24, "a prior of at most 2^24 / window²")
        _need(2 <= len(self.widths) == len(self.depths), "two or more stages, each with a width and a depth")
        _need(min(self.stem, self.hidden, *self.widths) >= 4, "a stem, widths and hidden of 4 or more")
        _need(
            min(self.expansion, *self.depths) >= 1 and min(self.squeeze, self.mamba_blocks) >= 0,
            "no empty stage",
        )
        _need(0 <= self.dropout < 1, "a dropout from 0 to below 1")


@dataclass(frozen=True)
class SamplerConfig:
    """How a sampler acquires, and the size of its policy."""

    start: float = 20
    end: float = 4
    steps: int = 80
    shape: Shape = "cosine"
    initial: Pattern = "disk"
    """The mask before the first step."""
    rates: tuple[float, ...] = (20, 10, 8, 6, 4)
    """The rates to validate and report at."""
    policy: Literal["hierasample", "assdm", "loupe"] = "hierasample"
    actions: Literal["points", "rows", "columns"] = "points"
    features: tuple[int, int] = (80, 256)
    """The positions and channels that each of a classifier's last two stages is pooled to."""
    patch: tuple[int, int] = (8, 16)
    width: int = 128
    mamba_blocks: int = 3
    hidden: int = 512
    cnn_width: int = 32
    decoder: Literal["dense", "light"] = "dense"
    """`light` predicts a map of an eighth of the side, and adds a learned bias for each point."""
    classifiers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The options of the classifiers that it holds, by role."""

    def __post_init__(self) -> None:
        _need(1 <= self.end < self.start < math.inf, "a start above the end, and an end of 1 or more")
        _need(1 <= self.steps <= 10_000, "1 to 10,000 steps")
        _need(bool(self.rates) and min(self.rates) >= self.end, "rates no lower than the end")
        _need(min(*self.patch, self.width, self.hidden, self.cnn_width - 1) >= 1, "positive sizes")
        _need(self.patch[0] <= self.features[0] and self.patch[1] <= 2 * self.features[1], "a smaller patch")
        _need(self.policy != "assdm" or self.actions == "columns", "columns as ASSDM's actions")
        _need(self.policy != "assdm" or self.features[0] >= 16 <= self.features[1], "features of 16 or more")
        _need(self.policy != "loupe" or self.actions == "points", "points as LOUPE's actions")


CLASSIFIERS: Mapping[Preset, Mapping[str, Any]] = {
    "paper": {},
    "small": {
        **{"window": 32, "size": None, "stem": 24, "stem_pool": False, "widths": (24, 64), "depths": (1, 1)},
        **{
            "bottleneck": False,
            "squeeze": 4,
            "mamba_blocks": 1,
            "expansion": 1,
            "hidden": 64,
            "dropout": 0.2,
        },
    },
    "assdm": {"squeeze": 0, "mamba_blocks": 0, "hidden": 1024},
}
SAMPLERS: Mapping[Preset, Mapping[str, Any]] = {
    "paper": {},
    "small": {
        **{"steps": 8, "features": (8, 32), "patch": (2, 16), "width": 32, "mamba_blocks": 1},
        **{"hidden": 64, "cnn_width": 8},
    },
    "assdm": {
        **{"policy": "assdm", "actions": "columns", "initial": "random-columns"},
        **{"shape": "even", "steps": 64, "hidden": 256, "cnn_width": 16},
    },
}


def _need(valid: bool, rule: str) -> None:
    if not valid:
        raise KweaveError(f"these model options do not work together; give {rule}")
