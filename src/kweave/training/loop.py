"""The training loop."""

import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from tensorboardX import SummaryWriter
from torch import nn

from kweave.checkpoint import load_weights, read_tensors, save_model, write_tensors
from kweave.errors import concerning
from kweave.progress import track
from kweave.training.folder import BEST, LAST, STATE, claimed, write_metrics
from kweave.training.processes import launch, together
from kweave.training.recipe import Recipe
from kweave.training.step import Stepper

LOG_EVERY = 20
"""Steps between points on the training curves."""


def train(recipe: Recipe, model: nn.Module | None = None) -> Path:
    """Run a recipe, or carry on where it stopped, and return its run folder.

    Args:
        model: a network to train in place of the recipe's.
    """
    started = time.monotonic()
    fabric = launch(recipe.compute)
    torch.manual_seed(recipe.seed)
    task = recipe.build_task(model)
    stepper = Stepper(recipe, task, fabric)
    with ExitStack() as stack:
        claim = claimed(recipe, task.data_list())
        folder: Any = together(fabric, lambda: fabric.is_global_zero and stack.enter_context(claim))[0]
        _Run(stepper, folder, started).finish()
    return folder


@dataclass
class _Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0
    """Over the steps since the last validation."""
    best: float = -math.inf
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
            f"{self.folder}: {n_weights:,} weights, {len(self.task.train_set):,} training and "
            f"{len(self.task.val_set):,} validation samples, {self.fabric.world_size} x {self.fabric.device.type}"
            + (f", resuming after step {self.at.step:,}" if self.at.step else "")
        )
        board = SummaryWriter(str(self.folder), purge_step=self.at.step + 1, write_to_disk=self.leads)
        with closing(board):
            for _ in track(self._percents(board), "Training", 100, show=self.leads):
                pass
        if self._progress() < 1:
            self._say(f"Paused after step {self.at.step:,}; the same command carries on")
        else:
            self._say(f"The best checkpoint is {self.folder / BEST}")

    def _percents(self, board: SummaryWriter) -> Iterator[None]:
        """Train, and yield once for each per cent of the run."""
        at, schedule, compute = self.at, self.recipe.schedule, self.recipe.compute
        clock = time.process_time if schedule.clock == "cpu" else time.monotonic
        percent, tick, last_seconds = 0, clock(), 0.0
        for loaded in self.stepper.batches(at.step):
            before = self._progress()
            # The rate at the middle of the step, which is zero at neither end of the run.
            middle = schedule.progress(at.step + 0.5, self._epoch(0.5), at.seconds + last_seconds / 2)
            rate = schedule.rate(self.recipe.optimizer.lr, middle, self._epoch())
            clocks = (last_seconds, (time.monotonic() - self.started) / 60)
            loss, seconds, minutes = self.stepper.update(loaded, at.step, rate, clocks)
            at.step, at.seconds, at.loss_sum = at.step + 1, at.seconds + seconds, at.loss_sum + loss
            last_seconds = clock() - tick
            progress = self._progress()
            validates = _crossed(before, progress, schedule.validations)
            pauses = compute.time_limit is not None and minutes >= compute.time_limit
            if validates or at.step % LOG_EVERY == 0:
                for name, value in {"train/loss": loss, "train/lr": rate, **self.task.statistics()}.items():
                    board.add_scalar(name, value, at.step)
            if validates:
                self._validate(board)
            if self.leads and (
                validates or pauses or time.monotonic() - self.saved >= 60 * compute.save_every
            ):
                self._save_state()
            yield from [None] * (int(100 * progress) - percent)
            if pauses or progress == 1:
                return
            percent, tick = int(100 * progress), clock()

    def _validate(self, board: SummaryWriter) -> None:
        at = self.at
        with self.stepper.updater.averaged():
            scores, pictures = self.stepper.validate()
            n_steps = at.step - (at.history[-1]["step"] if at.history else 0)
            row = {"step": at.step, "epoch": self._epoch(), "seconds": at.seconds}
            row |= {"loss": at.loss_sum / n_steps, **{name: float(value) for name, value in scores.items()}}
            score = row[next(iter(scores))]
            is_best = score > at.best or at.best == -math.inf
            at.best, at.loss_sum = max(at.best, score), 0.0
            description = self.task.describe()
            at.history.append(row | {key: description[key] for key in _LABELS if key in description})
            together(self.fabric, lambda: self.leads and self._publish(description | row, is_best))
        for name, value in scores.items():
            board.add_scalar(f"val/{name}", value, at.step)
        for name, picture in pictures.items():
            board.add_image(name, picture.float().clamp(0, 1).cpu().numpy(), at.step, dataformats="HW")
        board.flush()
        numbers = "  ".join(f"{name} {row[name]:.4g}" for name in ("epoch", "loss", *scores))
        labels = ", ".join(f"{key} {description[key]}" for key in _LABELS if key in description)
        self._say(f"step {at.step:,}  {numbers}" + (f"  ({labels})" if labels else "") + "  best" * is_best)

    def _publish(self, training: dict[str, Any], is_best: bool) -> None:
        for name in (BEST, LAST) if is_best else (LAST,):
            save_model(self.task.model, self.folder / name, training=training, licence=self.recipe.licence)
        write_metrics(self.folder, self.at.history)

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

    def _say(self, text: str) -> None:
        if self.leads:
            Console(soft_wrap=True).out(text, highlight=False)


_LABELS = ("protocol",)


def _crossed(before: float, after: float, n_marks: int) -> bool:
    """Whether one of `n_marks` evenly spaced marks lies between two points of the run."""
    return after == 1 or int(after * n_marks + 1e-9) > int(before * n_marks + 1e-9)
