"""Accuracy within people, for a target that differs between one person's visits or conditions.

An r over all rows can come wholly from differences between people. These figures cannot.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.evaluation.bootstrap import FEWEST_FAMILIES, Predictions
from neuropvs.evaluation.claims import BEYOND_DOUBT, STANDARD_ERRORS_BEYOND_DOUBT
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.intervals import (
    FOR_RANKING,
    Interval,
    TrainingNoise,
    cross_validated_interval,
    percentile_interval,
)
from neuropvs.evaluation.significance import PValue, StandIn
from neuropvs.evaluation.splits import Splits
from neuropvs.evaluation.targets import Target
from neuropvs.evaluation.within_choice import ForcedChoice, accuracy_interval
from neuropvs.evaluation.within_people import RefittedStandIn, ScoresOf, WithinPeople, centred_by_person, within_p_value

FEWEST_WHO_VARY = 5
UNTESTED = PValue(np.nan, n_permutations=0, is_bound=False)
PAIR_COLUMNS = ["first", "second", "n", "forced_choice", "forced_choice_low", "forced_choice_high"]


class HeldOutScore(NamedTuple):
    """Every method's held-out values of one score. Classes in no order have a score each."""

    methods: Mapping[str, Predictions]
    noise: TrainingNoise | None


@dataclass(frozen=True, eq=False)
class WithinAccuracy:
    """How well each method follows the target within people.

    Attributes
    ----------
    performance : DataFrame
        Indexed by method: `r_within` and, for classes, `forced_choice`, with intervals. The headline has `p_within`.
    scores : DataFrame
        The headline's scores of the rows that count, indexed by their numbers in the dataset.
    pairs : DataFrame or None
        With more than two classes, the headline's forced choice between each two.
    n_people : int
        How many people's target varies.
    chance : float or None
        What guessing gives in forced choice.
    test : str
        How `p_within` was found, in words for a paper.
    """

    performance: pd.DataFrame
    scores: pd.DataFrame
    pairs: pd.DataFrame | None
    n_people: int
    chance: float | None
    test: str


def within_accuracy(
    target: Target,
    splits: Splits,
    held_out: Sequence[HeldOutScore],
    *,
    headline: str,
    stand_ins: Callable[[], Sequence[StandIn]],
    permutations: int | None,
    n_draws: int,
) -> WithinAccuracy | None:
    """None unless the target varies within several of the people who are scored.

    `stand_ins` gives the headline's, and is called only if they are needed.
    """
    design = splits.design
    if design.participants.max() + 1 == design.n_rows:
        return None
    values = target.values(splits.final_train)
    by_person = pd.Series(values[splits.is_scored]).groupby(design.participants[splits.is_scored])
    n_people = int((by_person.nunique() > 1).sum())
    if n_people < FEWEST_WHO_VARY:
        return None

    judge = _Judge(target, values, splits, held_out, n_draws)
    performance = pd.DataFrame.from_dict({name: judge.columns(name) for name in held_out[0].methods}, orient="index")
    p_value, test = judge.tested(headline, stand_ins, permutations)
    is_headline = performance.index == headline
    performance["p_within"] = np.where(is_headline, p_value.p, np.nan)
    performance["p_within_is_bound"] = is_headline & p_value.is_bound
    return WithinAccuracy(performance, judge.score_table(headline), judge.pairs(headline), n_people, judge.chance, test)


