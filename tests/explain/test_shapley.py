import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain import general, shap_importance, shap_values
from neuropvs.runtime.threads import use_threads

pytestmark = pytest.mark.filterwarnings("error:With .* background rows")


def correlated(rng, n_rows, n_features):
    return 0.6 * rng.standard_normal((n_rows, 1)) + 0.8 * rng.standard_normal((n_rows, n_features))


def gains(predict, X, background):
    return predict(X) - predict(background).mean()


@pytest.fixture(scope="module")
def problem():
    """Rows, a background, and models that ignore the last feature, each with its exact values."""
    rng = np.random.default_rng(0)
    X, background = correlated(rng, 150, 14), correlated(rng, 200, 14)
    train = background * (np.arange(14) < 13)
    forest = RandomForestRegressor(30, max_features=4, random_state=0).fit(train, train[:, :3].prod(axis=1))
    rbf = KernelModel("rbf", train[:30], rng.standard_normal(30), 1.0, 0.05)
    cubic = KernelModel("poly", train[:30], rng.standard_normal(30), 1.0, 0.1, 3)
    models = {"forest": forest, "rbf": rbf, "cubic": cubic}
    cases = {name: (model, shap_values(model, X, background)) for name, model in models.items()}
    return X, background, {**cases, "function": (cubic.predict, cases["cubic"][1])}


@pytest.mark.parametrize("name", ["forest", "rbf", "cubic"])
def test_affordable_importance_is_exact_and_adds_up(problem, name):
    X, background, cases = problem
    model, exact = cases[name]
    result = shap_importance(model, X, background)
    assert result.exact and result.n_background == len(background) and not result.error.any()
    assert_allclose(result.importance, np.abs(exact).mean(axis=0))
    assert_allclose(exact.sum(axis=1), gains(model.predict, X, background), atol=1e-10)


@pytest.mark.parametrize("name", ["forest", "rbf", "function"])
def test_sampled_importance_is_unbiased_and_knows_its_error(problem, name):
    X, background, cases = problem
    model, exact = cases[name]
    effort = 0.008 if name == "function" else 1e-9
    results = [shap_importance(model, X, background, seed, effort) for seed in range(12 if name == "function" else 40)]
    truth = np.abs(exact).mean(axis=0)[:13]
    importance, error = (np.array([getattr(r, part)[:13] for r in results]) for part in ("importance", "error"))
    assert not results[0].exact and results[0].n_background < len(background)
    assert_allclose(results[0].values.sum(axis=1), exact.sum(axis=1), atol=1e-9)
    assert 0.7 < np.sqrt(np.mean((importance - truth) ** 2 / (error**2).mean(axis=0))) < 1.5
    assert abs(np.mean(importance / truth) - 1) < 0.025
    if name != "rbf":
        assert not results[0].values[:, 13].any()
        plain = np.mean([np.abs(r.values[:, :13]).mean(axis=0) / truth for r in results])
        assert plain - 1 > 2 * abs(np.mean(importance / truth) - 1)


@pytest.mark.parametrize("name", ["forest", "rbf"])
def test_threads_do_not_change_sampled_values(problem, name):
    X, background, cases = problem
    results = []
    for n_threads in (1, 3):
        with use_threads(n_threads):
            results.append(shap_importance(cases[name][0], np.tile(X, (4, 1)), background, effort=1e-9).values)
    assert_allclose(*results, atol=1e-13)


def test_values_that_are_mostly_noise_are_announced(problem):
    X, background, _ = problem
    spikes = KernelModel("rbf", background, np.resize([1.0, -1.0], len(background)), 0.0, 5.0)
    with pytest.warns(UserWarning, match="mostly sampling noise"):
        shap_importance(spikes, X, background, effort=1e-9)


def test_random_orders_add_up_and_approach_the_exact_values(problem):
    X, background, cases = problem
    function, exact = cases["function"]
    values = shap_values(function, X[:8], background)
    assert_allclose(values.sum(axis=1), exact[:8].sum(axis=1))
    assert np.std(values - exact[:8]) < 0.03 * np.std(exact[:8])


def test_opposite_orders_are_exact_for_pairwise_interactions_in_any_batch_size(problem, monkeypatch):
    X, background, _ = problem
    model = KernelModel("poly", background[:9], np.arange(9.0), 0.0, 0.2, 2)
    monkeypatch.setattr(general, "BATCH", 200)
    assert_allclose(shap_values(model.predict, X[:1], background), shap_values(model, X[:1], background))


@pytest.mark.parametrize("gamma", [1e-4, 1e-2, 0.1, 1])
def test_few_quadrature_nodes_equal_all_that_the_polynomial_needs(gamma):
    rng = np.random.default_rng(1)
    support, (row, other), weights = correlated(rng, 6, 167), correlated(rng, 2, 167), rng.standard_normal(6)
    a, c = np.exp(-gamma * (row - support) ** 2), np.exp(-gamma * (other - support) ** 2)
    expected = np.zeros(167)
    for node, weight in zip(*np.polynomial.legendre.leggauss(84), strict=True):
        mixed = c + (a - c) * (node + 1) / 2
        expected += weight / 2 * weights @ ((a - c) * mixed.prod(axis=1, keepdims=True) / mixed)
    values = shap_values(KernelModel("rbf", support, weights, 0.0, gamma), [row], [other])[0]
    assert_allclose(values, expected, atol=1e-11 * np.abs(expected).max())


def test_trees_match_the_shap_package(problem):
    shap = pytest.importorskip("shap")
    X, background, cases = problem
    forest, rows, others = cases["forest"][0], np.tile(X, (4, 1)), background[:100]
    expected = shap.TreeExplainer(forest, others, feature_perturbation="interventional").shap_values(X)
    assert_allclose(shap_values(forest, rows, others), np.tile(expected, (4, 1)), atol=1e-6)


def test_a_path_may_hold_more_features_than_a_word_has_bits():
    X = np.eye(80)
    tree = DecisionTreeRegressor(random_state=0).fit(X, 3.0 ** (np.arange(80) / 4) * (-1) ** np.arange(80))
    assert tree.get_depth() > 64
    values, predictions = shap_values(tree, X, np.zeros((1, 80))), tree.predict(X)
    assert_allclose(values, np.diag(predictions - tree.predict(np.zeros((1, 80)))), atol=1e-5)


def test_a_constant_function_has_no_importance(problem):
    X, background, _ = problem
    result = shap_importance(lambda rows: np.ones(len(rows)), X[:3], background, effort=1e-9)
    assert_array_equal([result.importance, result.error], 0)
