"""What the covariates explain, what the global measure adds, and what the brain's pattern adds to that.

All three are held-out predictions of the raw target in the same folds, so they are on one scale.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from neuropvs.evaluation.assessment import Assessment, assess
from neuropvs.evaluation.basis import covariate_basis
from neuropvs.evaluation.bootstrap import Predictions
from neuropvs.evaluation.class_tables import columns_by_class
from neuropvs.evaluation.covariates import DesignMatrix
from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.held_out import HeldOut
from neuropvs.evaluation.intervals import TrainingNoise
from neuropvs.evaluation.scoring import Scoring
from neuropvs.evaluation.splits import Splits

MODELS = ("covariates", "global", "brain")
COLUMNS = ("model", "r2", "r2_low", "r2_high", "auc", "gain", "gain_low", "gain_high")


@dataclass(frozen=True)
class Baselines:
    """The table with a row for each of `MODELS`, and the held-out predictions that it is computed from."""

    table: pd.DataFrame
    predictions: pd.DataFrame
    assessment: Assessment | None = None

    @classmethod
    def mean_of(cls, by_class: Mapping[str, "Baselines"]) -> "Baselines":
        """From those of each class against the rest."""
        assessments = [each.assessment for each in by_class.values() if each.assessment is not None]
        if not assessments:
            return cls.missing()
        assessment = Assessment.mean_of(assessments)
        predictions = columns_by_class({level: each.predictions for level, each in by_class.items()})
        return cls(_table(assessment), predictions, assessment)

    @classmethod
    def missing(cls) -> "Baselines":
        table = pd.DataFrame({"model": MODELS}).reindex(columns=list(COLUMNS))
        return cls(table, pd.DataFrame(columns=["raw", "scored"]))

    def of(self, model: str) -> pd.Series:
        return self.table.set_index("model").loc[model]


def _hide_who_lacks(curves: np.ndarray, has_measure: np.ndarray) -> None:
    """Give the rows that lack a measure the mean of each column of its curve, in place.

    They all hold one value. A curve could bend to meet them there, and so predict from who lacks a view.
    """
    lacking = curves[~has_measure]
    if len(lacking) < 2:
        return
    is_of_measure = np.isclose(lacking, lacking[0]).all(axis=0)
    curves[np.ix_(~has_measure, is_of_measure)] = curves[np.ix_(has_measure, is_of_measure)].mean(axis=0)


class BaselineFolds:
    """The folds of every repeat, removing the columns of each simpler model in turn. No target is needed."""

    def __init__(self, splits: Splits, n_repeats: int, dataset: Dataset) -> None:
        self.splits = splits
        self.repeats = splits.repeats(n_repeats)
        self._global_measure = dataset.global_measure
        self._has_measure = [view.is_present for view in dataset.views.values() if view.global_measure is not None]
        self._trainings = [fold.train for fold in splits.folds] if splits.holds_out_sites else None

    def _with_global_curve(self, covariates: DesignMatrix, measure: np.ndarray) -> DesignMatrix:
        design = self.splits.design
        # The brain would be credited with whatever these curves lose by overfitting, so several views get fewer bends.
        n_to_plan_for = max(design.n_rows // measure.shape[1] ** 2, 1)
        curve = covariate_basis(
            measure, design.n_rows, groups=design.families, trainings=self._trainings, n_train=n_to_plan_for
        ).matrix
        columns = curve.columns.copy()
        for has_measure in self._has_measure:
            _hide_who_lacks(columns, has_measure)
        return DesignMatrix(np.column_stack([covariates.columns, columns]), covariates.sites)

    @cached_property
    def by_model(self) -> dict[str, list[FoldSet]]:
        design = self.splits.design
        removed = self.splits.basis.matrix
        matrices = {"mean": DesignMatrix.of(np.empty((design.n_rows, 0))), "covariates": removed}
        if design.global_column is not None:
            matrices["covariates"] = design.without_global_measure().basis_for(self._trainings).matrix
            matrices["global"] = removed
        elif self._global_measure is not None:
            matrices["global"] = self._with_global_curve(removed, self._global_measure)
        return {model: [folds.with_covariates(matrix) for folds in self.repeats] for model, matrix in matrices.items()}


def _for_ranking(folds: FoldSet, fitted: np.ndarray) -> np.ndarray:
    """Each fold's fit as AUC takes it.

    A fold's or a site's training mean falls as its held-out cases rise, which would pull AUC below a half. So it is
    taken off.
    """
    sites = DesignMatrix(np.empty((fitted.shape[1], 0)), folds.covariates.sites)
    return folds.with_covariates(sites).residual(fitted)


def _table(assessment: Assessment) -> pd.DataFrame:
    rows = []
    simpler = "mean"
    for model in MODELS:
        row: dict[str, str | float] = {"model": model}
        if model in assessment.metrics:
            intervals = assessment.intervals(model)
            row |= intervals["r2"].columns("r2")
            row |= assessment.intervals(model, less=simpler)["r2"].columns("gain")
            row["auc"] = intervals["auc"].estimate if "auc" in intervals else np.nan
            simpler = model
        rows.append(row)
    return pd.DataFrame(rows, columns=list(COLUMNS))


def baselines(folds: BaselineFolds, scoring: Scoring, values: Sequence[np.ndarray], headline: HeldOut) -> Baselines:
    """Compare the headline method with the simpler models. `values` holds the target's `fold_values` by repeat."""
    splits = folds.splits
    predicted = {}
    ranked = {}
    first_fits = {}
    for model, repeats in folds.by_model.items():
        fits = [repeat.fitted(y) for repeat, y in zip(repeats, values, strict=True)]
        predicted[model] = scoring.pooled(fits)
        ranked[model] = predicted[model]
        if scoring.target.levels:
            ranked[model] = scoring.pooled([_for_ranking(*pair) for pair in zip(folds.repeats, fits, strict=True)])
        first_fits[model] = fits[0]

    # The headline's score is what the brain adds to the fit of whatever was removed from it.
    removed = "covariates" if splits.design.global_column is None else "global"
    score = headline.scores[:1, splits.held_out].sum(axis=0)
    predicted["brain"] = predicted[removed] + score
    ranked["brain"] = ranked[removed] + score
    first_fits["brain"] = first_fits[removed] + headline.leading_fold_scores

    # Rounding must break no tie between people whose covariates are equal.
    methods = {
        model: scoring.of_scored(Predictions(predicted[model][None], ranked[model][None].round(9)))
        for model in predicted
    }
    noise = TrainingNoise.of(folds.repeats[0], values[0], first_fits) if splits.is_cross_validated else None
    assessment = assess(scoring.outcome_of(scoring.raw, scoring.raw), methods, noise=noise, seed=splits.seed)
    predictions = pd.DataFrame({"raw": scoring.raw, **predicted, "scored": scoring.is_scored}, splits.held_out)
    return Baselines(_table(assessment), predictions, assessment)
