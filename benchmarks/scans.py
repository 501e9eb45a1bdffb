"""Eleven fully sampled real scans, for reporting only: nothing is trained, tuned or chosen on them."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import SHARED_DATA
from kweave import read


@dataclass(frozen=True)
class RealScan:
    """One slice of a file in `raw/`."""

    file: str
    key: str | None = None
    index: int = 0
    transposed: bool = False
    """Swap the reader's rows and columns, so that masks run along the other axis."""

    def kspace(self) -> NDArray[np.complex64]:
        """Centred k-space `(coil, H, W)`, to be undersampled along W."""
        kspace = read(SHARED_DATA / "raw" / self.file, key=self.key)[self.index].kspace
        return np.ascontiguousarray(kspace.mT if self.transposed else kspace)


SCANS = {
    PurePath(scan.file).stem: scan
    for scan in (
        RealScan("brain_t1_8coil.cfl"),
        RealScan("brain_16coil.mat", transposed=True),  # h5py's axis order, not MATLAB's
        RealScan("brain_t1_sag_1coil.mat"),
        RealScan("knee_sag_1coil.mat"),
        RealScan("brain_t2_1coil.mat", key="kfull"),
        RealScan("siat_t2/val/siat05.h5", index=8),
        RealScan("more/flash_16coil.h5"),
        RealScan("more/gre_32coil.h5"),
        RealScan("more/mprage_4coil.h5"),
        RealScan("more/pd_8coil.h5"),
        RealScan("more/t2_4coil.h5"),
    )
}
RATES = (4, 8)
"""Of the `equispaced` masks."""
