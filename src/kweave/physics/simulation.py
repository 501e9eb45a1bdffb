"""Raw data simulated from magnitude images: contrast, phase, coils and noise.

K-space made from a magnitude image alone is conjugate-symmetric and noise-free, and a network trained
on it invents anatomy on real scans. These steps are deliberately harder than most real data.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from kweave.physics.fft import fftc, ifftc, resize_centred

Shape = tuple[int, int]


@dataclass(frozen=True)
class Simulation:
    """The ranges that simulated scans are drawn from."""

    max_coils: int = 8
    single_coil_share: float = 0.45
    real_share: float = 0.15
    """The share of single-coil scans with no phase and no noise, as images given to `--mask` are."""
    fold_share: float = 0.15
    """The share of multi-coil scans whose anatomy is wider than the field of view."""
    generated_share: float = 0.0
    """The share of scans that show a made-up body in place of the image."""
    noise: tuple[float, float] = (0.002, 0.05)
    """Log-uniform range of the noise's standard deviation, relative to the brightest tissue."""
    phase: tuple[float, float] = (0.1, 3.0)
    """Log-uniform range of the smooth phase's standard deviation, in radians."""
    widths: tuple[int, ...] = (96, 128, 160, 192, 224, 256)
    """Matrix sizes along the undersampled axis."""
    pixels: int = 12544
    """Pixels in a sample. Line masks get a strip of whole rows, which keeps their aliasing exact."""


def simulate_kspace(
    magnitude: NDArray, shape: Shape, n_coils: int, simulation: Simulation, rng: Generator
) -> NDArray[np.complex64]:
    """Fully sampled `(coil, *shape)` k-space of a random view of a magnitude image."""
    if n_coils > 1 and rng.random() < simulation.fold_share:
        margin = round(shape[1] * rng.uniform(0.04, 0.22))
        coils = fold_over(
            _coil_images(magnitude, (shape[0], shape[1] + 2 * margin), n_coils, simulation, rng), margin
        )
    elif n_coils == 1 and rng.random() < simulation.real_share:
        image = _anatomy(magnitude, shape, simulation, rng)[1]
        return fftc(np.abs(_truncate(image, shape)))[None].astype(np.complex64)
    else:
        coils = _coil_images(magnitude, shape, n_coils, simulation, rng)
    # Larger arrays gather more signal for each coil's noise.
    deviation = _log_uniform(simulation.noise, rng) / n_coils**0.25
    noise = add_noise(np.zeros_like(coils), deviation, rng)
    if rng.random() < 0.4:  # Without a noise scan, coils are not whitened.
        mixing = np.eye(n_coils) + add_noise(np.zeros((n_coils, n_coils)), 0.25 / n_coils**0.5, rng)
        noise = np.tensordot(mixing.astype(np.complex64), noise, 1)
    kspace = fftc(coils) + noise
    if rng.random() < 0.15:  # a scanner's filter against ringing
        y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in shape)
        kspace = kspace / (1 + (np.hypot(y[:, None], x) / rng.uniform(0.8, 1.2)) ** rng.uniform(4, 20))
    return kspace.astype(np.complex64)


def fold_over(coil_images: NDArray, margin: int) -> NDArray:
    """Narrow the field of view by `margin` columns a side. What lies beyond wraps to the other side."""
    folded = coil_images[..., margin:-margin].copy()
    folded[..., :margin] += coil_images[..., -margin:]
    folded[..., -margin:] += coil_images[..., :margin]
    return folded


def _coil_images(
    magnitude: NDArray, shape: Shape, n_coils: int, simulation: Simulation, rng: Generator
) -> NDArray[np.complex64]:
    tissue, image = _anatomy(magnitude, shape, simulation, rng)
    phase = random_phase(tissue, _log_uniform(simulation.phase, rng), rng)
    image = _truncate(image * _unit(phase), shape)
    return random_coils(shape, n_coils, rng) * image if n_coils > 1 else image[None]


def _anatomy(
    magnitude: NDArray, shape: Shape, simulation: Simulation, rng: Generator
) -> tuple[NDArray, NDArray]:
    """A view of the source, and the same with a new contrast."""
    # Drawn finer than the scan and then truncated in k-space, so edges ring as real ones do.
    fineness = rng.uniform(1.0, 1.6)
    fine = (round(shape[0] * fineness), round(shape[1] * fineness))
    is_generated = rng.random() < simulation.generated_share
    tissue = generated_body(fine, rng) if is_generated else random_view(magnitude, fine, rng)
    image = vary_contrast(tissue, rng) * np.exp(0.25 * smooth_field(fine, 1.5, rng))
    image = add_inserts(image, rng)
    if rng.random() < 0.85:  # most fields of view are chosen to leave air around the body
        image = image * random_outline(fine, rng)
    return tissue, image


