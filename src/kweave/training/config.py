"""Recipes from YAML files and flags."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, set_parsing_settings

from kweave.errors import KweaveError
from kweave.training.recipe import Recipe

# The recipe class of each `task`, as `module:Name` under `kweave.training`.
TASKS = {
    "reconstruction": "reconstruction:ReconstructionRecipe",
    "classifier": "classifier:ClassifierRecipe",
    "sampler": "sampler:SamplerRecipe",
}


def load_recipe(*arguments: str | PathLike[str]) -> Any:
    """The recipe that these arguments of `kweave train` describe.

    For example `load_recipe("--config", "recipe.yaml", "--optimizer.lr", "1e-3")`.
    """
    first = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    first.add_argument("--config", action="append", default=[], metavar="RECIPE", help=_CONFIG_HELP)
    first.add_argument("--task")
    try:
        known, flags = first.parse_known_args([str(argument) for argument in arguments])
    except argparse.ArgumentError as error:
        raise KweaveError(f"{error}; see `kweave train --help`") from error
    settings = _merged([_read(Path(path), ()) for path in known.config])
    task = settings["task"] = known.task or settings.get("task", "reconstruction")
    if not isinstance(task, str) or task not in TASKS:
        raise KweaveError(f"there is no task {task!r}; choose from {', '.join(TASKS)}")
    module, name = TASKS[task].split(":")
    recipe_class = getattr(import_module(f"kweave.training.{module}"), name)
    return _parsed(recipe_class, settings, flags, known.config[-1] if known.config else None)


_CONFIG_HELP = "A YAML recipe. Each further one is laid over those before it, and flags over them all."


def _parsed(
    recipe_class: type[Recipe], settings: dict[str, Any], flags: list[str], path: str | None
) -> Recipe:
    set_parsing_settings(docstring_parse_attribute_docstrings="--help" in flags or "-h" in flags)
    parser = ArgumentParser(prog="kweave train", exit_on_error=False)
    parser.add_argument("--config", metavar="RECIPE", help=_CONFIG_HELP)
    parser.add_argument("--print_config", action="store_true", help="Print the whole recipe and stop.")
    parser.add_class_arguments(recipe_class)
    try:
        from_files = parser.parse_object(settings)
    except argparse.ArgumentError as error:
        raise KweaveError(f"{error}; see `kweave train --help` for the keys", path) from error
    try:
        parsed = parser.parse_args(flags, namespace=from_files)
    except argparse.ArgumentError as error:
        raise KweaveError(f"{error}; see `kweave train --help`") from error
    values = parser.instantiate(parsed)
    recipe = recipe_class(**{field.name: values[field.name] for field in dataclasses.fields(recipe_class)})
    if parsed.print_config:
        print(dump_recipe(recipe), end="")
        raise SystemExit(0)
    return recipe


def dump_recipe(recipe: Recipe) -> str:
    """The whole recipe as YAML."""
    return yaml.safe_dump(dataclasses.asdict(recipe), sort_keys=False)


def _read(path: Path, children: Sequence[Path]) -> dict[str, Any]:
    """A recipe's keys, over those of its `base`: one or more recipes, named relative to it."""
    if path.resolve() in children:
        raise KweaveError("this recipe is its own base; remove the loop", path)
    try:
        settings = yaml.safe_load(path.expanduser().read_bytes()) or {}
    except OSError as error:
        raise KweaveError(f"cannot read this recipe ({error.strerror}); check the path", path) from error
    except yaml.YAMLError as error:
        raise KweaveError(f"this is not valid YAML ({error}); correct it", path) from error
    if not isinstance(settings, dict):
        raise KweaveError("this is not a recipe; write `key: value` lines, as --print_config shows", path)
    bases = settings.pop("base", [])
    bases = bases if isinstance(bases, list) else [bases]
    return _merged(
        [*(_read(path.parent / str(base), [*children, path.resolve()]) for base in bases), settings]
    )


def _merged(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged([merged[key], value]) if nested else value
    return merged
