"""Putting a target and its held-out scores on the scales on which they are compared."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from neuropvs.evaluation.bootstrap import Outcome, Predictions, bootstrap
from neuropvs.evaluation.covariates import Adjustment, centre_within
from neuropvs.evaluation.fold_set import held_out_mean
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.held_out import HeldOut
from neuropvs.evaluation.splits import Splits
from neuropvs.evaluation.targets import Target

WITHIN_SITE_METRICS = ("r2", "mae", "rmse")


class Scoring:
    """One target in the rows that are held out. Every array has a value for each of those rows, on its last axis.

    Parameters
    ----------
    values : list of arrays of shape (n_folds, n_rows)
        The target's `fold_values` in each repeat.

    Attributes
    ----------
    raw : the target as it was given
    observed : the target less its covariate fit, plus that fit's value for the average participant
    ranked : what r is computed against
    is_scored : which rows count in the metrics
    """

    def __init__(self, target: Target, splits: Splits, values: Sequence[np.ndarray]) -> None:
        self.target = target
        self.splits = splits
        self._repeats = splits.repeats(len(values))
        self.is_scored = splits.is_scored[splits.held_out]

        residuals = [folds.residual(y) for folds, y in zip(self._repeats, values, strict=True)]
        # The training mean itself differs between folds by what the covariates explain, and R² would count that.
        averages = [(y - residual).mean(axis=1, keepdims=True) for y, residual in zip(values, residuals, strict=True)]
        self.first_residuals = residuals[0]
        self.raw = self.pooled(values)
        self._average = self.pooled(averages)
        self._unit = 1.0
        self.observed = self.pooled(residuals) + self._average
        if splits.scales_test_by_itself:
            self._average = np.zeros(len(self.raw))
            self._unit = float(residuals[0][-1, splits.final_train].std())
            self.observed = (self.observed - self.observed.mean()) / self.observed.std()
        self.ranked = self._comparable(self.raw) if splits.holds_out_sites else self.observed

    def pooled(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Each row's mean over the folds that held it out, from an array over folds for each repeat."""
        return held_out_mean(self._repeats, values)[self.splits.held_out]

    @cached_property
    def refit(self) -> Adjustment:
        """What is removed once more from the held-out values before they are ranked.

        The other sites cannot say what a held-out site's mean is, nor how a covariate acts beyond their own range. So
        there the covariates are fitted again, to the held-out rows. Elsewhere it is only the mean.
        """
        splits = self.splits
        if splits.holds_out_sites or splits.kind == "none":
            return splits.design.subset(splits.held_out).cohort_fit
        return Adjustment(np.empty((len(splits.held_out), 0)))

    def _comparable(self, values: np.ndarray) -> np.ndarray:
        return self.refit.residual(values.T).T if self.splits.holds_out_sites and values.size else values

    def predictions(self, held_out: HeldOut) -> Predictions:
        standardised = held_out.standardised[:, self.splits.held_out]
        return Predictions(self.in_target_units(held_out.scores), self._comparable(standardised))

    def in_target_units(self, scores: np.ndarray) -> np.ndarray:
        """What `observed` is compared with, from scores whose last axis covers all the rows."""
        return self._average + scores[..., self.splits.held_out] / self._unit

    def of_scored(self, predictions: Predictions) -> Predictions:
        return Predictions(predictions.values[:, self.is_scored], predictions.scores[:, self.is_scored])

    def outcome_of(self, observed: np.ndarray, ranked: np.ndarray) -> Outcome:
        """The scored rows, to be judged against these values."""
        design = self.splits.design
        rows = np.flatnonzero(self.splits.is_scored)
        return Outcome(
            observed=observed[self.is_scored],
            ranked=ranked[self.is_scored],
            families=label_codes(design.families[rows], len(rows)),
            labels=self.raw[self.is_scored] if self.target.levels else None,
            sites=None if design.site_codes is None else design.site_codes[rows],
        )

    @cached_property
    def outcome(self) -> Outcome:
        return self.outcome_of(self.observed, self.ranked)

    def within_site_errors(self, predictions: Predictions) -> dict[str, float]:
        """R², MAE and RMSE once each site's mean error is known and taken off. A new site cannot know it."""
        sites = self.outcome.sites
        target = centre_within(self.outcome.observed, sites)
        values = centre_within(predictions.values[:, self.is_scored].T, sites).T
        outcome = Outcome(target, target, self.outcome.families)
        metrics = bootstrap(outcome, {"centred": Predictions(values, values)}, n_draws=0, seed=0)["centred"]
        return {f"{metric}_within_site": float(metrics[metric][0]) for metric in WITHIN_SITE_METRICS}
