"""Classes, conditions, means and interactions through `analyse`: the test that is chosen, and how it is named."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import neuropvs
from neuropvs.brain import BrainMap, Space, Voxels
from neuropvs.errors import UsageError

N_PEOPLE = 60
IDS = [f"sub-{number:02d}" for number in range(N_PEOPLE)]
SPACE = Space((Voxels((4, 3, 2), np.eye(4)),), "nifti")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"dx": np.tile(["control", "mild", "severe"], 20), "age": rng.uniform(20, 80, N_PEOPLE)}
    return pd.DataFrame(columns | {"group": np.repeat(["patient", "control"], 30)}, index=IDS)


@pytest.fixture
def X():
    return np.random.default_rng(1).normal(size=(N_PEOPLE, SPACE.size)).astype(np.float32)


def as_maps(X):
    return {name: BrainMap(row, SPACE) for name, row in zip(IDS, X, strict=True)}


def as_table(X):
    return pd.DataFrame(X, index=IDS).add_prefix("region")


def association(brain, **options):
    (result,) = neuropvs.analyse(brain, analysis="association", permutations=99, **options)
    return result


def test_classes_get_an_f_test_whose_files_name_each_contrast(table, X, tmp_path):
    X[table["dx"] == "mild", 0] += 3
    result = association(as_maps(X), phenotype=table, target="dx", tfce=True, output=tmp_path, skip_report=True)
    expected = stats.f_oneway(*(X[table["dx"] == level] for level in ("control", "mild", "severe")))
    assert_allclose(result.maps["association", "f"].values, expected.statistic, rtol=1e-3)
    assert result.tables["clusters"].loc[0, ["test", "favours", "peak_element"]].tolist() == ["F test of dx", "mild", 0]
    (sidecar,) = tmp_path.glob("group/dx/association/*stat-beta2_statmap.json")
    assert "higher in severe than in control" in json.loads(sidecar.read_text())["Description"]


def test_conditions_are_paired_in_each_view(X):
    between_people = 20 * np.random.default_rng(2).normal(size=X.shape)
    X[:, 0] += 1.5
    by_condition = {"heat": as_table(between_people + X), "warmth": as_table(between_people)}
    rows = pd.concat(by_condition, names=["condition", "participant_id"]).reset_index()
    result = association({"first": rows, "second": rows}, target="condition", conditions=["heat", "warmth"])
    statistics = result.tables["statistics"].query("view == 'second'").set_index("region").loc[as_table(X).columns]
    assert_allclose(statistics["t_studentised"], stats.ttest_1samp(X, 0).statistic, atol=1e-3)
    assert result.tables["clusters"].loc[0, ["test", "favours"]].tolist() == ["paired t test of condition", "heat"]


def test_no_target_tests_the_mean_and_a_gap_is_no_evidence(X):
    X += 0.3
    X[:5, 3] = np.nan
    result = association(as_maps(X))
    expected = stats.ttest_1samp(X, 0, nan_policy="omit").statistic
    assert_allclose(result.maps["association", "beta"].values, np.nanmean(X, axis=0), rtol=1e-4)
    assert_allclose(result.maps["association", "tStudentised"].values, expected, rtol=0.02)
    assert "one-sample t test" in result.summary["finding"]


def test_a_moderator_says_which_way_the_interaction_goes(table, X):
    X[:, 0] -= 0.2 * (table["age"] - 50) * (table["group"] == "patient")
    table.loc["sub-00", "age"] = np.nan
    result = association(as_table(X), phenotype=table, target="group", moderator="age")
    assert result.tables["clusters"].loc[0, "favours"] == "patient minus control is more negative with higher age"
    assert result.tables["exclusions"]["reason"].tolist() == ["missing age"]
    with pytest.raises(UsageError, match="cannot be a target too"):
        association(as_table(X), phenotype=table, target="age", moderator="age")


def test_the_overlap_counts_lesions_that_are_too_rare_to_test(table, X):
    masks = (np.linspace(0, 2.2, SPACE.size) < X).astype(np.float32)
    masks[:, 0] = 1
    result = association(as_maps(masks), phenotype=table, target="age")
    assert result.summary["n_features"] < SPACE.size - 1
    assert_allclose(result.maps["association", "overlap"].values, masks.sum(axis=0))
    with pytest.raises(UsageError, match="Add --target"):
        association(as_maps(masks))
