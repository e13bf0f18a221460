"""--analysis regions: the algorithms of Pat et al. on regional means, and their explanations."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from neuropvs.algorithms.search import paper_search_cost
from neuropvs.anatomy import Atlas
from neuropvs.brain import Space
from neuropvs.cohort.sample import Cohort
from neuropvs.errors import UsageError, listing
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.evaluate import Evaluation, evaluate
from neuropvs.evaluation.splits import Splits, batches_by_splits
from neuropvs.evaluation.targets import Target
from neuropvs.learners.pat import GRID_SEARCHED, SurvivingRegressions
from neuropvs.learners.regional import MOST_NESTED_FOLDS, FinalAlgorithm, RegionalLearner, Tuning
from neuropvs.learners.registry import Entry, leading_methods
from neuropvs.learners.single_split import large_cohorts_split, papers_split
from neuropvs.results.maps import StatMaps
from neuropvs.runtime.steps import remembered
from neuropvs.runtime.timing import step
from neuropvs.workflows.atlases import atlas_of, atlas_titles, with_labels
from neuropvs.workflows.covariates import announce_covariates
from neuropvs.workflows.explanation import explanation_maps, explanation_tables
from neuropvs.workflows.options import Options
from neuropvs.workflows.outside_map import outside_map
from neuropvs.workflows.prediction import LinearScore, evaluation_summary, evaluation_tables, model_of
from neuropvs.workflows.study import Findings, Study

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 5000
POOR_COVERAGE = 0.5
MOST_REGIONS = 2000


@dataclass(frozen=True)
class Regional:
    """The cohort as means by region."""

    cohort: Cohort
    atlas: Atlas | None  # None if the input was a table
    coverage: pd.DataFrame  # a row for each region, analysed or not


def check(options: Options, space: Space) -> None:
    atlas = atlas_of(options.atlas_choice, space)
    n_regions = len(atlas.names) if atlas else space.size
    if n_regions > MOST_REGIONS:
        raise UsageError(
            f"The regional models take at most {MOST_REGIONS:,} regions, not {n_regions:,}. Use --analysis pvs."
        )
    if options.methods.compare_map and "importance" not in (options.methods.explain or ("importance",)):
        raise UsageError("--compare-map is compared with importance. Add that to --explain.")
    outside_map(options.methods.compare_map, options.atlas_choice, space)


def run(study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
    options = study.options
    design = study.design
    with step("matrix"):
        regional = _regional(study)
    view = View(as_blocks(regional.cohort.data), are_masks=study.source.brain.are_masks)
    dataset = Dataset.of(view, study.global_covariate)
    entries = options.methods.regional_algorithms
    tuning = Tuning(design.families, design.site_codes, options.design.folds, options.methods.search)
    follows_paper = options.methods.protocol == "paper"
    call = partial(remembered, options.work_dir)

    for batch, splits in _batches(study, view, targets):
        announce_covariates("The regional analysis", design, splits.basis)
        if tuning.search == "paper":
            _announce_cost(entries, splits, n_regions=regional.cohort.space.size, n_tuning_folds=tuning.n_folds)
        learners = [RegionalLearner(entry, tuning, follows_paper=follows_paper, call=call) for entry in entries]
        evaluations = evaluate(
            dataset,
            batch,
            splits,
            learners,
            tested=leading_methods(entries),
            permutations=options.methods.permutations,
            n_draws=BOOTSTRAP_DRAWS,
        )
        for evaluation in evaluations:
            yield _findings(study, regional, evaluation, splits)


def _regional(study: Study) -> Regional:
    atlas = atlas_of(study.options.atlas_choice, study.sample.space)
    if atlas is None:
        cohort = study.cohort
        table = pd.DataFrame({"region": study.sample.space.region_names, "coverage": np.nan})
    else:
        sample, coverage = study.sample.parcellated(atlas)
        cohort = sample.cohort(study.options.work_dir)
        table = pd.DataFrame({"region": sample.space.region_names, "coverage": coverage})
    table["analysed"] = table["region"].isin(cohort.space.region_names)

    poor = table["region"][table["analysed"] & (table["coverage"] < POOR_COVERAGE)]
    if len(poor):
        log.warning("%d regions are under half covered, and are kept: %s.", len(poor), listing(poor, 4))
    left_out = table["region"][~table["analysed"]]
    if len(left_out):
        log.warning("%d regions are missing or hardly vary, and are left out: %s.", len(left_out), listing(left_out, 4))
    return Regional(cohort, atlas, with_labels(table))


def _batches(study: Study, view: View, targets: Sequence[Target]) -> Iterator[tuple[Sequence[Target], Splits]]:
    """Everyone is held out, unless the paper's protocol is asked for or a quarter of the cohort is enough."""
    options = study.options
    seed = options.design.seed
    repeats = options.design.repeats
    single_split = None
    if options.methods.protocol == "paper":
        single_split = papers_split(study.design, view, seed)
    elif options.splitter is None and repeats is None:
        single_split = large_cohorts_split(study.design, by_site=options.cv == "site", seed=seed)
    if single_split is not None:
        return iter([(targets, single_split)])
    return batches_by_splits(study.design, targets, options.cv, folds=options.design.folds, repeats=repeats, seed=seed)


