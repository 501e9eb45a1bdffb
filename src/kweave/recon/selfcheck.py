"""The self-check: a network must predict samples that it was not shown, or a safer method takes over."""

from collections.abc import Callable
from dataclasses import replace

from kweave.models.base import Reconstructor
from kweave.models.registry import build_model
from kweave.operators import NonCartesian
from kweave.problem import UNFOLDING, Needs, Problem

LIMIT = 1.0
"""The highest score that passes. A score is the error on the held-back samples over zero-filling's."""
_CS_LIMIT = 0.8  # A scan that defeats the network is odd, so `cs` must win clearly.
_FEW_COILS, _CLEAR_PASS = 4, 0.7

Prepared = Callable[[Needs], Problem]
"""One slice, prepared for a reconstructor with these needs."""


def checked(model: Reconstructor, prepared: Prepared) -> tuple[float | None, str | None]:
    """The model's score, and the name of the method that must replace it, if one must.

    There is no score if nothing can be held back.
    """
    problem = prepared(model.needs)
    if (
        isinstance(problem.sampling, NonCartesian)
        and model.needs.coils
        and problem.samples.shape[1] >= 2 * _FEW_COILS
    ):
        # Off the grid, time goes with the coils, and a few of them give nearly the same score.
        score = held_back_score(model, lambda needs: prepared(replace(needs, coils=_FEW_COILS)))
        if _is_within(score, _CLEAR_PASS):
            return score, None
    score = held_back_score(model, prepared)
    if score is None or score <= LIMIT:
        return score, None
    if _is_within(held_back_score(build_model("cs"), prepared), _CS_LIMIT):
        return score, "cs"
    if prepared(UNFOLDING).samples.shape[1] == 1:
        return score, "zero-filled"
    # In noise no method predicts the held-back samples, and yet the coils unfold the image.
    return score, None if _is_within(score, held_back_score(build_model("sense"), prepared)) else "sense"


def held_back_score(model: Reconstructor, prepared: Prepared) -> float | None:
    """The squared error on a held-back quarter of the outer samples, over that of zero-filling."""
    kept, hidden = prepared(model.needs).split()
    baseline = float(hidden.misfit(kept.sampling.adjoint(kept.samples)))
    return float(hidden.misfit(model.solve(kept))) / baseline if baseline else None


def _is_within(score: float | None, limit: float | None) -> bool:
    return score is not None and limit is not None and score <= limit
