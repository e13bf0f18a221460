"""The one evaluation. Every accuracy that neuropvs reports for a cohort comes from here."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Generic

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.assessment import BOOTSTRAP_DRAWS, Assessment, assess
from neuropvs.evaluation.baselines import BaselineFolds, Baselines, baselines
from neuropvs.evaluation.bootstrap import Predictions
from neuropvs.evaluation.claims import Claims, cross_validated_claims, fixed_model_claims, is_beyond_doubt
from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.held_out import HeldOut, fold_values, hold_out
from neuropvs.evaluation.intervals import TrainingNoise
from neuropvs.evaluation.learner import Final, Learner
from neuropvs.evaluation.scoring import Scoring
from neuropvs.evaluation.splits import Splits, cross_validation
from neuropvs.evaluation.targets import Target, check_residual, check_varies_within_sites
from neuropvs.evaluation.views import subset_label, views_table

log = logging.getLogger(__name__)

FOLDS_FOR_BASELINES = 10


@dataclass(frozen=True, eq=False)
class Evaluation(Generic[Final]):
    """How well each method predicts one target.

    Attributes
    ----------
    target : Target
    headline : str
        The method that answers the question. It was fixed beforehand.
    performance, comparisons : DataFrame
        A row for each method, and for each pair of methods and metric.
    predictions, standardised_scores : DataFrame
        A row for each row that was held out, indexed by its number in the dataset. r and AUC come from the second
        table, and the other metrics from the first.
    baselines, baseline_predictions : DataFrame
        What the covariates and the global measure give without the brain's pattern, and with it.
    views : DataFrame or None
        When the headline combines several views, the R² of each alone and of all the others, among the people who
        have them all.
    final : mapping from method to what its final fit left
    held_out : mapping from method to Predictions
        With every model of a method that has several.
    new_deviations : mapping from method to array
        How far the final model's adjusted scores of new people will lie from the training mean: one for each scored
        row. A model partly fits the noise of its own cohort, whose scores therefore spread too far.
    training_means : mapping from method to float
        That training mean, less the target's. It is 0 unless a link bends the scores.
    assessment : Assessment
        The bootstrap's draws.
    test, intervals : str
        How signal was tested and the intervals made, in words for a paper.
    """

    target: Target
    headline: str
    performance: pd.DataFrame
    comparisons: pd.DataFrame
    predictions: pd.DataFrame
    standardised_scores: pd.DataFrame
    baselines: pd.DataFrame
    baseline_predictions: pd.DataFrame
    views: pd.DataFrame | None
    final: Mapping[str, Final]
    held_out: Mapping[str, Predictions]
    new_deviations: Mapping[str, np.ndarray]
    training_means: Mapping[str, float]
    assessment: Assessment
    test: str
    intervals: str

    def __repr__(self) -> str:
        row = self.performance.set_index("method").loc[self.headline]
        return f"<Evaluation of {self.target.name!r}: {self.headline} has r = {row['r']:.3f}, R² = {row['r2']:.3f}>"


def evaluate(
    dataset: Dataset,
    targets: Sequence[Target],
    splits: Splits,
    learners: Sequence[Learner[Final]],
    *,
    tested: Sequence[str],
    permutations: int | None = None,
    n_draws: int = BOOTSTRAP_DRAWS,
) -> Iterator[Evaluation[Final]]:
    """Yield each target's evaluation, with every method judged on the same held-out people.

    Parameters
    ----------
    dataset : Dataset
    targets : list of Target
        They share whatever work a learner can share.
    splits : Splits
        The design, and who is held out from whom.
    learners : list of Learner
    tested : list of str
        The headline method, and any to be shown beside it. In cross-validation only these are tested for signal.
    permutations : int, optional
        How many the test does. By default 999, unless the result is plainly null or plainly beyond 0.001.
    n_draws : int
        Of the bootstrap.
    """
    if permutations is not None and (not isinstance(permutations, Integral) or permutations < 0):
        raise UsageError(f"permutations must be a whole number, zero or more, but is {permutations!r}.")
    evaluator = _Evaluator(dataset, splits, learners, tested=tested, permutations=permutations, n_draws=n_draws)
    values = [evaluator.checked_values(target) for target in targets]
    n_unscored = len(splits.held_out) - splits.is_scored.sum()
    if n_unscored:
        log.warning("%d participants are predicted but not scored: no other fold has their site or level.", n_unscored)

    by_learner = [hold_out(dataset, splits, learner, values) for learner in learners]
    for target, target_values, *of_learners in zip(targets, values, *by_learner, strict=True):
        held_out = {method: scores for of_learner in of_learners for method, scores in of_learner.items()}
        yield evaluator.evaluation(target, target_values, held_out)


class _Evaluator(Generic[Final]):
    """What all the targets of one call of `evaluate` share."""

    def __init__(
        self,
        dataset: Dataset,
        splits: Splits,
        learners: Sequence[Learner[Final]],
        *,
        tested: Sequence[str],
        permutations: int | None,
        n_draws: int,
    ) -> None:
        self.dataset = dataset
        self.splits = splits
        self.learner_of = {method: learner for learner in learners for method in learner.methods}
        self.tested = tested
        self.headline = tested[0]
        self.permutations = permutations
        self.n_draws = n_draws
        self.repeats = splits.repeats(max(splits.n_repeats(learner.rows_to_settle) for learner in learners))

    def checked_values(self, target: Target) -> list[np.ndarray]:
        """The target's `fold_values` in each repeat, if it can be predicted."""
        values = [fold_values(target, folds) for folds in self.repeats]
        final_values = values[0][-1]
        check_varies_within_sites(f"The target {target.name!r}", final_values, self.splits.design.site_codes)
        check_residual(target.name, final_values, self.repeats[0].adjustments[-1])
        if np.ptp(final_values[self.splits.is_scored]) == 0:
            raise DataError(
                f"The target {target.name!r} is constant in the test set. Try another --seed, or more participants."
            )
        return values

    @cached_property
    def _baseline_folds(self) -> BaselineFolds | None:
        splits = self.splits
        if splits.kind == "none":
            # A saved model needs no folds, but the simpler models must still be learnt on other people.
            n_folds = int(np.clip(splits.design.n_families, 2, FOLDS_FOR_BASELINES))
            try:
                splits = cross_validation(splits.design, folds=n_folds, seed=splits.seed)
            except DataError as error:
                log.warning("The baselines cannot be cross-validated, so there are none. %s", error)
                return None
        return BaselineFolds(splits, len(self.repeats), self.dataset)

    def _baselines(self, scoring: Scoring, values: list[np.ndarray], headline: HeldOut[Final]) -> Baselines:
        folds = self._baseline_folds
        if folds is None:
            return Baselines.missing()
        if folds.splits is not self.splits:
            values = [fold_values(scoring.target, repeat) for repeat in folds.repeats]
            scoring = Scoring(scoring.target, folds.splits, values)
            (by_method,) = hold_out(self.dataset, folds.splits, self.learner_of[self.headline], [values])
            headline = by_method[self.headline]
        return baselines(folds, scoring, values, headline)

    def _views(self, scoring: Scoring, headline: HeldOut[Final]) -> pd.DataFrame | None:
        if not headline.by_views:
            return None
        predictions = {
            subset_label(subset): scoring.in_target_units(scores)[scoring.is_scored]
            for subset, scores in headline.by_views.items()
        }
        noise = None
        if self.splits.is_cross_validated:
            fold_scores = {subset_label(subset): scores for subset, scores in headline.first_repeat.by_views.items()}
            noise = TrainingNoise.of(self.repeats[0], scoring.first_residuals, fold_scores)
        return views_table(
            list(self.dataset.views),
            scoring.outcome,
            predictions,
            has_every_view=self.dataset.has_every_view[self.splits.is_scored],
            noise=noise,
            n_draws=self.n_draws,
            seed=self.splits.seed,
        )

    def _claims(
        self, scoring: Scoring, final_values: np.ndarray, methods: Mapping[str, Predictions], performance: pd.DataFrame
    ) -> Claims:
        if not self.splits.is_cross_validated:
            return fixed_model_claims(scoring, methods, self.permutations)
        rows = performance.set_index("method")
        testable = [method for method in self.tested if self.permutations != 0 and len(methods[method].scores)]
        beyond_doubt = [
            method for method in testable if self.permutations is None and is_beyond_doubt(rows.loc[method])
        ]
        stand_ins = {
            method: self.learner_of[method].stand_ins(self.dataset, self.splits, method)
            for method in testable
            if method not in beyond_doubt
        }
        return cross_validated_claims(
            scoring, final_values, stand_ins=stand_ins, beyond_doubt=beyond_doubt, permutations=self.permutations
        )

    def _further_columns(
        self, scoring: Scoring, held_out: HeldOut[Final], predictions: Predictions, simpler: Baselines
    ) -> dict[str, float]:
        """The rest of one method's row in the table of performance."""
        columns = {"repeats": held_out.n_repeats, **held_out.first_repeat.columns}
        if self.splits.holds_out_sites:
            columns |= scoring.within_site_errors(predictions)
        if self.repeats[0].adjustments[-1].rank > 1:
            removed = simpler.of("covariates" if self.splits.design.global_column is None else "global")
            columns["covariates_r2"] = removed["r2"]
            if scoring.target.kind == "binary":
                columns["covariates_auc"] = removed["auc"]
        return columns

    def _by_row(self, scoring: Scoring, observed: np.ndarray, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """A method of several models is shown by its first, which is its strongest."""
        leading = {method: models[0] if len(models) else np.nan for method, models in columns.items()}
        fold = "test" if self.splits.kind == "split" else self.splits.fold_numbers
        table = {"fold": fold, "observed": observed, **leading, "raw": scoring.raw, "scored": scoring.is_scored}
        return pd.DataFrame(table, index=self.splits.held_out)

    def _new_deviations(self, held_out: HeldOut[Final], scored: Predictions) -> np.ndarray:
        """Folds shrink their scores by different amounts, but the ratio of new to training spread carries over."""
        return scored.scores[:1].sum(axis=0) * self._final_scores(held_out).std()

    def _final_scores(self, held_out: HeldOut[Final]) -> np.ndarray:
        """The final fit's adjusted scores of its own training rows."""
        return held_out.leading_fold_scores[-1, self.splits.final_train]

    def evaluation(
        self, target: Target, values: list[np.ndarray], held_out: Mapping[str, HeldOut[Final]]
    ) -> Evaluation[Final]:
        scoring = Scoring(target, self.splits, values)
        predictions = {method: scoring.predictions(scores) for method, scores in held_out.items()}
        scored = {method: scoring.of_scored(of_method) for method, of_method in predictions.items()}
        noise = None
        if self.splits.is_cross_validated:
            fold_scores = {method: scores.leading_fold_scores for method, scores in held_out.items()}
            noise = TrainingNoise.of(self.repeats[0], scoring.first_residuals, fold_scores)
        assessment = assess(scoring.outcome, scored, noise=noise, n_draws=self.n_draws, seed=self.splits.seed)
        simpler = self._baselines(scoring, values, held_out[self.headline])

        performance = assessment.performance()
        claims = self._claims(scoring, values[0][-1], predictions, performance)
        performance = performance.join(claims.columns(performance))
        performance["headline"] = performance["method"] == self.headline
        further = [self._further_columns(scoring, held_out[name], predictions[name], simpler) for name in held_out]
        performance = performance.join(pd.DataFrame(further))
        with_signal = set(performance["method"][performance["signal"].fillna(False)])

        in_target_units = {method: of_method.values for method, of_method in predictions.items()}
        standardised = {method: of_method.scores for method, of_method in predictions.items()}
        finals = {method: scores.first_repeat.final for method, scores in held_out.items()}
        return Evaluation(
            target=target,
            headline=self.headline,
            performance=performance,
            comparisons=assessment.comparisons(with_signal),
            predictions=self._by_row(scoring, scoring.observed, in_target_units),
            standardised_scores=self._by_row(scoring, scoring.ranked, standardised),
            baselines=simpler.table,
            baseline_predictions=simpler.predictions,
            views=self._views(scoring, held_out[self.headline]),
            final={method: final for method, final in finals.items() if final is not None},
            held_out=predictions,
            new_deviations={method: self._new_deviations(held_out[method], scored[method]) for method in held_out},
            training_means={method: float(self._final_scores(held_out[method]).mean()) for method in held_out},
            assessment=assessment,
            test=claims.description,
            intervals=assessment.description,
        )
