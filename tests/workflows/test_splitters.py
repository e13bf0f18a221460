"""`cv=` with scikit-learn's splitters, against scikit-learn's own cross-validation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
)

from neuropvs import PVS, analyse, cross_validate_pvs
from neuropvs.errors import UsageError
from tests.builders import regional_cohort

BOTH = {"analysis": ["pvs", "regions"], "pvs_methods": "pvsB", "algorithms": "ols", "explain": "none"}


def predictions(regions, table, **options):
    results = analyse(regions, phenotype=table, target="y", permutations=0, **BOTH, **options)["y"]
    return results["pvs"].predictions, results["regions"].predictions


@pytest.mark.parametrize(
    ("splitter", "family"),
    [(KFold(4), None), (KFold(3, shuffle=True, random_state=5), None), (GroupKFold(4), "pair")],
    ids=str,
)
def test_predictions_are_scikit_learns(splitter, family):
    regions, table = regional_cohort()
    # Rows are given to the splitter in the order of their IDs, however they arrive.
    of_pvs, of_regions = predictions(regions[::-1], table.sample(frac=1, random_state=0), cv=splitter, family=family)
    groups = table[family] if family else None
    for ours, estimator in [(of_pvs["pvsB"], PVS()), (of_regions["ols"], LinearRegression())]:
        expected = cross_val_predict(estimator, regions, table["y"], groups=groups, cv=splitter)
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    for number, (_, test) in enumerate(splitter.split(regions, groups=groups), start=1):
        np.testing.assert_array_equal(np.flatnonzero(of_pvs["fold"] == number), test)


def test_a_splitter_without_a_seed_gives_every_analysis_the_same_folds():
    regions, table = regional_cohort()
    splitter = KFold(3, shuffle=True)
    of_pvs, of_regions = predictions(regions, table, cv=splitter)
    pd.testing.assert_frame_equal(of_pvs[["participant_id", "fold"]], of_regions[["participant_id", "fold"]])
    reseeded, _ = predictions(regions, table, cv=splitter, seed=1)
    assert (reseeded["fold"] != of_pvs["fold"]).any()
    assert splitter.random_state is None


def test_a_stratified_splitter_sees_the_target():
    regions, table = regional_cohort()
    is_case = table["y"] > table["y"].quantile(0.8)
    result = cross_validate_pvs(regions, is_case, methods=["pvsB"], cv=StratifiedKFold(3), permutations=0)
    expected = cross_val_predict(PVS(), regions, is_case.astype(float), cv=StratifiedKFold(3).split(regions, is_case))
    np.testing.assert_allclose(result.predictions["pvsB"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "splitter", [RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), ShuffleSplit(3, test_size=0.3, random_state=0)]
)
def test_a_row_gets_the_mean_of_the_folds_that_held_it_out(splitter):
    regions, table = regional_cohort()
    by_fold = []
    for train, test in splitter.split(regions):
        model = PVS().fit(regions.iloc[train], table["y"].iloc[train])
        by_fold.append(pd.Series(model.predict(regions.iloc[test]), regions.index[test]))
    expected = pd.concat(by_fold).groupby(level=0).mean()
    result = cross_validate_pvs(regions, table["y"], methods=["pvsB"], cv=splitter, permutations=0)
    assert result.predictions["participant_id"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(result.predictions["pvsB"], expected, atol=1e-6)
    assert result.performance["n"].item() == len(expected)


@pytest.mark.parametrize("analysis", [{"pvs_methods": "pvsB"}, {"analysis": "regions", "algorithms": "ols"}], ids=str)
def test_one_that_parts_a_family_is_refused(analysis):
    regions, table = regional_cohort()
    with pytest.raises(UsageError, match=r"same family.*GroupKFold"):
        analyse(regions, phenotype=table, target="y", family="pair", cv=KFold(4, shuffle=True), **analysis)


def test_one_that_parts_a_persons_visits_is_refused():
    regions, table = regional_cohort(60)
    visits = pd.MultiIndex.from_product([regions.index[:30], ["1", "2"]], names=["participant_id", "session_id"])
    regions = regions.set_axis(visits).reset_index()
    table = table[["y"]].set_axis(visits).reset_index()
    options = {"phenotype": table, "target": "y", "pvs_methods": "pvsB", "session": ["1", "2"], "permutations": 0}
    with pytest.raises(UsageError, match="same participant"):
        analyse(regions, cv=KFold(4, shuffle=True), **options)
    held_out = analyse(regions, cv=LeaveOneGroupOut(), **options)["y"]["pvs"].predictions
    assert len(held_out) == 60 and held_out["fold"].nunique() == 30
    assert (held_out.groupby("participant_id")["fold"].nunique() == 1).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cv": PredefinedSplit(np.arange(100) % 3)}, "each of the 90 rows"),
        ({"cv": PredefinedSplit(np.arange(80) % 3)}, "each of the 90 rows"),
        ({"cv": KFold(91)}, "cannot split these 90 rows"),
        ({"cv": KFold(3), "repeats": 2}, "repeats"),
        ({"cv": KFold(3), "folds": 4}, "folds"),
        ({"cv": 5}, "use folds"),
    ],
    ids=["too many rows", "too few rows", "too many folds", "repeats", "folds", "a number"],
)
def test_one_that_does_not_fit_the_run_is_refused(options, words):
    regions, table = regional_cohort()
    with pytest.raises(UsageError, match=words):
        analyse(regions, phenotype=table, target="y", pvs_methods="pvsB", **options)
