"""Repeated cross-validation: what is averaged, who is held out, and that nothing leaks between repeats."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

from neuropvs import PVS, analyse, cross_validate_pvs
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.splits import cross_validation
from neuropvs.learners.registry import names_of
from tests.builders import regional_cohort

BOTH = {"analysis": ["pvs", "regions"], "pvs_methods": "pvsB", "algorithms": "ols", "explain": "none"}
DESIGN = {"covariates": "age", "family": "pair", "site": "scanner"}


def test_a_prediction_is_the_mean_of_single_cross_validations():
    regions, table = regional_cohort()
    results = analyse(regions, phenotype=table, target="y", family="pair", folds=3, repeats=4, **BOTH)["y"]
    repeats = cross_validation(Design(90, groups=table["pair"]), folds=3).repeats(4)
    # The first repeat ends with the final fit, which holds no one out.
    dealings = [repeat.folds[:3] for repeat in repeats]
    assert len({tuple(folds[0].test) for folds in dealings}) == 4
    for train, test in (fold for folds in dealings for fold in folds):
        assert set(table["pair"].iloc[train]).isdisjoint(table["pair"].iloc[test])

    for analysis, method, estimator in [("pvs", "pvsB", PVS()), ("regions", "ols", LinearRegression())]:
        singles = [cross_val_predict(estimator, regions, table["y"], cv=folds) for folds in dealings]
        np.testing.assert_allclose(results[analysis].predictions[method], np.mean(singles, axis=0), atol=1e-5)
        assert results[analysis].performance["repeats"].item() == 4


def test_repeats_change_neither_the_first_folds_nor_the_final_model():
    regions, table = regional_cohort()
    once = analyse(regions, phenotype=table, target="y", folds=3, repeats=1, **DESIGN, **BOTH)["y"]
    thrice = analyse(regions, phenotype=table, target="y", folds=3, repeats=3, **DESIGN, **BOTH)["y"]
    first_folds = once["pvs"].predictions[["participant_id", "fold"]]
    assert first_folds["participant_id"].tolist() == table.index.tolist()
    for result in [once["regions"], thrice["pvs"], thrice["regions"]]:
        pd.testing.assert_frame_equal(result.predictions[["participant_id", "fold"]], first_folds)
    for analysis in ("pvs", "regions"):
        np.testing.assert_array_equal(once[analysis].model.weights, thrice[analysis].model.weights)


@pytest.mark.filterwarnings("ignore:The target has most of its variance")
@pytest.mark.parametrize(
    ("analysis", "methods"),
    [("pvs", list(names_of("pvs"))), *(("regions", [name]) for name in names_of("regions"))],
    ids=["pvs", *names_of("regions")],
)
def test_a_held_out_target_reaches_no_prediction_in_its_family(analysis, methods):
    regions, table = regional_cohort(60, 3)
    table["y"] += 3 * regions["region0"]  # so that a region survives correction
    table["changed"] = table["y"]
    table.iloc[17, -1] += 5
    options = {"pvs_methods": methods}
    if analysis == "regions":
        # A mass-univariate method is never repeated, and needs another beside it for the option to apply.
        options = {"algorithms": [*methods, "ols"], "explain": "none"}
    results = analyse(
        regions,
        phenotype=table,
        target=["y", "changed"],
        analysis=analysis,
        folds=2,
        repeats=2,
        permutations=0,
        **DESIGN,
        **options,
    )
    changes = (results["changed"][analysis].predictions[methods] - results["y"][analysis].predictions[methods]).abs()
    assert (changes.iloc[16:18] < 1e-6).all(axis=None)
    assert (changes.max() > 0.01).all()


@pytest.mark.default_repeats
def test_by_default_a_small_cohort_repeats_until_the_seed_hardly_matters():
    regions, table = regional_cohort(60, 20)
    spread = {}
    for repeats in (1, None):
        options = {"methods": ["pvsB"], "repeats": repeats, "permutations": 0}
        rows = pd.concat(cross_validate_pvs(regions, table["y"], seed=seed, **options).performance for seed in range(8))
        spread[repeats] = rows["r"].std()
    assert (rows["repeats"] > 10).all()
    assert spread[None] < 0.015 and spread[None] < spread[1] / 2


@pytest.mark.default_repeats
@pytest.mark.parametrize(("n", "folds"), [(1500, 3), (20, 20)], ids=["a large cohort", "one at a time"])
def test_by_default_nothing_is_repeated_in_vain(n, folds):
    regions, table = regional_cohort(n)
    result = cross_validate_pvs(regions, table["y"], folds=folds, methods=["pvsB"], permutations=0)
    assert result.performance["repeats"].item() == 1
