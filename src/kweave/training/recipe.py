"""The settings that every kind of training shares. Each field is a recipe key and a flag."""

import math
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

from kweave.errors import KweaveError
from kweave.training.task import Task


def require(valid: bool, key: str, rule: str) -> None:
    """Refuse a recipe whose `key` breaks a rule."""
    if not valid:
        raise KweaveError(f"the recipe's {key} is not valid; give {rule}")


@dataclass
class Optimizer:
    """How the weights move."""

    name: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalises the updates of matrices and filters, and leaves the rest to AdamW."""
    lr: float = 2e-4
    """The peak learning rate. Muon's updates are scaled to the size of AdamW's, so one rate serves both."""
    weight_decay: float = 1e-3
    """It spares biases, norms and the scan's `A_log`."""
    clip: float | None = None
    """The largest gradient norm."""
    ema: float | None = None
    """Validate and save a moving average of the weights with this decay, such as 0.999."""

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, "optimizer.lr", "a positive number")
        require(0 <= self.weight_decay < math.inf, "optimizer.weight_decay", "0 or more")
        require(self.clip is None or self.clip > 0, "optimizer.clip", "a positive number")
        require(0 <= (self.ema or 0) < 1, "optimizer.ema", "a number from 0 to below 1")


@dataclass
class Schedule:
    """How long the run is, and how the learning rate follows. It ends at the first length that it reaches."""

    epochs: float | None = None
    """Passes over the training data; 10 if no length is given."""
    steps: int | None = None
    """Updates of the weights."""
    minutes: float | None = None
    """Time spent on training steps, without validation."""
    clock: Literal["wall", "cpu"] = "wall"
    """`cpu` counts `minutes` in processor time, which other jobs on the machine do not use up."""
    warmup: float = 0.05
    """The share of the run over which the rate rises from zero."""
    decay: Literal["cosine", "linear", "step"] = "cosine"
    """How the rate falls after the warm-up."""
    hold: float = 0.0
    """The share of the run before a cosine or linear decay starts."""
    floor: float = 1e-6
    """The rate at which a cosine or linear decay ends."""
    factor: float = 0.5
    """`step` decay multiplies the rate by this."""
    every: float = 5.0
    """Epochs between `step` decays."""
    validations: int = 10
    """How many times to validate and write checkpoints, evenly over the run."""

    def __post_init__(self) -> None:
        for key in ("epochs", "steps", "minutes", "factor", "every", "validations"):
            value = getattr(self, key)
            require(value is None or 0 < value < math.inf, f"schedule.{key}", "a positive number")
        for key in ("warmup", "hold", "floor"):
            require(0 <= getattr(self, key) < 1, f"schedule.{key}", "a number from 0 to below 1")

    def progress(self, step: float, epoch: float, seconds: float) -> float:
        """The share of the run that is done."""
        epochs = self.epochs or (None if self.steps or self.minutes else 10)
        lengths = ((step, self.steps), (epoch, epochs), (seconds / 60, self.minutes))
        return min(max(done / length for done, length in lengths if length), 1.0)

    def rate(self, peak: float, progress: float, epoch: float) -> float:
        """The learning rate at this point of the run."""
        if progress < self.warmup:
            return peak * progress / self.warmup
        if self.decay == "step":
            return peak * self.factor ** (epoch // self.every)
        start, floor = max(self.warmup, self.hold), min(self.floor, peak)
        done = max(progress - start, 0) / (1 - start)
        left = (1 + math.cos(math.pi * done)) / 2 if self.decay == "cosine" else 1 - done
        return floor + (peak - floor) * left


@dataclass
class Compute:
    """Where the run happens. These may change when it resumes."""

    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes NVIDIA GPUs if there are any."""
    devices: int | None = None
    """Processes on this machine: by default one a GPU, or as many as torchrun or SLURM started."""
    precision: Literal[32, "32", "bf16-mixed", "16-mixed"] = "32"
    """`16-mixed` is for GPUs; a CPU takes it as `32`."""
    workers: int | None = None
    """Data loading processes for each device: by default 4 with a GPU, and none on a CPU."""
    recompute: bool = False
    """Recompute each block's activations in the backward pass, to save memory."""
    time_limit: float | None = None
    """Pause after this many minutes. The same command then carries on."""
    save_every: float = 5.0
    """Minutes between the saves that a killed run resumes from."""

    def __post_init__(self) -> None:
        require(self.devices is None or self.devices > 0, "compute.devices", "1 or more")
        for key in ("workers", "time_limit", "save_every"):
            require((getattr(self, key) or 0) >= 0, f"compute.{key}", "0 or more")


@dataclass
class Recipe:
    """A training run. A subclass adds the model, the data and the loss of one task."""

    task: str = "reconstruction"
    """What to train. It decides which other keys there are."""
    output: str | None = None
    """The run folder: by default a new one under `runs`."""
    seed: int = 0
    """Decides the initial weights, the order of samples, their masks and dropout."""
    licence: str = ""
    """The terms of the weights and the credit for their data, stored in each checkpoint."""
    batch_size: int = 4
    """Samples for each update, over all processes."""
    micro_batch: int | None = None
    """The most samples in one forward pass. Gradients accumulate until the batch is done."""
    optimizer: Optimizer = field(default_factory=Optimizer)
    schedule: Schedule = field(default_factory=Schedule)
    compute: Compute = field(default_factory=Compute)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", "a whole number from 0 to 2^32 - 1")
        require(1 <= self.batch_size <= 2**16, "batch_size", "a number from 1 to 65536")
        require(self.micro_batch is None or self.micro_batch > 0, "micro_batch", "1 or more")

    def build_task(self, model: nn.Module | None = None) -> Task:
        """Open the data and build the model, unless the caller brings one."""
        raise NotImplementedError
