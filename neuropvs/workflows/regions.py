"""--analysis regions: the nine algorithms on one training and test split."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs.algorithms import comparison
from neuropvs.algorithms.comparison import Training
from neuropvs.algorithms.fitted import Tuned
from neuropvs.algorithms.preparation import Prepared, prepare, split_rows
from neuropvs.algorithms.search import paper_search_cost
from neuropvs.anatomy import Atlas
from neuropvs.brain import Space
from neuropvs.cohort.sample import Cohort
from neuropvs.errors import UsageError, listing
from neuropvs.evaluation.covariates import centre_within
from neuropvs.evaluation.folds import Fold, make_folds
from neuropvs.evaluation.held_out import assess_held_out
from neuropvs.evaluation.performance import Assessment, covariate_performance
from neuropvs.evaluation.targets import Target
from neuropvs.runtime.progress import track
from neuropvs.runtime.steps import remembered
from neuropvs.runtime.timing import step
from neuropvs.workflows.explanation import explain_models, outside_map
from neuropvs.workflows.models import Model
from neuropvs.workflows.options import Options
from neuropvs.workflows.statmaps import write_statmaps
from neuropvs.workflows.study import Result, Study, atlas_of
from neuropvs.workflows.targets import factor_tables

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 5000
POOR_COVERAGE = 0.5
MOST_REGIONS = 2000


def check(options: Options, space: Space) -> None:
    atlas = atlas_of(options, space)
    if (count := len(atlas.names) if atlas else space.size) > MOST_REGIONS:
        raise UsageError(
            f"The regional models take at most {MOST_REGIONS:,} regions, not {count:,}. Use --analysis pvs."
        )
    outside_map(options, space)


def _regional_cohort(study: Study, atlas: Atlas | None) -> tuple[Cohort, pd.DataFrame]:
    """Region means, and how well each region is covered."""
    sample, coverage = study.sample.parcellated(atlas) if atlas else (study.sample, None)
    cohort = sample.cohort(study.options.work_dir)
    table = pd.DataFrame({"region": sample.space.region_names, "coverage": coverage})
    table["analysed"] = table["region"].isin(cohort.space.region_names)
    if len(poor := table["region"][table["analysed"] & (table["coverage"].astype(float) < POOR_COVERAGE)]):
        log.warning("%d regions are under half covered, and are kept: %s.", len(poor), listing(poor, 4))
    if len(left_out := table["region"][~table["analysed"]]):
        log.warning("%d regions are missing or hardly vary, and are left out: %s.", len(left_out), listing(left_out, 4))
    return cohort, table


def _fit_all(study: Study, ready: Prepared, data: Training) -> dict[str, Tuned]:
    names = [
        name for name in comparison.ALGORITHMS if name in (study.options.methods.algorithms or comparison.ALGORITHMS)
    ]
    if data.search == "paper":
        for name in (name for name in names if name in comparison.TUNERS and name != "elasticNet"):
            fits, seconds = paper_search_cost(name, len(data.X), data.X.shape[1], len(data.folds))
            log.info(
                "The paper's grid for %s: %s fits, very roughly %.2g core-hours.", name, f"{fits:,}", seconds / 3600
            )
    fitted: dict[str, Tuned] = {}
    for name in track(names, "Fitting the algorithms", len(names)):
        same = fitted.get("univariateFdr") if name == "univariateBonferroni" else None
        own = replace(data, X=ready.regions_for(name)[0])
        fitted[name] = same or remembered(study.options.work_dir, comparison.fit_algorithm, name, own)
    return fitted


def _predict(study: Study, ready: Prepared, fitted: dict[str, Tuned]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The test targets and each algorithm's predictions, in the target's units or, as in the paper, in its SDs."""
    predicted = {
        name: comparison.predict(name, tuned.model, ready.regions_for(name)[1]) for name, tuned in fitted.items()
    }
    mean, sd = (0, 1) if study.options.methods.protocol == "paper" else (ready.y_mean, ready.y_sd)
    if study.options.design.cv == "site":
        mean, predicted = (
            0,
            {name: centre_within(own, study.sites[ready.split.test]) for name, own in predicted.items()},
        )
    return mean + sd * ready.y_test, {name: mean + sd * own for name, own in predicted.items()}


def _assess(
    study: Study, ready: Prepared, target: Target, observed: np.ndarray, predicted: dict[str, np.ndarray]
) -> Assessment:
    test, seed, by_site = ready.split.test, study.options.design.seed, study.options.design.cv == "site"
    labels, sites = ready.raw_y[test] if target.levels else None, None if study.sites is None else study.sites[test]
    families = study.sample.families[test]
    assessment = assess_held_out(observed, predicted, labels, families, sites, BOOTSTRAP_DRAWS, seed, by_site)
    assessment = assessment.with_columns(n_models=[values.shape[1] for values in predicted.values()])
    if ready.adjustment.rank == 1:
        return assessment
    pair = np.column_stack([ready.raw_y - ready.adjustment.residual(ready.raw_y), ready.raw_y])[test]
    fitted, raw = (centre_within(pair, sites) if by_site else pair).T
    return assessment.with_columns(**covariate_performance(fitted, raw, labels, sites if by_site else None))


