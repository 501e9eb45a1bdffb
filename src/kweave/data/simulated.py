"""Training samples of simulated raw data, with their masks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kweave.physics.masks import Mask, make_mask, parse_spec
from kweave.physics.simulation import Simulation, simulate_kspace


def simulate_sample(
    image: NDArray, simulation: Simulation, masks: Sequence[str], rng: Generator, shape_rng: Generator
) -> tuple[NDArray[np.complex64], Mask]:
    """Full k-space `(coil, h, w)` and a mask `(h, w)` from one magnitude slice.

    `shape_rng` picks the size, the coil count and the kind of mask. Samples that share its seed stack.
    """
    specs = [parse_spec(text) for text in masks]
    points = shape_rng.choice([spec.kind in _POINT_KINDS for spec in specs])
    width = round(math.sqrt(simulation.pixels)) if points else int(shape_rng.choice(simulation.widths))
    shape = (min(max(round(simulation.pixels / width / 16), 1) * 16, width), width)
    most = simulation.max_coils
    single = most == 1 or shape_rng.random() < simulation.single_coil_share
    n_coils = 1 if single else round(shape_rng.triangular(1.5, (most + 1.5) / 2, most + 0.5))

    specs = [spec for spec in specs if (spec.kind in _POINT_KINDS) == points]
    spec = specs[rng.integers(len(specs))]
    if spec.centre is None and not points:
        spec = replace(spec, centre=0.32 / spec.rate * rng.uniform(0.8, 1.4))
    mask = make_mask(spec, shape, int(rng.integers(2**32)))
    if rng.random() < 0.08 or mask.all():  # partial Fourier
        mask[:, : round(width * rng.uniform(0.12, 0.38))] = False
    if rng.random() < 0.5:  # either side may be the short one
        mask = np.roll(mask[:, ::-1], 1 - width % 2, axis=1)
    return simulate_kspace(image, shape, n_coils, simulation, rng), mask


_POINT_KINDS = ("poisson", "radial")
