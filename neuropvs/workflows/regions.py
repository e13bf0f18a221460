"""--analysis regions: the nine algorithms on one training and test split."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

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
from neuropvs.evaluation.folds import make_folds
from neuropvs.evaluation.held_out import assess_held_out
from neuropvs.evaluation.performance import Assessment, auc, r_squared
from neuropvs.evaluation.targets import Target
from neuropvs.runtime.progress import track
from neuropvs.runtime.steps import remembered
from neuropvs.runtime.timing import step
from neuropvs.workflows.explanation import explain_models, outside_map
from neuropvs.workflows.models import Model
from neuropvs.workflows.options import Options
from neuropvs.workflows.statmaps import region_names, write_statmaps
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
    table = pd.DataFrame({"region": region_names(sample.space), "coverage": coverage})
    table["analysed"] = table["region"].isin(region_names(cohort.space))
    if len(poor := table["region"][table["analysed"] & (table["coverage"].astype(float) < POOR_COVERAGE)]):
        log.warning("%d regions are under half covered, and are kept: %s.", len(poor), listing(poor, 4))
    if len(left_out := table["region"][~table["analysed"]]):
        log.warning("%d regions are missing or hardly vary, and are left out: %s.", len(left_out), listing(left_out, 4))
    return cohort, table


def _fit_all(study: Study, data: Training) -> dict[str, Tuned]:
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
        fitted[name] = same or remembered(study.options.work_dir, comparison.fit_algorithm, name, data)
    return fitted


def _assess(
    study: Study, ready: Prepared, target: Target, observed: np.ndarray, predicted: dict[str, np.ndarray]
) -> Assessment:
    test, seed = ready.split.test, study.options.design.seed
    labels, sites = ready.raw_y[test] if target.levels else None, None if study.sites is None else study.sites[test]
    assessment = assess_held_out(observed, predicted, labels, study.sample.families[test], sites, BOOTSTRAP_DRAWS, seed)
    assessment.performance["n_models"] = [values.shape[1] for values in predicted.values()]
    if ready.adjustment.rank > 1:
        y = pd.DataFrame(
            {"fitted": (ready.raw_y - ready.adjustment.residual(ready.raw_y))[test], "raw": ready.raw_y[test]}
        )
        y = y - y.groupby(sites).transform("mean") if study.options.design.cv == "site" else y
        assessment.performance["covariates_r2"] = r_squared(y["fitted"].to_numpy(), y["raw"].to_numpy())
        if labels is not None:
            assessment.performance["covariates_auc"] = auc(y["fitted"].to_numpy().round(9), labels)
    return assessment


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
        train,
    )
    return replace(
        model, low=ready.low, high=ready.high, own_atlas=bool(study.options.methods.atlas), details=tuned.settings
    )


def _tuning_tables(fitted: dict[str, Tuned]) -> dict[str, pd.DataFrame]:
    settings = [(name, *item) for name, tuned in fitted.items() for item in tuned.settings.items()]
    curves = [tuned.curve.assign(method=name) for name, tuned in fitted.items() if len(tuned.curve)]
    tuning = pd.concat(
        [pd.DataFrame(columns=["method", "rmse", "rmse_se"]).astype({"rmse": float, "rmse_se": float}), *curves]
    )
    return {"settings": pd.DataFrame(settings, columns=["method", "setting", "value"]), "tuning": tuning}


def _analyse(study: Study, cohort: Cohort, atlas: Atlas | None, coverage: pd.DataFrame, target: Target) -> Result:
    options, by_site = study.options, study.options.design.cv == "site"
    methods, seed, regions = options.methods, options.design.seed, region_names(cohort.space)
    split = split_rows(cohort.families, study.sites, by_site, seed)
    has_fences = not study.source.brain.are_masks
    ready = prepare(
        np.asarray(cohort.data),
        target,
        study.design.to_numpy(),
        split,
        methods.protocol,
        has_fences,
        study.sites if by_site else None,
    )
    train, test = ready.split
    families, sites = cohort.families[train], None if study.sites is None else study.sites[train]
    folds = make_folds(len(train), min(options.design.folds, max(len(np.unique(families)), 2)), families, sites, seed)
    data = Training(
        ready.X_train, ready.y_train, families, sites, ready.adjustment.rank - 1, folds, methods.search, seed
    )
    fitted = _fit_all(study, data)

    # The paper reports errors in SDs of each part's own target.
    mean, sd = (0, 1) if methods.protocol == "paper" else (0 if by_site else ready.y_mean, ready.y_sd)
    observed = mean + sd * ready.y_test
    predicted = {
        name: mean + sd * comparison.predict(name, tuned.model, ready.X_test) for name, tuned in fitted.items()
    }
    assessment = _assess(study, ready, target, observed, predicted)
    columns = {name: values[:, 0] if values.size else np.nan for name, values in predicted.items()}
    tables, summary = factor_tables(target, train)
    explained, maps = explain_models(options, study.sample.space, regions, fitted, data, ready.X_test)
    tables |= explained | _tuning_tables(fitted)
    tables |= {
        "performance": assessment.performance,
        "comparisons": assessment.comparisons,
        "bootstrap": assessment.draws.round(5),
        "predictions": study.identified(pd.DataFrame({"fold": "test", "observed": observed, **columns}), test),
        "coverage": coverage,
    }
    if widest := next((name for name in comparison.UNIVARIATE if name in fitted), None):
        surviving = [regions[place] for place in comparison.survivors(widest, fitted[widest].model)]
        tables["univariate_predictions"] = study.identified(pd.DataFrame(predicted[widest], columns=surviving), test)
    summary |= {
        "levels": target.levels,
        "n_train": len(train),
        "n_test": len(test),
        "n_features": len(regions),
        "n_folds": len(folds),
    }
    summary |= {
        "signal": bool(assessment.performance["signal"].any()),
        "fences": has_fences,
        "ols_problem": getattr(fitted["ols"].model, "problem", None) if "ols" in fitted else None,
    }

    rows = np.union1d(train, test)
    outliers, apart = (
        np.setdiff1d(np.union1d(*split), rows),
        np.setdiff1d(np.arange(len(cohort.table)), np.union1d(*split)),
    )
    reasons = ["outlier by the paper's rule"] * len(outliers) + ["related to a held-out site"] * len(apart)
    dropped = study.identified(pd.DataFrame({"reason": reasons}), np.concatenate([outliers, apart]))
    checks = cohort.checks.assign(part=np.where(np.isin(np.arange(len(cohort.table)), test), "test", "train"))
    writers = [
        _model(study, cohort, ready, target, name, fitted[name]).save for name in comparison.LINEAR if name in fitted
    ]
    paint = partial(write_statmaps, items=maps, space=cohort.space, target=target.name, atlas=atlas)
    return Result(target.name, summary, tables, checks, [*writers, paint], dropped, rows)


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    atlas = atlas_of(study.options, study.sample.space)
    with step("matrix"):
        cohort, coverage = _regional_cohort(study, atlas)
    for target in targets:
        yield _analyse(study, cohort, atlas, coverage, target)
