import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from neuropvs import PVS, cross_validate_pvs
from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.pvs.direct import RowSolver
from neuropvs.pvs.standardised import Standardised
from neuropvs.runtime.threads import use_threads

NINE = ["pvsU", "pvsU50", "pvsU10", "pvsU1", "pvsB", "pvsB50", "pvsB10", "pvsB1", "minP"]
ROUTES = ["rows", "features", "iterative"]


def cohort(n, v, seed=0, share=0.4):
    rng = np.random.default_rng(seed)
    covariates = rng.normal(size=(n, 2)) * [10, 1] + [50, 0]
    X = (
        rng.normal(size=(n, v))
        + 0.6 * rng.normal(size=(n, 1))
        + 0.3 * rng.normal(size=(n, 5)) @ rng.normal(size=(5, v))
    )
    signal = X @ rng.normal(size=v)
    y = np.sqrt(share) * signal / signal.std() + np.sqrt(1 - share) * rng.normal(size=n)
    return (X + 0.02 * covariates[:, :1]) * rng.uniform(0.5, 5, v) + 3, 100 + 15 * y + covariates[:, 1], covariates


def dense(X, y, covariates, new_X, new_covariates):
    """The papers' formulas, written out. Returns S, raw-unit weights and the residual predictions of new rows."""
    n, v = X.shape
    design, new_design = (np.column_stack([np.ones(len(c)), c]) for c in (covariates, new_covariates))
    fit = np.linalg.lstsq(design, np.column_stack([X, y]))[0]
    X, y, new_X = X - design @ fit[:, :-1], y - design @ fit[:, -1], new_X - new_design @ fit[:, :-1]
    Z, df = X / X.std(axis=0), n - design.shape[1]
    D, b_u = Z.T @ Z / n, Z.T @ y / y.std() / n
    mu2 = max(np.trace(D @ D) / v - (v - 1) / df, 1)
    S = np.clip(v / mu2 / n * (np.mean((df - 1) * b_u**2 / (1 - b_u**2)) - 1), 0.001, 1)
    b_b = np.linalg.solve(D + v / (n * S) * np.eye(v), b_u)
    weights = {}
    for name, b, count in [("minP", b_u, 1)] + [
        (f"pvs{kind}{percent % 100 or ''}", b, int(np.ceil(v * percent / 100)))
        for kind, b in (("U", b_u), ("B", b_b))
        for percent in (100, 50, 10, 1)
    ]:
        kept = np.where(np.argsort(np.argsort(-np.abs(b))) < count, b, 0)
        slope = y.std() if name == "pvsB" else np.polyfit(Z @ kept, y, 1)[0]
        weights[name] = kept * slope / X.std(axis=0)
    return S, weights, {name: new_X @ w for name, w in weights.items()}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n_covariates", [0, 2])
@pytest.mark.parametrize("shape", [(90, 300), (250, 40)])
def test_pvs_b_is_the_dense_formula_and_ridge(route, n_covariates, shape):
    X, y, covariates = cohort(*shape)
    covariates = covariates[:, :n_covariates]
    model = PVS(solver=route, covariate_model="linear").fit(X, y, covariates)
    S, weights, _ = dense(X, y, covariates, X, covariates)
    assert model.signal_fraction_ == pytest.approx(S, rel=1e-6)
    np.testing.assert_allclose(model.coef_, weights["pvsB"], atol=1e-6 * np.abs(weights["pvsB"]).max())

    design = np.column_stack([np.ones(len(y)), covariates])
    left = np.column_stack([X, y]) - design @ np.linalg.lstsq(design, np.column_stack([X, y]))[0]
    scale = left[:, :-1].std(axis=0)
    ridge = Ridge(alpha=shape[1] / S).fit(left[:, :-1] / scale, left[:, -1])
    np.testing.assert_allclose(model.coef_ * scale, ridge.coef_, atol=1e-6 * np.abs(ridge.coef_).max())
    np.testing.assert_allclose(model.pattern_, left[:, :-1].T @ (left[:, :-1] @ model.coef_) / len(y), rtol=1e-6)
    assert model.predict(X).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("n_covariates", [0, 2])
def test_all_nine_scores_equal_a_plain_loop_over_folds(route, n_covariates):
    X, y, covariates = cohort(120, 230)
    covariates = covariates[:, :n_covariates]
    result = cross_validate_pvs(X, y, covariates, methods=NINE, solver=route, covariate_model="linear")
    table, design = result.predictions, np.column_stack([np.ones(120), covariates])
    for fold in range(1, 11):
        test = (table["fold"] == fold).to_numpy()
        average = design.mean(axis=0) @ np.linalg.lstsq(design[~test], y[~test])[0]
        for name, expected in dense(X[~test], y[~test], covariates[~test], X[test], covariates[test])[2].items():
            np.testing.assert_allclose(table[name][test], expected + average, atol=1e-5, err_msg=name)
    (only,) = result.targets.values()
    for name, expected in dense(X, y, covariates, X, covariates)[1].items():
        np.testing.assert_allclose(only.final[name].coef, expected, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_iterative_route_in_float32_is_close_where_its_trace_is_estimated(offset):
    X, y, covariates = cohort(700, 1500)
    X = (X + offset).astype(np.float32)
    exact, ours = (
        cross_validate_pvs(data, y, covariates, methods=["pvsB"], solver=route)
        for data, route in ((X.astype(float), "rows"), (X, "iterative"))
    )
    np.testing.assert_allclose(ours.performance["signal_fraction"], exact.performance["signal_fraction"], rtol=2e-3)
    np.testing.assert_allclose(ours.predictions["pvsB"], exact.predictions["pvsB"], atol=2e-3 * y.std())
    exact, ours = (
        PVS(signal_fraction=0.4, solver="rows").fit(X.astype(float), y),
        PVS(signal_fraction=0.4, solver="iterative").fit(X, y),
    )
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=1e-4 * np.abs(exact.coef_).max())


