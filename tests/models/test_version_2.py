"""Files that users have stored in format version 2. Never regenerate them."""

from pathlib import Path

import pandas as pd
import pytest

from neuropvs import analyse
from tests.builders import read_tsv

STORED = Path(__file__).parents[1] / "stored/version-2"


@pytest.mark.parametrize("name", ["pvsAuto", "elasticNet", "summary"])
def test_version_2_files_give_the_scores_that_they_gave(name, tmp_path, cli):
    model = STORED / f"model-{name}.npz"
    if name == "summary":
        cli("fit-summary", tmp_path, "--summary", STORED / "summary.npz", "--reference", STORED / "reference.npz")
        model = tmp_path / "model-pvsB.npz"
    scores = analyse(STORED, level="participant", region_table="regions.tsv", model=model).participants.scores

    expected = read_tsv(STORED / "expected.tsv")
    expected = expected[expected.pop("model") == name].reset_index(drop=True)
    pd.testing.assert_frame_equal(scores[expected.columns], expected, check_dtype=False, atol=1e-5)
