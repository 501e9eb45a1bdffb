"""Samplings, the SENSE operator, coil maps and solvers: differentiable torch code for any device.

Images are complex `(batch, set, H, W)` and coil images `(batch, coil, H, W)`. Samples are
`(batch, coil, ...)`, in the layout of their sampling.
"""

from kweave.operators.acs import Acs
from kweave.operators.cartesian import Cartesian
from kweave.operators.maps import espirit, lowres_maps
from kweave.operators.noncartesian import NonCartesian, density_weights
from kweave.operators.sampling import Sampling
from kweave.operators.sense import Sense
from kweave.operators.solvers import TotalVariation, conjugate_gradient, fista

__all__ = [
    "Acs",
    "Cartesian",
    "NonCartesian",
    "Sampling",
    "Sense",
    "TotalVariation",
    "conjugate_gradient",
    "density_weights",
    "espirit",
    "fista",
    "lowres_maps",
]
