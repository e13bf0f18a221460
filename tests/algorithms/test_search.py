import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV

from neuropvs.algorithms import boosting, svr
from neuropvs.algorithms.boosting import tune_xgboost
from neuropvs.algorithms.forest import tune_forest
from neuropvs.algorithms.search import paper_search_cost
from neuropvs.algorithms.svr import tune_svr_linear, tune_svr_poly, tune_svr_rbf
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.folds import make_folds, split_train_test
from neuropvs.runtime.threads import use_threads

TUNERS = {
    "randomForest": tune_forest,
    "xgboost": tune_xgboost,
    "svrLinear": tune_svr_linear,
    "svrPoly": tune_svr_poly,
    "svrRbf": tune_svr_rbf,
}
each_tuner = pytest.mark.parametrize("tune", TUNERS.values(), ids=TUNERS)


@pytest.fixture(autouse=True)
def one_thread():
    with use_threads(1):
        yield


def r2_after_tuning(tune, X, y, n_train):
    model = tune(X[:n_train], y[:n_train], make_folds(n_train, 3), "fast", 0).model
    return 1 - np.mean((model.predict(X[n_train:]) - y[n_train:]) ** 2) / y[n_train:].var()


@each_tuner
def test_only_the_non_linear_algorithms_find_an_interaction(tune):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1300, 5))
    r2 = r2_after_tuning(tune, X, X[:, 0] * X[:, 1] + 0.5 * X[:, 2] + 0.5 * rng.standard_normal(1300), 300)
    assert 0.1 < r2 < 0.2 if tune is tune_svr_linear else r2 > 0.3


def test_the_forest_search_follows_the_data():
    rng = np.random.default_rng(0)
    X, folds = rng.standard_normal((150, 12)), make_folds(150, 3)
    clean = tune_forest(X, X[:, 0], folds, "fast", 0).settings
    assert clean["mtry"] == 12
    assert clean["min_n"] <= 5
    assert tune_forest(X, (X[:, 0] > 0) + 0.7 * rng.standard_normal(150), folds, "fast", 0).settings["min_n"] > 20


@each_tuner
def test_no_signal_gives_no_prediction_and_little_harm(tune):
    rng = np.random.default_rng(1)
    assert -0.1 < r2_after_tuning(tune, rng.standard_normal((2200, 10)), rng.standard_normal(2200), 200) < 0.005


@each_tuner
def test_22_rows_with_constant_and_mostly_zero_columns_on_any_number_of_threads(tune):
    rng = np.random.default_rng(2)
    X = rng.lognormal(size=(22, 30)) * (rng.random((22, 30)) < 0.1)
    X[:, 0], X[:, 1] = 0, rng.standard_normal(22)
    X = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    y, folds = X[:, 1] + 0.1 * rng.standard_normal(22), make_folds(22)
    alone = tune(X, y, folds, "fast", 3)
    with use_threads(3):
        together = tune(X, y, folds, "fast", 3)
    pd.testing.assert_frame_equal(alone.curve, together.curve)
    np.testing.assert_allclose(alone.model.predict(X), together.model.predict(X), atol=1e-9)
    assert np.corrcoef(alone.model.predict(X), y)[0, 1] > 0.8
    assert np.isfinite(alone.curve.to_numpy(dtype=float)).all()
    assert alone.curve[alone.curve.chosen][list(alone.settings)].to_dict("records") == [alone.settings]


@each_tuner
def test_constant_input_predicts_a_constant(tune):
    X, y = np.zeros((20, 1)), np.linspace(4, 6, 20)
    np.testing.assert_allclose(tune(X, y, make_folds(20, 2), "fast", 0).model.predict(X), 5, atol=0.1)


@pytest.mark.parametrize("name", TUNERS)
def test_the_papers_search_scores_its_whole_grid_and_takes_the_lowest(monkeypatch, name):
    monkeypatch.setattr(boosting, "BOOSTING_CANDIDATES", 30)
    monkeypatch.setattr(svr, "MARGINS", svr.MARGINS[::10])
    rng = np.random.default_rng(0)
    X = rng.standard_normal((24, 3))
    curve = TUNERS[name](X, X[:, 0] + rng.standard_normal(24), make_folds(24, 2), "paper", 0).curve
    thinning = {"randomForest": 1, "xgboost": 100}.get(name, 10)
    assert curve.folds.sum() * thinning == paper_search_cost(name, 24, 3, 2)[0]
    assert curve[curve.chosen].rmse.item() == curve.rmse.min()


def test_the_papers_grid_sizes():
    fits = [paper_search_cost(name, 2992, 167, 10)[0] for name in TUNERS]
    assert fits == [167 * 1999 * 10, 30_000, 4_500, 135_000, 45_000]
    with pytest.raises(UsageError, match="svrRbf"):
        paper_search_cost("svm", 10, 10, 2)


@each_tuner
def test_mistakes_are_named(tune):
    X, y, folds = np.ones((10, 2)), np.arange(10.0), make_folds(10, 2)
    with pytest.raises(UsageError, match="fast, paper"):
        tune(X, y, folds, "quick", 0)
    with pytest.raises(DataError, match="missing"):
        tune(X * np.nan, y, folds, "fast", 0)
    with pytest.raises(DataError, match="one value a row"):
        tune(X, y[:9], folds, "fast", 0)
    with pytest.raises(DataError, match="folds"):
        tune(X, y, make_folds(12, 2), "fast", 0)


@each_tuner
def test_age_from_cortical_thickness(real_data, tune):
    table = pd.read_csv(real_data / "fcon1000" / "fcon1000.csv")
    train, test = split_train_test(len(table))
    X, y = table.filter(regex="^[lr]h_[GSLP].*_thickness").to_numpy(), table.age.to_numpy()
    X, y = ((values - values[train].mean(axis=0)) / values[train].std(axis=0) for values in (X, y))
    model = tune(X[train], y[train], make_folds(len(train), 2), "fast", 0).model
    ridge = RidgeCV(np.logspace(0, 4, 20)).fit(X[train], y[train])
    ours, plain = (np.corrcoef(fit.predict(X[test]), y[test])[0, 1] for fit in (model, ridge))
    assert ours > plain - 0.06 > 0.6


def test_a_nested_forest_predicts_like_the_full_one():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1100, 4))
    y = np.abs(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(1100)
    folds = make_folds(100, 3)
    full = tune_forest(X[:100], y[:100], folds).model.predict(X[100:])
    nested = tune_forest(X[:100], y[:100], folds, nested=True).model.predict(X[100:])
    assert not np.array_equal(nested, full)
    assert np.mean((nested - y[100:]) ** 2) < np.mean((full - y[100:]) ** 2) + 0.02 * y.var()


def test_the_papers_forest_search_ignores_nesting():
    X = np.random.default_rng(0).standard_normal((12, 2))
    full, nested = (tune_forest(X, X[:, 0], make_folds(12, 2), "paper", nested=flag) for flag in (False, True))
    pd.testing.assert_frame_equal(full.curve, nested.curve)
    assert len(nested.model.roots) == 500
