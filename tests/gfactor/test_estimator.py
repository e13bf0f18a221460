import tomllib
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from neuropvs.errors import DataError, UsageError
from neuropvs.gfactor import FactorModelWarning, GFactor, likelihood

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

BATTERY = {
    "language": ["picvocab", "reading", "listsort", "matrix"],
    "flexibility": ["flanker", "cardsort", "pattern"],
    "memory": ["picseq", "ravlt"],
}
SCHOOL = {"textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]}


@pytest.fixture(scope="module")
def battery(reference):
    return reference("battery_train")


def with_correlations(matrix, n_rows=200):
    """A table whose sample correlations are exactly `matrix`."""
    noise = np.random.default_rng(0).standard_normal((n_rows, len(matrix)))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0]
    return pd.DataFrame(white @ np.linalg.cholesky(matrix).T, columns=list("abcdefgh")[: len(matrix)])


@pytest.mark.parametrize(
    ("case", "model", "train", "scored"),
    [
        ("battery", GFactor(BATTERY), "battery_train", "battery_test"),
        ("hs_bifactor", GFactor(SCHOOL, ["x1", "x2", "x3"]), "holzinger_swineford_1939", "holzinger_swineford_1939"),
    ],
)
def test_matches_lavaan(reference, case, model, train, scored):
    model = clone(model).fit(reference(train))
    assert model.problems_ == []
    for measure, value in reference(f"cfa_{case}_fit").to_numpy():
        assert model.fit_measures_[measure] == pytest.approx(value, rel=1e-5, abs=1e-6), measure
    expected = reference(f"cfa_{case}_params").query("se_robust > 0").set_index(["lhs", "op", "rhs"])
    ours = model.parameters_.set_index(["lhs", "op", "rhs"])
    pd.testing.assert_frame_equal(ours.sort_index(), expected.sort_index(), atol=1e-4)
    pd.testing.assert_frame_equal(model.transform(reference(scored)), reference(f"cfa_{case}_scores"), atol=1e-4)


def test_example_file_is_the_papers_model_and_ignores_other_columns(battery):
    text = (Path(__file__).parents[2] / "examples" / "g_factor_model.toml").read_text()
    model = GFactor.from_description(tomllib.loads(text))
    assert model.required_columns == list(battery.columns)
    assert_allclose(model.fit_transform(battery.assign(age=battery.index)), GFactor(BATTERY).fit_transform(battery))


def test_text_columns_are_not_tests_and_incomplete_rows_are_skipped(battery):
    table = battery.assign(participant_id="sub").set_axis(battery.index[::-1] + 7)
    table.iloc[:50, 2] = np.nan
    model = GFactor(BATTERY).fit(table)
    scores = model.transform(table[table.columns[::-1]])
    assert model.tests_ == list(battery.columns)
    assert model.fit_measures_["ntotal"] == len(battery) - 50
    assert scores.index.equals(table.index)
    assert scores.iloc[:50].isna().all(axis=None)
    assert_allclose(scores.iloc[50:], GFactor(BATTERY).fit_transform(battery.iloc[50:]), atol=1e-9)


@given(powers=st.lists(st.integers(-6, 6), min_size=10, max_size=10), reverse=st.integers(0, 9))
def test_units_and_a_reversed_test_change_nothing(battery, powers, reverse):
    factors = 10.0 ** np.array(powers) * np.where(np.arange(10) == reverse, -1, 1)
    table = (battery + 100) * factors
    plain, rescaled = GFactor(BATTERY).fit(battery), GFactor(BATTERY).fit(table)
    assert_allclose(rescaled.transform(table)["g"], plain.transform(battery)["g"], atol=1e-6)
    assert rescaled.fit_measures_["rmsea.robust"] == pytest.approx(plain.fit_measures_["rmsea.robust"])


def test_first_test_orients_g_when_half_are_reversed(battery):
    table = battery * np.tile([1, -1], 5)
    for rows in np.array_split(np.arange(len(table)), 3):
        g = GFactor().fit_transform(table.iloc[rows])["g"]
        assert g.corr(table["picvocab"]) > 0.5


def test_reports_a_negative_variance():
    with pytest.warns(FactorModelWarning, match="gives a a negative residual variance"):
        model = GFactor().fit(with_correlations([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]))
    assert model.parameters_["std_all"][0] ** 2 == pytest.approx(0.8 * 0.7 / 0.4)
    assert len(model.problems_) == 1
    assert model.fit_measures_["df"] == 0
    assert np.isnan(model.fit_measures_["rmsea.robust"])


def test_reports_the_visual_factor_that_lavaan_rejects(reference):
    with pytest.warns(FactorModelWarning):
        model = GFactor({"visual": ["x1", "x2", "x3"], **SCHOOL}, []).fit(reference("holzinger_swineford_1939"))
    assert any("negative residual variance" in problem for problem in model.problems_)


def test_reports_a_model_that_the_data_do_not_identify():
    loadings = np.column_stack([np.full(6, 0.6), np.kron(np.eye(2), np.full((3, 1), 0.4))])
    table = with_correlations(loadings @ loadings.T + 0.48 * np.eye(6))
    with pytest.warns(FactorModelWarning, match="not identified"):
        model = GFactor({"first": list("abc"), "second": list("def")}).fit(table)
    assert model.parameters_["se_robust"].isna().all()