def random_view(magnitude: NDArray, shape: Shape, rng: Generator) -> NDArray[np.float32]:
    """A turned, mirrored and zoomed piece of an image, with its bright tissue near 1."""
    floor, peak = np.quantile(magnitude[::4, ::4], [0.15, 0.995])
    # The source's own noise floor would pass for smooth signal once it is given a phase.
    source = np.maximum(magnitude - min(floor * rng.uniform(0.8, 2), 0.1 * peak), 0) / max(peak, 1e-30)
    if rng.random() < 0.6:  # Resampling blurs, and many scans are sharper than the sources.
        detail = source - ndimage.uniform_filter(source, 3)
        source = np.maximum(source + rng.uniform(0.2, 1.5) * detail, 0)
    angle = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.2)
    step = min(max(source.shape) * rng.uniform(0.75, 1.25) / max(shape), rng.uniform(1.2, 1.7))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = turn * [step * rng.uniform(0.85, 1.15), step * rng.choice([-1, 1])]
    room = np.maximum(0.4 * min(source.shape) - step * np.array(shape) / 2, 6)
    centre = np.array(source.shape) / 2 + turn @ rng.uniform(-room, room)
    offset = centre - matrix @ shape / 2
    return ndimage.affine_transform(source, matrix, offset, shape, np.float32, order=1)


def generated_body(shape: Shape, rng: Generator) -> NDArray[np.float32]:
    """Three kinds of folded tissue inside a layered skin: sharper and more varied than any source."""
    side = max(shape)

    def layers(depth: NDArray) -> NDArray[np.float32]:
        edges = np.sort(rng.normal(0, 1, rng.integers(3, 9)))
        levels = np.repeat(rng.uniform(0, 1, len(edges) + 1) ** 1.5, 2)[1:-1]
        knots = (edges[:, None] + np.multiply([-1, 1], _log_uniform((0.01, 0.15), rng))).ravel()
        grain = rng.uniform(0, 0.2) * smooth_field(shape, side / _log_uniform((4, 16), rng), rng)
        return np.interp(depth, np.maximum.accumulate(knots), levels).astype(np.float32) * np.exp(grain)

    def tissue() -> NDArray[np.float32]:
        cycles = side / _log_uniform((14, 110), rng)
        wrinkles = rng.uniform(0, 0.4) * smooth_field(shape, 2.5 * cycles, rng)
        return layers(smooth_field(shape, cycles, rng) + wrinkles)

    body = tissue()
    for _ in range(2):
        body = np.where(smooth_field(shape, rng.uniform(1, 3), rng) > 0.5, tissue(), body)
    y, x = _coordinates(shape)
    radius = np.hypot(y + rng.uniform(-0.35, 0.35) * (1 - shape[0] / side), x / rng.uniform(0.8, 1.1))
    radius += 0.015 * smooth_field(shape, 2, rng) + 0.003 * smooth_field(shape, 12, rng)
    depth = (radius - rng.uniform(0.36, 0.46)) / rng.uniform(0.012, 0.03)
    return np.where(depth > -2, layers(depth), body) * (depth < 2)


def vary_contrast(tissue: NDArray, rng: Generator) -> NDArray[np.float32]:
    """Remap brightness by a random curve that keeps air dark, to imitate other sequences."""
    if rng.random() < 0.6:
        return tissue ** np.float32(math.exp(rng.normal(0, 0.25)))
    knots = np.array([0, 0.15, 0.35, 0.6, 1, 2])
    levels = np.append(0, rng.uniform(0.1, 1, 5))
    return np.interp(tissue, knots, levels / levels[:5].max()).astype(np.float32)


def add_inserts(image: NDArray, rng: Generator) -> NDArray[np.float32]:
    """Paint ellipses and bars into some images, so that lesions and phantoms are not a surprise."""
    y, x = (axis.astype(np.float32) for axis in np.ogrid[: image.shape[0], : image.shape[1]])
    for _ in range(rng.integers(1, 9) if rng.random() < 0.25 else 0):
        row, column, angle = (rng.uniform(0, limit) for limit in (*image.shape, math.pi))
        size = _log_uniform((1.5, 0.3 * max(image.shape)), rng)
        along = ((y - row) * math.cos(angle) + (x - column) * math.sin(angle)) / size
        across = ((x - column) * math.cos(angle) - (y - row) * math.sin(angle)) / (
            size * rng.uniform(0.15, 1)
        )
        inside = (
            np.hypot(along, across) < 1 if rng.random() < 0.7 else np.maximum(abs(along), abs(across)) < 1
        )
        image = np.where(inside, image * rng.uniform(0, 1) ** 2 + rng.uniform(0, 0.7), image)
    return image


def random_outline(shape: Shape, rng: Generator) -> NDArray[np.float32]:
    """1 inside a rounded, uneven box that nearly fills the field of view, and 0 outside."""
    y, x = _coordinates(shape)
    radius = (y**4 + x**4) ** 0.25 + 0.012 * smooth_field(shape, 3, rng)
    return np.clip((rng.uniform(0.43, 0.5) - radius) * max(shape) / rng.uniform(1, 4), 0, 1)