@pytest.mark.parametrize("effect", [0, 3, 100])
def test_the_row_route_in_float32_keeps_its_digits_however_much_the_covariates_explain(effect):
    X, _, covariates = cohort(50, 3000)
    X = (X + effect * covariates[:, :1]).astype(np.float32)
    single, double = (
        RowSolver(Standardised(as_blocks(maps), [Adjustment(covariates)])) for maps in (X, X.astype(float))
    )
    np.testing.assert_allclose(single.grams[0].matrix / 3000, double.grams[0].matrix / 3000, atol=5e-6)


@pytest.mark.parametrize("route", ROUTES)
def test_features_that_do_not_vary_change_nothing(route):
    X, y, covariates = cohort(60, 30)
    padded = np.column_stack([X, np.full(60, 0.1), 3 * covariates[:, 0] - 7])
    plain, ours = (PVS(solver=route).fit(data, y, covariates) for data in (X, padded))
    np.testing.assert_allclose(ours.coef_, [*plain.coef_, 0, 0], atol=1e-7)


@given(seed=st.integers(0, 999), unit=st.sampled_from([1e-6, 1, 1e6]), method=st.sampled_from(["bayes", "univariate"]))
def test_units_do_not_matter(seed, unit, method):
    X, y, _ = cohort(25, 40, seed)
    plain = PVS(method, keep=0.5).fit(X, y).predict(X)
    np.testing.assert_allclose(
        PVS(method, keep=0.5).fit(X * unit + unit, y / unit).predict(X * unit + unit) * unit, plain
    )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cv", ["kfold", "site"])
def test_a_held_out_target_does_not_reach_its_own_prediction(route, cv):
    X, y, covariates = cohort(100, 150)
    options = {"covariates": covariates, "groups": np.arange(100) // 2, "sites": np.arange(100) % 3, "cv": cv}
    before = cross_validate_pvs(X, y, methods=NINE, solver=route, **options).predictions[NINE]
    y[17] += 1e4
    after = cross_validate_pvs(X, y, methods=NINE, solver=route, **options).predictions[NINE]
    np.testing.assert_allclose(after.iloc[16:18], before.iloc[16:18], atol=1e-7)
    assert not np.allclose(after, before, atol=1)


def test_twins_do_not_leak():
    rng = np.random.default_rng(0)
    family = np.arange(400) // 2
    X, y = rng.normal(size=(200, 500))[family] + 0.05 * rng.normal(size=(400, 500)), rng.normal(size=200)[family]
    kept, split = (cross_validate_pvs(X, y, groups=groups, methods=NINE).performance for groups in (family, None))
    assert kept["r"].abs().max() < 0.25 and not kept["signal"].any()
    assert split["r"].max() > 0.5


@pytest.mark.parametrize("cv", ["kfold", "site"])
def test_sites_do_not_leak(cv):
    rng = np.random.default_rng(1)
    site = np.append(rng.integers(6, size=599), 6)
    X = rng.normal(size=(7, 300))[site] + rng.normal(size=(600, 300))
    y = 3 * rng.normal(size=7)[site] + rng.normal(size=600)
    table = cross_validate_pvs(X, y, sites=site, cv=cv, methods=NINE).performance
    assert table["r"].abs().max() < 0.15 and not table["signal"].any()
    assert (table["n"] == 599).all()
    assert cross_validate_pvs(X, y, methods=NINE).performance["r"].max() > 0.7


@pytest.mark.parametrize(("n", "runs"), [(30, 200), (1000, 60)])
def test_no_signal_gives_r_near_zero_and_few_claims(n, runs):
    X, _, _ = cohort(n, 100)
    table = cross_validate_pvs(X, np.random.default_rng(n).normal(size=(n, runs)), methods=["pvsB", "pvsU"]).performance
    means, errors = table.groupby("method")["r"].mean(), table.groupby("method")["r"].sem()
    assert (means.abs() < 3 * errors).all()
    assert table.groupby("target")["signal"].any().mean() <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)


def test_weak_signal_is_found_by_permutation():
    X, y, _ = cohort(100, 10, share=0.25)
    row = cross_validate_pvs(X, y, methods=NINE).performance.set_index("method").loc["pvsB"]
    assert row["r"] < 5 * row["r_se"] and row["p_permutation"] < 0.05 and row["signal"]


