from collections import Counter

import pytest

from kweave.data.fastmri_plus import TEST, UNUSED, graded_slices, read_fastmri_plus, read_findings
from kweave.errors import KweaveError
from tests.layouts import write_fastmri

KNEE = """file,slice,study_level,x,y,width,height,label
file1000001,1,No,90,173,35,10,Cartilage - Partial Thickness loss/defect
file1000001,1,No,9,17,3,1,cartilage - FULL thickness loss/defect\x20
file1000001,0,No,9,17,3,1,Ligament - ACL High Grade Sprain
file1000002,,Yes,,,,,artifact
file1000002,0,No,9,17,3,1,Cartilage - Partial Thickness loss/defect
file1000108,1,No,9,17,3,1,Cartilage - Partial Thickness loss/defect
"""


@pytest.fixture
def knees(tmp_path):
    for part, numbers in (("train", (1, 3, 220)), ("val", (2, 108)), ("test", (9,))):
        for number in numbers:
            write_fastmri(
                tmp_path / f"singlecoil_{part}" / f"file{1_000_000 + number}.h5", slices=2, coils=None
            )
    (tmp_path / "knee.csv").write_text(KNEE)
    return tmp_path / "knee.csv"


@pytest.mark.parametrize(
    ("pathology", "test", "train_and_val"),
    [("acl", (107, 65), (1120 + 114, 503 + 58)), ("cartilage", (109, 30), (2267 + 387, 417 + 62))],
)
def test_the_papers_positives(shared_data, pathology, test, train_and_val):
    """Which volumes are train and which val is known only from fastMRI's folders."""
    findings = read_findings(shared_data / "diagnosis/fastmri_plus/knee.csv")
    counts = {True: Counter(), False: Counter()}
    for volume, slices in graded_slices(findings, pathology).items():
        if volume not in UNUSED:
            counts[volume in TEST].update(grade for grade, _ in slices.values())
    assert (len(TEST), len(UNUSED), len(findings)) == (49, 73, 16_167)
    assert [(count.total(), count[1]) for count in counts.values()] == [test, train_and_val]


def test_boxes_are_turned_upright_and_may_be_empty(knees):
    findings = read_findings(knees)
    assert findings[0].box == (slice(137, 147), slice(90, 125))
    assert (findings[3].slice, findings[3].box) == (None, None)


def test_every_slice_gets_its_worst_grade_and_the_papers_split(knees):
    rows = read_fastmri_plus(knees, knees.parent, "cartilage").rows
    assert [(row.patient[-3:], row.slice, row.disease, row.severity, row.split) for row in rows] == [
        *[("001", 0, 0, -1, "train"), ("001", 1, 1, 1, "train")],
        *[("003", 0, 0, -1, "train"), ("003", 1, 0, -1, "train")],
        *[("002", 0, 1, 0, "val"), ("002", 1, 0, -1, "val")],
        *[("108", 0, 0, -1, "test"), ("108", 1, 1, 0, "test")],
    ]


def test_a_finding_beyond_the_last_slice_names_its_row(knees):
    knees.write_text(KNEE.replace("file1000108,1", "file1000108,2"))
    with pytest.raises(KweaveError, match="row 7: file1000108 has only 2 slices"):
        read_fastmri_plus(knees, knees.parent, "cartilage")
