"""What holds for every format: one line for any damage, laziness, limits, and use from worker processes."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from kweave import io
from kweave.acquisition import Image
from kweave.errors import KweaveError
from kweave.physics.fft import fftc
from tests import layouts
from tests.io import raw_files as raw
from tests.io.support import assert_refused, plain

IMAGES = layouts.phantom(2, raw.SHAPE)
KSPACE = fftc(layouts.coil_images(IMAGES, 3))
READOUTS = raw.lines(raw.one_slice()[1])


def write_dicom(path):
    io.write(IMAGES[:1], path.parent / "series", "dicom")
    (path.parent / "series/kweave-000001.dcm").rename(path)


WRITERS = {
    "k.npy": lambda path: np.save(path, KSPACE),
    "k.npz": lambda path: np.savez_compressed(path, kspace=KSPACE),
    "k.mat": lambda path: savemat(path, {"k": KSPACE.T}),
    "packed.mat": lambda path: savemat(path, {"k": KSPACE.T}, do_compression=True),
    "k.cfl": lambda path: io.write(Image(KSPACE, ("slice", "coil")), path),
    "fastmri.h5": lambda path: layouts.write_fastmri(path, 2, 2, (24, 16), (12, 12)),
    "ismrmrd.h5": lambda path: raw.write_ismrmrd(path, READOUTS),
    "ve.dat": lambda path: raw.write_twix(path, raw.twix_measurement(READOUTS)),
    "vb.dat": lambda path: path.write_bytes(raw.twix_measurement(READOUTS, is_ve=False)),
    "a.nii": lambda path: layouts.write_nifti(path, IMAGES),
    "a.nii.gz": lambda path: layouts.write_nifti(path, IMAGES),
    "a.dcm": write_dicom,
}
CHECKSUMMED = ("k.npz", "packed.mat", "a.nii.gz")


@pytest.fixture(params=WRITERS)
def sound(request, tmp_path):
    """A small file, its bytes and its image."""
    path = tmp_path / request.param
    WRITERS[request.param](path)
    return path, path.read_bytes(), plain(path).data


def image_or_one_line(path):
    try:
        return np.array([plane.kspace for plane in io.read(path)])
    except KweaveError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
        return None


@given(st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_never_gives_another_image(sound, share):
    path, content, image = sound
    path.write_bytes(content[: int(share * len(content))])
    if image_or_one_line(path) is not None:  # Only what follows the samples was lost.
        assert np.array_equal(plain(path).data, image)


@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=8))
def test_a_corrupted_file_never_gives_a_traceback(sound, share, garbage):
    path, content, image = sound
    at = min(int(share**3 * len(content)), len(content) - len(garbage))  # Mostly in the headers.
    path.write_bytes(content[:at] + garbage + content[at + len(garbage) :])
    if image_or_one_line(path) is not None and path.name in CHECKSUMMED:
        assert np.array_equal(plain(path).data, image)


def test_text_under_any_suffix_is_refused(sound):
    sound[0].write_text("<html>404: not found</html>\n" * 30)
    assert image_or_one_line(sound[0]) is None


def test_missing_empty_and_foreign_files(tmp_path):
    assert_refused(tmp_path / "absent.h5", "no such file")
    assert_refused(tmp_path, "no DICOM images")
    (tmp_path / "empty.npy").touch()
    assert_refused(tmp_path / "empty.npy", "empty")
    (tmp_path / "notes.txt").write_text("hello")
    assert_refused(tmp_path / "notes.txt", "not a scan format")


def test_contents_outrank_the_suffix(tmp_path):
    layouts.write_fastmri(tmp_path / "scan.dat")
    assert io.read(tmp_path / "scan.dat").format == "fastMRI"


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 10**6, 10**6),
        (1, 10**5, 64, 64),
        (10**8, 4, 64, 64),
        (2, 500, 8000, 8000),
        (10**6, 10**6, 10**6),
    ],
)
def test_an_absurd_header_is_refused_before_allocating(tmp_path, shape):
    with h5py.File(tmp_path / "k.h5", "w") as file:
        file.create_dataset("kspace", shape, np.complex64, chunks=(1,) * len(shape))
    assert peak_bytes(lambda: assert_refused(tmp_path / "k.h5", "above the limit")) < 2**24


def test_a_header_that_promises_more_than_the_file_holds(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 500))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    assert_refused(tmp_path / "a.nii", "truncated")


def test_chunks_that_were_never_written_are_not_read_as_zeros(tmp_path):
    with h5py.File(tmp_path / "k.h5", "w") as file:
        file.create_dataset("kspace", KSPACE.shape, np.complex64, chunks=True)
    assert_refused(tmp_path / "k.h5", "never written")


@pytest.mark.parametrize("format", ["fastMRI", "ISMRMRD"])
def test_one_slice_costs_the_memory_of_one_slice(tmp_path, format):
    kspace = raw.oversampled(layouts.phantom(1, (32, 128)), 8)
    if format == "fastMRI":
        with h5py.File(tmp_path / "k.h5", "w") as file:
            file["kspace"] = np.tile(kspace, (40, 1, 1, 1))
    else:
        readouts = [row for number in range(40) for row in raw.lines(kspace[0], slice=number)]
        raw.write_ismrmrd(tmp_path / "k.h5", readouts, raw.header((256, 32, 1), (128, 32, 1)))
    assert peak_bytes(lambda: [plane.mask.sum() for plane in io.read(tmp_path / "k.h5")]) < 10 * kspace.nbytes


def open_files():
    names = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            names.append(str(descriptor.readlink()))
    return names


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_a_scan_holds_no_file_open_and_can_be_pickled(sound):
    scan = io.read(sound[0])
    copy = pickle.loads(pickle.dumps(scan))
    assert np.array_equal(copy[0].kspace, scan[0].kspace)
    assert str(sound[0]) not in open_files()


@pytest.mark.filterwarnings("ignore:.*fork.*", "ignore:This DataLoader will create")
def test_forked_workers_read_the_same_slices(tmp_path):
    from torch.utils.data import DataLoader

    with h5py.File(tmp_path / "k.h5", "w") as file:
        file.create_dataset("kspace", data=np.concatenate([KSPACE, 2 * KSPACE]), compression="gzip")
    scan = io.read(tmp_path / "k.h5")
    expected = [plane.kspace for plane in scan]
    loader = DataLoader(
        scan, None, num_workers=2, collate_fn=lambda plane: plane.kspace, multiprocessing_context="fork"
    )
    assert np.array_equal(list(loader), expected)


def test_find_scans(tmp_path):
    names = ["a.H5", "b.cfl", "b.hdr", "notes.txt", "look.png", "._a.h5", ".cache/c.npy", "deep/er/c.nii.gz"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    assert io.find_scans(tmp_path) == [tmp_path / name for name in ("a.H5", "b.cfl", "deep/er/c.nii.gz")]


def test_only_the_library_of_the_format_is_imported(tmp_path):
    WRITERS["ve.dat"](tmp_path / "ve.dat")
    code = (
        "import sys; from kweave.cli.main import main; assert main(['info', sys.argv[1]]) == 0;"
        "assert not {'torch', 'h5py', 'scipy', 'nibabel', 'pydicom', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, os.fspath(tmp_path / "ve.dat")], check=True, capture_output=True
    )


def test_a_damaged_hdf5_heap_does_not_hang(tmp_path):
    WRITERS["fastmri.h5"](tmp_path / "f.h5")
    content = bytearray((tmp_path / "f.h5").read_bytes())
    content[content.index(b"GCOL") + 24] ^= 0x80  # The size of the header's text.
    (tmp_path / "f.h5").write_bytes(content)
    assert_refused(tmp_path / "f.h5", "damaged")
