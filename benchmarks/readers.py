"""Read every slice of a file, beside each format's usual reader; and the memory of `kweave recon` on it.

`python -m benchmarks.readers 4` makes the files 4 GB large and prints only the memory figures.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

import kweave
from benchmarks.harness import SHARED_DATA, Row, measure, measure_command
from kweave.physics.fft import centre_window, fftc, ifftc
from tests import layouts
from tests.io import raw_files

COILS, LINES, SAMPLES = 32, 256, 512
SLICE_GB = 8 * COILS * LINES * SAMPLES / 1e9


def _readouts() -> list[dict]:
    return raw_files.lines(raw_files.oversampled(layouts.phantom(1, (LINES, SAMPLES // 2)), COILS)[0])


def write_fastmri(path: Path, count: int) -> None:
    plane = np.stack([readout["data"] for readout in _readouts()], 2)
    with h5py.File(path, "w") as file:
        file["ismrmrd_header"] = raw_files.header((SAMPLES, LINES, 1), (LINES, LINES, 1))
        kspace = file.create_dataset("kspace", (count, *plane.shape), plane.dtype)
        for index in range(count):
            kspace[index] = plane


def write_ismrmrd(path: Path, count: int, counter: str = "slice") -> None:
    depth = 1 if counter == "slice" else count
    raw_files.write_ismrmrd(
        path, _readouts(), raw_files.header((SAMPLES, LINES, depth), (LINES, LINES, depth))
    )
    with h5py.File(path, "a") as file:
        dataset = file["dataset/data"]
        records = dataset[:]
        dataset.resize((count * LINES,))
        for index in range(1, count):
            records["head"]["idx"][counter] = index
            dataset[index * LINES : (index + 1) * LINES] = records


def write_ismrmrd_3d(path: Path, count: int) -> None:
    write_ismrmrd(path, count, "kspace_encode_step_2")


def write_twix(path: Path, count: int) -> None:
    one = [readout | {"CenterLin": LINES // 2} for readout in _readouts()]
    readouts = [readout | {"Sli": index} for index in range(count) for readout in one]
    protocol = raw_files.twix_protocol(shape=(LINES, SAMPLES // 2))
    raw_files.write_twix(path, raw_files.twix_measurement(readouts, protocol))


def _without_oversampling(kspace: np.ndarray) -> np.ndarray:
    return fftc(ifftc(kspace, (-1,))[..., centre_window(SAMPLES, SAMPLES // 2)], (-1,))


def ours(path: Path) -> Callable[[], object]:
    return lambda: [plane.mask.any() for plane in kweave.read(path)]


def h5py_slices(path: Path) -> Callable[[], object]:
    def work() -> None:
        with h5py.File(path) as file:
            for plane in file["kspace"]:
                plane.any(0)

    return work


def h5py_readouts(path: Path) -> Callable[[], object]:
    def work() -> None:
        kspace = np.zeros((COILS, LINES, SAMPLES), np.complex64)
        with h5py.File(path) as file:
            for record in file["dataset/data"]:
                line = record["head"]["idx"]["kspace_encode_step_1"]
                kspace[:, line] = record["data"].view(np.complex64).reshape(COILS, -1)
                if line == LINES - 1:
                    _without_oversampling(kspace)

    return work


def twixtools_slices(path: Path) -> Callable[[], object]:
    import twixtools

    def work() -> None:
        options = {"verbose": False, "parse_pmu": False, "parse_geometry": False}
        image = twixtools.twix_array(twixtools.read_twix(str(path), **options)[-1]["mdb"], {"Meas": {}})
        image.flags["remove_os"] = True
        for index in range(image.size["Sli"]):
            image[..., index, :, :, :, :]

    return work


def recon_memory(gigabytes: float) -> Iterator[Row]:
    count = int(np.ceil(gigabytes / SLICE_GB))
    for name, write in (
        ("fastMRI", write_fastmri),
        ("ISMRMRD", write_ismrmrd),
        ("3D ISMRMRD", write_ismrmrd_3d),
    ):
        with TemporaryDirectory() as folder:
            write(path := Path(folder, "scan.h5"), count)
            command = [sys.executable, "-m", "kweave", "recon", path, "-o", Path(folder, "image.nii")]
            yield Row(
                f"recon, {name}, {count * SLICE_GB:.1f} GB", measure_command(command), target="under 2 GB"
            )


def run() -> Iterator[Row]:
    count = 8
    for name, suffix, write, peer, peer_name in (
        ("fastMRI", ".h5", write_fastmri, h5py_slices, "h5py, slice by slice"),
        ("ISMRMRD", ".h5", write_ismrmrd, h5py_readouts, "h5py, readout by readout"),
        ("twix", ".dat", write_twix, twixtools_slices, "twixtools"),
    ):
        with TemporaryDirectory() as folder:
            write(path := Path(folder, f"scan{suffix}"), count)
            results = [measure(case, path, repeats=1) for case in (ours, peer)]
            yield Row(f"read {name}, {count * SLICE_GB:.2f} GB", results[0], peer_name, results[1])
    for name in ("ismrmrd/skyra_phantom_grappa3.h5", "twix/ve_gre_2coil.dat", "dicom/prostate_t2_cor"):
        if (path := SHARED_DATA / "formats" / name).exists():
            yield Row(
                f"kweave info {path.name}", measure_command([sys.executable, "-m", "kweave", "info", path], 2)
            )


if __name__ == "__main__":
    for row in recon_memory(float(sys.argv[1])):
        print(f"{row.what}: {row.result.peak_mb:.0f} MB at most, {row.result.seconds:.0f} s", flush=True)
