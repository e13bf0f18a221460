"""`group --model`: how well a saved model predicts in another cohort."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs.brain import Space
from neuropvs.cohort.sample import Sample
from neuropvs.cohort.selection import locate
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.evaluate import evaluate
from neuropvs.evaluation.splits import without_training
from neuropvs.evaluation.targets import Target, is_reversed
from neuropvs.learners.saved import SavedScore
from neuropvs.models import Model, Scored
from neuropvs.models.overlap import compared_features, has_the_training_mean
from neuropvs.runtime.threads import map_threads
from neuropvs.workflows.atlases import atlas_titles
from neuropvs.workflows.covariates import announce_covariates
from neuropvs.workflows.options import Options
from neuropvs.workflows.overlap import listed_in_training
from neuropvs.workflows.prediction import evaluation_summary, evaluation_tables
from neuropvs.workflows.scoring import ModelScorer, refusals, warn_of_distance
from neuropvs.workflows.study import FEWEST_PARTICIPANTS, Findings, Study

log = logging.getLogger(__name__)

TRAINED_ON = "trained the model, or related to someone who did"


def check(options: Options, space: Space) -> None:
    """The model is checked against the maps when they are scored."""


def _in_training(sample: Sample, scorer: ModelScorer, model_path: Path) -> np.ndarray:
    """Whether each row trained the model, or is related to someone who did."""
    listed = listed_in_training(model_path, sample)
    if listed is not None:
        return listed
    model = scorer.model
    positions = model.space.positions[compared_features(model)]
    values = np.array(list(map_threads(lambda entry: scorer.values_of(entry)[positions], sample.entries)))
    if has_the_training_mean(model, values):
        raise DataError(
            "This cohort's mean map is too close to the model's for other people's, so many of these people trained "
            "the model and cannot test it. Their cross-validated accuracy is in the results that made it. To test "
            f"the others, list the model's participants in {model_path.with_name('included.tsv')}, under the header "
            "participant_id and with this cohort's IDs. If the means agree only because the cohorts were harmonised, "
            "give that header alone."
        )
    return np.zeros(len(values), dtype=bool)


def _rows_to_test(reasons: np.ndarray) -> np.ndarray:
    """Those with no reason to be left out, if they are enough."""
    rows = np.flatnonzero(reasons == "")
    if len(rows) < FEWEST_PARTICIPANTS:
        commonest = pd.Series(reasons[reasons != ""]).mode()[0]
        raise DataError(f"Only {len(rows)} participants can be scored. The others are left out ({commonest}).")
    n_trained = np.count_nonzero(reasons == TRAINED_ON)
    if n_trained:
        log.info("%d rows are not scored (%s).", n_trained, TRAINED_ON)
    return rows


def _coded_as_the_model(target: Target, rows: np.ndarray, model: Model) -> Target:
    """The target of these rows alone, with two values in the model's order."""
    tested = target.of_rows(rows)
    levels = target.levels
    if not (levels and model.levels and is_reversed(levels, model.levels, "the model's")):
        return tested
    return Target(target.name, lambda train: 1 - tested.values(train), (levels[1], levels[0]))


def run(study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
    options = study.options
    sample = study.sample
    model = study.given_model
    assert model is not None and options.methods.model is not None
    if options.methods.atlas and not model.space.is_regional:
        raise UsageError("--atlas is for a regional model. This one scores the maps themselves.")

    scorer = ModelScorer.of(model, study.source.brain, options.atlas_choice)
    scored = study.identified(pd.DataFrame(map_threads(scorer, sample.entries), columns=Scored._fields))
    has_trained = _in_training(sample, scorer, locate(options.methods.model, options.input))
    reasons = np.where(has_trained, TRAINED_ON, refusals(scored))
    rows = _rows_to_test(reasons)
    warn_of_distance(model, scored)
    dropped = scored[study.source.identity].assign(reason=reasons)[reasons != ""]
    checks = scored.drop(columns="score").assign(
        scale=[entry.scale for entry in sample.entries],
        flag="",
        global_measure=sample.global_measures,
        checksum=sample.checksums,
    )

    splits = without_training(study.design.subset(rows), options.design.seed)
    announce_covariates("Validation", splits.design, splits.basis)
    global_measure = None if study.global_covariate is None else study.global_covariate[rows]
    dataset = Dataset.of(View(as_blocks(scored[["score"]].to_numpy()[rows])), global_measure)
    evaluations = evaluate(
        dataset,
        [_coded_as_the_model(target, rows, model) for target in targets],
        splits,
        [SavedScore(model.method)],
        tested=[model.method],
        permutations=options.methods.permutations,
    )
    about_model = {
        "method": model.method,
        "target": model.target,
        "n": model.n,
        "in_target_units": model.in_target_units,
        "levels": model.levels,
    }
    for evaluation in evaluations:
        tables = evaluation_tables(study, evaluation, splits, rows)
        if not model.in_target_units:
            # Its score cannot be added to the covariates' prediction.
            baselines = tables["baselines"]
            baselines.loc[baselines["model"] == "brain", baselines.columns.drop("model")] = np.nan
        summary = evaluation_summary(evaluation, splits)
        summary |= {"model": about_model, "atlases": atlas_titles(sample.space, scorer.atlas)}
        yield Findings(
            target=evaluation.target.name, summary=summary, tables=tables, checks=checks, dropped=dropped, rows=rows
        )
