import csv

from hypothesis import example, given
from hypothesis import strategies as st

from kweave.evaluation.spreadsheet import write_csv


@given(text=st.text('=+-@ \t\r\n",;aé', max_size=6))
@example(text="=1+1")
def test_text_survives_and_is_never_a_formula_while_numbers_stay_numbers(tmp_path, text):
    write_csv(tmp_path / "table.csv", ["name", "gap"], [[text, -1.5]])
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["name"].removeprefix("'") == text
    assert not row["name"].lstrip().startswith(tuple("=+-@"))
    assert float(row["gap"]) == -1.5
