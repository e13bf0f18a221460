from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neuropvs import explain
from neuropvs.algorithms.models import KernelModel
from neuropvs.explain import cohort_tables

N_FEATURES = 30
PAIRS = list(combinations(range(8), 2))


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    model = KernelModel("poly", rng.standard_normal((20, N_FEATURES)), rng.standard_normal(20), 0.0, 0.1, degree=2)
    return model, rng.standard_normal((12_000, N_FEATURES))


def assert_error_is_honest(sampled, exact, error):
    """Over all features, the estimates miss by about their standard errors, which are small."""
    miss = np.sqrt(np.mean((sampled - exact) ** 2))
    assert 0.5 < miss / np.sqrt(np.mean(error**2)) < 1.6
    assert miss < 0.08 * np.sqrt(np.mean(exact**2))


def test_a_small_cohort_is_not_sampled(cohort):
    model, X = cohort
    X = X[:300]
    importance = cohort_tables.importance_table(model, X, X)
    curves = cohort_tables.ale_table(model, X)
    h = cohort_tables.h_table(model, X)
    pairs = cohort_tables.pair_table(model, X, PAIRS)
    assert_array_equal(importance["importance"], explain.shap_importance(model, X, X).importance)
    assert_array_equal(curves["ale"], explain.ale_curves(model, X)["ale"])
    assert_array_equal(h["h"], explain.h_statistic(model, X))
    assert_array_equal(pairs["h"], explain.h_pairwise(model, X, PAIRS))
    assert not any(table["error"].any() for table in (importance, curves, h, pairs))


@pytest.mark.parametrize("n_explained", [100, 12_000])
def test_sampled_importance(cohort, n_explained):
    model, X = cohort
    table = cohort_tables.importance_table(model, X[:n_explained], X)
    exact = explain.shap_importance(model, X[:n_explained], X).importance
    assert_error_is_honest(table["importance"], exact, table["error"])


def test_sampled_interactions(cohort):
    model, X = cohort
    h = cohort_tables.h_table(model, X)
    assert_error_is_honest(h["h"], explain.h_statistic(model, X), h["error"])
    pairs = cohort_tables.pair_table(model, X, PAIRS)
    assert_error_is_honest(pairs["strength"], explain.pair_interactions(model, X, PAIRS)["strength"], pairs["error"])


def test_sampled_local_effects(cohort):
    model, X = cohort
    table = cohort_tables.ale_table(model, X)
    # Each end of a curve is the most extreme value in its rows, so only the inner points can be compared.
    inner = table.groupby("feature").nth(slice(1, -1))
    exact = cohort_tables._interpolate(explain.ale_curves(model, X), at=inner)
    assert_error_is_honest(inner["ale"], exact, inner["error"])
