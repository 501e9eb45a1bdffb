"""fastMRI prostate: undersampled averages `(repetition, slice, coil, readout, line)` and a separate ACS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kweave.acquisition import Scan, Slice
from kweave.errors import KweaveError
from kweave.io.arrays.layout import label
from kweave.io.arrays.scans import Options, array_scan
from kweave.io.arrays.stored import Stored
from kweave.io.arrays.variables import Variables
from kweave.io.formats.ismrmrd_header import Header
from kweave.io.guards import check_size
from kweave.physics.fft import resize_centred

_SIDE = 320


def read(arrays: Variables, header: Header | None, options: Options) -> Scan:
    """Each average as its own image, padded, flipped and cropped like the stored `reconstruction_rss`."""
    if "coil_sens_maps" in arrays or "phase_correction" in arrays:
        raise KweaveError(
            "this is a diffusion scan of fastMRI prostate, which is ramp-sampled EPI; "
            "use the dataset's own code, or pass --key to read its stored images"
        )
    kspace, calibration = arrays["kspace"], arrays["calibration_data"]
    if len(calibration.shape) != 4 or calibration.shape[:2] != kspace.shape[1:3]:
        raise KweaveError(
            f"its calibration_data {calibration.shape} does not fit its k-space {kspace.shape}; "
            "pass --axes to read the k-space alone"
        )
    check_size({}, calibration.shape[1], calibration.shape[2:])
    labelled = label(kspace, "repetition,slice,coil,y,x", "numpy")
    scan = array_scan(labelled, options.with_defaults("kspace", "centred"), "fastMRI prostate")
    height, width = scan.matrix
    if header and (last := header.number("encoding/encodingLimits/kspace_encoding_step_1/maximum")):
        width += max(int(header.triple("encoding/encodedSpace/matrixSize")[0] - last - 1), 0)
    check_size(scan.axes, scan.n_coils, (height, width))
    rows, columns = arrays["reconstruction_rss"].shape[-2:] if "reconstruction_rss" in arrays else [_SIDE] * 2
    return replace(
        scan,
        load=_Slices(scan.load, calibration),
        grid=(height, width),
        crop=(min(rows, height), min(columns, width)),
        phase_axis="x",
        reading={**scan.reading, "calibration": "calibration_data", "flipped": "y"},
        notes=(*scan.notes, "each average is a repetition; the dataset's own image is their mean"),
    )


@dataclass(frozen=True, eq=False)
class _Slices:
    load: Callable[[int], Slice]
    calibration: Stored

    def __call__(self, index: int) -> Slice:
        plane = self.load(index)
        lines = self.calibration[index % self.calibration.shape[0], :, :, :].astype(np.complex64)
        calibration = resize_centred(lines, plane.mask.shape)
        return Slice(_upside_down(plane.kspace), _negated_rows(plane.mask), _upside_down(calibration))


def _negated_rows(array: NDArray[Any]) -> NDArray[Any]:
    return np.roll(array[..., ::-1, :], 1 - array.shape[-2] % 2, -2)


def _upside_down(kspace: NDArray[np.complex64]) -> NDArray[np.complex64]:
    """The k-space of the flipped image. An even side flips about a point half a pixel from its centre."""
    height = kspace.shape[-2]
    ramp = np.exp(2j * np.pi * (1 - height % 2) * (np.arange(height) - height // 2) / height)
    return _negated_rows(kspace) * ramp[:, None].astype(np.complex64)
