"""The training loop."""

import dataclasses
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kweave.checkpoint import load_weights, read_tensors, save_model, write_tensors
from kweave.errors import concerning
from kweave.io.finding import left_out
from kweave.kernels.layers import reuse_freed_memory
from kweave.progress import track
from kweave.training.board import Board, open_board
from kweave.training.folder import BEST, LAST, STATE, claimed, continued, write_metrics
from kweave.training.processes import launch, together
from kweave.training.recipe import Recipe
from kweave.training.step import Stepper

LOG_EVERY = 20
"""Steps between points on the training curves."""
_TICKS = 1000  # Of the progress bar.


def train(recipe: Recipe, model: nn.Module | None = None) -> Path:
    """Run a recipe, or carry on where it stopped, and return its run folder.

    Args:
        recipe: from `kweave.training.config.load_recipe`, or built in Python.
        model: a network to train in place of the recipe's.
    """
    started = time.monotonic()
    reuse_freed_memory(training=True)
    recipe = continued(recipe)
    torch.manual_seed(recipe.seed)
    task = recipe.build_task(model)  # First, so that a mistake in the recipe starts no other process.
    fabric = launch(recipe.compute)
    if fabric.is_global_zero:
        _name_files_left_out(recipe)
    stepper = Stepper(recipe, task, fabric)
    with ExitStack() as stack:
        claim = claimed(recipe, task)
        folder: Any = together(fabric, lambda: fabric.is_global_zero and stack.enter_context(claim))[0]
        _Run(stepper, folder, started).finish()
    return folder


def _name_files_left_out(recipe: Recipe) -> None:
    data = getattr(recipe, "data", None)  # Only some tasks take folders; others list their files in a table.
    for folder in dict.fromkeys(getattr(data, split, None) for split in ("train", "val")):
        for note in left_out(folder) if folder else ():
            print(f"Note: {folder}: {note}", flush=True)