def _announce_cost(entries: Sequence[Entry], splits: Splits, *, n_regions: int, n_tuning_folds: int) -> None:
    for entry in entries:
        if entry.name not in GRID_SEARCHED:
            continue
        n_folds = n_tuning_folds
        if splits.is_cross_validated:
            n_nested_searches = len(splits.folds) * splits.n_repeats(entry.rows_to_settle)
            n_folds += n_nested_searches * min(n_tuning_folds, MOST_NESTED_FOLDS)
        n_fits, seconds = paper_search_cost(entry.name, len(splits.final_train), n_regions, n_folds)
        hours = seconds / 3600
        log.info("The paper's grid for %s: %s fits, very roughly %.2g core-hours.", entry.name, f"{n_fits:,}", hours)


def _linear_score(final: FinalAlgorithm, regional: Regional, y_mean: float) -> LinearScore:
    """The fitted model in the units of the regions and the target."""
    prepared = final.prepared
    coef, intercept_in_sds = final.linear_terms()
    weights = coef * prepared.inverse_sd * prepared.y_sd
    sums = prepared.clipped[prepared.train] @ weights
    intercept = y_mean + prepared.y_sd * intercept_in_sds - float(sums.mean())
    training_rows = np.asarray(regional.cohort.data, dtype=float)[prepared.train]
    return LinearScore(
        space=regional.cohort.space,
        weights=weights,
        intercept=intercept,
        mean=training_rows.mean(axis=0),
        sd=training_rows.std(axis=0),
        training_scores=sums + intercept,
        details=dict(final.tuned.settings),
        low=prepared.low,
        high=prepared.high,
        own_atlas=regional.atlas is not None and not regional.atlas.bundled,
    )


def _tuning_tables(finals: Mapping[str, FinalAlgorithm]) -> dict[str, pd.DataFrame]:
    settings = []
    curves = [pd.DataFrame(columns=["method", "rmse", "rmse_se"]).astype({"rmse": float, "rmse_se": float})]
    for method, final in finals.items():
        settings += [(method, setting, value) for setting, value in final.tuned.settings.items()]
        if len(final.tuned.curve):
            curves.append(final.tuned.curve.assign(method=method))
    return {"settings": pd.DataFrame(settings, columns=["method", "setting", "value"]), "tuning": pd.concat(curves)}


def _univariate_tables(
    study: Study, evaluation: Evaluation[FinalAlgorithm], splits: Splits, regions: list[str]
) -> dict[str, pd.DataFrame]:
    """The predictions of each model of the first mass-univariate method, which has the most survivors."""
    for method, final in evaluation.final.items():
        if not isinstance(final.tuned.model, SurvivingRegressions):
            continue
        values = evaluation.held_out[method].values
        if splits.is_cross_validated:
            names = [f"rank_{number}" for number in range(1, len(values) + 1)]
        else:
            names = [regions[column] for column in final.tuned.model.survivors]
        return {"univariate_predictions": study.identified(pd.DataFrame(values.T, columns=names), splits.held_out)}
    return {}


def _dropped(study: Study, splits: Splits, used_rows: np.ndarray) -> pd.DataFrame:
    """Whom a single split neither trains on nor tests."""
    reason = "alone in a held-out site, or related to someone in one"
    if splits.scales_test_by_itself:
        reason = "outlier by the paper's rule"
    rows = np.setdiff1d(np.arange(splits.design.n_rows), used_rows)
    return study.identified(pd.DataFrame({"reason": [reason] * len(rows)}), rows)


def _findings(study: Study, regional: Regional, evaluation: Evaluation[FinalAlgorithm], splits: Splits) -> Findings:
    options = study.options
    finals = evaluation.final
    regions = regional.cohort.space.region_names
    explanations = explanation_tables(
        finals,
        regions,
        parts=options.methods.explain,
        explained_rows=splits.final_train if splits.is_cross_validated else splits.held_out,
        outside=outside_map(options.methods.compare_map, options.atlas_choice, study.sample.space),
        work_dir=options.work_dir,
    )
    tables = evaluation_tables(study, evaluation, splits) | explanations | _tuning_tables(finals)
    tables |= _univariate_tables(study, evaluation, splits, regions)
    tables["bootstrap"] = evaluation.assessment.draws().round(5)
    tables["coverage"] = regional.coverage

    y_mean = float(evaluation.target.values(splits.final_train)[splits.final_train].mean())
    models = {
        method: model_of(study, evaluation, splits, method, _linear_score(final, regional, y_mean))
        for method, final in finals.items()
        if final.entry.explainer == "coefficients"
    }
    summary = evaluation_summary(evaluation, splits) | {
        "atlases": atlas_titles(study.sample.space, regional.atlas),
        "n_features": len(regions),
        "n_tuning_folds": len(finals[evaluation.headline].training.folds),
        "fences": not study.source.brain.are_masks,
        "ols_problem": vars(finals["ols"].tuned.model)["problem"] if "ols" in finals else None,
    }

    checks = regional.cohort.checks
    if splits.kind == "split":
        is_tested = np.isin(np.arange(len(checks)), splits.held_out)
        checks = checks.assign(part=np.where(is_tested, "test", "train"))
    used_rows = np.union1d(splits.final_train, splits.held_out)
    return Findings(
        target=evaluation.target.name,
        summary=summary,
        tables=tables,
        checks=checks,
        maps=StatMaps(explanation_maps(explanations), regional.cohort.space, regional.atlas),
        models=models,
        dropped=_dropped(study, splits, used_rows),
        rows=used_rows,
    )
