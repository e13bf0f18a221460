"""The metrics of a prediction."""

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.evaluation.folds import label_codes

METRICS = ("r", "r2", "mae", "rmse")
# A variance below this share of the mean square is what rounding leaves of a constant.
ROUNDING = 1e-12


def correlation(scores: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Pearson's r along the last axis, and 0 where either is constant."""
    scores = scores - scores.mean(axis=-1, keepdims=True)
    observed = observed - observed.mean(axis=-1, keepdims=True)
    spread = np.sqrt((scores**2).sum(axis=-1) * (observed**2).sum(axis=-1))
    return np.divide((scores * observed).sum(axis=-1), spread, out=np.zeros_like(spread), where=spread > 0)


def r_squared(predicted: np.ndarray, observed: np.ndarray) -> float:
    """1 - SSE/SST, which is negative when the mean predicts better."""
    squared_error = ((observed - predicted) ** 2).sum()
    total = ((observed - observed.mean()) ** 2).sum()
    return float(1 - squared_error / total)


def auc(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, strata: ArrayLike | None = None
) -> np.ndarray:
    """The area under the ROC curve for each row of `weights`, over pairs within a stratum. A tie counts half.

    With more labels than 0 and 1 it is the concordance: the share of pairs of unequal labels that the scores order.
    """
    if weights is None:
        weights = np.ones(len(scores))
    codes = np.zeros(len(scores), dtype=int) if strata is None else label_codes(strata, len(scores))
    pairs_won = np.zeros(weights.shape[:-1])
    pairs = np.zeros(weights.shape[:-1])
    for stratum in range(codes.max() + 1):
        rows = np.flatnonzero(codes == stratum)
        rising = rows[np.argsort(scores[rows])]
        tie_starts = np.flatnonzero(np.diff(scores[rising], prepend=-np.inf))
        rising_weights = weights[..., rising]
        controls = np.add.reduceat(rising_weights, tie_starts, axis=-1)
        for label in np.unique(labels)[:0:-1]:
            cases = np.add.reduceat(rising_weights * (labels[rising] == label), tie_starts, axis=-1)
            controls = controls - cases
            controls_beaten = controls.cumsum(axis=-1) - controls / 2
            pairs_won += (cases * controls_beaten).sum(axis=-1)
            pairs += cases.sum(axis=-1) * controls.sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return pairs_won / pairs


def metric_summands(
    observed: np.ndarray, predicted: np.ndarray, ranked_target: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Columns whose weighted sums give every metric, so that a bootstrap draw is one row of a matrix product.

    `predicted` and `scores` have the shape (n_models, n_rows). r is of `scores` against `ranked_target`, and the other
    metrics are of `predicted` against `observed`.
    """
    targets = np.array([observed, ranked_target])
    targets -= targets.mean(axis=1, keepdims=True)
    errors = observed - predicted
    scores = scores - scores.mean(axis=1, keepdims=True)
    by_model = [scores, scores**2, scores * targets[1], errors**2, np.abs(errors)]
    return np.vstack([np.ones(len(observed)), targets, targets**2, *by_model]).T


def _variance(mean: np.ndarray, mean_square: np.ndarray, if_constant: float) -> np.ndarray:
    variance = mean_square - mean**2
    return np.where(variance > ROUNDING * mean_square, variance, if_constant)


def metrics_from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric with shape (n_draws, n_models), from a row of summed `metric_summands` for each draw."""
    means = sums / sums[:, :1]
    observed, ranked, observed_squared, ranked_squared = np.split(means[:, 1:5], 4, axis=1)
    score, score_squared, product, squared_error, absolute_error = np.split(means[:, 5:], 5, axis=1)
    observed_variance = _variance(observed, observed_squared, if_constant=np.nan)
    ranked_variance = _variance(ranked, ranked_squared, if_constant=np.nan)
    score_variance = _variance(score, score_squared, if_constant=np.inf)
    return {
        "r": (product - score * ranked) / np.sqrt(ranked_variance * score_variance),
        "r2": 1 - squared_error / observed_variance,
        "mae": absolute_error,
        "rmse": np.sqrt(squared_error),
    }
