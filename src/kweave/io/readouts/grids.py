"""Where encode counters fall in k-space, and what the finished image keeps of each axis."""

from dataclasses import dataclass, replace

from kweave.io.guards import check_size, damaged


@dataclass(frozen=True)
class Extent:
    """One axis as a header declares it, with 0 for what it leaves out."""

    encoded: int = 0
    encoded_mm: float = 0
    recon: int = 0
    recon_mm: float = 0


@dataclass(frozen=True)
class Axis:
    """One axis from samples to image: `size` samples, zero-padded to `grid`, cropped to `crop` pixels."""

    size: int
    grid: int
    crop: int
    pixel_mm: float
    """0 if unknown."""
    shift: int
    """Add it to a counter to get an index of k-space."""

    @property
    def centre(self) -> int:
        """The counter that lies at DC."""
        return self.size // 2 - self.shift

    def without_oversampling(self) -> "Axis":
        """This axis with the crop done first, if that gives the same image."""
        return replace(self, size=self.crop, grid=self.crop) if self.grid == self.size else self


Axes = tuple[Axis, Axis, Axis]
"""Readout, lines and partitions."""


def fit_axis(first: int, last: int, centre: int | None, extent: Extent) -> Axis:
    """The axis for counters from `first` to `last`, of which `centre` holds DC."""
    check_size({}, 1, (extent.encoded or 1, extent.recon or 1))
    span = last - first + 1
    declared = extent.encoded if extent.encoded > 1 or span == 1 else 0
    if centre is None:
        centre = declared // 2 if first <= declared // 2 <= last < declared else (first + last + 1) // 2
    if not first - 4 <= centre <= last + 4:
        raise damaged("its readouts do not reach the centre of k-space, as when a scan is stopped early")
    # Some converters declare only the measured part of a partial Fourier axis; a slip of one is common too.
    needed = max(2 * (centre - first), 2 * (last - centre + 1), span)
    size = max(declared, span) if needed <= max(declared, span) + 2 else needed
    if declared and (span > 1.25 * declared + 2 or size > 2 * declared + 2):
        raise damaged(f"its readouts span {span:,} samples of an axis that has {declared:,}")
    shift = min(max(size // 2 - centre, -first), size - 1 - last)

    recon, recon_mm, encoded_mm = extent.recon, extent.recon_mm, extent.encoded_mm
    if recon_mm and encoded_mm:
        grid = max(round(recon * encoded_mm / recon_mm), size)
        crop = min(max(round(grid * recon_mm / encoded_mm), 1), grid)
    else:  # With no field of view, a smaller recon matrix means oversampling and a larger one interpolation.
        grid, crop = max(recon, size), recon if recon > 1 else size
    check_size({}, 1, (grid,))
    return Axis(size, grid, crop, encoded_mm / grid or recon_mm / crop, shift)
