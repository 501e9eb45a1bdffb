"""One update and one validation, spread over the processes.

Gradients are added up once for each update, rather than by DistributedDataParallel in each backward pass.
So processes may differ in how many passes they make and in which experts they use.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from kweave.data.batches import Batch, Draw, chunks, load, training_draws
from kweave.errors import KweaveError
from kweave.training.optimizer import Updater
from kweave.training.processes import add_up, copy_from_first, gather, together
from kweave.training.recipe import Recipe, require
from kweave.training.task import Record, Task

Loaded = list[Batch] | KweaveError


class Stepper:
    """Trains and validates a task in this process, in step with the others."""

    def __init__(self, recipe: Recipe, task: Task, fabric: Fabric) -> None:
        require(recipe.batch_size >= fabric.world_size, "batch_size", "at least one sample for each process")
        if not any(weight.requires_grad for weight in task.model.parameters()):
            raise KweaveError("this model has no weights to train; choose a network")
        self.recipe, self.task, self.fabric = recipe, task, fabric
        task.model.to(fabric.device).train()
        copy_from_first(fabric, [*task.model.parameters(), *task.model.buffers()])
        if recipe.compute.recompute:
            recompute_blocks(task.model)
        on_gpu = fabric.device.type == "cuda"
        self.updater = Updater(
            task.model, recipe.optimizer, on_gpu and recipe.compute.precision == "16-mixed"
        )
        workers = 4 * on_gpu if recipe.compute.workers is None else recipe.compute.workers
        self.load = partial(load, workers=workers, pin=on_gpu)
        # This process's part of each batch.
        first, stop = (recipe.batch_size * (fabric.global_rank + n) // fabric.world_size for n in (0, 1))
        self.share = slice(first, stop)

    def batches(self, first_step: int) -> Iterator[Loaded]:
        """This process's samples for each step, without end."""
        steps = training_draws(len(self.task.train_set), self.recipe.batch_size, self.recipe.seed, first_step)
        return self.load(self.task.train_set, (draws[self.share] for draws in steps))

    def update(self, loaded: Loaded, step: int, rate: float, clocks: Sequence[float]) -> list[float]:
        """Move the weights. Return the loss, then the first process's `clocks`, for all to decide by."""
        loss, failure = torch.zeros((), device=self.fabric.device), None
        try:
            loss = self._backward(_checked(loaded), step)
        except KweaveError as error:
            failure = error
        shared = loss.new_tensor([0, failure is not None, *np.multiply(clocks, self.fabric.is_global_zero)])
        shared[0] = loss
        add_up(self.fabric, [shared, *self.updater.gradients()])
        total, n_failures, *clocks = shared.tolist()
        if n_failures:
            raise next(error for error in gather(self.fabric, failure) if error)
        norm = self.updater.unscaled_norm()
        if not (norm.isfinite() or self.updater.scaler.is_enabled()):
            names = [name for batch in _checked(loaded) for name in batch["name"]]
            raise _diverged("gradient", step, sum(gather(self.fabric, names), []))  # noqa: RUF017
        self.updater.step(step, rate, norm)
        return [total, *clocks]

    @torch.no_grad()
    def validate(self) -> tuple[dict[str, float], dict[str, Tensor]]:
        """The scores of the whole validation set, and pictures of this process's middle batch."""
        task, fabric = self.task, self.fabric
        # Whole requests are dealt out, so each batch is the same on any number of processes.
        size = self.recipe.micro_batch or self.recipe.batch_size
        requests = chunks([Draw(index) for index in range(len(task.val_set))], size)
        mine = requests[fabric.global_rank :: fabric.world_size]
        pictures: dict[str, Tensor] = {}

        def score() -> dict[int, list[Record]]:
            records: dict[int, list[Record]] = {}
            for draws, loaded in zip(mine, self.load(task.val_set, mine), strict=True):
                self._seed(draws[0].index)
                batches = [fabric.to_device(batch) for batch in _checked(loaded)]
                with fabric.autocast():
                    records[draws[0].index] = [record for batch in batches for record in task.validate(batch)]
                    if fabric.is_global_zero and draws is mine[len(mine) // 2]:
                        pictures.update(task.pictures(batches[0]))
            return records

        copy_from_first(fabric, list(task.model.buffers()))
        task.model.eval()
        pooled = sorted(item for records in together(fabric, score) for item in records.items())
        task.model.train()
        return task.summarise([record for _, records in pooled for record in records]), pictures

    def _backward(self, batches: Sequence[Batch], step: int) -> Tensor:
        total, position = torch.zeros((), device=self.fabric.device), self.share.start
        for batch in _micro_batches(batches, self.recipe.micro_batch or self.recipe.batch_size):
            self._seed(self.recipe.seed, step, position)
            names = batch["name"]
            position += len(names)
            losses = self.task.losses(self.fabric.to_device(batch))
            while True:
                with self.fabric.autocast():
                    loss = next(losses, None)
                if loss is None:
                    break
                if not loss.isfinite().all():
                    finite = loss.isfinite().expand(len(names)).tolist()
                    raise _diverged("loss", step, [n for n, ok in zip(names, finite, strict=True) if not ok])
                loss = loss.mean() * (len(names) / self.recipe.batch_size)
                self.updater.scaler.scale(loss).backward()
                total += loss.detach()
        return total

    def _seed(self, *key: int) -> None:
        """Make dropout depend on the place in the run alone, so that no random state needs saving."""
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def recompute_blocks(module: nn.Module) -> None:
    """Make each outermost block in a list or sequence recompute its activations instead of keeping them."""
    lists = (nn.ModuleList, nn.Sequential)
    for child in module.children():
        is_block = type(child) not in lists and type(child).forward is not nn.Module.forward
        if isinstance(module, lists) and is_block and any(True for _ in child.children()):
            child.forward = partial(checkpoint, child.forward, use_reentrant=False)
        else:
            recompute_blocks(child)


def _checked(loaded: Loaded) -> list[Batch]:
    if isinstance(loaded, KweaveError):
        raise loaded
    return loaded


def _micro_batches(batches: Sequence[Batch], size: int) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, len(batch["name"]), size):
            yield {key: values[start : start + size] for key, values in batch.items()}


def _diverged(what: str, step: int, names: Sequence[str]) -> KweaveError:
    return KweaveError(
        f"the {what} is not finite at step {step + 1}, on {' and '.join(dict.fromkeys(names))}; "
        "check that data, or lower optimizer.lr"
    )
