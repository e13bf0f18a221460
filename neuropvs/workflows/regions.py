"""--analysis regions: the nine algorithms on one training and test split."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
from neuropvs.evaluation.basis import CovariateBasis, covariate_basis
from neuropvs.evaluation.covariates import Adjustment, centre_within
from neuropvs.evaluation.folds import Fold, make_folds
from neuropvs.evaluation.held_out import assess_held_out
from neuropvs.evaluation.performance import Assessment, covariate_performance, within_site_errors
from neuropvs.evaluation.targets import Target
from neuropvs.models import Model
from neuropvs.results.maps import StatMaps
from neuropvs.runtime.progress import track
from neuropvs.runtime.steps import remembered
from neuropvs.runtime.timing import step
from neuropvs.workflows.atlases import atlas_of, atlas_titles, with_labels
from neuropvs.workflows.explanation import explain_models, outside_map
from neuropvs.workflows.options import Options
from neuropvs.workflows.study import FittedScores, Result, Study
from neuropvs.workflows.targets import factor_tables

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 5000
POOR_COVERAGE = 0.5
MOST_REGIONS = 2000


def check(options: Options, space: Space) -> None:
    atlas = atlas_of(options.atlas_choice, space)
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
    return cohort, with_labels(table)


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
    return mean + sd * ready.y_test, {name: mean + sd * own for name, own in predicted.items()}


def _assess(
    study: Study, ready: Prepared, target: Target, observed: np.ndarray, predicted: dict[str, np.ndarray]
) -> Assessment:
    test = ready.split.test
    labels = ready.raw_y[test] if target.levels else None
    sites = _sites_of(study, test)
    held_out_sites = sites if study.options.design.cv == "site" else None
    # The training sites cannot say what a held-out site's mean is, nor how a covariate acts beyond their own range.
    refit = None if held_out_sites is None else Adjustment(study.covariates.basis(test).matrix)
    families = study.sample.families[test]
    seed = study.options.design.seed
    permutations = study.options.methods.permutations
    assessment = assess_held_out(
        observed, predicted, labels, families, sites, BOOTSTRAP_DRAWS, seed, refit, permutations=permutations
    )
    assessment = assessment.with_columns(n_models=[values.shape[1] for values in predicted.values()])
    if held_out_sites is not None:
        assessment = assessment.with_columns(**within_site_errors(observed, predicted, held_out_sites))
    if ready.adjustment.rank == 1:
        return assessment
    fitted = ready.raw_y - ready.adjustment.residual(ready.raw_y)
    return assessment.with_columns(**covariate_performance(fitted[test], ready.raw_y[test], labels, sites))


def _sites_of(study: Study, rows: np.ndarray) -> np.ndarray | None:
    sites = study.sample.sites
    return None if sites is None else sites[rows]


def _model(
    study: Study, cohort: Cohort, basis: CovariateBasis, ready: Prepared, target: Target, name: str, tuned: Tuned
) -> Model:
    """The fitted model in the units of the regions and the target."""
    train, test = ready.split
    coef, intercept = comparison.linear_terms(tuned.model)
    weights = coef * ready.inverse_sd * ready.y_sd
    X = np.asarray(cohort.data, dtype=float)
    sums = X.clip(ready.low, ready.high) @ weights
    intercept = ready.y_mean + ready.y_sd * intercept - float(sums[train].mean())
    deviations = ready.adjustment.residual(sums)[test]
    if study.options.design.cv == "site":
        deviations = centre_within(deviations, _sites_of(study, test))
    model = study.model(
        method=name,
        target=target,
        space=cohort.space,
        weights=weights,
        intercept=intercept,
        mean=X[train].mean(axis=0),
        sd=X[train].std(axis=0),
        fitted=FittedScores(train, sums[train] + intercept, deviations, basis),
        details=tuned.settings,
    )
    return replace(model, low=ready.low, high=ready.high)


def _tuning_tables(fitted: dict[str, Tuned]) -> dict[str, pd.DataFrame]:
    settings = [(name, *item) for name, tuned in fitted.items() for item in tuned.settings.items()]
    curves = [tuned.curve.assign(method=name) for name, tuned in fitted.items() if len(tuned.curve)]
    tuning = pd.concat(
        [pd.DataFrame(columns=["method", "rmse", "rmse_se"]).astype({"rmse": float, "rmse_se": float}), *curves]
    )
    return {"settings": pd.DataFrame(settings, columns=["method", "setting", "value"]), "tuning": tuning}


def _prepare(study: Study, cohort: Cohort, target: Target) -> tuple[Fold, CovariateBasis, Prepared, Training]:
    """The split before any outlier is dropped, what is removed, the prepared rows, and their training part."""
    design = study.options.design
    methods = study.options.methods
    linear = covariate_basis(study.covariates.table, len(cohort.table), cohort.sites, "linear").matrix
    split = split_rows(cohort.families, cohort.sites, linear, design.cv == "site", design.seed)
    basis = study.covariates.basis(trainings=[split.train] if design.cv == "site" and len(split.train) else None)
    study.covariates.announce(basis, "The regional analysis")
    has_fences = not study.source.brain.are_masks
    ready = prepare(np.asarray(cohort.data), target, basis.matrix, split, methods.protocol, has_fences)

    train = ready.split.train
    families = cohort.families[train]
    sites = _sites_of(study, train)
    n_folds = min(design.folds, max(len(np.unique(families)), 2))
    training = Training(
        X=ready.X_train,
        y=ready.y_train,
        families=families,
        sites=sites,
        covariates=ready.adjustment.directions[train],
        folds=make_folds(len(train), n_folds, families, sites, design.seed),
        search=methods.search,
        seed=design.seed,
    )
    return split, basis, ready, training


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
    split, basis, ready, data = _prepare(study, cohort, target)
    (train, test), regions, fitted = ready.split, cohort.space.region_names, _fit_all(study, ready, data)
    tables, summary = factor_tables(target, train)
    explained, maps = explain_models(study.options, study.sample.space, regions, fitted, data, ready)
    tables |= _prediction_tables(study, ready, target, regions, fitted) | _tuning_tables(fitted) | explained
    summary |= study.covariates.facts(basis)
    summary |= {
        "levels": target.levels,
        "atlases": atlas_titles(study.sample.space, atlas),
        "n_train": len(train),
        "n_test": len(test),
        "n_features": len(regions),
        "n_folds": len(data.folds),
        "signal": bool(tables["performance"]["signal"].any()),
        "fences": not study.source.brain.are_masks,
        "ols_problem": fitted["ols"].model.problem if "ols" in fitted else None,
    }
    checks = cohort.checks.assign(part=np.where(np.isin(np.arange(len(cohort.table)), test), "test", "train"))
    linear = [name for name in comparison.LINEAR if name in fitted]
    own_atlas = atlas is not None and not atlas.bundled
    models = [
        replace(_model(study, cohort, basis, ready, target, name, fitted[name]), own_atlas=own_atlas) for name in linear
    ]
    return Result(
        target.name,
        summary,
        tables | {"coverage": coverage},
        checks,
        dropped=_dropped(study, split, ready.split),
        rows=np.union1d(train, test),
        maps=StatMaps(maps, cohort.space, atlas),
        models={model.method: model for model in models},
    )


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    atlas = atlas_of(study.options.atlas_choice, study.sample.space)
    with step("matrix"):
        cohort, coverage = _regional_cohort(study, atlas)
    for target in targets:
        yield _analyse(study, cohort, atlas, coverage, target)
