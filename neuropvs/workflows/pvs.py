"""--analysis pvs"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from neuropvs import anatomy
from neuropvs.brain import Space
from neuropvs.errors import NeuropvsError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.evaluate import Evaluation, evaluate
from neuropvs.evaluation.learning_curve import measure_learning_curve, summarise_learning_curve
from neuropvs.evaluation.splits import Splits, batches_by_splits
from neuropvs.evaluation.targets import Target
from neuropvs.learners.polyvertex import FinalScore, PolyvertexLearner
from neuropvs.learners.registry import entries_named, leading_methods
from neuropvs.pvs.learning_curve import ZHAO_CURVES
from neuropvs.results.maps import StatMap, StatMaps
from neuropvs.workflows.atlases import atlas_titles, with_labels
from neuropvs.workflows.covariates import announce_covariates
from neuropvs.workflows.options import Options
from neuropvs.workflows.prediction import LinearScore, evaluation_summary, evaluation_tables, model_of
from neuropvs.workflows.study import Findings, Study

log = logging.getLogger(__name__)

MEANINGS = {
    "weight": "The score's weight: the change in the predicted target for one unit of the map. Fitted to everyone.",
    "pattern": "The covariance of the map with the score (Haufe et al. 2014). It shows where the signal is.",
    "stability": "The share of cross-validation folds in which the weight has the sign of the final weight.",
}


def check(options: Options, space: Space) -> None:
    """Any Space will do."""


def run(study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
    options = study.options
    entries = options.methods.scores
    cohort = study.cohort
    uses_neighbours = any(entry.name in ("pvsAuto", "combined") for entry in entries)
    view = View(as_blocks(cohort.data), adjacency=_adjacency(cohort.space) if uses_neighbours else None)
    dataset = Dataset.of(view, study.global_covariate)

    folds = options.design.folds
    seed = options.design.seed
    for batch, splits in batches_by_splits(
        study.design, targets, options.cv, folds=folds, repeats=options.design.repeats, seed=seed
    ):
        announce_covariates("PVS", study.design, splits.basis)
        learner = PolyvertexLearner(entries, study.design.families)
        evaluations = evaluate(
            dataset,
            batch,
            splits,
            [learner],
            tested=leading_methods(entries),
            permutations=options.methods.permutations,
        )
        for evaluation in evaluations:
            findings = _findings(study, evaluation, splits)
            if options.methods.learning_curve:
                findings.tables.update(_learning_curve_tables(dataset, evaluation.target, study.design, seed))
            yield findings


def _adjacency(space: Space) -> sparse.sparray | None:
    """PVS-auto does without neighbours where the mesh is unknown."""
    if not space.has_geometry:
        return None
    try:
        return anatomy.adjacency(space)
    except NeuropvsError as error:
        log.info("PVS-auto uses no smooth prior. %s", error)
        return None


def _learning_curve_tables(dataset: Dataset, target: Target, design: Design, seed: int) -> dict[str, pd.DataFrame]:
    learner = PolyvertexLearner(entries_named(ZHAO_CURVES, "pvs"), design.families)
    curve = measure_learning_curve(dataset, target, design, learner, seed=seed)
    return {"learning_curve": curve, "learning_curve_summary": summarise_learning_curve(curve)}


def _linear_score(method: str, final: FinalScore, space: Space) -> LinearScore:
    """Only the features that have a weight, so that a map need not cover the others."""
    is_used = final.coef != 0 if final.coef.any() else np.ones(len(final.coef), dtype=bool)
    return LinearScore(
        space=space.subset(is_used),
        weights=final.coef[is_used],
        intercept=final.intercept,
        mean=final.mean[is_used],
        sd=final.sd[is_used],
        training_scores=final.scores,
        details={"signal_fraction": final.signal_fraction} if method.startswith("pvsB") else dict(final.prior),
    )


def _findings(study: Study, evaluation: Evaluation[FinalScore], splits: Splits) -> Findings:
    space = study.cohort.space
    maps = []
    models = {}
    for method, final in evaluation.final.items():
        if not isinstance(final, FinalScore):
            (of_view,) = final.maps.values()
            maps.append(StatMap(method, "weight", of_view.weights, MEANINGS["weight"]))
            maps.append(StatMap(method, "pattern", of_view.pattern, MEANINGS["pattern"]))
            continue
        by_statistic = {"weight": final.coef, "pattern": final.pattern, "stability": final.stability}
        maps += [StatMap(method, statistic, values, MEANINGS[statistic]) for statistic, values in by_statistic.items()]
        models[method] = model_of(study, evaluation, splits, method, _linear_score(method, final, space))

    tables = evaluation_tables(study, evaluation, splits)
    if space.is_regional:
        columns = {f"{item.method}_{item.statistic}": item.values for item in maps}
        tables["weights"] = with_labels(pd.DataFrame({"region": space.region_names, **columns}))
    auto = evaluation.final.get("pvsAuto")
    summary = evaluation_summary(evaluation, splits) | {
        "atlases": atlas_titles(space),
        "n_features": space.size,
        "signal_fraction": evaluation.performance.get("signal_fraction", pd.Series()).max(),
        "auto_prior": auto.prior if auto else None,
    }
    return Findings(
        target=evaluation.target.name,
        summary=summary,
        tables=tables,
        checks=study.cohort.checks,
        maps=StatMaps(maps, space),
        models=models,
    )