class _Judge:
    """One target's scored rows, among people who have more than one."""

    def __init__(
        self, target: Target, values: np.ndarray, splits: Splits, held_out: Sequence[HeldOutScore], n_draws: int
    ) -> None:
        self.target = target
        self.splits = splits
        self.held_out = held_out
        participants = splits.design.participants
        n_rows_of = np.bincount(participants, weights=splits.is_scored)
        rows = np.flatnonzero(splits.is_scored & (n_rows_of[participants] > 1))
        self.within = WithinPeople(splits.design, splits.basis.matrix, rows)
        self.values = values[rows]
        self.columns_of_target = values[:, None]  # (n_rows, n_scores), for all the design's rows
        if target.kind == "multiclass":
            self.columns_of_target = np.eye(len(held_out))[target.codes]
        self.deviations = self.within.deviations(self.columns_of_target[rows])

        self.choice = None
        if target.levels is not None:
            self.choice = self._choice_among(np.arange(len(rows)))
        n_families = int(self.within.families.max()) + 1
        n_draws = n_draws if n_families >= FEWEST_FAMILIES else 0
        draws = np.random.default_rng(splits.seed).multinomial(n_families, np.full(n_families, 1 / n_families), n_draws)
        self.family_counts = np.vstack([np.ones(n_families), draws])  # the sample, and then each bootstrap draw

    def _choice_among(self, places: np.ndarray) -> ForcedChoice:
        """Choices are made within a visit if the target varies there, as conditions do."""
        within = self.within
        occasions = within.participants
        sessions = self.splits.design.sessions
        if sessions is not None:
            visits = label_codes(occasions * (sessions.max() + 1) + sessions[within.rows], len(occasions))
            if pd.Series(self.values).groupby(visits).nunique().max() > 1:
                occasions = visits
        return ForcedChoice(self.values[places].astype(int), occasions[places], within.families[places])

    @property
    def chance(self) -> float | None:
        if self.choice is None:
            return None
        return self.choice.chance_among_classes if self.target.kind == "multiclass" else 0.5

    def scores(self, method: str) -> np.ndarray:
        """Shape (n_rows, n_scores). A method of several models is judged by its first, and one of none gives NaN."""
        places = np.searchsorted(self.splits.held_out, self.within.rows)
        scores = np.full((len(places), len(self.held_out)), np.nan)
        for column, score in enumerate(self.held_out):
            models = score.methods[method].scores
            if len(models):
                scores[:, column] = models[0, places]
        return scores

    def _noise_share(self, method: str) -> float | None:
        """How much of the score's variance within people is noise from its training rows. None for a fixed model."""
        participants = self.splits.design.participants
        shares = []
        for _, noise in self.held_out:
            if noise is None:
                return None
            target = centred_by_person(noise.target.T, participants).T
            scores = centred_by_person(noise.scores[method].T, participants).T
            shares.append(replace(noise, target=target, scores={method: scores}).share(method))
        return float(np.mean(shares))

    def _widening(self, noise_share: float | None) -> float:
        return 1.0 if noise_share is None else FOR_RANKING.factor(noise_share)

    def _correlation(self, scores: np.ndarray, noise_share: float | None) -> Interval:
        """Several classes' sums of squares and products are pooled."""
        of_scores = self.within.deviations(scores)
        summands = np.stack([self.deviations * of_scores, self.deviations**2, of_scores**2], axis=1).sum(axis=2)
        products, target_squares, score_squares = (self.family_counts @ self.within.family_totals(summands)).T
        scale = np.sqrt(target_squares * score_squares)
        r = np.divide(products, scale, out=np.where(target_squares > 0, 0.0, np.nan), where=scale > 0)
        if noise_share is None:
            return percentile_interval(r)
        return cross_validated_interval(r, "r", noise_share, n_units=self.family_counts.shape[1])

    def columns(self, method: str) -> dict[str, float]:
        """The method's part of the table of performance."""
        scores = self.scores(method)
        names = ["r_within"] if self.choice is None else ["r_within", "forced_choice"]
        intervals = dict.fromkeys(names, Interval(np.nan, np.nan, np.nan))
        if np.isfinite(scores).all():
            noise_share = self._noise_share(method)
            intervals["r_within"] = self._correlation(scores, noise_share)
            if self.choice is not None:
                has_one_score = scores.shape[1] == 1
                accuracies = self.choice.in_order(scores[:, 0]) if has_one_score else self.choice.among_classes(scores)
                intervals["forced_choice"] = accuracy_interval(
                    accuracies, choices_each=scores.shape[1], widening=self._widening(noise_share)
                )
        columns: dict[str, float] = {}
        for name, interval in intervals.items():
            columns |= interval.columns(name)
        return columns

    def pairs(self, method: str) -> pd.DataFrame | None:
        """Two classes that have a score each are told apart by the difference between those."""
        levels = self.target.levels or ()
        scores = self.scores(method)
        if len(levels) < 3 or not np.isfinite(scores).all():
            return None
        widening = self._widening(self._noise_share(method))
        rows = []
        for first, second in combinations(range(len(levels)), 2):
            places = np.flatnonzero(np.isin(self.values, (first, second)))
            choice = self._choice_among(places)
            if choice.n_occasions == 0:
                continue
            rising = scores[:, 0] if scores.shape[1] == 1 else scores[:, second] - scores[:, first]
            interval = accuracy_interval(choice.in_order(rising[places]), widening=widening)
            rows.append((levels[first], levels[second], choice.n_occasions, *interval))
        return pd.DataFrame(rows, columns=PAIR_COLUMNS)

    def score_table(self, method: str) -> pd.DataFrame:
        levels = self.target.levels
        table = pd.DataFrame({"raw": self.values}, index=self.within.rows)
        if levels is not None:
            table["label"] = np.array(levels)[self.values.astype(int)]
        scores = self.scores(method)
        if scores.shape[1] > 1:
            table[[f"score_{level}" for level in levels or ()]] = scores
            return table
        table["score"] = scores[:, 0]
        table["target_within"] = self.deviations[:, 0]
        table["score_within"] = self.within.deviations(scores)[:, 0]
        return table

    def tested(
        self, method: str, stand_ins: Callable[[], Sequence[StandIn]], permutations: int | None
    ) -> tuple[PValue, str]:
        """The method's p within people, and a sentence on how it was found."""
        scores = self.scores(method)
        if permutations == 0 or not np.isfinite(scores).all() or not self.deviations.any():
            return UNTESTED, ""

        scores_of: ScoresOf
        if self.splits.is_cross_validated:
            products = (self.deviations * self.within.deviations(scores)).sum(axis=1, keepdims=True)
            if permutations is None and self.within.studentised(products)[0] > STANDARD_ERRORS_BEYOND_DOUBT:
                return BEYOND_DOUBT, "That r, being over six standard errors, got p < 0.001 without permuting."
            models = [stand_in for stand_in in stand_ins() if isinstance(stand_in, RefittedStandIn)]
            if not models:
                return UNTESTED, ""
            scores_of = _RefittedScores(models)
            fitted = ", with cross-validated ridge regression standing in for the full fit and refitted to each"
        else:
            scores_of = _FixedScores(self.within.rows, scores)
            fitted = ""
        seed = self.splits.seed
        p_value = within_p_value(self.within, self.columns_of_target, scores_of, count=permutations, seed=seed)
        count = p_value.n_permutations
        return p_value, f"That r was tested by {count:,} permutations of the target within each person{fitted}."


@dataclass(frozen=True, eq=False)
class _RefittedScores:
    stand_ins: Sequence[RefittedStandIn]

    def __call__(self, targets: np.ndarray, column: int) -> np.ndarray:
        return np.concatenate([stand_in.held_out_scores(targets) for stand_in in self.stand_ins], axis=1)


@dataclass(frozen=True, eq=False)
class _FixedScores:
    """A model that no target here has shaped gives the same scores whatever the permutation."""

    rows: np.ndarray
    scores: np.ndarray  # (len(rows), n_scores)

    def __call__(self, targets: np.ndarray, column: int) -> np.ndarray:
        scores = np.zeros((len(targets), 1, 1))
        scores[self.rows, 0, 0] = self.scores[:, column]
        return scores
