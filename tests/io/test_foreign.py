import h5py
import numpy as np
import pytest

from kweave.io import find_scans, read
from tests.io.raw_files import lines, one_slice, write_ismrmrd
from tests.io.support import assert_refused

JUNK = np.random.default_rng(0).bytes(600)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"P12345.7": JUNK}, "GE P-file.*ge_to_ismrmrd"),
        ({"renamed.dat": bytes(34) + b"GE_MED_NMR" + JUNK}, "GE P-file"),
        ({"a.raw": JUNK, "a.lab": JUNK, "a.sin": b"text"}, "Philips.*philips_to_ismrmrd"),
        ({"a.DATA": JUNK, "a.LIST": b"# text"}, "Philips .data/.list"),
        ({"5/fid": JUNK, "5/acqp": b"##TITLE", "5/shape.dat": JUNK}, "Bruker.*bruker_to_ismrmrd"),
        ({"5/rawdata.job0": JUNK, "5/method": b"##TITLE"}, "Bruker"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_is_named_with_its_converter_and_found_in_a_folder(tmp_path, files, cause):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for name in files:
        assert_refused(tmp_path / name, cause)
    assert tmp_path / next(iter(files)) in find_scans(tmp_path)
    if "Bruker" in cause:
        assert_refused(tmp_path / "5", cause)
        assert_refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("name", "node", "cause"),
    [
        ("a.h5", "ArchiveMetaData/ArchivedFiles.xml", "GE ScanArchive"),
        ("ScanArchive_1.h5", "Data/Acquisition/0", "GE ScanArchive"),
        ("a.h5", "Mrd/$yardl_schema", "version 2 in HDF5.*mrd_hdf5_to_stream"),
    ],
)
def test_foreign_hdf5(tmp_path, name, node, cause):
    with h5py.File(tmp_path / name, "w") as file:
        file[node] = np.ones(8, "u1")
    assert_refused(tmp_path / name, cause)


def test_names_alone_take_nothing_away(tmp_path):
    for name in ("ScanArchive_1.h5", "converted.raw"):
        assert read(write_ismrmrd(tmp_path / name, lines(one_slice()[1]))).format == "ISMRMRD"
    (tmp_path / "subjects.list").write_text("one")
    assert tmp_path / "subjects.list" not in find_scans(tmp_path)
