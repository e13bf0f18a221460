"""What the predictive analyses share: from an Evaluation to its tables and its summary."""

import numpy as np
import pandas as pd

from neuropvs.evaluation.evaluate import Evaluation
from neuropvs.evaluation.splits import Splits
from neuropvs.formats.sidecars import JsonObject
from neuropvs.workflows.by_class import class_tags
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

    tables = factor_tables(evaluation.target, splits.final_train)
    if evaluation.classification is not None:
        tables["probabilities"] = identified(evaluation.classification.probabilities)
        tables["confusion"] = evaluation.classification.confusion
    if evaluation.per_class:
        tables["performance_by_class"] = _performance_by_class(evaluation)
    if evaluation.within is not None:
        tables["within_scores"] = identified(evaluation.within.scores)
        if evaluation.within.pairs is not None:
            tables["forced_choice"] = evaluation.within.pairs
    return tables | {
        "performance": evaluation.performance,
        "comparisons": evaluation.comparisons,
        "baselines": evaluation.baselines,
        "predictions": identified(evaluation.predictions),
        "standardised_scores": identified(evaluation.standardised_scores),
        "baseline_predictions": identified(evaluation.baseline_predictions),
    }


def _performance_by_class(evaluation: Evaluation) -> pd.DataFrame:
    tables = [of_class.performance for of_class in evaluation.per_class]
    joined = pd.concat(tables, keys=evaluation.target.levels, names=["label"])
    return joined.reset_index("label").reset_index(drop=True)


def evaluation_summary(evaluation: Evaluation, splits: Splits) -> JsonObject:
    performance = evaluation.performance.set_index("method")
    summary: JsonObject = {
        "levels": evaluation.target.levels,
        "headline": evaluation.headline,
        "signal": bool(performance["signal"].any()) if performance["signal"].notna().any() else None,
        "splitting": splits.kind,
        "n_folds": len(splits.folds),
        "n_repeats": int(performance.loc[evaluation.headline, "repeats"]),
        "test": evaluation.test,
        "intervals": evaluation.intervals,
    }
    if evaluation.target.levels:
        summary["target_type"] = evaluation.target.kind
    if evaluation.per_class:
        summary["class_tags"] = class_tags(evaluation.target)
    within = evaluation.within
    if within is not None:
        summary["within"] = {"n_people": within.n_people, "chance": within.chance, "test": within.test}
    if splits.kind == "split":
        summary["n_train"] = len(splits.final_train)
        summary["n_test"] = len(splits.held_out)
    return summary | covariate_facts(splits.design, splits.basis) | factor_problems(evaluation.target)
