"""Metrics of held-out predictions, with family bootstrap intervals and paired differences."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.evaluation.folds import label_codes

log = logging.getLogger(__name__)

METRICS = ("r", "r2", "mae", "rmse")
COUNTS_PER_BATCH = 1 << 21
STANDARD_ERRORS_FOR_SIGNAL = 5
FEWEST_FAMILIES = 10
FEWEST_CASES = 5


@dataclass(frozen=True)
class Assessment:
    performance: pd.DataFrame  # a row per method
    comparisons: pd.DataFrame  # a row per pair of methods and metric: first minus second
    draws: pd.DataFrame  # a row per method and bootstrap draw

    @property
    def clearly_above_zero(self) -> pd.Series:
        """By method: whether r is so high that no permutation test is needed."""
        table = self.performance.set_index("method")
        return table["r"] > STANDARD_ERRORS_FOR_SIGNAL * table["r_se"]

    def with_columns(self, **columns: Any) -> "Assessment":
        return replace(self, performance=self.performance.assign(**columns))

    def with_claims(self, signal: pd.Series, p: pd.Series) -> "Assessment":
        """Add which methods found signal. Two methods differ only if one did and their interval excludes zero."""
        methods, pairs = self.performance["method"], self.comparisons
        performance = self.performance.assign(signal=methods.map(signal), p_permutation=methods.map(p).astype(float))
        either = pairs["first"].map(signal).astype(bool) | pairs["second"].map(signal).astype(bool)
        differs = either & ((pairs["difference_low"] > 0) | (pairs["difference_high"] < 0))
        return Assessment(performance, pairs.assign(differs=differs), self.draws)


def correlation(scores: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Pearson's r along the last axis, and 0 where either is constant."""
    scores = scores - scores.mean(axis=-1, keepdims=True)
    observed = observed - observed.mean(axis=-1, keepdims=True)
    spread = np.sqrt((scores**2).sum(axis=-1) * (observed**2).sum(axis=-1))
    return np.divide((scores * observed).sum(axis=-1), spread, out=np.zeros_like(spread), where=spread > 0)


def r_squared(predicted: np.ndarray, observed: np.ndarray) -> float:
    return float(1 - ((observed - predicted) ** 2).sum() / ((observed - observed.mean()) ** 2).sum())


def auc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, strata: Any = None) -> np.ndarray:
    """The area under the ROC curve for each row of `weights`, over pairs within a stratum. A tie counts half."""
    weights = np.ones(len(scores)) if weights is None else weights
    codes = np.zeros(len(scores), dtype=int) if strata is None else label_codes(strata, len(scores))
    won, pairs = np.zeros((2, *weights.shape[:-1]))
    for stratum in range(codes.max() + 1):
        rows = np.flatnonzero(codes == stratum)
        order = rows[np.argsort(scores[rows])]
        ties, own = np.flatnonzero(np.diff(scores[order], prepend=-np.inf)), weights[..., order]
        cases = np.add.reduceat(own * labels[order], ties, axis=-1)
        controls = np.add.reduceat(own, ties, axis=-1) - cases
        won += (cases * (controls.cumsum(axis=-1) - controls / 2)).sum(axis=-1)
        pairs += cases.sum(axis=-1) * controls.sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return won / pairs


def covariate_performance(
    fitted: np.ndarray, observed: np.ndarray, labels: np.ndarray | None, strata: Any = None, scores: Any = None
) -> dict[str, float]:
    """What the covariates alone achieve, as columns of a performance table. AUC uses `scores` when given."""
    columns = {"covariates_r2": r_squared(fitted, observed)}
    if labels is not None:
        ranked = (fitted if scores is None else scores).round(9)  # so that rounding breaks no tie
        columns["covariates_auc"] = float(auc(ranked, labels, strata=strata))
    return columns