def _model(study: Study, cohort: Cohort, ready: Prepared, target: Target, name: str, tuned: Tuned) -> Model:
    """The fitted model in the units of the regions and the target."""
    coef, intercept = comparison.linear_terms(tuned.model)
    weights, train = coef * ready.inverse_sd * ready.y_sd, ready.split.train
    X = np.asarray(cohort.data, dtype=float)[train]
    clipped = X.clip(ready.low, ready.high)
    intercept = ready.y_mean + ready.y_sd * intercept - float(clipped.mean(axis=0) @ weights)
    held_out = ready.y_sd * tuned.model.predict(ready.X_test)
    model = study.model(
        name,
        target,
        cohort.space,
        weights,
        intercept,
        X.mean(axis=0),
        X.std(axis=0),
        clipped @ weights + intercept,
        held_out,
        tuned.settings,
        train,
    )
    return replace(model, low=ready.low, high=ready.high, own_atlas=bool(study.options.methods.atlas))


def _tuning_tables(fitted: dict[str, Tuned]) -> dict[str, pd.DataFrame]:
    settings = [(name, *item) for name, tuned in fitted.items() for item in tuned.settings.items()]
    curves = [tuned.curve.assign(method=name) for name, tuned in fitted.items() if len(tuned.curve)]
    tuning = pd.concat(
        [pd.DataFrame(columns=["method", "rmse", "rmse_se"]).astype({"rmse": float, "rmse_se": float}), *curves]
    )
    return {"settings": pd.DataFrame(settings, columns=["method", "setting", "value"]), "tuning": tuning}


def _prepare(study: Study, cohort: Cohort, target: Target) -> tuple[Fold, Prepared, Training]:
    """The split before any outlier is dropped, the prepared rows, and their training part with its folds."""
    design, methods, covariates = study.options.design, study.options.methods, study.design.to_numpy()
    split = split_rows(cohort.families, study.sites, covariates, design.cv == "site", design.seed)
    has_fences, held_out_sites = not study.source.brain.are_masks, study.sites if design.cv == "site" else None
    ready = prepare(np.asarray(cohort.data), target, covariates, split, methods.protocol, has_fences, held_out_sites)
    train, n_covariates = ready.split.train, ready.adjustment.rank - 1
    families, sites = cohort.families[train], None if study.sites is None else study.sites[train]
    folds = make_folds(len(train), min(design.folds, max(len(np.unique(families)), 2)), families, sites, design.seed)
    return (
        split,
        ready,
        Training(ready.X_train, ready.y_train, families, sites, n_covariates, folds, methods.search, design.seed),
    )


def _prediction_tables(
    study: Study, ready: Prepared, target: Target, regions: list[str], fitted: dict[str, Tuned]
) -> dict[str, pd.DataFrame]:
    test, (observed, predicted) = ready.split.test, _predict(study, ready, fitted)
    assessment = _assess(study, ready, target, observed, predicted)
    columns = {name: values[:, 0] if values.size else np.nan for name, values in predicted.items()}
    tables = {
        "performance": assessment.performance,
        "comparisons": assessment.comparisons,
        "bootstrap": assessment.draws.round(5),
        "predictions": study.identified(pd.DataFrame({"fold": "test", "observed": observed, **columns}), test),
    }
    if widest := next((name for name in comparison.UNIVARIATE if name in fitted), None):
        surviving = [regions[place] for place in comparison.survivors(widest, fitted[widest].model)]
        tables["univariate_predictions"] = study.identified(pd.DataFrame(predicted[widest], columns=surviving), test)
    return tables


def _dropped(study: Study, before: Fold, after: Fold) -> pd.DataFrame:
    reasons = np.full(len(study.sample.table), "alone in a held-out site, or related to someone in one", dtype=object)
    reasons[np.union1d(*before)] = "outlier by the paper's rule"
    rows = np.setdiff1d(np.arange(len(reasons)), np.union1d(*after))
    return study.identified(pd.DataFrame({"reason": reasons[rows]}), rows)


def _analyse(study: Study, cohort: Cohort, atlas: Atlas | None, coverage: pd.DataFrame, target: Target) -> Result:
    split, ready, data = _prepare(study, cohort, target)
    (train, test), regions, fitted = ready.split, cohort.space.region_names, _fit_all(study, ready, data)
    tables, summary = factor_tables(target, train)
    explained, maps = explain_models(study.options, study.sample.space, regions, fitted, data, ready)
    tables |= _prediction_tables(study, ready, target, regions, fitted) | _tuning_tables(fitted) | explained
    summary |= {
        "levels": target.levels,
        "n_train": len(train),
        "n_test": len(test),
        "n_features": len(regions),
        "n_folds": len(data.folds),
        "signal": bool(tables["performance"]["signal"].any()),
        "fences": not study.source.brain.are_masks,
        "ols_problem": fitted["ols"].model.problem if "ols" in fitted else None,
    }
    checks = cohort.checks.assign(part=np.where(np.isin(np.arange(len(cohort.table)), test), "test", "train"))
    models = [_model(study, cohort, ready, target, name, fitted[name]) for name in comparison.LINEAR if name in fitted]
    paint = partial(write_statmaps, items=maps, space=cohort.space, target=target.name, atlas=atlas)
    writers: list[Callable[[Path], None]] = [*(model.save for model in models), paint]
    dropped = _dropped(study, split, ready.split)
    return Result(
        target.name, summary, tables | {"coverage": coverage}, checks, writers, dropped, np.union1d(train, test)
    )


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    atlas = atlas_of(study.options, study.sample.space)
    with step("matrix"):
        cohort, coverage = _regional_cohort(study, atlas)
    for target in targets:
        yield _analyse(study, cohort, atlas, coverage, target)
