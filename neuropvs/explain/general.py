"""The general route, which only calls the model. Each other route overrides what its structure makes cheaper.

A route is the way that one kind of model is explained. Throughout, X has shape (n_rows, n_features) and holds the rows
to explain, and `background` (n_background, n_features) holds those that Shapley values compare them with.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, comb, isqrt

import numpy as np

from neuropvs.explain.inputs import Predict

REPLICATES = 4
MAX_ENUMERATED = 10  # features
MIN_ORDERS = 128  # pairs of opposite feature orders per explained row
MIN_DEPENDENCE_ROWS = 30
BATCH = 2**20  # values in one call to the model
PREDICTIONS = 10_000_000  # the work budget


@dataclass(frozen=True)
class Bins:
    """One feature's bins for accumulated local effects."""

    feature: int
    edges: np.ndarray  # (n_bins + 1,)
    of_row: np.ndarray  # (n_rows,), -1 where the feature is missing

    def lower_edges(self) -> np.ndarray:
        """Of each row's bin."""
        return self.edges[self.of_row]

    def upper_edges(self) -> np.ndarray:
        return self.edges[self.of_row + 1]

    def total(self, per_row: np.ndarray) -> np.ndarray:
        """The sum of `per_row` in each bin, (n_bins,). Rows that lack the feature are in none."""
        return np.bincount(self.of_row + 1, per_row, len(self.edges))[1:]


def at_bin_edges(X: np.ndarray, binned: Sequence[Bins]) -> tuple[np.ndarray, np.ndarray]:
    """X with each binned feature at the lower edge of its bin, and X with each at the upper edge."""
    lower = X.copy()
    upper = X.copy()
    for bins in binned:
        lower[:, bins.feature] = bins.lower_edges()
        upper[:, bins.feature] = bins.upper_edges()
    return lower, upper


@dataclass(frozen=True)
class Replicates:
    """Independent, unbiased estimates of the same Shapley values."""

    values: np.ndarray  # (REPLICATES, n_rows, n_features)
    rows_per_group: int  # each run of this many rows shares its draws
    n_draws: int  # background rows per explained row and replicate


