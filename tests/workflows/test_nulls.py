"""A small seeded version of `benchmarks.nulls`. Each of these nulls gives a finding in a third of cohorts or more
under linear covariates, the ordinary t, or with lesion volume or the site left in."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.null_cohorts import NULLS
from benchmarks.nulls import findings
from neuropvs.runtime.threads import use_threads

RUNS = 20


@pytest.fixture(autouse=True)
def one_repeat(monkeypatch):
    monkeypatch.setattr("benchmarks.nulls.REPEATS", 1)


def counts(name, analysis, **design):
    rows = []
    for run in range(RUNS):
        cohort = NULLS[name].simulate(np.random.default_rng([7, run]))
        cohort.design |= design
        with use_threads(1):
            rows.append(findings(cohort, analysis, run))
    return pd.DataFrame(rows).sum()


@pytest.mark.parametrize(
    ("name", "analysis"),
    [
        ("age-squared", "pvs"),
        ("age-squared", "association"),
        ("patients-2", "association"),
        ("patients-60", "association"),
        ("masks-age", "association"),
        ("noisy-site", "association"),
        ("patients-2", "pvs"),
        ("lifespan", "pvs"),
        ("stroke", "association"),
    ],
)
def test_findings_are_rare(name, analysis, request):
    if NULLS[name].is_real:
        request.getfixturevalue("real_data")
    assert counts(name, analysis).max() <= 3


def test_the_papers_covariate_model_fails_the_same_null():
    assert counts("age-squared", "association", covariate_model="linear")["Max t"] >= 7
