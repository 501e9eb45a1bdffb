"""The progress bar for long work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

_console = Console(stderr=True)


def track(items: Iterable[T], description: str, total: int | None = None, show: bool = True) -> Iterator[T]:
    """Yield `items` while a bar advances on standard error, if that is a terminal."""
    if not (show and _console.is_terminal):
        yield from items
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=escape(description))
