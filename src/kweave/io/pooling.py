"""ACS for time-interleaved scans: images with no full centre share one, averaged over the series.

References:
    Kellman et al., TSENSE, Magn Reson Med 2001. Breuer et al., TGRAPPA, Magn Reson Med 2005.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.physics.fft import centre_window, resize_centred

_SERIES = ("repetition", "frame")
_ENOUGH_LINES = 8
_POOLED_LINES = 32
_MOST_IMAGES = 32
_CACHED_SAMPLES = 2**24

_Centres = list[NDArray[np.complex64] | None]


def with_pooled_calibration(scan: Scan) -> Scan:
    """`scan`, whose slices with no ACS take `Slice.calibration` from its frames and repetitions."""
    series = [name for name in _SERIES if scan.axes.get(name, 1) > 1]
    if scan.simulated or scan.readouts or not series:
        return scan
    return replace(scan, load=_Pooled(scan), reading={**scan.reading, "missing_acs_pooled_over": series})


def _has_centre(mask: NDArray[np.bool_]) -> bool:
    return bool(mask[*(centre_window(size, min(size, _ENOUGH_LINES)) for size in mask.shape)].all())


@dataclass(frozen=True, eq=False)
class _Pooled:
    scan: Scan
    cache: dict[int, _Centres] = field(default_factory=dict)
    """By the first volume of each series. A volume is pooled whole, since 3D k-space is read whole."""

    def __reduce__(self) -> tuple[type, tuple[Scan]]:
        return type(self), (self.scan,)

    def __call__(self, index: int) -> Slice:
        plane = self.scan.load(index)
        if plane.calibration is not None or _has_centre(plane.mask) or not plane.mask.any():
            return plane
        volume, position = divmod(index, self.scan.axes["slice"])
        members = self._series(volume)
        if members[0] not in self.cache:
            window = self._window(plane.mask)
            held = (len(self.cache) + 1) * self.scan.axes["slice"] * self.scan.n_coils * math.prod(window)
            if held > _CACHED_SAMPLES:
                self.cache.clear()
            self.cache[members[0]] = self._centres(members, window)
        centre = self.cache[members[0]][position]
        if centre is None:
            return plane
        return replace(plane, calibration=resize_centred(centre.copy(), self.scan.matrix))

    def _series(self, volume: int) -> list[int]:
        """The first volumes that differ from `volume` only in frame and repetition."""
        names, sizes = list(self.scan.axes)[:-1], list(self.scan.axes.values())[:-1]
        place = zip(names, np.unravel_index(volume, sizes), strict=True)
        index = tuple(slice(None) if name in _SERIES else int(at) for name, at in place)
        return np.arange(math.prod(sizes)).reshape(sizes)[index].ravel()[:_MOST_IMAGES].tolist()

    def _window(self, mask: NDArray[np.bool_]) -> tuple[int, int]:
        """The central lines, and as much of the readout as the cache has room for."""
        n_images = math.prod(size for name, size in self.scan.axes.items() if name not in _SERIES)
        length = max(_CACHED_SAMPLES // (n_images * self.scan.n_coils * _POOLED_LINES), _POOLED_LINES)
        height, width = (
            min(size, _POOLED_LINES if (np.diff(np.flatnonzero(mask.any(1 - axis))) > 1).any() else length)
            for axis, size in enumerate(mask.shape)
        )
        return (height, width) if min(height, width) <= _POOLED_LINES else (_POOLED_LINES, _POOLED_LINES)

    def _centres(self, members: list[int], window: tuple[int, int]) -> _Centres:
        """For each slice the mean `(coil, *window)` of what was measured, or None if that has no centre."""
        depth = self.scan.axes["slice"]
        means = np.zeros((depth, self.scan.n_coils, *window), np.complex64)
        counts = np.zeros((depth, *window), np.float32)
        for volume in members:
            for position in range(depth):
                plane = self.scan.load(volume * depth + position)
                # Dividing first keeps the sum within float32's range.
                means[position] += resize_centred(plane.kspace, window) / len(members)
                counts[position] += resize_centred(plane.mask, window)
        means *= len(members) / np.maximum(counts, 1)[:, None]
        return [mean if _has_centre(count > 0) else None for mean, count in zip(means, counts, strict=True)]
