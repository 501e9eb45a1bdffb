"""The inverse FFT of the samples as they are."""

from torch import Tensor

from kweave.models.base import Reconstructor
from kweave.problem import Needs, Problem


class ZeroFilled(Reconstructor):
    """Leaves the missing samples at zero. For a non-Cartesian scan, that is density-weighted gridding."""

    needs = Needs(maps=None, any_trajectory=True)

    def solve(self, problem: Problem) -> Tensor:
        return problem.sampling.adjoint(problem.samples)
