import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from xgboost import XGBRegressor

from neuropvs.explain import h_pairwise, h_statistic

PAIRS = [(first, second) for first in range(8) for second in range(first)]


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    X = 0.5 * rng.standard_normal((500, 1)) + rng.standard_normal((500, 8))
    return X, X.sum(axis=1) / 2 + 1.5 * X[:, 2] * X[:, 5] + rng.standard_normal(500) / 2


@pytest.mark.parametrize(
    "model",
    [
        SVR(C=5, gamma=0.03),
        SVR(kernel="poly", degree=2, coef0=1),
        RandomForestRegressor(20, random_state=0),
        XGBRegressor(n_estimators=40, max_depth=4, n_jobs=1),
    ],
    ids=["rbf", "poly", "forest", "xgboost"],
)
def test_a_planted_interaction_leads(planted, model):
    X, y = planted
    model.fit(X, y)
    assert set(np.argsort(h_statistic(model, X))[-2:]) == {2, 5}
    assert PAIRS[np.argmax(h_pairwise(model, X, PAIRS))] == (5, 2)


def test_additive_and_constant_models_have_none(planted):
    X, y = planted[0][:80], planted[1][:80]
    stumps = GradientBoostingRegressor(max_depth=1, n_estimators=20).fit(X, y)
    flat = RandomForestRegressor(3, min_samples_split=1000).fit(X, y)
    for model in Ridge().fit(X, y), stumps, flat, lambda X: np.sin(X).sum(axis=1), lambda X: np.full(len(X), 0.1):
        assert_array_equal(h_statistic(model, X), 0)
        assert_array_equal(h_pairwise(model, X, PAIRS), 0)


def test_constant_features_interact_with_nothing(planted):
    X, y = planted[0][:80] * (np.arange(8) > 1), planted[1][:80]
    for model in SVR().fit(X, y), SVR(kernel="poly", coef0=1).fit(X, y):
        assert_array_equal(h_statistic(model, X)[:2], 0)
        assert_array_equal(h_pairwise(model, X, [(0, 1), (0, 2)]), 0)


def test_sampling_is_announced(planted):
    def function(X):
        return X[:, 0] + X[:, 1] * X[:, 2]

    with pytest.warns(UserWarning, match="250 of the 500 rows"):
        sampled = h_statistic(function, planted[0], effort=0.05)
    assert_allclose(sampled, h_statistic(function, planted[0]), atol=0.1)
    with pytest.warns(UserWarning, match="of the 500 rows"):
        h_pairwise(function, planted[0], [(1, 2)], effort=0.01)
