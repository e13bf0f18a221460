import json

import numpy as np
import pandas as pd
import pytest

from neuropvs.algorithms.boosting import Booster, fit_xgboost, paper_candidates, staged_errors
from neuropvs.algorithms.forest_trees import bin_features
from neuropvs.evaluation.folds import Fold
from neuropvs.runtime.threads import use_threads


@pytest.fixture(autouse=True)
def one_thread():
    with use_threads(1):
        yield


def sample(n_rows, n_features=8):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features))
    return X, 3 + X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(n_rows)


def both_errors(X, y, fold, booster, seed=0):
    library = fit_xgboost(X[fold.train], y[fold.train], booster, seed).predict(X[fold.test])
    ours = staged_errors(booster, bin_features(X), y, [fold], seed)[0, -1]
    return ours, np.sqrt(np.mean((library - y[fold.test]) ** 2))


@pytest.mark.parametrize(
    ("min_n", "depth", "gain"), [(2, 1, 0.0), (2, 6, 1e-3), (25, 15, 0.0), (5, 4, 8.0), (200, 3, 0.0)]
)
def test_without_sampling_the_copy_is_xgboost(min_n, depth, gain):
    X, y = sample(200)
    rows = np.arange(200)
    ours, theirs = both_errors(X, y, Fold(rows, rows), Booster(8, min_n, depth, 0.1, gain, 1.0, trees=30))
    assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("booster", [Booster(1, 5, 3, 0.05, 0.0, 0.8, 60), Booster(4, 40, 5, 0.1, 0.5, 0.25, 60)])
def test_with_sampling_and_binning_the_copy_has_xgboosts_error(booster):
    X, y = sample(2000)
    fold = Fold(np.arange(800), np.arange(800, 2000))
    ours, theirs = np.mean([both_errors(X, y, fold, booster, seed) for seed in range(40)], axis=0)
    assert ours == pytest.approx(theirs, rel=0.01)


def test_held_out_targets_do_not_shape_the_trees():
    X, y = sample(100)
    fold, booster = Fold(np.arange(99), np.array([99])), Booster(3, 2, 4, 0.1, 0.0, 0.7, 40)
    near, far = (staged_errors(booster, bin_features(X), np.append(y[:99], last), [fold], 0) for last in (100.0, 300.0))
    np.testing.assert_allclose(far - near, 200)


def test_mtry_reaches_xgboost_as_a_count():
    X, _ = sample(60, 49)  # 1 / 49 * 49 is below 1 in floating point
    for mtry in 1, 2, 48, 49:
        config = json.loads(
            fit_xgboost(X, X[:, 0], Booster(mtry, 2, 1, 0.1, 0.0, 0.9, 1), 0).get_booster().save_config()
        )
        share = config["learner"]["gradient_booster"]["tree_train_param"]["colsample_bynode"]
        assert int(np.float32(share) * 49) == mtry


def test_the_papers_hypercube_fills_its_ranges():
    grid = pd.DataFrame(paper_candidates(167, seed=0))
    assert len(grid) == 3000
    assert set(grid.mtry) == set(range(1, 168))
    assert set(grid.min_n) == set(range(2, 1001))
    assert (grid.tree_depth.value_counts().reindex(range(1, 16)) == 200).all()
    ranges = [
        (np.log10(grid.learn_rate), -10, -1),
        (np.log10(grid.loss_reduction), -10, 1.5),
        (grid.sample_size, 0.1, 0.99),
    ]
    for values, low, high in ranges:
        assert (np.histogram(values, 3000, (low, high))[0] == 1).all()