def _summands(observed: np.ndarray, predicted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Every metric is a function of weighted sums of these columns, so a bootstrap draw is one matrix row."""
    y = (observed - observed.mean())[:, None]
    errors, scores = observed[:, None] - predicted, scores - scores.mean(axis=0)
    return np.hstack([np.ones_like(y), y, y**2, scores, scores**2, scores * y, errors**2, np.abs(errors)])


def _metrics(sums: np.ndarray) -> dict[str, np.ndarray]:
    means = sums / sums[:, :1]
    y, y_squared = means[:, 1:2], means[:, 2:3]
    score, score_squared, product, squared_error, absolute_error = np.split(means[:, 3:], 5, axis=1)
    variance = np.where(y_squared - y**2 > 1e-12 * y_squared, y_squared - y**2, np.nan)
    score_variance = np.where(score_squared - score**2 > 1e-12 * score_squared, score_squared - score**2, np.inf)
    return {
        "r": (product - score * y) / np.sqrt(variance * score_variance),
        "r2": 1 - squared_error / variance,
        "mae": absolute_error,
        "rmse": np.sqrt(squared_error),
    }


def _interval(name: str, values: np.ndarray) -> dict[str, float]:
    """`values` holds the estimate, then the draws."""
    drawn = values[1:][np.isfinite(values[1:])]
    low, high = np.quantile(drawn, [0.025, 0.975]) if len(drawn) else (np.nan, np.nan)
    return {name: values[0], f"{name}_low": low, f"{name}_high": high}


def _bootstrap(
    observed: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None,
    strata: Any,
    families: np.ndarray,
    draws: int,
    seed: int,
) -> dict[str, np.ndarray]:
    """Each metric with shape (1 + draws, n_columns). The first row is the sample itself."""
    n_families, rng = families.max() + 1, np.random.default_rng(seed)
    order = np.argsort(families, kind="stable")
    starts = np.searchsorted(families[order], np.arange(n_families))
    totals = np.add.reduceat(_summands(observed, predicted, scores)[order], starts, axis=0)
    step, batches = max(1, COUNTS_PER_BATCH // len(families)), []
    for size in [0, *np.diff([*range(0, draws, step), draws])]:
        picks = rng.integers(n_families, size=(size, n_families), dtype=np.int32)
        counts = np.ones((max(size, 1), n_families))
        for own, row in zip(counts, picks, strict=False):
            own[:] = np.bincount(row, minlength=n_families)
        batches.append(_metrics(counts @ totals))
        if labels is not None:
            weights = counts[:, families]
            batches[-1]["auc"] = np.column_stack([auc(column, labels, weights, strata) for column in scores.T])
    return {metric: np.vstack([batch[metric] for batch in batches]) for metric in batches[0]}


def assess(
    observed: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    scores: Mapping[str, np.ndarray] | None = None,
    labels: np.ndarray | None = None,
    groups: Any = None,
    draws: int = 1000,
    seed: int = 0,
    strata: Any = None,
) -> Assessment:
    """Score each method's predictions, resampling whole families.

    r and AUC use `scores` when given. `labels` (0/1) adds AUC, within `strata` if given. A method with several
    columns of predictions is that many models and gets their median metric; with none, its metrics are missing.
    """
    families = label_codes(groups, len(observed))
    columns = {method: np.column_stack([values]) for method, values in predictions.items()}
    predicted = np.hstack(list(columns.values()))
    ranked = predicted if scores is None else np.column_stack([scores[method] for method in columns])
    if predicted.shape[1] == 0:
        predicted = ranked = np.zeros((len(observed), 1))
    by_column = _bootstrap(observed, predicted, ranked, labels, strata, families, draws, seed)

    n_units = len(observed)
    if families.max() + 1 < min(FEWEST_FAMILIES, len(observed) / 2):
        n_units = families.max() + 1
        log.warning("Resampling %d families gives no valid interval, so there is none.", n_units)
        for drawn in by_column.values():
            drawn[1:] = np.nan
    if labels is not None and (rarer := min(labels.sum(), len(labels) - labels.sum())) < FEWEST_CASES:
        log.warning("With %d scored participants in one class, AUC is unreliable and has no interval.", rarer)
        by_column["auc"][1:] = np.nan
    by_method, start = {}, 0
    for method, values in columns.items():
        span = slice(start, start := start + values.shape[1])
        by_method[method] = {
            metric: np.median(drawn[:, span], axis=1) if values.shape[1] else np.full(draws + 1, np.nan)
            for metric, drawn in by_column.items()
        }

    rows = []
    for method, metrics in by_method.items():
        row: dict[str, Any] = {"method": method, "n": len(observed)} | {name: metrics[name][0] for name in METRICS}
        for name, values in metrics.items():
            row |= _interval(name, values)
        # In a small sample a lucky r also has a small bootstrap error, so the error under no signal is the floor.
        row["r_se"] = np.fmax(pd.Series(metrics["r"][1:]).std(), 1 / np.sqrt(n_units))
        rows.append(row | {"r_squared": np.maximum(row["r"], 0) ** 2})
    pairs = [
        {"first": first, "second": second, "metric": name}
        | _interval("difference", by_method[first][name] - by_method[second][name])
        for first, second in combinations(by_method, 2)
        for name in by_column
    ]
    pair_columns = ["first", "second", "metric", "difference", "difference_low", "difference_high"]
    drawn_rows = [pd.DataFrame({"method": method, **metrics}).iloc[1:] for method, metrics in by_method.items()]
    return Assessment(
        pd.DataFrame(rows), pd.DataFrame(pairs, columns=pair_columns), pd.concat(drawn_rows, ignore_index=True)
    )
