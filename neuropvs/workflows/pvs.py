"""--analysis pvs"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.brain import Space
from neuropvs.errors import NeuropvsError
from neuropvs.evaluation.targets import Target
from neuropvs.models import Model
from neuropvs.pvs.cross_validation import CrossValidator, TargetResult
from neuropvs.pvs.learning_curve import learning_curve
from neuropvs.pvs.methods import METHODS, methods_named
from neuropvs.results.maps import StatMap, StatMaps
from neuropvs.workflows.atlases import atlas_titles, with_labels
from neuropvs.workflows.options import Options
from neuropvs.workflows.study import FittedScores, Result, Study
from neuropvs.workflows.targets import factor_tables

log = logging.getLogger(__name__)

MEANINGS = {
    "weight": "The score's weight: the change in the predicted target for one unit of the map. Fitted to everyone.",
    "pattern": "The covariance of the map with the score (Haufe et al. 2014). It shows where the signal is.",
    "stability": "The share of cross-validation folds in which the weight has the sign of the final weight.",
}


def check(options: Options, space: Space) -> None:
    """Any Space will do."""


def _model(study: Study, validator: CrossValidator, found: TargetResult, method: str) -> Model:
    final = found.final[method]
    used = final.coef != 0 if final.coef.any() else np.ones(len(final.coef), dtype=bool)
    return study.model(
        method=method,
        target=found.target,
        space=study.cohort.space.subset(used),
        weights=final.coef[used],
        intercept=final.intercept,
        mean=validator.Z.mean[used],
        sd=validator.Z.sd[-1][used],
        fitted=FittedScores(np.arange(validator.n_rows), final.scores, final.deviations, validator.basis),
        details={"signal_fraction": found.signal_fraction} if method.startswith("pvsB") else final.prior,
    )


def _result(study: Study, validator: CrossValidator, found: TargetResult) -> Result:
    cohort, name = study.cohort, found.target.name
    maps = [
        StatMap(method, statistic, values, MEANINGS[statistic])
        for method, final in found.final.items()
        for statistic, values in zip(MEANINGS, (final.coef, final.pattern, final.stability), strict=True)
    ]
    tables, summary = factor_tables(found.target, np.arange(len(cohort.table)))
    tables |= {
        "performance": found.assessment.performance,
        "comparisons": found.assessment.comparisons,
        "predictions": study.identified(found.predictions),
        "standardised_scores": study.identified(found.standardised_scores),
    }
    if cohort.space.format == "table":
        columns = {f"{item.method}_{item.statistic}": item.values for item in maps}
        tables["weights"] = with_labels(pd.DataFrame({"region": cohort.space.region_names, **columns}))
    summary |= study.covariates.facts(validator.basis)
    summary |= {
        "levels": found.target.levels,
        "atlases": atlas_titles(cohort.space),
        "n_features": cohort.space.size,
        "n_folds": int(found.predictions["fold"].max()),
        "signal_fraction": found.signal_fraction,
        "auto_prior": found.final["pvsAuto"].prior if "pvsAuto" in found.final else None,
        "tested_method": found.tested_method,
        "signal": bool(found.assessment.performance["signal"].any()),
    }
    if study.options.methods.learning_curve:
        seed = study.options.design.seed
        tables["learning_curve"] = learning_curve(cohort.data, found.target, seed=seed, **study.covariates.keywords)
    models = {method: _model(study, validator, found, method) for method in found.final}
    return Result(name, summary, tables, cohort.checks, maps=StatMaps(maps, cohort.space), models=models)


def _adjacency(space: Space) -> Any:
    """PVS-auto does without neighbours where the mesh is unknown."""
    try:
        return None if space.format == "table" else anatomy.adjacency(space)
    except NeuropvsError as error:
        log.info("PVS-auto uses no smooth prior. %s", error)
        return None


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    design, cohort, names = study.options.design, study.cohort, list[str](study.options.methods.pvs_methods)
    if not names:
        names = list(METHODS)
    adjacency = _adjacency(cohort.space) if "pvsAuto" in names else None
    validator = CrossValidator(
        cohort.data,
        folds=design.folds,
        cv=design.cv,
        seed=design.seed,
        permutations=study.options.methods.permutations,
        adjacency=adjacency,
        **study.covariates.keywords,
    )
    study.covariates.announce(validator.basis, "PVS")
    for found in validator.run(targets, methods_named(names), cohort.table.index):
        yield _result(study, validator, found)
