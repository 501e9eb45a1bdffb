"""A new method from the public operators: python examples/own_method.py FULLY_SAMPLED_SCAN"""

import sys

from torch import Tensor

import kweave
from kweave.operators import Sense, TotalVariation, espirit, fista


class SparseSense(kweave.Reconstructor):
    """CG-SENSE, and then total variation, with ESPIRiT maps that are cropped to the body."""

    needs = kweave.Needs(maps=None, acs=True, whiten=True, keep_samples=True, any_trajectory=True)

    def solve(self, problem: kweave.Problem) -> Tensor:
        sense = Sense(problem.sampling, espirit(problem.acs, sets=1, crop=0.8))
        zero_filled, step = sense.adjoint(problem.samples), 1 / sense.norm_bound
        start = sense.fit(zero_filled, zero_filled, weight=0.01, steps=10)
        penalty = TotalVariation(0.002 * step)
        return sense.expand(fista(lambda x: sense.normal(x) - zero_filled, penalty, start, step, steps=50))


if __name__ == "__main__":
    for model in ("zero-filled", SparseSense()):
        print(kweave.reconstruct(sys.argv[1], "equispaced:4", model).provenance["scores"])