def blocks(count: int, size: int) -> Iterator[slice]:
    """Slices that cut `count` items into runs of `size`, or of one item if `size` is 0."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class General:
    """Any function of an array. It is called from one thread, since it may be neither thread-safe nor serial."""

    origin: np.ndarray | float = 0.0  # a route takes rows measured from here

    def __init__(self, function: Predict) -> None:
        self.function = function

    def batch_rows(self, n_features: int) -> int:
        """How many rows to predict in one call."""
        return max(BATCH // n_features, 1)

    def predict(self, X: np.ndarray) -> np.ndarray:
        batches = blocks(len(X), self.batch_rows(X.shape[1]))
        return np.concatenate([self.function(X[batch]) for batch in batches], dtype=float)

    def _predict_grid(self, grid: np.ndarray) -> np.ndarray:
        """Predictions of shape (...), for rows arranged as (..., n_features)."""
        rows = grid.reshape(-1, grid.shape[-1])
        return self.predict(rows).reshape(grid.shape[:-1])

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        """Shapley values over the whole background, (n_rows, n_features)."""
        if X.shape[1] <= MAX_ENUMERATED:
            return np.array([self._shap_by_coalitions(row, background) for row in X])
        rng = np.random.default_rng(seed)
        n_repeats = ceil(MIN_ORDERS / len(background))
        starts = np.tile(background, (n_repeats, 1))
        return np.array([self._shap_by_walks(row, starts, rng) for row in X])

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Estimates within the work budget, or None where `shap` is both exact and affordable."""
        n_rows, n_features = X.shape
        budget_per_row = effort * PREDICTIONS / n_rows
        if n_features <= MAX_ENUMERATED and len(background) * 2**n_features <= budget_per_row:
            return None
        predictions_per_draw = REPLICATES * 2 * (n_features + 1)
        most_draws = max(len(background), MIN_ORDERS)
        n_draws = int(np.clip(budget_per_row / predictions_per_draw, 1, most_draws))

        rng = np.random.default_rng(seed)
        values = np.empty((REPLICATES, n_rows, n_features))
        for replicate in range(REPLICATES):
            for number, row in enumerate(X):
                starts = rng.choice(background, n_draws)
                values[replicate, number] = self._shap_by_walks(row, starts, rng)
        return Replicates(values, rows_per_group=1, n_draws=n_draws)

    def _shap_by_coalitions(self, row: np.ndarray, background: np.ndarray) -> np.ndarray:
        """One row's exact values by Shapley's formula. Bit j of a coalition's number says whether it has feature j."""
        n_features = len(row)
        coalitions = np.arange(2**n_features)
        feature_bits = 1 << np.arange(n_features)
        is_member = (coalitions[:, None] & feature_bits) != 0

        # A coalition's worth is the prediction with its features from the row and the others from the background.
        worth = np.zeros(len(coalitions))
        for block in blocks(len(background), BATCH // is_member.size):
            mixtures = np.where(is_member, row, background[block, None])
            worth += self._predict_grid(mixtures).sum(axis=0)

        without_feature = coalitions[:, None] & ~feature_bits
        contributions = worth[:, None] - worth[without_feature]
        weight_by_size = np.array([0] + [1 / (size * comb(n_features, size)) for size in range(1, n_features + 1)])
        return weight_by_size[is_member.sum(axis=1)] @ contributions / len(background)

    def _shap_by_walks(self, row: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mean gain of each feature on walks from each start to `row`, in a random order and in its reverse."""
        n_features = len(row)
        total_gain = np.zeros(n_features)
        for block in blocks(len(starts), BATCH // (2 * n_features**2)):
            n_walks = block.stop - block.start
            forward = rng.permuted(np.tile(np.arange(n_features), (n_walks, 1)), axis=1)
            turns = np.stack([forward, n_features - 1 - forward])  # (2, n_walks, n_features): when each one changes

            predictions = []
            for steps in blocks(n_features + 1, BATCH // turns.size):
                has_changed = turns[:, :, None] < np.arange(steps.start, steps.stop)[:, None]
                mixtures = np.where(has_changed, row, starts[block, None])
                predictions.append(self._predict_grid(mixtures))
            gain_by_step = np.diff(np.concatenate(predictions, axis=2))
            gain_by_feature = np.take_along_axis(gain_by_step, turns, axis=2)
            total_gain += gain_by_feature.sum(axis=(0, 1))
        return total_gain / (2 * len(starts))

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        """For each feature and bin, the summed change in prediction as its rows cross from edge to edge."""
        totals = []
        moved = X.copy()
        for bins in binned:
            moved[:, bins.feature] = bins.upper_edges()
            at_upper = self.predict(moved)
            moved[:, bins.feature] = bins.lower_edges()
            at_lower = self.predict(moved)
            moved[:, bins.feature] = X[:, bins.feature]
            totals.append(bins.total(at_upper - at_lower))
        return totals

    def affordable_rows(self, n_sets: int, effort: float) -> float:
        """On how many rows the partial dependence of `n_sets` sets of features fits the work budget."""
        return max(isqrt(int(effort * PREDICTIONS / n_sets)), MIN_DEPENDENCE_ROWS)

    def interaction(self, X: np.ndarray) -> np.ndarray:
        """The prediction less its partial dependence on a feature and on all the others, (n_rows, n_features).

        Each column is right up to a constant.
        """
        predictions = self.predict(X)
        additive = np.empty(X.shape)
        for feature in range(X.shape[1]):
            on_feature, on_others = self._partial_dependence(X, [feature])
            additive[:, feature] = on_feature + on_others
        return predictions[:, None] - additive

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The partial dependence on each of `pairs` (n_pairs, 2) at each row, (n_rows, n_pairs).

        Each column is right up to a constant. The pair (j, j) stands for feature j alone.
        """
        dependence = np.empty((len(X), len(pairs)))
        for number, pair in enumerate(pairs):
            dependence[:, number], _ = self._partial_dependence(X, list(pair))
        return dependence

    def _partial_dependence(self, X: np.ndarray, features: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Partial dependence on `features` and on the others: the margins of all rows crossed with all rows."""
        on_features = np.empty(len(X))
        on_others = np.zeros(len(X))
        for block in blocks(len(X), BATCH // X.size):
            donors = X[block]
            crossed = np.tile(X, (len(donors), 1, 1))
            crossed[:, :, features] = donors[:, None, features]
            predictions = self._predict_grid(crossed)
            on_features[block] = predictions.mean(axis=1)
            on_others += predictions.sum(axis=0) / len(X)
        return on_features, on_others


class Structured(General):
    """A route that knows the model's structure, and so can afford all rows for partial dependence."""

    def affordable_rows(self, n_sets: int, effort: float) -> float:
        return np.inf
