"""The run folder: what was asked for, how it went, and where to carry on."""

import csv
import dataclasses
import itertools
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout

from kweave import __version__
from kweave.atomic import replacing
from kweave.checkpoint import read_notes
from kweave.errors import KweaveError
from kweave.migration import continued_model, upgraded_run
from kweave.models.own import Wrapped
from kweave.training.recipe import Recipe
from kweave.training.task import Task

FORMAT_VERSION = 1
RUN, CONFIG, METRICS = "run.json", "config.yaml", "metrics.csv"
BEST, LAST, STATE = "best.safetensors", "last.safetensors", "state.safetensors"
LOCK_SECONDS = 10.0
"""The loaders of a killed run hold its lock for up to five seconds more."""

_MAY_CHANGE = ("output", "micro_batch", "compute")


def continued(recipe: Any) -> Any:
    """`recipe`, as the run in its folder meant it, if an earlier release began that."""
    try:
        run = json.loads(Path(recipe.output, RUN).expanduser().read_bytes())
        model = continued_model(dataclasses.asdict(recipe.model), run)
    except (AttributeError, OSError, TypeError, ValueError):  # `claimed` names what is wrong with a folder.
        return recipe
    return dataclasses.replace(recipe, model=dataclasses.replace(recipe.model, **model))


@contextmanager
def claimed(recipe: Recipe, task: Task) -> Iterator[Path]:
    """Lock the folder of this run: a new one, or the one where the same recipe and data left off."""
    settings = json.loads(json.dumps(dataclasses.asdict(recipe)))
    run = {
        "format_version": FORMAT_VERSION,
        "kweave": __version__,
        "torch": str(torch.__version__),
        "seed": recipe.seed,
        "recipe": {key: value for key, value in settings.items() if key not in _MAY_CHANGE},
        "network": _summary(task.model),
        "data": json.loads(json.dumps(task.data_list())),
    }
    numbered = (Path("runs", f"{recipe.task}-{number}") for number in itertools.count(1))
    for folder in [Path(recipe.output).expanduser()] if recipe.output else numbered:
        if not (obstacle := _obstacle(folder, run)):
            with _locked(folder):
                # Another run may have taken the folder while this one waited.
                if not (obstacle := _obstacle(folder, run)):
                    is_new = not (folder / RUN).exists()  # Else its config.yaml may be this run's recipe.
                    _prepare(folder, run, settings)
                    try:
                        yield folder
                    except Exception:
                        if is_new:
                            _release_if_unstarted(folder)
                        raise
                    return
    raise KweaveError(f"{obstacle}; choose another --output", folder)


def write_metrics(folder: Path, history: Sequence[Mapping[str, Any]]) -> None:
    """Write a row for each validation so far."""
    with replacing(folder / METRICS) as path, path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in history for key in row)))
        writer.writeheader()
        writer.writerows(history)


def _release_if_unstarted(folder: Path) -> None:
    """A run that failed before it saved any progress must not block its corrected recipe."""
    if (folder / STATE).exists() and not read_notes(folder / STATE)["position"]["step"]:
        for name in (BEST, LAST, METRICS, CONFIG, STATE, RUN):
            (folder / name).unlink(missing_ok=True)


def _summary(model: torch.nn.Module) -> str:
    """Tells networks apart when the caller brought one, which the recipe does not name."""
    network = model.network if isinstance(model, Wrapped) else model
    return f"{type(network).__name__}, {sum(weight.numel() for weight in network.parameters())} parameters"


def _obstacle(folder: Path, run: Mapping[str, Any]) -> str | None:
    """Why this run cannot use the folder."""
    if not (folder / RUN).exists():
        taken = [name for name in (CONFIG, METRICS, BEST, LAST, STATE) if (folder / name).exists()]
        return f"this folder's {taken[0]} would be overwritten" if taken else None
    try:
        stored = json.loads((folder / RUN).read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            return "this folder holds a run of a newer kweave"
        stored = upgraded_run(stored)
        if key := _first_difference(stored["recipe"], run["recipe"]):
            return f"this folder holds a run with another {key}"
        if (folder / LAST).exists() and not (folder / STATE).exists():
            return f"this folder holds a run whose {STATE} is gone"
        if stored.get("network", run["network"]) != run["network"]:
            return "this folder holds a run of another network"
        return None if stored["data"] == run["data"] else "this folder holds a run on other files"
    except (ValueError, KeyError, TypeError, AttributeError):
        return f"this folder's {RUN} is damaged or not from kweave"


def _first_difference(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Keys that only the current recipe has are from a later release, and do not count."""
    for key, value in stored.items():
        if key != "options" and isinstance(value, dict) and isinstance(current.get(key), dict):
            if inner := _first_difference(value, current[key]):
                return f"{key}.{inner}"
        elif value != current.get(key):
            return key
    return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock", timeout=LOCK_SECONDS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise KweaveError(
            "a run is under way here; wait for it, or choose another --output", folder
        ) from error
    except OSError as error:
        raise KweaveError(f"cannot write ({error.strerror}); choose another --output", folder) from error
    try:
        yield
    finally:
        lock.release()


def _prepare(folder: Path, run: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if (folder / RUN).exists():
        for half_written in folder.glob(".kweave-*"):
            shutil.rmtree(half_written)
    else:
        with replacing(folder / RUN) as path:
            path.write_text(json.dumps(run, indent=1), encoding="utf-8")
    if not (folder / CONFIG).exists():
        with replacing(folder / CONFIG) as path:
            path.write_text(yaml.safe_dump({**settings, "output": str(folder)}, sort_keys=False), "utf-8")
