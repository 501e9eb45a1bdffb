"""A write that comes up short fails with one line, and leaves the old files."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from kweave import io
from kweave.acquisition import Image
from kweave.checkpoint import write_tensors
from kweave.errors import KweaveError
from kweave.evaluation.picture import write_comparison
from kweave.evaluation.report import write_report
from kweave.evaluation.spreadsheet import write_csv

resource = pytest.importorskip("resource")

DATA = np.random.default_rng(0).random((3, 40, 50), np.float32)
WRITERS = {
    **{f"a.{format}": lambda path, format=format: io.write(DATA, path, format) for format in io.FORMATS},
    "long_header.cfl": lambda path: io.write(Image(DATA[:, :2], provenance={"slices": [0] * 9000}), path),
    **{
        f"mask.{kind}": lambda path: io.write_mask(DATA[0] > 0.5, path)
        for kind in ("npy", "cfl", "png", "csv")
    },
    **{f"maps.{kind}": lambda path: io.write_maps(DATA[None], path) for kind in ("npy", "cfl", "h5")},
    "table.csv": lambda path: write_csv(path, ["a"], DATA[0]),
    "page.html": lambda path: write_report(path, "base.html"),
    "demo.png": lambda path: write_comparison(path, [tuple(DATA)]),
    "best.safetensors": lambda path: write_tensors(path, {"a": torch.tensor(DATA)}, {}),
}


@contextmanager
def files_limited_to(size):
    """Python ignores SIGXFSZ, so a write past the limit is cut short, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", WRITERS)
def test_a_short_write_leaves_the_old_files(tmp_path, name):
    WRITERS[name](tmp_path / name)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    size = max(file.stat().st_size for file in files)
    for file in files:
        file.write_text("old")
    before = contents(tmp_path)
    for room in (0, size // 2, size - (20 if name == "a.dicom" else 1)):  # UIDs vary in length.
        with (
            pytest.raises(KweaveError, match=rf"{name}.*: cannot write \(File too large\); "),
            files_limited_to(room),
        ):
            WRITERS[name](tmp_path / name)
        assert contents(tmp_path) == before


def test_half_a_bart_pair_is_never_replaced(tmp_path):
    (tmp_path / "a.cfl").write_text("old")
    (tmp_path / "a.hdr").mkdir()
    with pytest.raises(KweaveError, match=r"a\.hdr: this is a folder"):
        io.write(DATA, tmp_path / "a.cfl")
    assert (tmp_path / "a.cfl").read_text() == "old"