@dataclass
class _Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0
    """Over the steps since the last validation."""
    best: float = -math.inf
    best_step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class _Run:
    """Decides when to validate, save and stop. Only the first process writes."""

    def __init__(self, stepper: Stepper, folder: Path, started: float) -> None:
        self.stepper, self.folder, self.started = stepper, folder, started
        self.recipe, self.task, self.fabric = stepper.recipe, stepper.task, stepper.fabric
        self.leads = self.fabric.is_global_zero
        self.at = self._restore() if (folder / STATE).exists() else _Position()
        self.saved = time.monotonic()

    def finish(self) -> None:
        if self._progress() == 1:
            self._say(f"{self.folder} is already complete; give another --output to train again")
            return
        n_weights = sum(weight.numel() for weight in self.stepper.updater.weights)
        self._say(
            f"{self.folder}: {n_weights:,} weights on {self.fabric.world_size} x {self.fabric.device.type}, "
            f"{len(self.task.train_set):,} training and {len(self.task.val_set):,} validation samples"
            + (f"; resuming after step {self.at.step:,}" if self.at.step else "")
        )
        # Points that a killed run logged after its last save are hidden.
        purge_step = self.at.step and self.at.step + 1
        with open_board(self.folder, purge_step, self.leads) as board:
            if self.leads and not self.at.step:
                self._save_state()  # From now on, checkpoints with no state beside them are never replaced.
            if not self.at.step and self.task.describe().get("fine_tuned_from"):
                self._validate(board)
            for _ in track(self._ticks(board), "Training", self._ticks_left(), show=self.leads):
                pass
        if self._progress() < 1:
            self._say(f"Paused after step {self.at.step:,}; the same command carries on")
        else:
            self._say(f"The best checkpoint, from step {self.at.best_step:,}, is {self.folder / BEST}")

    def _ticks(self, board: Board) -> Iterator[None]:
        """Train, and yield for each tick of the progress bar."""
        at, schedule, compute = self.at, self.recipe.schedule, self.recipe.compute
        clock = time.process_time if schedule.clock == "cpu" else time.monotonic
        # A step's time travels with the next step's gradients, so that all processes keep one clock.
        began, last_seconds = clock(), 0.0
        for loaded in self.stepper.batches(at.step):
            before, ticks_left = self._progress(), self._ticks_left()
            # The rate at the middle of the step, which is zero at neither end of the run.
            middle = schedule.progress(at.step + 0.5, self._epoch(0.5), at.seconds + last_seconds / 2)
            rate = schedule.rate(self.recipe.optimizer.lr, middle, self._epoch())
            clocks = (last_seconds, (time.monotonic() - self.started) / 60)
            loss, seconds, minutes = self.stepper.update(loaded, at.step, rate, clocks)
            at.step, at.seconds, at.loss_sum = at.step + 1, at.seconds + seconds, at.loss_sum + loss
            last_seconds = clock() - began
            validates = _crossed(before, self._progress(), schedule.validations)
            pauses = compute.time_limit is not None and minutes >= compute.time_limit
            if validates or at.step % LOG_EVERY == 0:
                for name, value in {"train/loss": loss, "train/lr": rate, **self.task.statistics()}.items():
                    board.add_scalar(name, value, at.step)
            if validates:
                self._validate(board)
            elif pauses:
                with self.stepper.updater.averaged():
                    self._publish(self.task.describe() | {"step": at.step})
            is_due = time.monotonic() - self.saved >= 60 * compute.save_every
            if self.leads and (validates or pauses or is_due):
                self._save_state()
            yield from [None] * (ticks_left - self._ticks_left())
            if pauses or self._progress() == 1:
                return
            began = clock()

    def _validate(self, board: Board) -> None:
        at, description = self.at, self.task.describe()
        n_steps = at.step - (at.history[-1]["step"] if at.history else 0)
        with self.stepper.updater.averaged():
            scores, pictures = self.stepper.validate()
            score = float(next(iter(scores.values())))
            if score > at.best or at.best == -math.inf:
                at.best, at.best_step = max(at.best, score), at.step
            row: dict[str, Any] = {"step": at.step, "epoch": self._epoch(), "seconds": at.seconds}
            row["loss"], at.loss_sum = at.loss_sum / n_steps if n_steps else None, 0.0
            row |= {name: float(value) for name, value in scores.items()}
            if "protocol" in description:
                row["protocol"] = description["protocol"]
            at.history.append(row)
            together(self.fabric, lambda: self._publish(description | row))
        for name, value in scores.items():
            board.add_scalar(f"val/{name}", value, at.step)
        for name, picture in pictures.items():
            board.add_image(name, picture.float().clamp(0, 1).cpu().numpy(), at.step, dataformats="HW")
        board.flush()
        shown = {key: f"{v:.4g}" if isinstance(v, float) else v for key, v in row.items() if v is not None}
        self._say("  ".join(f"{key} {value}" for key, value in shown.items()))

    def _publish(self, training: dict[str, Any]) -> None:
        """Write the checkpoints. Until one is validated, the latest is the best there is."""
        if not self.leads:
            return
        at = self.at
        for name in (BEST, LAST) if at.best_step == at.step or not at.history else (LAST,):
            save_model(self.task.model, self.folder / name, training=training, licence=self.recipe.licence)
        if at.history:
            write_metrics(self.folder, at.history)

    def _save_state(self) -> None:
        """Written after the checkpoints, so that a run killed between them writes those again."""
        updater = self.stepper.updater
        tensors = {f"model.{key}": value for key, value in self.task.model.state_dict().items()}
        notes = {"position": dataclasses.asdict(self.at), "scaler": updater.scaler.state_dict()}
        write_tensors(self.folder / STATE, tensors | updater.state(), notes)
        self.saved = time.monotonic()

    def _restore(self) -> _Position:
        tensors, notes = read_tensors(self.folder / STATE)
        weights = {key.removeprefix("model."): v for key, v in tensors.items() if key.startswith("model.")}
        with concerning(self.folder / STATE):
            load_weights(self.task.model, weights)
        self.stepper.updater.load_state(tensors)
        if notes["scaler"]:
            self.stepper.updater.scaler.load_state_dict(notes["scaler"])
        return _Position(**notes["position"])

    def _epoch(self, steps_ahead: float = 0) -> float:
        return (self.at.step + steps_ahead) * self.recipe.batch_size / len(self.task.train_set)

    def _progress(self) -> float:
        return self.recipe.schedule.progress(self.at.step, self._epoch(), self.at.seconds)

    def _ticks_left(self) -> int:
        return _TICKS - int(_TICKS * self._progress())

    def _say(self, text: str) -> None:
        if self.leads:
            print("\r\x1b[K" * sys.stdout.isatty() + text, flush=True)  # Over the progress bar's line.


def _crossed(before: float, after: float, n_marks: int) -> bool:
    """Whether one of `n_marks` evenly spaced marks lies between two points of the run."""
    return after == 1 or int(after * n_marks + 1e-9) > int(before * n_marks + 1e-9)
