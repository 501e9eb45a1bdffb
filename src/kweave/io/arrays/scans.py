"""A bare array, in memory or in any container, as a `Scan`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.arrays import evidence
from kweave.io.arrays.layout import Labelled, label
from kweave.io.arrays.measured import measured_mask
from kweave.io.arrays.volumes import BLOCK_SAMPLES, Planes
from kweave.io.cartesian import checked
from kweave.io.pooling import with_pooled_calibration
from kweave.physics.fft import fftc


@dataclass(frozen=True)
class Options:
    """What the user says about a file. See `kweave.read`."""

    axes: str | Sequence[str] | None = None
    key: str | None = None
    domain: str | None = None
    keep_identity: bool = False

    def __post_init__(self) -> None:
        if self.domain not in (None, "image", "kspace"):
            raise KweaveError(f"there is no domain {self.domain!r}; choose image or kspace")


@dataclass(frozen=True)
class Centring:
    """How to bring stored k-space to the centred convention."""

    corner: evidence.Pair = (False, False)
    """Axes whose DC is stored first."""
    roll: tuple[int, int] = (0, 0)
    """Pixels by which the image is then moved along each axis."""

    def shifted(self, array: NDArray[Any]) -> NDArray[Any]:
        axes = [axis for axis, corner in zip((-2, -1), self.corner, strict=True) if corner]
        return np.fft.fftshift(array, axes) if axes else array

    def __call__(self, kspace: NDArray[np.complex64]) -> NDArray[np.complex64]:
        kspace = self.shifted(kspace)
        if any(self.roll):  # A phase ramp, unlike a pair of FFTs, keeps unmeasured samples exactly zero.
            rows, columns = (
                np.exp(-2j * np.pi * pixels * (np.arange(size) - size // 2) / size)
                for size, pixels in zip(kspace.shape[-2:], self.roll, strict=True)
            )
            kspace = kspace * np.outer(rows, columns).astype(np.complex64)
        return kspace


def from_array(array: ArrayLike, axes: str | Sequence[str] | None = None, domain: str | None = None) -> Scan:
    """Wrap k-space or images that are already in memory.

    Complex arrays are `(H, W)`, `(coil, H, W)` or `(slice, coil, H, W)`, and real ones are images
    `(..., H, W)`, unless `axes` and `domain` say otherwise.
    """
    options = Options(axes=axes, domain=domain)
    with np.errstate(all="ignore"):
        scan = array_scan(label(np.asarray(array), axes, "python"), options.domain, "array")
    return with_pooled_calibration(checked(scan))


def array_scan(labelled: Labelled, domain: str | None, format: str, plain_fft: bool = False) -> Scan:
    """The scan in `labelled`. `plain_fft` says that its source is known to apply no shift to the image."""
    plane = labelled.probe()
    seen = evidence.domain_of(plane)
    is_real = labelled.array.dtype.kind != "c"
    if domain is None and is_real and seen == "kspace" and _peaks_at_dc(plane):
        raise KweaveError(
            "it looks like k-space but is real-valued, so its phase is lost; "
            "save the complex samples, or pass --domain image or --domain kspace"
        )
    if domain == "image" or (domain is None and (is_real or seen == "image")):
        note = "the array holds complex images, not k-space"
        return image_scan(labelled, format, notes=() if domain or is_real else (note,))
    if seen == "image":
        note = "read as k-space, as asked, but it looks like an image; if it is one, pass --domain image"
        return kspace_scan(labelled, Centring(), format, notes=(note,))
    if seen is None:
        return kspace_scan(labelled, Centring(), format)
    corner = evidence.in_corner(plane)
    if plain_fft:
        split = (True, True)
    elif domain is None or any(corner):
        split = evidence.is_split(Centring(corner).shifted(plane), presumed=any(corner))
    else:
        split = (False, False)
    rows, columns = (-(size // 2) * cut for size, cut in zip(plane.shape[1:], split, strict=True))
    notes: tuple[str, ...] = ()
    if any(corner):
        notes = ("k-space had its centre in the corner; if the image looks cut up, save k-space centred",)
    elif any(split) and not plain_fft:
        notes = ("the image was split across its edges, and was centred; --domain kspace leaves it",)
    return kspace_scan(labelled, Centring(corner, (rows, columns)), format, notes=notes)


def _peaks_at_dc(plane: NDArray[Any]) -> bool:
    power = np.abs(plane).sum(0)
    peak = np.unravel_index(power.argmax(), power.shape)
    return all(
        min(at, abs(at - size // 2), size - at) <= 2 for at, size in zip(peak, power.shape, strict=True)
    )


def image_scan(labelled: Labelled, format: str, **facts: Any) -> Scan:
    """A scan whose k-space is the FFT of the images in `labelled`. `facts` are further fields of `Scan`."""
    labelled = Labelled(labelled.array, tuple("slice" if name == "z" else name for name in labelled.names))
    return _scan(_ImageSlices(labelled), labelled, format=format, simulated=True, **facts)


def kspace_scan(labelled: Labelled, centring: Centring, format: str, **facts: Any) -> Scan:
    """A scan of the k-space in `labelled`, whose zeros say what was measured."""
    return _scan(_KspaceSlices(labelled, centring), labelled, format=format, **facts)


def _scan(load: Any, labelled: Labelled, **facts: Any) -> Scan:
    labelled.check_size()
    return Scan(
        load, labelled.leading, labelled.size("coil"), (labelled.size("y"), labelled.size("x")), **facts
    )


def _plane(labelled: Labelled, index: int) -> NDArray[np.complex64]:
    return np.ascontiguousarray(labelled.take(("coil", "y", "x"), labelled.position(index)), np.complex64)


@dataclass(frozen=True, eq=False)
class _ImageSlices:
    labelled: Labelled

    def __call__(self, index: int) -> Slice:
        images = _plane(self.labelled, index)
        target = np.hypot.reduce(np.abs(images), axis=0)
        return Slice(fftc(images), np.ones(target.shape, bool), target=target)


@dataclass(frozen=True, eq=False)
class _KspaceSlices:
    labelled: Labelled
    centring: Centring

    def __call__(self, index: int) -> Slice:
        depth = self.labelled.size("z")
        if depth == 1:
            kspace = _plane(self.labelled, index)
        else:
            volume = index // depth
            # A volume saved with no shifts has none along its third axis either.
            position = (index + depth // 2 * all(self.centring.roll)) % depth
            rows = _planes(self, volume)[position]
            kspace = rows.reshape(-1, self.labelled.size("x"), self.labelled.size("y")).transpose(0, 2, 1)
        kspace = np.ascontiguousarray(self.centring(kspace))
        return Slice(kspace, measured_mask(kspace))

    def readouts(self, volume: int) -> Iterator[NDArray[np.complex64]]:
        """Blocks of `(row, z)`, whose rows run through coil, x and y in C order."""
        size = self.labelled.size
        at: dict[str, int | slice] = {**self.labelled.position(volume * size("z")), "slice": 0}
        step = max(BLOCK_SAMPLES // (size("z") * size("y")), 1)
        has_signal = np.zeros(size("z"), bool)
        for coil in range(size("coil")):
            for x in range(0, size("x"), step):
                spans = {"coil": slice(coil, coil + 1), "x": slice(x, x + step)}
                block = self.labelled.take(("coil", "x", "y", "z"), at | spans).reshape(-1, size("z"))
                block = np.fft.fftshift(block, 1) if all(self.centring.corner) else block
                has_signal |= block.any(0)
                yield block.astype(np.complex64, copy=False)
        if (np.diff(np.flatnonzero(has_signal)) > 1).any():
            raise KweaveError("the z axis is undersampled; with --axes, give the name z to the readout axis")


@lru_cache(maxsize=1)
def _planes(slices: _KspaceSlices, volume: int) -> Planes:
    size = slices.labelled.size
    return Planes(slices.readouts(volume), size("coil") * size("y") * size("x"), size("z"))
