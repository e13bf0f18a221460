"""The bootstrap's z is calibrated where there is no signal, and finds where there is."""

import numpy as np
import pandas as pd
import pytest

import neuropvs
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.dataset import MAIN_VIEW, Dataset, View
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.targets import column_target
from neuropvs.reliability import MapKey, bootstrap_maps
from neuropvs.reliability.bootstrap import draw_half

N_WITH_SIGNAL = 20


def cohort(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    cause = rng.normal(size=n_rows)
    X[:, :N_WITH_SIGNAL] += cause[:, None]
    return X, cause + 0.5 * rng.normal(size=n_rows)


def reliability(X, y, groups=None, *, has_signal=True):
    maps = bootstrap_maps(
        Dataset.of(View(as_blocks(X))),
        Design(len(X), groups=groups),
        column_target("y", y, len(y)),
        has_signal={"pvsB": has_signal},
        n_resamples=60,
        seed=0,
    )
    return [maps[MapKey("pvsB", MAIN_VIEW, statistic)] for statistic in ("pattern", "weight")]


@pytest.mark.parametrize("n_copies", [1, 3])
def test_z_is_standard_beside_the_signal_however_often_people_are_repeated(n_copies):
    X, y = cohort(100, 1000)
    people = np.repeat(np.arange(100), n_copies)
    for z, p_fdr in reliability(X[people], y[people], people):
        assert z[N_WITH_SIGNAL:].std() == pytest.approx(1, abs=0.1)
        assert np.count_nonzero(p_fdr[:N_WITH_SIGNAL] < 0.05) >= 15
        assert np.count_nonzero(p_fdr[N_WITH_SIGNAL:] < 0.05) <= 3


def test_the_pattern_of_a_dominant_feature_has_the_z_of_its_slope():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 30))
    y = 5 * X[:, 0] + rng.normal(size=400)
    pattern, _ = reliability(X, y)
    slopes_t = neuropvs.associate(X, y).t
    assert np.corrcoef(pattern.z[1:], slopes_t[1:])[0, 1] > 0.9


def test_nothing_passes_without_signal():
    for z, p_fdr in reliability(*cohort(100, 50), has_signal=False):
        assert np.abs(z).max() > 3
        assert (p_fdr == 1).all()


def test_a_half_has_whole_families_and_half_of_each_site():
    families = np.arange(120) // 2
    sites = families % 3
    half = draw_half(Design(120, groups=families, sites=sites), np.random.default_rng(0))
    assert np.bincount(sites[half]).tolist() == [20, 20, 20]
    assert set(np.bincount(families[half])) == {0, 2}


def test_analyse_gives_the_maps_of_the_headline_and_pvs_b():
    X, y = cohort(80, 30)
    ids = [f"sub-{number}" for number in range(80)]
    brain = pd.DataFrame(X, index=ids).add_prefix("region")
    options = {"phenotype": pd.DataFrame({"y": y}, index=ids), "target": "y", "folds": 3, "repeats": 1}
    result = neuropvs.analyse(brain, bootstrap=30, **options)["y"]["pvs"]
    weights = result.tables["weights"]
    assert set(weights.filter(like="patternZ")) == {f"{result.headline}_patternZ", "pvsB_patternZ"}
    with_signal = weights.set_index("region").loc[brain.columns[:N_WITH_SIGNAL]]
    assert (with_signal[f"{result.headline}_patternPFdr"] < 0.05).all()
    assert result.summary["n_reliable"]["patternSignificant"] >= N_WITH_SIGNAL

    with pytest.raises(UsageError, match="test for signal"):
        neuropvs.analyse(brain, bootstrap=30, permutations=0, **options)
    with pytest.raises(DataError, match="at least 20 families"):
        neuropvs.analyse(brain[:15], bootstrap=30, **options)
