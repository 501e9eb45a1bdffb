"""A bare array, in memory or in any container, as a `Scan`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.arrays import evidence
from kweave.io.arrays.centring import Centring, judged
from kweave.io.arrays.layout import Labelled, label
from kweave.io.arrays.measured import measured_mask
from kweave.io.arrays.variables import Variables
from kweave.io.arrays.volumes import BLOCK_SAMPLES, Planes
from kweave.io.cartesian import checked, off_grid, refusal, suspected
from kweave.io.options import Options
from kweave.io.pooling import with_pooled_calibration
from kweave.io.trajectories.arrays import samples_scan
from kweave.physics.fft import fftc


def from_array(
    array: ArrayLike,
    axes: str | Sequence[str] | None = None,
    domain: str | None = None,
    *,
    centring: str | None = None,
    cartesian: bool = False,
    trajectory: str | os.PathLike[str] | ArrayLike | None = None,
    matrix: tuple[int, int] | None = None,
    trajectory_units: str | None = None,
    correct_delays: bool = True,
) -> Scan:
    """Wrap k-space or images that are already in memory, by the rules that hold for files.

    Args:
        array: complex `(H, W)`, `(coil, H, W)` or `(slice, coil, H, W)`, or real images `(..., H, W)`.
        axes: the names of its axes, such as `"y,x,coil"`, if they are others.
        domain: `"kspace"` or `"image"`.
        centring: the FFT convention of k-space, as in `kweave.read`.
        cartesian: skip the test that the samples are one Cartesian image.
        trajectory: where non-Cartesian samples such as `(coil, readout, sample)` lie: an array such as
            `(readout, sample, 2)`, a spec or a file. It and the rest are as in `kweave.read`.
    """
    placing = (trajectory, matrix, trajectory_units, correct_delays)
    options = Options(axes, None, domain, False, centring, cartesian, *placing)
    with np.errstate(all="ignore"):
        if trajectory is None:
            scan = array_scan(label(np.asarray(array), axes, "python"), options, "array")
        else:
            scan = samples_scan(np.asarray(array), options, "python", "array")
    return with_pooled_calibration(scan if cartesian else checked(scan))


def array_scan(labelled: Labelled, options: Options, format: str, offset: tuple[int, int] = (0, 0)) -> Scan:
    """The scan in `labelled`. Under a stated centring, its image is moved by `offset` pixels."""
    if options.domain == "image":
        return image_scan(labelled, format)
    if options.centring is not None:
        return _kspace_scan(labelled, Centring(Centring.parse(options.centring).names, offset), format)
    plane = labelled.probe()
    seen = evidence.domain_of(plane)
    if options.domain is None and _holds_images(labelled, plane, seen, options):
        note = "the array holds complex images, not k-space"
        return image_scan(labelled, format, notes=(note,) * (labelled.array.dtype.kind == "c"))
    if seen == "image":
        note = "read as k-space, as asked, but it looks like an image; if it is one, pass --domain image"
        return _kspace_scan(labelled, Centring(), format, note)
    centring, doubt, must_ask = judged(plane)
    is_shifted = any(centring.corner)
    must_ask &= options.domain is None or is_shifted
    # Neither shift nor ask about what is no image. A trajectory is largest at its ends too.
    if (must_ask or is_shifted) and not options.cartesian and (found := suspected(plane)):
        raise refusal(found)
    if doubt and must_ask:
        raise KweaveError(doubt)
    shift = f"DC is stored first, so it was read with --centring {centring}"
    return _kspace_scan(labelled, centring, format, shift if is_shifted else doubt)


def _kspace_scan(labelled: Labelled, centring: Centring, format: str, note: str | None = None) -> Scan:
    reading = {"axes": labelled.axes, "domain": "kspace", "centring": str(centring), "mask": "zeros"}
    notes = (note,) if note else ()
    return _scan(_KspaceSlices(labelled, centring), labelled, format=format, notes=notes, reading=reading)


def with_key(scan: Scan, name: str, variables: Variables, options: Options) -> Scan:
    """Record that `scan` is the array `name`, with a note if it was chosen from several."""
    n_planes = sum(sum(size > 1 for size in array.shape) > 1 for array in variables.values())
    notes = (f"read the variable {name}; --key picks another",) * (options.key is None and n_planes > 1)
    return replace(scan, reading={"key": name, **scan.reading}, notes=(*notes, *scan.notes))


def _holds_images(labelled: Labelled, plane: NDArray[Any], seen: str | None, options: Options) -> bool:
    """Real arrays are images and complex ones are k-space, unless the samples rule that out."""
    if labelled.array.dtype.kind != "c":
        if seen == "kspace" and _peaks_at_dc(plane):
            raise KweaveError(
                "it looks like k-space but is real-valued, so its phase is lost; "
                "save the complex samples, or pass --domain image or --domain kspace"
            )
        return True
    if seen not in ("image", "either"):
        return False
    if not options.cartesian and (found := off_grid(plane)):  # The transform of spokes is peaked too.
        raise refusal(found, "--domain image or --cartesian")
    if seen == "either":
        raise KweaveError(
            "it could be an image or the k-space of a tiny object; pass --domain image or --domain kspace"
        )
    return True


def _peaks_at_dc(plane: NDArray[Any]) -> bool:
    power = np.abs(plane).sum(0)
    peak = np.unravel_index(power.argmax(), power.shape)
    return all(
        min(at, abs(at - size // 2), size - at) <= 2 for at, size in zip(peak, power.shape, strict=True)
    )


def image_scan(labelled: Labelled, format: str, **facts: Any) -> Scan:
    """A scan whose k-space is the FFT of the images in `labelled`. `facts` are further fields of `Scan`."""
    labelled = Labelled(labelled.array, tuple("slice" if name == "z" else name for name in labelled.names))
    reading = {"axes": labelled.axes, "domain": "image"}
    return _scan(_ImageSlices(labelled), labelled, format=format, simulated=True, reading=reading, **facts)


def _scan(load: Any, labelled: Labelled, **facts: Any) -> Scan:
    labelled.check_size()
    return Scan(
        load, labelled.leading, labelled.size("coil"), (labelled.size("y"), labelled.size("x")), **facts
    )


def _plane(labelled: Labelled, index: int) -> NDArray[np.complex64]:
    return np.ascontiguousarray(labelled.take(("coil", "y", "x"), labelled.position(index)), np.complex64)


def _transformed(images: NDArray[np.complex64], peak: float) -> NDArray[np.complex64]:
    if not 1e30 < peak < np.inf:
        return fftc(images)
    kspace = fftc(images.astype(np.complex128))  # The FFT's sums overflow long before its result does.
    if np.abs(kspace).max() > np.finfo(np.float32).max:
        raise KweaveError(f"the k-space of images that reach {peak:.0e} overflows float32; scale them down")
    return kspace.astype(np.complex64)


@dataclass(frozen=True, eq=False)
class _ImageSlices:
    labelled: Labelled

    def __call__(self, index: int) -> Slice:
        images = _plane(self.labelled, index)
        target = np.hypot.reduce(np.abs(images), axis=0)
        return Slice(_transformed(images, float(target.max())), np.ones(target.shape, bool), target=target)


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
            position = (index + depth // 2 * all(self.centring.split)) % depth
            rows = _planes(self, volume)[position]
            kspace = rows.reshape(-1, self.labelled.size("x"), self.labelled.size("y")).transpose(0, 2, 1)
        kspace = np.ascontiguousarray(self.centring.shifted(kspace))
        mask = measured_mask(kspace) if np.isfinite(kspace).all() else np.ones(kspace.shape[1:], bool)
        return Slice(self.centring.rolled(kspace if mask.all() else kspace * mask), mask)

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
