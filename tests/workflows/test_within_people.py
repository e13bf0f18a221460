"""Forced choice and r within people against brute force, and their test where only people differ."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import binomtest

import neuropvs
from neuropvs.evaluation.within_choice import ForcedChoice, accuracy_interval

REGIONS = [f"{side}-{name}" for side in ("Left", "Right") for name in ("Hippocampus", "Amygdala", "Putamen")]
QUICK = {"folds": 3, "repeats": 1, "pvs_methods": "pvsU"}


def analyse_conditions(names, **options):
    """Forty people, of whom some lack a condition. Each condition raises a region of its own."""
    rng = np.random.default_rng(0)
    ids = [f"sub-{number:02d}" for number in range(40)]
    traits = rng.normal(size=(len(ids), len(REGIONS)))
    brain = {}
    for number, name in enumerate(names):
        values = traits + rng.normal(size=traits.shape)
        values[:, number] += 1.5
        brain[name] = pd.DataFrame(values, index=ids, columns=REGIONS).drop(ids[3 * number : 3 * number + 3])
    (result,) = neuropvs.analyse(brain, conditions=names, target="condition", **QUICK, **options)
    return result


def analyse_visits(seed, within_effect, **options):
    """People have 1 to 5 visits. Their mean target is plain in the brain, and its changes are as large as asked."""
    rng = np.random.default_rng(seed)
    n_visits = rng.integers(1, 6, size=30)
    person = np.repeat(np.arange(30), n_visits)
    visit = np.concatenate([np.arange(count) for count in n_visits])
    trait = 2 * rng.normal(size=30)[person]
    change = rng.normal(size=len(person)) * n_visits[person] / 3
    values = rng.normal(size=(len(person), len(REGIONS))) * n_visits[person, None] / 3
    values[:, :3] += (trait + within_effect * change)[:, None]
    identity = pd.DataFrame({"participant_id": [f"sub-{number:02d}" for number in person], "session_id": visit + 1})
    brain = identity.join(pd.DataFrame(values, columns=REGIONS))
    table = identity.assign(y=trait + change, age=rng.uniform(20, 60, 30)[person] + visit)
    (result,) = neuropvs.analyse(brain, phenotype=table, target="y", **QUICK, **options)
    return result


def headline(result):
    return result.by_method.loc[result.headline]


def test_two_conditions_are_a_binomial_count():
    result = analyse_conditions(["heat", "warmth"])
    assert result.summary["levels"] == ["warmth", "heat"]
    scores = result.tables["standardised_scores"]
    by_person = scores.pivot(index="participant_id", columns="condition", values=result.headline).dropna()
    row = headline(result)
    assert len(by_person) == result.summary["within"]["n_people"] == 34
    assert row["forced_choice"] == pytest.approx((by_person["heat"] > by_person["warmth"]).mean(), abs=1e-4)
    assert 0.5 < row["forced_choice_low"] < row["forced_choice"] < row["forced_choice_high"]
    assert row["p_within"] < 0.01


def test_several_conditions_match_brute_force():
    names = ["friend", "heat", "warmth"]
    result = analyse_conditions(names, permutations=0)
    people = [rows.set_index("label") for _, rows in result.tables["within_scores"].groupby("participant_id")]
    shares = [np.mean([rows[f"score_{name}"].idxmax() == name for name in rows.index]) for rows in people]
    assert headline(result)["forced_choice"] == pytest.approx(np.mean(shares), abs=1e-4)
    assert result.summary["within"]["chance"] == pytest.approx(np.mean([1 / len(rows) for rows in people]))

    pairs = result.tables["forced_choice"].set_index(["first", "second"])
    for first, second in combinations(names, 2):
        margins = [rows[f"score_{second}"] - rows[f"score_{first}"] for rows in people]
        wins = [margin[second] > margin[first] for margin in margins if {first, second} <= set(margin.index)]
        assert pairs.loc[(first, second), ["n", "forced_choice"]].tolist() == pytest.approx(
            [len(wins), np.mean(wins)], abs=1e-4
        )


@pytest.mark.parametrize("n_right", [21, 30])
def test_independent_choices_have_wilsons_interval(n_right):
    people = np.repeat(np.arange(30), 2)
    codes = np.tile([0, 1], 30)
    scores = np.where(people < n_right, codes, -codes)
    interval = accuracy_interval(ForcedChoice(codes, people, people).in_order(scores))
    expected = binomtest(n_right, 30).proportion_ci(method="wilson")
    assert tuple(interval) == pytest.approx((n_right / 30, *expected), abs=1e-4)


def test_equal_scores_are_at_chance():
    people = np.repeat(np.arange(5), 4)
    choice = ForcedChoice(np.tile(np.arange(4), 5), people, people)
    assert choice.in_order(np.zeros(20)).mean() == 0.5
    assert choice.among_classes(np.zeros((20, 4))).mean() == pytest.approx(0.25)


def test_r_within_is_the_partial_correlation_given_each_persons_mean():
    result = analyse_visits(0, within_effect=1)
    rows = result.tables["standardised_scores"].rename(columns={result.headline: "score"})
    left = [smf.ols(f"{name} ~ C(participant_id)", rows).fit().resid for name in ("raw", "score")]
    assert headline(result)["r_within"] == pytest.approx(np.corrcoef(left)[0, 1], abs=1e-4)
    assert headline(result)["p_within"] < 0.01


def test_differences_between_people_do_not_pass_for_an_effect_within_them():
    rows = pd.DataFrame([headline(analyse_visits(seed, within_effect=0, permutations=39)) for seed in range(20)])
    assert rows["r"].mean() > 0.6
    assert abs(rows["r_within"].mean()) < 0.1
    assert rows["p_within"].notna().all()
    assert (rows["p_within"] <= 0.05).sum() <= 3
    assert 0.3 < rows["p_within"].mean() < 0.7
