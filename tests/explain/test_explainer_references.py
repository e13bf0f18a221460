"""The general route against R's values. Every special route is in turn pinned to the general one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neuropvs.explain import ale, ale_curves, h_pairwise, h_statistic, shap_values

COLUMNS = [f"x0{number}" for number in range(1, 7)]


def f(X):
    x1, x2, x3, x4, x5, _ = X.T
    return 1.5 * x1 - 0.8 * x2 + 0.6 * x1 * x2 + np.sin(x3) + 0.25 * x4**2 + 0.7 * np.tanh(x5) * x3


@pytest.fixture
def train(reference):
    return reference("train")[COLUMNS]


def test_ale_matches_iml(reference, train):
    expected, curves = reference("ale"), ale_curves(f, train)
    curves = curves[curves.feature.isin(expected.feature)]
    assert list(curves.feature) == list(expected.feature)
    assert_allclose(curves[["x", "ale"]], expected[["x", "ale"]], atol=1e-12)


@pytest.mark.parametrize("feature", ["x01", 0])
def test_ale_merges_tied_edges_as_iml_does(reference, train, feature):
    curve = ale(f, train.assign(x01=np.floor(2 * train.x01) / 2), feature)
    assert list(curve.columns) == ["x", "ale"]
    assert_allclose(curve, reference("ale_ties")[["x", "ale"]], atol=1e-12)


def test_h_matches_iml(reference, train):
    assert_allclose(h_statistic(f, train), reference("h_overall").h, atol=1e-12)


def test_pairwise_h_matches_iml(reference, train):
    expected = reference("h_pairwise")
    pairs = zip(expected.feature_a, expected.feature_b, strict=True)
    assert_allclose(h_pairwise(f, train, pairs), expected.h, atol=1e-12)


def test_shapley_values_match_r(reference, train):
    values = shap_values(f, reference("test")[COLUMNS][:10], train[COLUMNS[::-1]])
    assert_allclose(values, reference("shapley_exact"), atol=1e-12)
