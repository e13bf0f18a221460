import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler
from sklearn.svm import SVR, NuSVR
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from neuropvs.algorithms.models import KernelModel
from neuropvs.errors import DataError, UsageError
from neuropvs.explain import ale, ale_curves, h_pairwise, h_statistic, shap_values
from neuropvs.explain.conversion import convert
from neuropvs.explain.structure import recognise

NAMES = list("abcde")
PAIRS = [(3, 1), (0, 1), (2, 4), (1, 0), (0, 3)]


@pytest.fixture(scope="module")
def data():
    """Features on different scales: one has ties and one is mostly zero. The target is positive."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((70, 5))
    Z[:, 2], Z[:, 4] = np.round(Z[:, 2]), Z[:, 4] * (Z[:, 4] > 1)
    y = 20 + Z[:, 0] * Z[:, 1] + Z[:, 2] * Z[:, 3] + Z.sum(axis=1) + rng.standard_normal(70) / 4
    return Z * [1, 2, 0.1, 0.5, 1] + [0, 1, 0.7, -1, 0], y


def route_of(model, X):
    return type(recognise(model, np.asarray(X), NAMES)[0]).__name__


def assert_same_explanations(model, function, X, tolerance):
    rows = np.asarray(X)
    expected = shap_values(function, rows[:6], rows[3:])
    assert_allclose(shap_values(model, X[:6], X[3:]), expected, atol=tolerance)
    assert_allclose(ale_curves(model, X, 7)[["x", "ale"]], ale_curves(function, rows, 7)[["x", "ale"]], atol=tolerance)
    assert_allclose(h_statistic(model, X), h_statistic(function, rows), atol=tolerance)
    assert_allclose(h_pairwise(model, X, PAIRS), h_pairwise(function, rows, PAIRS), atol=tolerance)


class Clipped(SVR):
    def predict(self, X):
        return np.minimum(super().predict(X), 21)


class Floored(LinearRegression):
    def predict(self, X):
        return np.maximum(super().predict(X), 19)


SPECIAL = [
    ("Linear", Ridge()),
    ("Linear", SVR(kernel="linear")),
    ("Linear", SVR(kernel="poly", degree=1, coef0=1)),
    ("Linear", SVR(epsilon=100)),  # no support vectors
    ("Linear", make_pipeline(MinMaxScaler(), Ridge())),
    ("Polynomial", SVR(kernel="poly", degree=2, coef0=1)),
    ("Polynomial", NuSVR(kernel="poly", degree=3, coef0=0.5)),
    ("Polynomial", KernelRidge(kernel="polynomial", degree=4)),
    ("Rbf", SVR(C=10)),
    ("Rbf", SVR(gamma=300)),  # factors underflow
    ("Rbf", KernelRidge(kernel="rbf")),
    ("Rbf", GridSearchCV(make_pipeline(RobustScaler(), "passthrough", SVR()), {"svr__C": [1, 5]}, cv=2)),
    ("Rbf", TransformedTargetRegressor(make_pipeline(StandardScaler(copy=False), SVR()), transformer=MinMaxScaler())),
    ("Trees", DecisionTreeRegressor(random_state=0)),
    ("Trees", DecisionTreeRegressor(min_samples_split=1000)),  # a single leaf
    ("Trees", make_pipeline(StandardScaler(), RandomForestRegressor(30, random_state=0))),
    ("Trees", make_pipeline(MaxAbsScaler(), ExtraTreesRegressor(3, random_state=0))),
    ("Trees", GradientBoostingRegressor(n_estimators=8, loss="huber", random_state=0)),
    ("Trees", HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3, max_bins=9)),
    ("Trees", make_pipeline(StandardScaler(), XGBRegressor(n_estimators=10, n_jobs=1))),
    ("Trees", XGBRegressor(n_estimators=5, gamma=3, tree_method="exact", n_jobs=1)),  # pruned
]


@pytest.mark.parametrize(("route", "model"), SPECIAL, ids=lambda value: " ".join(str(value).split())[:40])
def test_special_routes_equal_the_general_one(data, route, model):
    X, y = data
    model.fit(X.copy(), y)
    assert route_of(model, X) == route
    assert_same_explanations(model, model.predict, X, 2e-4 if "XGB" in repr(model) else 1e-8)


def test_our_own_trees_are_read_directly(data):
    X, y = data
    model = convert(RandomForestRegressor(3, random_state=0).fit(X, y), 5)
    assert route_of(model, X) == "Trees"
    assert_same_explanations(model, model.predict, X, 1e-9)


@given(st.integers(0, 1000), st.sampled_from(["poly", "rbf"]), st.integers(0, 3), st.floats(-3, 0.5))
def test_our_own_kernels_equal_the_general_route(seed, kernel, degree, log_gamma):
    rng = np.random.default_rng(seed)
    support, X = rng.standard_normal((9, 5)), rng.exponential(size=(12, 5))
    model = KernelModel(kernel, support, rng.standard_normal(9), 2.0, 10**log_gamma, max(degree, 1), rng.random())
    assert route_of(model, X) != "General"
    assert_same_explanations(model, model.predict, X, 1e-7)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize(("kernel", "reach"), [("poly", 5), ("rbf", 0.01), ("rbf", 5.9), ("rbf", 6.1), ("rbf", 60)])
def test_kernel_series_hold_in_any_unit_and_over_many_blocks(kernel, reach, unit, monkeypatch):
    monkeypatch.setattr("neuropvs.explain.series.ROWS", 7)
    monkeypatch.setattr("neuropvs.explain.series.SUPPORT", 4)
    rng = np.random.default_rng(0)
    # Rows in the corners are the series' worst case.
    half, X = rng.uniform(-1, 1, (5, 5)), np.clip(rng.normal(0.3, 1, (30, 5)), -1, 1) * unit
    model = KernelModel(kernel, np.vstack([half, -half]) * unit, rng.standard_normal(10), 0.0, reach / 4 / unit**2, 3)
    assert_same_explanations(model, model.predict, X, 1e-9)


def test_trees_give_the_dependence_of_many_rows_with_ties():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((192, 5)).round(1)
    model = RandomForestRegressor(4, random_state=0).fit(X, X[:, 0] * X[:, 1] + rng.standard_normal(len(X)))
    pairs = [(0, 1), (1, 0), (3, 0), (2, 4), (0, 1)]
    for rows in (X, X[:131]):
        assert h_statistic(model, rows) == pytest.approx(h_statistic(model.predict, rows), abs=1e-10)
        expected = h_pairwise(model.predict, rows, pairs)
        assert h_pairwise(model, rows, pairs) == pytest.approx(expected, abs=1e-10)


def test_rbf_features_far_from_zero_lose_no_digits(data):
    X, y = data[0] + 1e5, data[1]
    model = SVR(gamma=0.2).fit(X, y)
    assert route_of(model, X) == "Rbf"
    assert_same_explanations(model, model.predict, X, 1e-9)


@pytest.mark.parametrize("dtype", ["int64", "Int64", "Float64", "float32", "bool"])
def test_any_numeric_columns_will_do(dtype):
    table = pd.DataFrame({"a": [0, 1, 1], "b": [1, 1, 0]}).astype(dtype)
    assert_allclose(shap_values(lambda rows: rows @ [3, 6], table, table), [[-2, 2], [1, 2], [1, -4]])


def test_a_scaler_that_clips_is_followed(data):
    X, y = data
    model = make_pipeline(MinMaxScaler(clip=True), SVR()).fit(X[:12], y[:12])
    assert_same_explanations(model, model.predict, X, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_on_a_threshold_fall_as_the_model_has_them(dtype):
    rng = np.random.default_rng(0)
    X = (rng.integers(12, size=(200, 5)) / 10 + 3).astype(dtype)
    model = make_pipeline(StandardScaler(), RandomForestRegressor(5, random_state=0)).fit(X[:60], rng.random(60))
    assert route_of(model, X) == "Trees"
    assert_same_explanations(model, lambda rows: model.predict(rows.astype(dtype)), X, 1e-9)


def test_early_stopping_is_followed(data):
    X, y = data
    model = XGBRegressor(n_estimators=50, learning_rate=1, early_stopping_rounds=4, n_jobs=1)
    model.fit(X[:45], y[:45], eval_set=[(X[45:], y[45:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert route_of(model, X) == "Trees"
    assert_same_explanations(model, model.predict, X, 2e-4)


@pytest.mark.parametrize(
    "model",
    [
        PoissonRegressor(),
        Clipped(),
        Floored(),
        SVR(kernel="sigmoid"),
        make_pipeline(PCA(), Ridge()),
        make_pipeline(Normalizer(), SVR()),
        TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
        GradientBoostingRegressor(n_estimators=3, init=Ridge()),
        HistGradientBoostingRegressor(loss="poisson", max_iter=3),
        XGBRegressor(n_estimators=3, objective="count:poisson", n_jobs=1),
        XGBRegressor(n_estimators=3, missing=0, n_jobs=1),
        XGBRegressor(n_estimators=3, booster="dart", rate_drop=0.5, n_jobs=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_lookalikes_take_the_general_route(data, model):
    assert route_of(model.fit(*data), data[0]) == "General"


def test_a_model_that_is_linear_only_on_the_given_rows_is_not_taken_as_linear():
    class Ridged:
        coef_, intercept_ = np.ones(2), 0.0

        def predict(self, X):
            return 2 * X.max(axis=1)

    assert route_of(Ridged(), np.repeat(np.arange(9.0), 2).reshape(9, 2)) == "General"


def test_classifiers(data):
    X, y = data
    assert route_of(LogisticRegression().fit(X, y > 20), X) == "General"
    with pytest.raises(DataError, match="predict_proba"):
        h_statistic(LogisticRegression().fit(X, np.where(y > 20, "high", "low")), X)


def test_missing_values_reach_the_model(data):
    X, y = data[0].copy(), data[1]
    X[::4, 0] = np.nan
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert route_of(model, X) == "General"
    assert_allclose(shap_values(model, X[:5], X).sum(axis=1), model.predict(X[:5]) - model.predict(X).mean())
    assert_allclose(ale(model, X, 0), ale(model, X[~np.isnan(X[:, 0])], 0))
    with pytest.raises(DataError, match="NaN"):
        shap_values(lambda rows: rows.sum(axis=1), X, X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [StandardScaler(), StandardScaler().set_output(transform="pandas"), PCA()])
def test_models_fitted_on_data_frames_get_data_frames(data, step):
    table = pd.DataFrame(data[0], columns=NAMES)
    model = make_pipeline(step, SVR()).fit(table, data[1])
    assert_same_explanations(model, lambda rows: model.predict(pd.DataFrame(rows, columns=NAMES)), table, 1e-9)
    assert_allclose(ale(model, data[0], "c"), ale(model, table, 2))
    with pytest.raises(ValueError, match="same order"):
        h_statistic(model, table[NAMES[::-1]])


def test_mistakes_are_named(data):
    X, y = data
    model = Ridge().fit(X, y)
    with pytest.raises(NotFittedError):
        h_statistic(SVR(), X)
    with pytest.raises(UsageError, match="fitted estimator"):
        h_statistic("model", X)
    with pytest.raises(UsageError, match="no feature 5"):
        ale(model, X, 5)
    with pytest.raises(UsageError, match="bins"):
        ale(model, X, 0, bins=0)
    with pytest.raises(UsageError, match="not a pair"):
        h_pairwise(model, X, (0, 1))
    with pytest.raises(DataError, match="background 4"):
        shap_values(model, X, X[:, :4])
    with pytest.raises(DataError, match="more than the 2 features"):
        h_statistic(convert(DecisionTreeRegressor().fit(X, y), 5), X[:, :2])
    with pytest.raises(DataError, match="rows by features"):
        shap_values(model, X[0], X)
    with pytest.raises(DataError, match="one number per row"):
        h_statistic(Ridge().fit(X, X[:, :2]), X)
