"""Today's code gives the numbers of release 0.3.0, apart from the changes that are listed here."""

from fnmatch import fnmatch
from unittest.mock import patch

import numpy as np
import pytest

from neuropvs.evaluation.folds import make_folds
from tests.workflows.pinned_runs import RUNS, numbers_in, pinned_numbers, result_of, write_cohorts

TOLERANCE = 2e-5  # of a column's largest value: maps are float32, and PVS-auto iterates
PERMUTED = ("performance:p_permutation",)
CROSS_VALIDATED = (*PERMUTED, "performance:signal", "*_low", "*_high", "comparisons:differs")
CHANGED = {
    "pvs": CROSS_VALIDATED,
    "pvs_by_site": CROSS_VALIDATED,
    "pvs_of_two_groups": CROSS_VALIDATED,
    "learning_curve": CROSS_VALIDATED,
    "validation": (*PERMUTED, "performance:covariates_r2"),
    "papers_protocol": PERMUTED,
    # Several of the linear SVR's costs give the same model here, and rounding chooses among them.
    "large_cohort": (*PERMUTED, "settings:value"),
}


def folds_of_the_release(n_rows, folds, groups, sites, seed, classes=None):
    """Folds now get an even share of each class. In those that ignore the classes, the numbers must be as they were."""
    return make_folds(n_rows, folds, groups, sites, seed)


@pytest.fixture(scope="module")
def todays_numbers(tmp_path_factory):
    root = tmp_path_factory.mktemp("pinned")
    write_cohorts(root)
    numbers = {}
    for name in RUNS:
        repeats = ["--repeats", "1"] if name in ("pvs", "pvs_of_two_groups", "learning_curve") else []
        with patch("neuropvs.evaluation.splits.make_folds", folds_of_the_release):
            numbers[name] = numbers_in(result_of(root, name, *repeats))
    return numbers


@pytest.mark.parametrize("name", RUNS)
def test_the_numbers_are_those_of_the_release(todays_numbers, name):
    today = todays_numbers[name]
    pinned = pinned_numbers(name)
    compared = [key for key in pinned if not any(fnmatch(key, pattern) for pattern in CHANGED.get(name, ()))]
    assert len(compared) > 20

    shift = 0.0
    if name == "large_cohort":
        # As in cross-validation, targets and predictions are now those of the whole cohort's average participant.
        shift = today["predictions:observed"][0] - pinned["predictions:observed"][0]
        assert abs(shift) < 0.01 * pinned["predictions:observed"].std()
    for key in compared:
        expected = pinned[key] + shift if "predictions:" in key else pinned[key]
        largest = np.nanmax(np.abs(expected), initial=0)
        np.testing.assert_allclose(today[key], expected, rtol=0, atol=TOLERANCE * largest, err_msg=key)
