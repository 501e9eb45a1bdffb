import itertools
import shutil

import pytest

from benchmarks.bart_sweep import Case, tuned_psnr
from benchmarks.scans import RATES, SCANS
from tests.scans import kspace_of


def test_every_scan_has_a_stored_result_at_every_rate():
    assert set(tuned_psnr()) == set(itertools.product(SCANS, RATES))


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
@pytest.mark.parametrize("shape", [(32, 40), (34, 40)])
def test_putting_the_samples_back_does_not_spoil_bart_s_image(shape, tmp_path):
    case = Case(kspace_of(4, shape), 2, tmp_path, tmp_path / "cache.json")
    plain, put_back = case._scores(case._maps("caldir 24"), "pics -S -l1 -r0.005")
    assert put_back > plain - 2 > 25
