"""Conjugate gradients and FISTA. The first axis is the batch, and each sample is solved alone."""

from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]


def conjugate_gradient(
    operator: Function, target: Tensor, steps: int, preconditioner: Tensor | None = None
) -> Tensor:
    """Solve `operator(x) = target`, starting from zero.

    Args:
        operator: linear, self-adjoint and positive semi-definite, such as `Sense.normal`.
        target: real or complex `(batch, ...)`, at any scale.
        steps: how many times `operator` is called.
        preconditioner: a positive diagonal that approximates the inverse of `operator`.

    Returns:
        `x`, shaped like `target`.

    References:
        Hestenes and Stiefel 1952, "Methods of conjugate gradients for solving linear systems".
    """
    precision = torch.finfo(target.dtype)
    size = target.detach().abs().flatten(1).amax(1).view(-1, *[1] * (target.ndim - 1))
    size = torch.where(size > precision.tiny, size, 1)
    tiny = precision.eps**2  # stops 0 / 0 once the solve has converged
    solution, residual = torch.zeros_like(target), target * size.reciprocal()
    direction = residual if preconditioner is None else preconditioner * residual
    energy = _dot(residual, direction)
    for step in range(1, steps + 1):
        product = operator(direction)
        length = energy / (_dot(direction, product) + tiny)
        solution = solution.addcmul(length, direction)
        if step < steps:
            residual = residual.addcmul(-length, product)
            descent = residual if preconditioner is None else preconditioner * residual
            energy, previous = _dot(residual, descent), energy
            direction = descent.addcmul(energy / (previous + tiny), direction)
    return solution * size


def fista(gradient: Function, proximal: Function, start: Tensor, step: Tensor | float, steps: int) -> Tensor:
    """Minimise a smooth term plus a penalty, by accelerated proximal gradient steps.

    Args:
        gradient: of the smooth term, such as `lambda x: sense.normal(x) - zero_filled`.
        proximal: the proximal map of `step` times the penalty.
        start: the first estimate, `(batch, ...)`.
        step: at most the inverse of the gradient's Lipschitz constant, such as `1 / sense.norm_bound`.
        steps: how many to take.

    Returns:
        The last estimate, shaped like `start`.

    References:
        Beck and Teboulle 2009, "A fast iterative shrinkage-thresholding algorithm for linear inverse
        problems".
    """
    estimate = ahead = start
    for done in range(steps):
        estimate, previous = proximal(ahead - step * gradient(ahead)), estimate
        ahead = estimate.add(estimate - previous, alpha=done / (done + 3))
    return estimate


class TotalVariation:
    """The proximal map of `weight TV(x)` for complex images `(..., H, W)`, with periodic edges.

    A call takes a few projected-gradient steps on the dual problem, and the next call starts where it
    ended. So make a new one for each solve.

    Args:
        weight: above zero, as a number or a tensor that fits the images.
        steps: on the dual, for each call.

    References:
        Chambolle 2004, "An algorithm for total variation minimization and applications".
    """

    def __init__(self, weight: Tensor | float, steps: int = 2) -> None:
        self.weight, self.steps = weight, steps
        self.down: Tensor | float = 0.0
        self.across: Tensor | float = 0.0
        self.pull: Tensor | float = 0.0

    def __call__(self, image: Tensor) -> Tensor:
        parts = torch.stack([image.real, image.imag])  # Real arithmetic on whole planes is the faster.
        for _ in range(self.steps):
            guess = (parts - self.pull) / 8
            down, across = guess.roll(-1, -2) - guess + self.down, guess.roll(-1, -1) - guess + self.across
            squared = (down * down).addcmul(across, across).sum(0)
            shrink = (squared / self.weight**2).clamp_min(1).rsqrt()
            self.down, self.across = down, across = down * shrink, across * shrink
            self.pull = down.roll(1, -2) - down + across.roll(1, -1) - across
        return torch.complex(*(parts - self.pull))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """The real inner product of each sample, shaped to multiply it."""
    return (a.conj() * b).real.sum(tuple(range(1, a.ndim)), keepdim=True)
