"""A `Slice` as the operators take it, and with fewer samples than it measured."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kweave.acquisition import Slice
from kweave.errors import KweaveError
from kweave.operators import Cartesian, NonCartesian, Sampling, conjugate_gradient
from kweave.physics.coverage import coverage
from kweave.physics.fft import ifftc, largest_part
from kweave.physics.masks import Mask, MaskSpec, acceleration, make_mask, parse_spec
from kweave.physics.trajectories import make_trajectory, parse_trajectory

Pattern = NDArray
"""What `--mask` comes to: a boolean mask in the layout of a slice's own, or a trajectory to simulate."""

_FULL_TRAJECTORY = 1.35
"""Below this acceleration a trajectory is fully sampled, as N spokes of N samples are by custom."""


def is_simulated(spec: str) -> bool:
    """Whether a mask spec is that of a trajectory, such as `radial:golden,spokes=32`."""
    return bool(re.search(r"spokes|arms", spec, re.IGNORECASE))


def make_pattern(spec: str, plane: Slice, axis: str | None = None, seed: int | None = None) -> Pattern:
    """What a spec keeps of a fully sampled slice.

    Args:
        spec: of a mask, or of a trajectory with its spokes or arms.
        plane: if it is not Cartesian, any mask spec keeps one in RATE of its readouts.
        axis: the phase-encode axis, for a spec that names none.
        seed: draws whatever the spec leaves open.
    """
    if not is_simulated(spec):
        parsed = parse_spec(spec, axis)
        if plane.trajectory is None:
            return make_mask(parsed, plane.mask.shape, seed)
        return np.broadcast_to(_some_readouts(plane.trajectory, parsed, seed)[:, None], plane.mask.shape)
    if plane.trajectory is not None:
        raise KweaveError(
            "a trajectory is simulated from a Cartesian scan only; give a rate, as in equispaced:4"
        )
    path = parse_trajectory(spec)
    turn = 0 if seed is None or path.start else np.random.default_rng(seed).uniform(0, 360)
    return make_trajectory(replace(path, start=path.start + turn), plane.mask.shape)


def _some_readouts(trajectory: NDArray, spec: MaskSpec, seed: int | None) -> Mask:
    """Those at evenly spread angles, whatever their order in time; or for `random`, any."""
    if (count := round(len(trajectory) / spec.rate)) < 1:
        raise KweaveError(f"a rate of {spec.rate:g} keeps none of {len(trajectory)} readouts; lower it")
    rng = np.random.default_rng(spec.seed if spec.seed is not None else seed or 0)
    first, last = (trajectory[:, end] @ [1j, 1] for end in (0, -1))
    # A spoke through the centre is the same either way round.
    turns = 2 if np.abs(first + last).mean() < np.abs(first - last).mean() / 2 else 1
    order = (
        rng.permutation(len(first)) if spec.kind == "random" else np.angle((last - first) ** turns).argsort()
    )
    offset = spec.offset or (0 if seed is None else rng.integers(len(order)))
    return np.isin(np.arange(len(order)), np.roll(order, -offset)[np.arange(count) * len(order) // count])


def undersampled(plane: Slice, pattern: Pattern | None) -> Slice:
    """The samples of `plane` under a mask, or its coil images sampled along a trajectory."""
    if pattern is None:
        return plane
    if pattern.dtype == bool:
        return replace(plane, mask=plane.mask & pattern)
    coil_images = ifftc(torch.tensor(plane.kspace))[None]
    samples = NonCartesian(pattern, plane.mask.shape, weights=1).forward(coil_images)[0].numpy()
    return Slice(samples, np.ones(pattern.shape[:2], bool), target=plane.target, trajectory=pattern)


def sampling_of(plane: Slice, matrix: tuple[int, ...], device: torch.device | str = "cpu") -> Sampling:
    """Where the samples of `plane` lie, for images of `matrix`."""
    if plane.trajectory is None:
        return Cartesian(torch.tensor(plane.mask, device=device))
    return shared_sampling(plane.trajectory, plane.mask, matrix, device)


def shared_sampling(
    trajectory: NDArray, mask: Mask, matrix: Sequence[int], device: torch.device | str = "cpu"
) -> NonCartesian:
    """`NonCartesian`, reused: slices mostly share a trajectory, and so all that comes of it."""
    return _shared(
        trajectory.astype(np.float32).tobytes(), mask.tobytes(), mask.shape, tuple(matrix), str(device)
    )


@torch.no_grad()
def plain_coil_images(plane: Slice, matrix: tuple[int, ...], mend: bool = True) -> Tensor:
    """`(coil, H, W)` by the inverse FFT, or by gridding, with zeros for whatever is missing.

    With `mend`, a fully sampled trajectory gets a few conjugate-gradient steps against the weights' errors.
    """
    sampling, kspace = sampling_of(plane, matrix), as_batch(plane.kspace)
    scale = largest_part(kspace)  # so that no sum leaves float32's range
    images = sampling.adjoint(kspace * (sampling.gain / scale))
    if mend and plane.trajectory is not None and acceleration_of(plane, matrix) == 1:
        images = conjugate_gradient(sampling.normal, images, steps=4)
    return images.mul_(scale)[0]


def as_batch(array: NDArray, device: torch.device | str = "cpu") -> Tensor:
    """An array as a batch of one. On a CPU it is not copied unless it is read-only."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))[None].to(device)


def acceleration_of(plane: Slice, matrix: tuple[int, ...], pattern: Pattern | None = None) -> float:
    """R, which is 1 if `plane` is fully sampled. Zero padding and partial Fourier do not count."""
    if pattern is not None and pattern.dtype != bool:
        return shared_sampling(pattern, np.ones(pattern.shape[:2], bool), matrix).acceleration
    if plane.trajectory is None or not plane.mask.any():
        return coverage(plane.mask).acceleration if pattern is None else acceleration(pattern[plane.mask])
    rate = shared_sampling(plane.trajectory, undersampled(plane, pattern).mask, matrix).acceleration
    return 1.0 if rate < _FULL_TRAJECTORY and pattern is None else rate


def drawn(plane: Slice, matrix: tuple[int, ...]) -> Mask:
    """Where the samples of `plane` lie, as a picture `(H, W)` of the grid."""
    if plane.trajectory is None:
        return plane.mask
    picture = np.zeros(matrix, bool)
    picture[*((plane.trajectory[plane.mask].round().astype(int) + np.array(matrix) // 2) % matrix).T] = True
    return picture


@lru_cache(maxsize=3)
def _shared(
    trajectory: bytes, mask: bytes, readouts: tuple[int, ...], matrix: tuple[int, int], device: str
) -> NonCartesian:
    points, taken = np.frombuffer(trajectory, np.float32), np.frombuffer(mask, bool)
    return NonCartesian(points.reshape(*readouts, 2), matrix, taken.reshape(readouts), device=device)
