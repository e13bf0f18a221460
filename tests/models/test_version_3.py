"""Files that users have stored in format version 3. Never regenerate them."""

from pathlib import Path

import pandas as pd
import pytest

from neuropvs import analyse
from tests.builders import read_tsv

STORED = Path(__file__).parents[1] / "stored/version-3"


@pytest.mark.parametrize("name", ["combined", "pvsB", "classes"])
def test_version_3_files_give_the_scores_that_they_gave(name):
    tables = ["thickness.tsv", "area.tsv"]
    results = analyse(STORED, level="participant", region_table=tables, model=STORED / f"model-{name}.npz")
    expected = read_tsv(STORED / f"expected-{name}.tsv")
    pd.testing.assert_frame_equal(results.participants.scores[expected.columns], expected, check_dtype=False, atol=1e-5)
