"""`kweave train`. Its flags depend on the recipe's task, so it parses its own arguments."""

from collections.abc import Sequence

from kweave.errors import KweaveError


def main(arguments: Sequence[str]) -> int:
    from kweave.training.config import load_recipe

    recipe = load_recipe(*arguments)

    from torch import distributed

    from kweave.training.loop import train

    try:
        train(recipe)
    except KweaveError:
        if distributed.is_initialized() and distributed.get_rank() > 0:
            return 2  # The first process prints the error.
        raise
    return 0
