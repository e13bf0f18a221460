"""The two cases in which the regional models are judged on one split of three to one, and not cross-validated."""

import numpy as np

from neuropvs.errors import DataError
from neuropvs.evaluation.dataset import View
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.splits import TEST_SHARE, Splits, quarter_held_out
from neuropvs.learners.preparation import without_outliers

# With this many families to test on, the split moves r by about as little as the folds do in a small cohort.
ENOUGH_TEST_FAMILIES = 500
FEWEST_IN_A_PART = 5


def papers_split(design: Design, regions: View, seed: int) -> Splits:
    """As in Pat et al.: each part drops its outliers, and is standardised by itself."""
    split = quarter_held_out(design, by_site=False, seed=seed)
    if not regions.are_masks and len(split.test):
        split = without_outliers(regions.dense(), split)
    if min(len(split.train), len(split.test)) < FEWEST_IN_A_PART:
        raise DataError(
            f"The split leaves {len(split.train)} participants to train on and {len(split.test)} to test. "
            "More are needed; check the family and site columns."
        )
    return Splits(design, "split", [split], seed=seed, scales_test_by_itself=True)


def large_cohorts_split(design: Design, *, by_site: bool, seed: int) -> Splits | None:
    """One split if its test part is large enough to settle the answer, and otherwise None."""
    if TEST_SHARE * design.n_families < ENOUGH_TEST_FAMILIES / 2:
        return None
    split = quarter_held_out(design, by_site=by_site, seed=seed)
    if len(np.unique(design.families[split.test])) < ENOUGH_TEST_FAMILIES:
        return None
    return Splits(design, "split", [split], seed=seed, holds_out_sites=by_site)