def random_phase(tissue: NDArray, strength: float, rng: Generator) -> NDArray[np.float32]:
    """Smooth phase, an off-centre echo, local field changes, and steps between fat and water."""
    y, x = _coordinates(tissue.shape)
    phase = rng.uniform(0, 2 * math.pi) + strength * smooth_field(tissue.shape, rng.uniform(0.7, 2), rng)
    echo_shift = rng.normal(0, 5 if rng.random() < 0.2 else 0.6, 2).tolist()  # in samples
    phase = phase + 2 * math.pi * (echo_shift[0] * y + echo_shift[1] * x)
    if rng.random() < 0.5:
        patches = np.maximum(smooth_field(tissue.shape, 3, rng), 0) + 0.2
        ripple = smooth_field(tissue.shape, _log_uniform((4, 30), rng), rng)
        phase = phase + _log_uniform((0.05, 1.2), rng) * patches * ripple
    if rng.random() < 0.4:
        fat = np.tanh((tissue - rng.uniform(0.3, 0.9)) * _log_uniform((2, 20), rng))
        step = _log_uniform((0.05, 1), rng) if rng.random() < 0.6 else rng.uniform(0.3, math.pi / 2)
        phase = phase + step * fat * (1 if rng.random() < 0.5 else -1)
    return phase


def random_coils(shape: Shape, n_coils: int, rng: Generator) -> NDArray[np.complex64]:
    """Maps `(coil, H, W)` of loops around the field of view, with a mean root-sum-of-squares of 1."""
    y, x = _coordinates(shape)
    share = shape[0] / max(shape)
    if share < 0.8:
        # A strip lies anywhere in the field of view. The FFT joins its top to its bottom, so its maps do too.
        y = np.sin(y * (2 * math.pi / share)) * (share / 6) + rng.uniform(-0.5, 0.5) * (1 - share)
    arc = 2 * math.pi if rng.random() < 0.8 else math.pi
    angles = rng.uniform(0, 2 * math.pi) + arc * (np.arange(n_coils) + rng.normal(0, 0.2, n_coils)) / n_coils
    places = (rng.uniform(0.45, 0.8, n_coils) * np.exp(1j * angles)).astype(np.complex64)[:, None, None]
    towards = (x + 1j * y) - places
    squared = towards.real**2 + towards.imag**2 + rng.uniform(0.12, 0.4) ** 2
    start, tilt_y, tilt_x, saddle = rng.normal(0, 1.5, (4, n_coils, 1, 1)).astype(np.float32)
    twist = 4 * start + tilt_y * y + tilt_x * x + 2 * saddle * x * y
    maps = (towards - 0.15 * places) * squared ** -rng.uniform(1, 2) * _unit(twist)
    total = np.sqrt((maps.real**2 + maps.imag**2).sum(0))
    maps *= total ** -rng.uniform(0.4, 1)  # the anatomy already carries its own scanner's shading
    return maps / np.sqrt((maps.real**2 + maps.imag**2).sum(0)).mean()


def add_noise(kspace: NDArray, deviation: float, rng: Generator) -> NDArray[np.complex64]:
    """Add white complex noise, with `deviation` in each of the real and imaginary parts."""
    noise = rng.standard_normal((*kspace.shape, 2), np.float32).view(np.complex64)[..., 0]
    return (kspace + deviation * noise).astype(np.complex64)


def smooth_field(shape: tuple[int, ...], cycles: float, rng: Generator) -> NDArray[np.float32]:
    """A Gaussian random field of unit variance that varies about `cycles` times across the longer side."""

    def blur(size: int) -> NDArray[np.float32]:
        position = np.arange(size) * (3 * cycles / max(shape))
        weights = np.exp(-0.5 * (position[:, None] - np.arange(-2, position[-1] + 3)) ** 2)
        weights[weights < 1e-6] = 0  # denormals would slow the products below
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)

    rows, columns = map(blur, shape)
    return rows @ rng.standard_normal((rows.shape[1], columns.shape[1]), np.float32) @ columns.T


def _coordinates(shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """Row and column positions about the centre, in units of the longer side."""
    y, x = ((np.arange(size, dtype=np.float32) - size // 2) / max(shape) for size in shape)
    return y[:, None], x


def _truncate(image: NDArray, shape: Shape) -> NDArray[np.complex64]:
    """The same image at the same brightness, from only the central `shape` of its k-space."""
    return ifftc(resize_centred(fftc(image), shape)) * math.sqrt(math.prod(shape) / image.size)


def _unit(phase: NDArray) -> NDArray[np.complex64]:
    return np.cos(phase) + 1j * np.sin(phase)  # several times faster than a complex exp


def _log_uniform(limits: tuple[float, float], rng: Generator) -> float:
    return math.exp(rng.uniform(math.log(limits[0]), math.log(limits[1])))