def test_reports_a_factor_that_vanishes():
    correlations = np.full((6, 6), 0.4) + 0.6 * np.eye(6)
    correlations[0, 1] = correlations[1, 0] = 0.3
    with pytest.warns(FactorModelWarning, match="loadings of pair are zero"):
        GFactor({"pair": ["a", "b"]}).fit(with_correlations(correlations))


def test_reports_the_iteration_limit(battery, monkeypatch):
    monkeypatch.setattr(likelihood, "MAX_STEPS", 4)
    with pytest.warns(FactorModelWarning, match="did not converge"):
        GFactor(BATTERY).fit(battery)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({}, "not identified"),
        ({"factors": {}}, "unknown keys: factors"),
        ({"specific": ["a", "b"]}, "must map each factor"),
        ({"specific": {"f": "a"}}, "list of column names"),
        ({"specific": {"f": ["a", 1]}}, "list of column names"),
        ({"specific": {"f": ["a"]}}, "at least two tests"),
        ({"specific": {"f": ["a", "a"]}}, "twice"),
        ({"specific": {"general": ["a", "b"]}}, r"above \[specific\]"),
        ({"specific": {"f": ["a", "b"]}, "general": ["a", "c"]}, "Remove a"),
        ({"specific": {"f": ["a", "b", "c"]}, "general": ["d"]}, "6 correlations for 7 loadings"),
    ],
)
def test_bad_descriptions(description, message):
    with pytest.raises(UsageError, match=message):
        GFactor.from_description(description)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(columns="ravlt"), "no column ravlt"),
        (lambda table: table.assign(ravlt="high"), "ravlt holds text"),
        (lambda table: table.assign(ravlt=1.0), "same value of ravlt"),
        (lambda table: table.assign(total=table.ravlt + table.picseq), "picseq, ravlt, total is a copy or a sum"),
        (lambda table: pd.concat([table, table.ravlt], axis=1), "two columns called ravlt"),
        (lambda table: table.head(8), "Only 8 rows"),
    ],
)
def test_bad_tables(battery, spoil, message):
    with pytest.raises(DataError, match=message):
        GFactor(BATTERY).fit(spoil(battery))


def test_real_battery_of_counts_and_times(real_data):
    folder = real_data / "cnp_cognition" / "phenotype"
    names = ["wais", "wms", "cvlt", "colortrails"]
    table = pd.concat([pd.read_csv(folder / f"{name}.tsv", sep="\t", index_col=0) for name in names], axis=1)
    table["crt_time2"] *= 1000
    specific = {
        "verbal_memory": ["cvlt_totcor", "cvlt_sdf", "cvlt_ldf"],
        "visual_memory": ["vr1ir_totalraw", "vr2dr_totalraw"],
        "span": ["ds_totalraw", "lns_totalraw"],
        "speed": ["crt_time1", "crt_time2"],
    }
    model = GFactor(specific, ["mr_totalraw", "voc_totalraw", "ssp_totalraw"]).fit(table)
    g = model.transform(table)["g"]
    assert model.fit_measures_["cfi.robust"] > 0.95
    assert g.corr(table["mr_totalraw"]) > 0.6
    assert g.corr(table["crt_time2"]) < -0.4


def test_copies_within_families_add_no_precision(reference):
    table = reference("battery_train")[:400]
    alone = GFactor(BATTERY, ["littleman"]).fit(table)
    copied = GFactor(BATTERY, ["littleman"]).fit(pd.concat([table] * 3), groups=np.tile(np.arange(400), 3))
    assert_allclose(copied.parameters_["se_robust"], alone.parameters_["se_robust"], rtol=1e-5)
    for name in ("chisq.scaled", "baseline.chisq.scaled", "cfi.robust", "rmsea.robust"):
        assert copied.fit_measures_[name] == pytest.approx(alone.fit_measures_[name], rel=1e-5)


def test_passes_every_check_of_scikit_learn_that_gives_it_three_tests():
    with warnings.catch_warnings(action="ignore", category=FactorModelWarning):  # its tables are noise
        results = check_estimator(GFactor(), on_fail=None, on_skip=None)
    failures = {result["check_name"]: str(result["exception"]) for result in results if result["status"] == "failed"}
    assert {name: error for name, error in failures.items() if "array with 2 feature(s)" not in error} == {}
    assert sum(result["status"] == "passed" for result in results) >= 30


def test_names_its_scores_in_a_pipeline(battery):
    pipeline = make_pipeline(GFactor(BATTERY), StandardScaler()).set_output(transform="pandas").fit(battery)
    assert list(pipeline.transform(battery)) == list(pipeline.get_feature_names_out()) == ["g", *BATTERY]
    assert pipeline.n_features_in_ == battery.shape[1]


def test_an_array_is_scored_as_its_table_and_must_keep_its_columns(battery):
    values = battery.to_numpy()
    model = GFactor().fit(values)
    assert_allclose(model.transform(values), GFactor().fit_transform(battery))
    masked = np.ma.masked_array(values)
    masked[3, 0] = np.ma.masked
    assert np.flatnonzero(model.transform(masked)["g"].isna()).tolist() == [3]
    with pytest.raises(ValueError, match="X has 11 features"):
        model.transform(np.column_stack([battery.index, values]))