def test_targets_and_threads_do_not_change_each_other():
    X, y, covariates = cohort(60, 17000)
    targets = pd.DataFrame({"a": y, "b": y[::-1]})
    with use_threads(2):
        both = cross_validate_pvs(X, targets, covariates, methods=["pvsB"], solver="iterative", folds=3).predictions
    with use_threads(1):
        alone = cross_validate_pvs(X, y, covariates, methods=["pvsB"], solver="iterative", folds=3).predictions
    np.testing.assert_allclose(both.query("target == 'a'")["pvsB"], alone["pvsB"], atol=1e-6)


def test_two_values_get_auc_against_the_labels():
    X, y, covariates = cohort(200, 30, share=0.8)
    labels = np.where(y > np.median(y), "patient", "control")
    (result,) = cross_validate_pvs(X, labels, covariates, methods=["pvsB"]).targets.values()
    row = result.performance.iloc[0]
    assert result.target.levels == ("control", "patient")
    assert row["auc"] == pytest.approx(roc_auc_score(labels, result.standardised_scores["pvsB"]))
    assert row["auc"] > 0.75 > row["covariates_auc"]


def test_auc_across_held_out_sites_counts_pairs_within_them():
    rng, site = np.random.default_rng(0), np.arange(300) % 2
    labels = rng.random(300) < 0.1 + 0.8 * site
    X = 3 * labels[:, None] + rng.normal(size=(300, 5))
    assert (
        cross_validate_pvs(X, labels, sites=site, cv="site", methods=[*NINE, "pvsAuto"]).performance["auc"].min() > 0.95
    )


def test_sites_of_one_do_not_make_signal():
    rng, claims = np.random.default_rng(0), []
    site = np.append(np.arange(56) % 2, [2, 3, 4, 5])
    for _ in range(6):
        X = 3 * rng.normal(size=(6, 1))[site] + rng.normal(size=(60, 1)) + rng.normal(size=(60, 30))
        y = 3 * rng.normal(size=(6, 40))[site] + rng.normal(size=(60, 40))
        claims += cross_validate_pvs(X, y, sites=site, methods=["pvsB"]).performance["signal"].tolist()
    assert np.mean(claims) < 0.08


def test_tables_in_different_orders_are_refused():
    X, y, _ = cohort(40, 10)
    X = pd.DataFrame(X, [f"p{number}" for number in range(40)])
    with pytest.raises(DataError, match="different orders"):
        cross_validate_pvs(X, pd.Series(y, X.index).sort_index())


def test_bad_input_is_named():
    X, y, covariates = cohort(40, 10)
    with pytest.raises(DataError, match="is constant"):
        cross_validate_pvs(X, np.ones(40))
    with pytest.raises(DataError, match="explain the target"):
        cross_validate_pvs(X, y, np.column_stack([covariates, 2 * y]))
    with pytest.raises(DataError, match="unrelated participants"):
        cross_validate_pvs(X, y, groups=np.zeros(40))
    X[3, 4] = np.nan
    with pytest.raises(DataError, match="NaN"):
        cross_validate_pvs(X, y)


@parametrize_with_checks([PVS(), PVS("univariate"), PVS("univariate", keep=0.5)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("folds", [5, 10])
def test_a_strong_covariate_adds_nothing_to_r2(folds):
    rng = np.random.default_rng(0)
    X, noise, near = rng.normal(size=(60, 200)), rng.normal(size=60), rng.normal(size=60)
    options = {"folds": folds, "methods": [*NINE, "pvsAuto"], "permutations": 0}
    weak, strong = (cross_validate_pvs(X, noise + size * near, near, **options).performance for size in (0, 100))
    np.testing.assert_allclose(strong[["r", "r2"]], weak[["r", "r2"]], atol=1e-6)
    assert strong["r2"].max() < 0.1


@pytest.mark.parametrize("route", ["rows", "features", "iterative"])
@pytest.mark.parametrize("n_sites", [3, 40])
def test_sites_give_what_a_column_for_each_would(route, n_sites):
    X, y, covariates = cohort(240, 60)
    sites = np.arange(240) % n_sites
    X, y = X + sites[:, None] % 5, y + sites
    options = {"groups": np.arange(240) // 2, "methods": ["pvsB"], "covariate_model": "linear", "folds": 3}
    absorbed = cross_validate_pvs(X, y, covariates, sites=sites, solver=route, **options).targets["0"]
    spelled_out = cross_validate_pvs(
        X, y, np.column_stack([covariates, np.eye(n_sites)[sites]]), solver=route, **options
    )
    np.testing.assert_allclose(absorbed.final["pvsB"].coef, spelled_out.targets["0"].final["pvsB"].coef, rtol=1e-5)


def test_thousands_of_sites_take_little_memory():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 20)), rng.normal(size=6000)
    cross_validate_pvs(X[:60], y[:60], methods=["pvsB"])
    tracemalloc.start()
    cross_validate_pvs(X, X[:, 0] + y, y**2, sites=np.arange(6000) % 2000, methods=["pvsB", "pvsAuto"], folds=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
