"""What the predictive analyses share: from an Evaluation to its tables, its summary and its model files."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neuropvs.brain import Space
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.evaluate import Evaluation
from neuropvs.evaluation.splits import Splits
from neuropvs.formats.sidecars import JsonObject
from neuropvs.models import Distribution, Model, ScoreAdjustment, covariate_ranges
from neuropvs.workflows.covariates import covariate_facts
from neuropvs.workflows.study import Study
from neuropvs.workflows.targets import factor_problems, factor_tables


def evaluation_tables(
    study: Study, evaluation: Evaluation, splits: Splits, rows: np.ndarray | None = None
) -> dict[str, pd.DataFrame]:
    """By the stems of their files. `rows` are the study's rows that were evaluated, if not all were."""

    def identified(table: pd.DataFrame) -> pd.DataFrame:
        evaluated = table.index.to_numpy(dtype=int)
        return study.identified(table, evaluated if rows is None else rows[evaluated])

    return factor_tables(evaluation.target, splits.final_train) | {
        "performance": evaluation.performance,
        "comparisons": evaluation.comparisons,
        "baselines": evaluation.baselines,
        "predictions": identified(evaluation.predictions),
        "standardised_scores": identified(evaluation.standardised_scores),
        "baseline_predictions": identified(evaluation.baseline_predictions),
    }


def evaluation_summary(evaluation: Evaluation, splits: Splits) -> JsonObject:
    performance = evaluation.performance.set_index("method")
    summary: JsonObject = {
        "levels": evaluation.target.levels,
        "headline": evaluation.headline,
        "signal": bool(performance["signal"].any()),
        "splitting": splits.kind,
        "n_folds": len(splits.folds),
        "n_repeats": int(performance.loc[evaluation.headline, "repeats"]),
        "test": evaluation.test,
        "intervals": evaluation.intervals,
    }
    if splits.kind == "split":
        summary["n_train"] = len(splits.final_train)
        summary["n_test"] = len(splits.held_out)
    return summary | covariate_facts(splits.design, splits.basis) | factor_problems(evaluation.target)


@dataclass(frozen=True, kw_only=True)
class LinearScore:
    """score = intercept + sum(weights * clip(x, low, high)), over the elements of `space`.

    Attributes
    ----------
    mean, sd : of each element in the training rows
    training_scores : of the final training rows, with no covariate removed
    details : whatever else is worth keeping with the model, such as its settings
    """

    space: Space
    weights: np.ndarray
    intercept: float
    mean: np.ndarray
    sd: np.ndarray
    training_scores: np.ndarray
    details: JsonObject
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    own_atlas: bool = False


def model_of(study: Study, evaluation: Evaluation, splits: Splits, method: str, score: LinearScore) -> Model:
    """A linear score ready to be saved. It places new people among held-out scores, and not its own cohort's."""
    design = splits.design
    train = splits.final_train
    scores = score.training_scores
    deviations = evaluation.new_deviations[method]
    adjusted = Distribution.of(scores.mean() + deviations)
    unadjusted = adjusted
    adjustment = None
    if splits.basis.matrix.size:
        explained = Adjustment(splits.basis.matrix[train]).fitted(scores)
        unadjusted = Distribution.of(explained + np.resize(deviations, len(train)))
        removed_measure = study.sample.global_measure if design.global_column else None
        adjustment = ScoreAdjustment.fit(
            scores,
            adjusted,
            splits.basis,
            train,
            table=design.covariates,
            site=design.sites,
            global_measure=removed_measure,
        )

    mask_matters = study.options.selection.smooth or score.space.is_regional or design.global_column
    levels = evaluation.target.levels
    return Model(
        space=score.space,
        method=method,
        target=evaluation.target.name,
        n=len(train),
        intercept=score.intercept,
        preprocessing=study.preprocessing,
        distribution=unadjusted,
        weights=score.weights,
        mean=score.mean.astype(np.float32),
        sd=score.sd.astype(np.float32),
        low=score.low,
        high=score.high,
        input_mask=study.source.brain.mask_space if mask_matters else None,
        adjustment=adjustment,
        held_out_sd=adjusted.sd,
        levels=list(levels) if levels else None,
        own_atlas=score.own_atlas,
        details=score.details | {"covariate_ranges": covariate_ranges(design.covariates.iloc[train])},
    )
