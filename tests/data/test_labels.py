import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kweave.data.augmentation import Augmentation
from kweave.data.batches import Draw
from kweave.data.labelled import LabelledSlices, Labels
from kweave.data.labels import Columns, read_table
from kweave.errors import KweaveError
from kweave.physics.fft import fftc, ifftc
from tests.layouts import phantom, write_fastmri
from tests.sampling.tiny import write_table


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("labels"))


def edited(clean, text):
    path = clean.with_name("edited.csv")
    path.write_bytes(text.encode())
    return path


def values(table):
    return [row[1:] for row in table.rows]


def test_a_clean_table(clean):
    table = read_table(clean)
    assert table.rows[3] == ("row 5", clean.with_name("scan0.nii"), "P0", 3, 1, 1, "train")
    assert [row.severity for row in table.split("val")] == [-1, -1, 0, 1]
    assert len(table.split("train", "severity")) == 4


@given(
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(["", "\ufeff", "\ufeffPatient labels, 2024; final\n\n", "sep=;\n"]),
    dress=st.sampled_from(["{}", '"{}"', " {} "]),
    case=st.sampled_from([str, str.upper, str.title]),
    decimals=st.sampled_from(["", ".0"]),
    gaps=st.booleans(),
)
def test_a_spreadsheets_table_reads_the_same(
    clean, delimiter, newline, preamble, dress, case, decimals, gaps
):
    lines = []
    for n, line in enumerate(clean.read_text().splitlines()):
        cells = [cell + decimals if cell.isdigit() else cell for cell in line.split(",")]
        cells = [case(cell) if n == 0 or place == 5 else cell for place, cell in enumerate(cells)]
        lines += [delimiter.join(map(dress.format, [*reversed(cells), ""])), *["", delimiter * 6] * gaps]
    path = edited(clean, (preamble + "\n".join(lines)).replace("\n", newline))
    assert values(read_table(path)) == values(read_table(clean))


def test_other_column_names(clean):
    path = edited(clean, clean.read_text().replace("severity", "Grade").replace("patient", "ID"))
    assert values(read_table(path, Columns(patient="id", severity="grade"))) == values(read_table(clean))
    assert {row.severity for row in read_table(path, Columns(patient="id")).rows} == {-1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("P4,1,", "p0,1,", "row 19: patient P0 is in test here and in train at row 2"),
        (",1,0,val\nscan2.nii,P2,3,1", ",0,0,val\nscan2.nii,P2,3,0", "row 10: .* val split have disease 0"),
        ("scan3.nii,P3,2", "gone.nii,P3,2", "row 16: there is no .*gone.nii"),
        ("P3,2,", "P3,1,", "row 16: this slice is also at row 15"),
        ("P3,2,", "P3,-1,", "row 16: slice is '-1'"),
        ("P3,2,", "P3,1.000,", "row 16: slice is '1.000'"),
        ("P3,2,1", "P3,2,2", "row 16: disease is '2'"),
        ("P3,2,1,0", "P3,2,1,mild", "row 16: severity is 'mild'"),
        ("P3,2,1,0,test", "P3,2,1,0,holdout", "row 16: split is 'holdout'"),
        ("P3,2,", ",2,", "row 16: patient is empty"),
        ("P3,2,", "Doe, J,2,", "row 16 has more cells"),
        ("disease", "tumour", "row 1: there are 0 columns named 'disease'"),
        ("severity", "Slice", "row 1: there are 2 columns named 'slice'"),
    ],
)
def test_a_fault_names_its_row(clean, old, new, message):
    with pytest.raises(KweaveError, match=f"edited.csv: {message}"):
        read_table(edited(clean, clean.read_text().replace(old, new)))


def test_a_slice_out_of_range_names_its_row(clean):
    labels = Labels(str(edited(clean, clean.read_text().replace("P3,2,", "P3,4,"))))
    with pytest.raises(KweaveError, match="row 16: slice 4 is out of range"):
        LabelledSlices(labels, labels.read().split("test"), 16, None, "magnitude")


@given(noise=st.binary(max_size=60), place=st.integers(0, 200))
def test_a_damaged_table_is_read_or_refused(clean, noise, place):
    path, data = clean.with_name("damaged.csv"), clean.read_bytes()
    path.write_bytes(data[:place] + noise + data[place:])
    try:
        assert read_table(path).rows
    except KweaveError as error:
        assert error.path == path


def test_raw_slices_keep_their_phase_and_lose_their_oversampling(tmp_path):
    write_fastmri(tmp_path / "a.h5", slices=2, coils=None)
    (tmp_path / "t.csv").write_text("file,patient,slice,disease,split\na.h5,A,0,0,test\na.h5,A,1,1,test")
    labels = Labels(str(tmp_path / "t.csv"))
    raw, magnitude = (
        ifftc(LabelledSlices(labels, labels.read().rows, 999, None, source)[Draw(1)]["kspace"])
        for source in ("raw", "magnitude")
    )
    assert magnitude.imag.abs().max() < 1e-5 < 0.01 < raw.imag.abs().max()
    torch.testing.assert_close(raw.abs(), magnitude.abs(), atol=1e-3, rtol=0)


def test_a_flip_mirrors_left_and_right_only():
    torch.manual_seed(0)
    image = torch.tensor(phantom(1, (20, 24))[0])
    results = ifftc(Augmentation(flip=True)(fftc(image).expand(8, -1, -1))).real
    same, mirrored = ((results - each).abs().amax((1, 2)) < 1e-4 for each in (image, image.flip(1)))
    assert same.any() and mirrored.any() and (same | mirrored).all()


def test_augmenting_an_empty_slice_gives_zeros():
    assert not np.asarray(Augmentation(True, 20, 0.2, 0.1, 0.4, 0.2)(torch.zeros(2, 8, 8) * 1j)).any()
