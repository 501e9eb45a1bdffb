"""The non-uniform FFT, by FINUFFT on the CPU, for tensors on any device."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_TOLERANCE = {torch.complex64: 1e-5, torch.complex128: 1e-10}


class Nufft:
    """From complex images `(..., H, W)` to `(..., point)`. On the grid it equals the centred orthonormal FFT.

    Args:
        points: `(point, 2)`, as (y, x) in cycles per field of view.
        shape: (H, W).
        tolerance: the relative error to allow, if more than the tensors' precision calls for.

    References:
        Barnett et al. 2019, "A parallel non-uniform fast Fourier transform library based on an
        'exponential of semicircle' kernel".
    """

    def __init__(self, points: NDArray[Any], shape: tuple[int, int], tolerance: float | None = None) -> None:
        self.angles = (2 * math.pi / np.array(shape) * points).T.astype(float, order="C")
        self.shape, self.tolerance = shape, tolerance
        self._plans: dict[float, Any] = {}

    def forward(self, images: Tensor) -> Tensor:
        return _Transform.apply(images, self, False)

    def adjoint(self, values: Tensor) -> Tensor:
        return _Transform.apply(values, self, True)

    def _run(self, data: Tensor, is_adjoint: bool) -> Tensor:
        sizes = (self.shape, self.angles.shape[1:])
        source, target = sizes[::-1] if is_adjoint else sizes
        plan = self._plan(self.tolerance or _TOLERANCE[data.dtype])
        flat = data.reshape(-1, *source).numpy(force=True)
        result = np.empty((len(flat), *target), flat.dtype)
        transform = plan.execute_adjoint if is_adjoint else plan.execute
        for each, out in zip(flat, result, strict=True):
            # In single precision, the rounding of the points alone would exceed the tolerance.
            np.multiply(transform(np.ascontiguousarray(each, complex)), math.prod(self.shape) ** -0.5, out)
        return torch.from_numpy(result).to(data.device).view(*data.shape[: -len(source)], *target)

    def _plan(self, tolerance: float) -> Any:
        if tolerance not in self._plans:
            import finufft

            # One thread: its own OpenMP pool would fight with torch's.
            plan = self._plans[tolerance] = finufft.Plan(2, self.shape, eps=tolerance, isign=-1, nthreads=1)
            plan.setpts(*self.angles)
        return self._plans[tolerance]


class _Transform(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, nufft: Nufft, is_adjoint: bool) -> Tensor:
        ctx.nufft, ctx.is_adjoint = nufft, is_adjoint
        return nufft._run(data, is_adjoint)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Transform.apply(gradient, ctx.nufft, not ctx.is_adjoint), None, None
