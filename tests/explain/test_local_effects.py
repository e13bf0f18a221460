import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from neuropvs.explain import ale, ale_curves


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=40), st.integers(1, 30))
def test_an_additive_term_is_recovered_at_the_edges(values, bins):
    X = np.column_stack([values, np.arange(len(values))])
    curve = ale(lambda X: np.sin(X[:, 0]) + X[:, 1] ** 2, X, 0, bins)
    assert (curve.x.iloc[0], curve.x.iloc[-1]) == (min(values), max(values))
    assert_allclose(np.diff(curve.ale), np.diff(np.sin(curve.x)), atol=1e-10)


@pytest.mark.parametrize("model", [Ridge(), SVR(), RandomForestRegressor(3, random_state=0)], ids=str)
def test_constant_and_mostly_zero_features(model):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.full(100, 3.0), np.arange(100) >= 97, rng.standard_normal(100)])
    curves = ale_curves(model.fit(X, 5 * X[:, 1] + X[:, 2]), X)
    assert curves[curves.feature == 0][["x", "ale"]].to_numpy().tolist() == [[3, 0]]
    assert ale(model, X, 0).to_numpy().tolist() == [[3, 0]]
    step = np.mean(model.predict(X * [1, 0, 1] + [0, 1, 0]) - model.predict(X * [1, 0, 1]))
    assert_allclose(curves[curves.feature == 1][["x", "ale"]], [[0, -step / 2], [1, step / 2]])
    assert_allclose(curves[curves.feature == 2][["x", "ale"]], ale(model, X, 2))
