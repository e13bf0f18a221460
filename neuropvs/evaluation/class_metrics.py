"""The metrics of probabilities, and of the classes that are predicted from them."""

from dataclasses import replace

import numpy as np

from neuropvs.evaluation.assessment import Assessment
from neuropvs.evaluation.bootstrap import Metrics, family_draws
from neuropvs.evaluation.class_link import calibration_slope
from neuropvs.evaluation.folds import family_membership
from neuropvs.evaluation.intervals import Z_95, Interval


def _rates(counts: np.ndarray, of_totals: np.ndarray) -> np.ndarray:
    return counts / np.where(of_totals > 0, of_totals, np.nan)


def _mean_over_classes(rates: np.ndarray) -> np.ndarray:
    """A class that no one in a draw has is left out of its mean."""
    return _rates(np.nansum(rates, axis=1), np.isfinite(rates).sum(axis=1))


def class_metrics(
    probabilities: np.ndarray,
    predicted: np.ndarray,
    codes: np.ndarray,
    *,
    families: np.ndarray,
    n_draws: int,
    seed: int,
) -> Metrics:
    """In the sample, and then in each draw of whole families. `probabilities` has the shape (n_rows, n_classes).

    With more than two classes, sensitivity and specificity are means over each class against the rest.
    """
    n_classes = probabilities.shape[1]
    is_actual = np.eye(n_classes)[codes]
    is_predicted = np.eye(n_classes)[predicted]
    summands = np.hstack([is_actual, is_predicted, is_actual * is_predicted, (probabilities - is_actual) ** 2])
    family_totals = family_membership(families) @ summands
    sums = np.vstack([counts @ family_totals for counts in family_draws(families, n_draws, seed)])

    n_actual, n_predicted, n_right, squared_errors = np.split(sums, 4, axis=1)
    n_rows = n_actual.sum(axis=1, keepdims=True)
    sensitivities = _rates(n_right, n_actual)
    specificities = 1 - _rates(n_predicted - n_right, n_rows - n_actual)
    reported = slice(1, 2) if n_classes == 2 else slice(None)
    return {
        "balanced_accuracy": _mean_over_classes(sensitivities),
        "sensitivity": _mean_over_classes(sensitivities[:, reported]),
        "specificity": _mean_over_classes(specificities[:, reported]),
        "brier": (squared_errors / n_rows)[:, reported].sum(axis=1),
    }


def _at_least_wilsons(interval: Interval, n_trials: float) -> Interval:
    """A rate near 0 or 1 hardly varies between draws, so its interval is widened to hold Wilson's."""
    rate = interval.estimate
    added = Z_95**2 / n_trials
    centre = (rate + added / 2) / (1 + added)
    reach = np.sqrt(added * rate * (1 - rate) + added**2 / 4) / (1 + added)
    return Interval(rate, np.minimum(interval.low, centre - reach), np.maximum(interval.high, centre + reach))


def _trials_behind(codes: np.ndarray, n_classes: int) -> dict[str, float]:
    """For each rate, how many rows it is as good as based on."""
    sizes = np.bincount(codes, minlength=n_classes)
    present = sizes[sizes > 0]
    balanced = len(present) ** 2 / (1 / present).sum()
    if n_classes == 2:
        return {"balanced_accuracy": balanced, "sensitivity": sizes[1], "specificity": sizes[0]}
    return {"balanced_accuracy": balanced, "sensitivity": balanced, "specificity": len(codes) * (len(present) - 1)}


def class_columns(
    probabilities: np.ndarray, predicted: np.ndarray, codes: np.ndarray, *, like: Assessment, method: str, seed: int
) -> dict[str, float]:
    """One model's metrics in the scored rows. Their intervals are made as those of `method` are in `like`."""
    outcome = like.outcome
    n_draws = like.n_draws if outcome.can_be_resampled else 0
    metrics = class_metrics(probabilities, predicted, codes, families=outcome.families, n_draws=n_draws, seed=seed)
    intervals = replace(like, metrics={method: metrics}).intervals(method)
    n_classes = probabilities.shape[1]
    for metric, n_trials in _trials_behind(codes, n_classes).items():
        intervals[metric] = _at_least_wilsons(intervals[metric], n_trials)

    columns: dict[str, float] = {}
    for metric, interval in intervals.items():
        columns |= interval.columns(metric)
    if n_classes == 2:
        columns["calibration_slope"] = calibration_slope(probabilities[:, 1], codes)
    return columns
