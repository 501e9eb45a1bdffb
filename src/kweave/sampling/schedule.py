"""How many samples each step may hold. Rates count the scan's whole matrix."""

import math
from typing import Literal

from kweave.errors import KweaveError

Shape = Literal["cosine", "linear", "geometric", "even"]
"""The rate falls along half a cosine, a line, or by a constant factor; `even` adds equal counts."""


def budget(n_points: int, rate: float) -> int:
    """`floor(N / R)`, safe against a quotient that rounding left just below a whole number."""
    return math.floor(n_points / rate + 1e-9)


def cosine_ramp(done: float) -> float:
    """From 0 to 1 as `done` is. It shapes both the paper's schedule and its blend of rewards."""
    return (1 - math.cos(math.pi * done)) / 2


def counts(n_points: int, start: float, end: float, steps: int, shape: Shape = "cosine") -> list[int]:
    """The number of samples before the first step, then after each."""

    def rate(done: float) -> float:
        if shape == "geometric":
            return start * (end / start) ** done
        if shape == "even":
            return 1 / (1 / start + (1 / end - 1 / start) * done)
        return start + (end - start) * (cosine_ramp(done) if shape == "cosine" else done)

    return [max(budget(n_points, rate(step / steps)), 1) for step in range(steps + 1)]


def checked_budget(n_points: int, rate: float, most: int) -> int:
    """The budget of a rate that the user chose, which must lie from 1 to `most` samples."""
    if not (rate >= 1 and 1 <= budget(n_points, rate) <= most):
        raise KweaveError(
            f"a rate of {rate:g} is out of reach on a matrix of {n_points:,} points; "
            f"choose one from {max(math.ceil(n_points / most), 1)} to {n_points}"
        )
    return budget(n_points, rate)
