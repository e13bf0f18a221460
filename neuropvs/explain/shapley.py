"""Marginal (interventional) Shapley values, and the importance that follows from them."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuropvs.explain.general import REPLICATES, General, Replicates
from neuropvs.explain.inputs import as_background, as_rows, feature_names
from neuropvs.explain.structure import recognise

MAX_INFLATION = 1.25  # beyond it, the jackknife leaves a bias that the standard error does not show


@dataclass(frozen=True)
class ShapImportance:
    values: np.ndarray  # (n_rows, n_features)
    importance: np.ndarray  # (n_features,) the mean absolute value, less the bias that sampling adds to it
    error: np.ndarray  # (n_features,) the standard error of `importance` from sampling; 0 when exact
    n_background: int  # background rows used for each explained row
    exact: bool


def shap_values(model: Any, X: Any, background: Any, seed: int = 0) -> np.ndarray:
    """Rows by features. Each row adds up to its prediction less the mean prediction for the background.

    Every background row is used. The values are exact, except that a model of unknown structure with more than 10
    features gets random orders of the features, drawn from `seed`.
    """
    route, rows, others = _prepare(model, X, background)
    return route.shap(rows, others, seed)


def shap_importance(model: Any, X: Any, background: Any, seed: int = 0, effort: float = 1.0) -> ShapImportance:
    """Shapley values and their mean absolute value, within a work budget that `effort` multiplies.

    They are exact over the whole background where that fits the budget. Otherwise background rows are sampled; the
    values still add up as those of `shap_values` do.
    """
    route, rows, others = _prepare(model, X, background)
    sampled = route.sample_shap(rows, others, seed, effort)
    if sampled is None:
        values = route.shap(rows, others, seed)
        return ShapImportance(values, np.abs(values).mean(axis=0), np.zeros(rows.shape[1]), len(others), True)
    estimates = _adding_up(sampled.values, route.predict(rows) - route.predict(others).mean())
    importance, error = _jackknife(Replicates(estimates, sampled.group, sampled.draws))
    values, n_background = estimates.mean(axis=0), min(REPLICATES * sampled.draws, len(others))
    if np.abs(values).mean() > MAX_INFLATION * importance.mean():
        warnings.warn(
            f"With {n_background} background rows for each row, these Shapley values are mostly sampling noise and "
            "their importance is too high. Raise effort, or call shap_values.",
            stacklevel=2,
        )
    return ShapImportance(values, importance, error, n_background, False)


def _prepare(model: Any, X: Any, background: Any) -> tuple[General, np.ndarray, np.ndarray]:
    rows = as_rows(X, "X")
    route, both = recognise(model, np.vstack([rows, as_background(background, X)]), feature_names(model, X))
    return route, both[: len(rows)], both[len(rows) :]


def _adding_up(estimates: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Share out each row's shortfall, which is pure sampling noise, in proportion to the features' noise variances."""
    noise = estimates.var(axis=0).sum(axis=0)
    shares = noise / noise.sum() if noise.any() else np.full(len(noise), 1 / len(noise))
    return estimates + (totals - estimates.sum(axis=2))[:, :, None] * shares


def _jackknife(sampled: Replicates) -> tuple[np.ndarray, np.ndarray]:
    """The mean absolute value and its standard error.

    Noise inflates absolute values in proportion to its variance. Leaving out one replicate raises that variance by a
    known factor, which shows the inflation and so removes it.
    """
    estimates = sampled.values
    count, n_rows, _ = estimates.shape
    total = estimates.sum(axis=0)
    pseudo_values = np.abs(total) - np.abs(total - estimates)
    by_group = np.add.reduceat(pseudo_values, np.arange(0, n_rows, sampled.group), axis=1) / n_rows
    importance = np.maximum(by_group.mean(axis=0).sum(axis=0), 0)
    return importance, np.sqrt(by_group.var(axis=0, ddof=1).sum(axis=0) / count)
