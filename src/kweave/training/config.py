"""Recipes from YAML files and flags."""

import argparse
import dataclasses
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_type_hints

import yaml
from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from kweave.errors import KweaveError, concerning
from kweave.training.recipe import Recipe, require

# The recipe class of each `task`, as `module:Name` under `kweave.training`.
TASKS = {
    "reconstruction": "reconstruction:ReconstructionRecipe",
    "classifier": "classifier:ClassifierRecipe",
    "sampler": "sampler:SamplerRecipe",
}


def load_recipe(*arguments: str | PathLike[str]) -> Any:
    """The recipe that these arguments of `kweave train` describe.

    Args:
        arguments: the words of its command line, such as `"--config", "a.yaml", "--optimizer.lr", "1e-3"`.

    Returns:
        A `ReconstructionRecipe`, a `ClassifierRecipe` or a `SamplerRecipe`, as its `task` says.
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
    parser = ArgumentParser(prog="kweave train", exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config", metavar="RECIPE", help=_CONFIG_HELP)
    parser.add_class_arguments(recipe_class)
    from_files = ["--config", yaml.safe_dump(settings)]
    with concerning(path):
        _check_structure(recipe_class, settings)
        _parse(parser, from_files)
    parsed = _parse(parser, from_files + flags)
    _check_structure(recipe_class, parsed.as_dict())
    values = parser.instantiate(parsed)
    return recipe_class(**{field.name: values[field.name] for field in dataclasses.fields(recipe_class)})


def _parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    try:
        return parser.parse_args(arguments)
    except argparse.ArgumentError as error:
        raise KweaveError(f"{error}; see `kweave train --help`") from error


def _check_structure(section: Any, settings: Mapping[str, Any], prefix: str = "") -> None:
    """What jsonargparse lets through: an empty value, and a value in place of a section."""
    for key, hint in get_type_hints(section).items():
        value = settings.get(key, {})
        require(value is not None or type(None) in get_args(hint), prefix + key, "a value, or remove the key")
        if dataclasses.is_dataclass(hint):
            require(isinstance(value, dict), prefix + key, "its keys below it, as --print_config shows")
            _check_structure(hint, value, f"{prefix}{key}.")


class _Loader(yaml.SafeLoader):
    """PyYAML alone keeps only the last of a repeated key, and takes `1e-3` for text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"{key.value!r} is given again on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _read(path: Path, children: Sequence[Path]) -> dict[str, Any]:
    """A recipe's keys, over those of its `base`: one or more recipes, named relative to it."""
    if path.resolve() in children:
        raise KweaveError("this recipe is its own base; remove the loop", path)
    try:
        settings = yaml.load(path.expanduser().read_bytes(), _Loader) or {}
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
