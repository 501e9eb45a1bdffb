"""Training samples of simulated raw data, with their masks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from kweave.acquisition import Slice
from kweave.measurement import Pattern, is_simulated, make_pattern
from kweave.physics.fft import ifftc, rss
from kweave.physics.masks import make_mask, parse_spec
from kweave.physics.simulation import Simulation, simulate_kspace

_POINT_KINDS = ("poisson", "radial")


def simulate_sample(
    image: NDArray, simulation: Simulation, masks: Sequence[str], rng: Generator, shape_rng: Generator
) -> tuple[Slice, Pattern]:
    """A fully sampled slice with its target, and what to keep of it, from one magnitude slice.

    `shape_rng` picks the size, the coil count and the kind of mask. Samples that share its seed stack.
    """
    are_points = [is_simulated(text) or parse_spec(text).kind in _POINT_KINDS for text in masks]
    points = shape_rng.choice(are_points)
    width = round(math.sqrt(simulation.pixels)) if points else int(shape_rng.choice(simulation.widths))
    shape = (min(max(round(simulation.pixels / width / 16), 1) * 16, width), width)
    most = simulation.max_coils
    single = most == 1 or shape_rng.random() < simulation.single_coil_share
    n_coils = 1 if single else round(shape_rng.triangular(1.5, (most + 1.5) / 2, most + 0.5))

    alike = [text for text, kind in zip(masks, are_points, strict=True) if kind == points]
    text = alike[rng.integers(len(alike))]
    mask = None if is_simulated(text) else _varied_mask(text, shape, rng)
    kspace = simulate_kspace(image, shape, n_coils, simulation, rng)
    plane = Slice(kspace, np.ones(shape, bool), target=rss(ifftc(torch.from_numpy(kspace))).numpy())
    return plane, make_pattern(text, plane, seed=int(rng.integers(2**32))) if mask is None else mask


def _varied_mask(text: str, shape: tuple[int, int], rng: Generator) -> Pattern:
    spec, width = parse_spec(text), shape[1]
    if spec.centre is None and spec.kind not in _POINT_KINDS:
        spec = replace(spec, centre=0.32 / spec.rate * rng.uniform(0.8, 1.4))
    mask = make_mask(spec, shape, int(rng.integers(2**32)))
    if rng.random() < 0.08 or mask.all():  # partial Fourier
        mask[:, : round(width * rng.uniform(0.12, 0.38))] = False
    # Either side may be the short one.
    return np.roll(mask[:, ::-1], 1 - width % 2, axis=1) if rng.random() < 0.5 else mask
