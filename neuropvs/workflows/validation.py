"""`group --model`: how well a saved model predicts in another cohort."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from neuropvs.brain import Space
from neuropvs.cohort.selection import locate
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.held_out import assess_held_out
from neuropvs.evaluation.performance import covariate_performance
from neuropvs.evaluation.targets import Target, check_residual, is_reversed
from neuropvs.models import Scored
from neuropvs.models.overlap import compared_features, has_the_training_mean
from neuropvs.runtime.threads import map_threads
from neuropvs.workflows import overlap, scoring
from neuropvs.workflows.atlases import atlas_titles
from neuropvs.workflows.options import Options
from neuropvs.workflows.study import FEWEST_PARTICIPANTS, Result, Study

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 1000
TRAINED_ON = "trained the model, or related to someone who did"


def check(options: Options, space: Space) -> None:
    """The model is checked against the maps when they are scored."""


def _in_training(study: Study, scorer: scoring.ModelScorer) -> np.ndarray:
    """The rows of those who trained the model, or are related to someone who did."""
    assert study.options.methods.model is not None
    path = locate(study.options.methods.model, study.options.input)
    model = scorer.model
    if (listed := overlap.listed_in_training(path, study.sample)) is not None:
        return listed
    positions = model.space.positions[compared_features(model)]
    values = np.array(list(map_threads(lambda entry: scorer.values_of(entry)[positions], study.sample.entries)))
    if has_the_training_mean(model, values):
        raise DataError(
            "This cohort's mean map is too close to the model's for other people's, so many of these people trained "
            "the model and cannot test it. Their cross-validated accuracy is in the results that made it. To test "
            f"the others, list the model's participants in {path.with_name('included.tsv')}, under the header "
            "participant_id and with this cohort's IDs. If the means agree only because the cohorts were harmonised, "
            "give that header alone."
        )
    return np.zeros(len(values), dtype=bool)


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    options, sample, model = study.options, study.sample, study.given_model
    assert model is not None
    if options.methods.atlas and model.space.format != "table":
        raise UsageError("--atlas is for a regional model. This one scores the maps themselves.")
    scorer = scoring.ModelScorer.of(model, study.source.brain, options.atlas_choice)
    scored = study.identified(pd.DataFrame(map_threads(scorer, sample.entries), columns=Scored._fields))
    reasons = np.where(_in_training(study, scorer), TRAINED_ON, scoring.refusals(scored))
    rows = np.flatnonzero(reasons == "")
    if len(rows) < FEWEST_PARTICIPANTS:
        cause = pd.Series(reasons[reasons != ""]).mode()[0]
        raise DataError(f"Only {len(rows)} participants can be scored. The others are left out ({cause}).")
    if n_trained := np.count_nonzero(reasons == TRAINED_ON):
        log.info("%d rows are not scored (%s).", n_trained, TRAINED_ON)
    scoring.warn_of_distance(model, scored)
    dropped = scored[study.source.identity].assign(reason=reasons)[reasons != ""]
    scales = [entry.scale for entry in sample.entries]
    checks = scored.drop(columns="score").assign(
        scale=scales, flag="", global_measure=sample.global_measures, checksum=sample.checksums
    )
    basis = study.covariates.basis(rows)
    study.covariates.announce(basis, "Validation")
    adjustment = Adjustment(basis.matrix)
    score = scored["score"].to_numpy()[rows]
    sites = None if sample.sites is None else sample.sites[rows]
    for target in targets:
        y, levels = target.values(rows)[rows], target.levels
        if levels and model.levels and is_reversed(levels, model.levels, "the model's"):
            y, levels = 1 - y, levels[::-1]
        check_residual(target.name, y, adjustment)
        observed, predicted = y, score
        if adjustment.rank > 1:
            observed, predicted = (adjustment.residual(values) + y.mean() for values in (y, score))
        labels = y if target.levels else None
        assessment = assess_held_out(
            observed,
            {model.method: predicted},
            labels,
            sample.families[rows],
            sites,
            BOOTSTRAP_DRAWS,
            options.design.seed,
            adjustment,
            options.methods.permutations,
        )
        performance = assessment.performance
        if adjustment.rank > 1:
            performance = performance.assign(**covariate_performance(y - adjustment.residual(y), y, labels, sites))
        predictions = study.identified(pd.DataFrame({"fold": 1, "observed": observed, model.method: predicted}), rows)
        about = {
            "method": model.method,
            "target": model.target,
            "n": model.n,
            "in_target_units": model.in_target_units,
            "levels": model.levels,
        }
        summary = {"model": about, "levels": levels, "signal": bool(performance["signal"].any())}
        yield Result(
            target.name,
            summary | {"atlases": atlas_titles(sample.space, scorer.atlas)} | study.covariates.facts(basis),
            {"performance": performance, "predictions": predictions},
            checks,
            dropped=dropped,
            rows=rows,
        )
