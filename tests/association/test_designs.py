"""The F, paired, one-sample and interaction tests, against statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm

from neuropvs.association import associate
from neuropvs.errors import DataError, UsageError
from neuropvs.runtime.threads import use_threads

N_ROWS = 90
CHAIN = sparse.diags_array([np.ones(11), np.ones(11)], offsets=[-1, 1])


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "dx": rng.choice(["a", "b", "c"], N_ROWS, p=[0.5, 0.3, 0.2]),
            "case": rng.integers(2, size=N_ROWS),
            "age": rng.uniform(20, 80, N_ROWS),
            "motion": rng.normal(size=N_ROWS),
            "site": rng.choice(["x", "y", "z"], N_ROWS),
            "person": np.arange(N_ROWS) // 3,
            "condition": np.tile(["heat", "rest", "warmth"], N_ROWS // 3),
        }
    )


@pytest.fixture
def X():
    return np.random.default_rng(1).normal(size=(N_ROWS, 12))


def fits(formula, table, X):
    return [ols(f"feature ~ {formula}", table.assign(feature=feature)).fit() for feature in X.T[:3]]


def nested_f(smaller, larger, table, X):
    pairs = zip(fits(smaller, table, X), fits(larger, table, X), strict=True)
    return pd.DataFrame([anova_lm(*pair).iloc[1] for pair in pairs])


def test_f_of_classes_matches_statsmodels(table, X):
    result = associate(X, table["dx"], table[["age"]], sites=table["site"], covariate_model="linear")
    expected = nested_f("age + site", "age + site + dx", table, X)
    assert (result.test, result.contrasts) == ("F", ("b - a", "c - a"))
    assert_allclose(result.f[:3], expected["F"])
    assert_allclose(result.p_parametric[:3], expected["Pr(>F)"])
    slopes = [fit.params[["dx[T.b]", "dx[T.c]"]] for fit in fits("age + site + dx", table, X)]
    assert_allclose(result.beta[:, :3].T, slopes)


def test_studentised_f_does_not_depend_on_which_class_is_first(table, X):
    reordered = pd.Categorical(table["dx"], ["c", "a", "b"])
    assert_allclose(associate(X, table["dx"]).f_studentised, associate(X, reordered).f_studentised)


def test_ordered_classes_are_a_trend(table, X):
    result = associate(X, pd.Categorical(table["dx"], ["c", "a", "b"], ordered=True))
    assert_allclose(result.t, associate(X, table["dx"].map({"c": 0, "a": 1, "b": 2})).t)


def test_paired_t_matches_scipy_and_ignores_people_with_one_condition(table, X):
    X += 50 * table["person"].to_numpy()[:, None]
    is_heat = (table["condition"] == "heat").to_numpy()
    is_complete = (table["person"] < 24).to_numpy()
    is_rest = (table["condition"] == "rest").to_numpy() & is_complete
    rows = is_heat | is_rest
    result = associate(X[rows], is_heat[rows], participants=table["person"][rows])
    expected = stats.ttest_rel(X[is_heat & is_complete], X[is_rest])
    assert (result.test, result.df) == ("paired t", 23)
    for t in (result.t, result.t_ols, result.t_studentised):
        assert_allclose(t, expected.statistic)
    assert_allclose(result.p, expected.pvalue)


def test_f_of_conditions_is_the_lesser_of_hotellings_and_the_spherical_one(table, X):
    result = associate(X, table["condition"], participants=table["person"])
    assert result.test == "within-person F"
    for feature, f, f_studentised in zip(X.T[:4], result.f, result.f_studentised, strict=False):
        anova = AnovaRM(table.assign(feature=feature), "feature", "person", ["condition"]).fit().anova_table
        assert f == pytest.approx(anova["F Value"].iloc[0])
        by_person = feature.reshape(-1, 3)
        differences = np.diff(by_person, axis=1)
        mean = differences.mean(axis=0)
        hotelling = 30 * mean @ np.linalg.solve(np.cov(differences.T), mean) * 28 / (2 * 29)
        centred = by_person - by_person.mean(axis=1, keepdims=True)
        spherical = 2 * np.sum(centred.sum(axis=0) ** 2) / np.sum(centred**2)
        assert f_studentised == pytest.approx(min(hotelling, spherical * 28 / (2 * (30 - spherical))))


def test_one_sample_t_matches_scipy_and_statsmodels(table, X):
    X += 0.2
    result = associate(X)
    expected = stats.ttest_1samp(X, 0)
    assert result.test == "one-sample t"
    assert_allclose(result.beta, X.mean(axis=0))
    assert_allclose([result.t, result.t_studentised], [expected.statistic] * 2)
    assert_allclose(result.p, expected.pvalue)

    adjusted = associate(X, covariates=table[["age"]], sites=table["site"], covariate_model="linear")
    centred = "center(age) + center(1.0 * (site == 'x')) + center(1.0 * (site == 'y'))"
    assert_allclose(adjusted.t[:3], [fit.tvalues["Intercept"] for fit in fits(centred, table, X)])


def test_interactions_match_statsmodels(table, X):
    model = {"covariates": table[["motion"]], "moderator": table["age"], "covariate_model": "linear"}
    result = associate(X, table["case"], **model)
    expected = fits("case * age + motion", table, X)
    assert_allclose(result.t[:3], [fit.tvalues["case:age"] for fit in expected])
    assert_allclose(result.beta[:3], [fit.params["case:age"] for fit in expected])
    expected_f = nested_f("dx + age + motion", "dx * age + motion", table, X)["F"]
    assert_allclose(associate(X, table["dx"], **model).f[:3], expected_f)


def test_condition_by_group_is_the_two_sample_t_of_the_differences(table, X):
    rows = (table["condition"] != "warmth").to_numpy()
    pairs = table[rows]
    group = np.where(pairs["person"] < 10, "patient", "control")
    result = associate(X[rows], pairs["condition"] == "rest", participants=pairs["person"], moderator=group)
    differences = X[1::3] - X[::3]
    assert_allclose(result.t_ols, stats.ttest_ind(differences[:10], differences[10:]).statistic)


def test_a_curved_main_effect_is_no_interaction(table, X):
    case = table["age"] + 10 * table["motion"] > 50
    X += ((table["age"].to_numpy()[:, None] - 50) / 10) ** 2
    assert associate(X, case, moderator=table["age"], covariate_model="linear").p.max() < 0.001
    assert associate(X, case, moderator=table["age"]).p_fdr.min() > 0.05


@pytest.mark.parametrize("design", ["classes", "conditions", "paired", "one-sample", "interaction"])
def test_permutations_and_tfce_find_a_planted_effect_alone(table, X, design):
    is_heat = table["condition"] == "heat"
    within = {"participants": table["person"]}
    keywords, effect = {
        "classes": ({"y": table["dx"]}, table["dx"] == "b"),
        "conditions": ({"y": table["condition"], **within}, is_heat),
        "paired": ({"y": is_heat, **within}, is_heat),
        "one-sample": ({}, np.full(N_ROWS, 0.5)),
        "interaction": ({"y": table["case"], "moderator": table["motion"]}, table["case"] * table["motion"]),
    }[design]
    X[:, 4:7] += 2 * np.asarray(effect)[:, None]
    keywords |= {"permutations": 99, "tfce": True, "adjacency": CHAIN}
    result = associate(X.astype(np.float32), **keywords)
    assert np.flatnonzero(result.p_fwe <= 0.01).tolist() == [4, 5, 6]
    assert (result.p_tfce[4:7] == 0.01).all()
    assert result.p_tfce[[0, 1, 10, 11]].min() > 0.05
    with use_threads(1):
        assert_allclose(associate(X.astype(np.float32), **keywords | {"tfce": False}).p_fwe, result.p_fwe)


def test_f_holds_where_a_small_class_varies_most():
    rng = np.random.default_rng(2)
    classes = np.repeat(["a", "b", "c"], [24, 10, 6])
    spread = np.where(classes == "c", 3, 1)[:, None]
    results = [associate(spread * rng.normal(size=(40, 100)), classes, permutations=39) for _ in range(40)]
    assert np.mean([result.p_parametric < 0.05 for result in results]) > 0.2
    assert np.mean([result.p < 0.05 for result in results]) < 0.06
    assert sum(result.p_fwe.min() <= 0.05 for result in results) <= 5


def test_designs_that_cannot_be_tested_are_refused(table, X):
    with pytest.raises(UsageError, match="need a target"):
        associate(X, moderator=table["age"])
    with pytest.raises(UsageError, match="one at a time"):
        associate(X, table[["age", "motion"]], moderator=table["case"])
    with pytest.raises(DataError, match="same for everyone"):
        associate(X, table["age"], moderator=np.ones(N_ROWS))
    with pytest.raises(DataError, match="cannot be tested within"):
        associate(X, table["person"], participants=table["person"])
    with pytest.raises(DataError, match="in one of the groups"):
        associate(X, table["age"], groups=np.arange(N_ROWS), participants=table["person"])
    with pytest.raises(DataError, match="cannot be told from"):
        associate(X, table["dx"], sites=table["dx"] == "a")
    with pytest.raises(DataError, match="missing"):
        associate(X, table["dx"].where(table["age"] < 70))
