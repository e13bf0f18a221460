"""The general route, which only calls the model. Each special route overrides what its structure makes cheaper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, comb, isqrt

import numpy as np

from neuropvs.explain.inputs import Predict

REPLICATES = 4
MAX_ENUMERATED = 10  # features
MIN_ORDERS = 128  # pairs of opposite feature orders per explained row
BATCH = 2**20  # values in one call to the model
PREDICTIONS = 10_000_000  # the work budget


@dataclass(frozen=True)
class Bins:
    """One feature's bins for accumulated local effects."""

    feature: int
    edges: np.ndarray  # (n_bins + 1,)
    of_row: np.ndarray  # (n_rows,), -1 where the feature is missing

    def total(self, per_row: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_row + 1, per_row, len(self.edges))[1:]


def bin_edges(X: np.ndarray, binned: Sequence[Bins]) -> np.ndarray:
    """X with each binned feature at the lower, then the upper, edge of its bin: (2, n_rows, n_features)."""
    edges = np.array([X, X])
    for bins in binned:
        edges[:, :, bins.feature] = bins.edges[bins.of_row], bins.edges[bins.of_row + 1]
    return edges


@dataclass(frozen=True)
class Replicates:
    """Independent, unbiased estimates of the same Shapley values."""

    values: np.ndarray  # (REPLICATES, n_rows, n_features)
    group: int  # each run of this many rows shares its draws
    draws: int  # background rows per explained row and replicate


def blocks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class General:
    """Any function of an array. It is called from one thread, since it may be neither thread-safe nor serial."""

    origin: np.ndarray | float = 0.0  # a route takes rows measured from here

    def __init__(self, function: Predict) -> None:
        self.function = function

    def batch_rows(self, n_features: int) -> int:
        return max(BATCH // n_features, 1)

    def predict(self, X: np.ndarray) -> np.ndarray:
        parts = blocks(len(X), self.batch_rows(X.shape[1]))
        return np.concatenate([self.function(X[part]) for part in parts], dtype=float)

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        """Shapley values over the whole background, (n_rows, n_features)."""
        if X.shape[1] <= MAX_ENUMERATED:
            return np.array([self._enumerate(row, background) for row in X])
        rng = np.random.default_rng(seed)
        repeated = np.tile(background, (ceil(MIN_ORDERS / len(background)), 1))
        return np.array([self._walk(row, repeated, rng) for row in X])

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Estimates within the work budget, or None where `shap` is both exact and affordable."""
        n_rows, n_features = X.shape
        budget = effort * PREDICTIONS / n_rows
        if n_features <= MAX_ENUMERATED and len(background) * 2**n_features <= budget:
            return None
        draws = int(np.clip(budget / (REPLICATES * 2 * (n_features + 1)), 1, max(len(background), MIN_ORDERS)))
        rng = np.random.default_rng(seed)
        values = [[self._walk(row, rng.choice(background, draws), rng) for row in X] for _ in range(REPLICATES)]
        return Replicates(np.array(values), 1, draws)

    def _enumerate(self, row: np.ndarray, background: np.ndarray) -> np.ndarray:
        n_features = len(row)
        subsets = np.arange(2**n_features)
        members = (subsets[:, None] >> np.arange(n_features) & 1).astype(bool)
        worth = np.zeros(len(subsets))
        for part in blocks(len(background), BATCH // members.size):
            mixed = np.where(members, row, background[part, None])
            worth += self.predict(mixed.reshape(-1, n_features)).reshape(-1, len(subsets)).sum(axis=0)
        by_size = np.array([0] + [1 / (size * comb(n_features, size)) for size in range(1, n_features + 1)])
        without = subsets[:, None] & ~(1 << np.arange(n_features))
        return by_size[members.sum(axis=1)] @ (worth[:, None] - worth[without]) / len(background)

    def _walk(self, row: np.ndarray, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mean gain of each feature on walks from each start to `row`, in a random order and in its reverse."""
        n_features = len(row)
        total = np.zeros(n_features)
        for part in blocks(len(starts), BATCH // (2 * n_features**2)):
            turn = rng.permuted(np.tile(np.arange(n_features), (len(starts[part]), 1)), axis=1)
            turn = np.stack([turn, n_features - 1 - turn])  # (2, walks, n_features)
            heights = []
            for steps in blocks(n_features + 1, BATCH // turn.size):
                taken = turn[:, :, None] < np.arange(steps.start, steps.stop)[:, None]
                mixed = np.where(taken, row, starts[part, None])
                heights.append(self.predict(mixed.reshape(-1, n_features)).reshape(taken.shape[:3]))
            total += np.take_along_axis(np.diff(np.concatenate(heights, axis=2)), turn, axis=2).sum(axis=(0, 1))
        return total / (2 * len(starts))

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        """For each feature and bin, the summed change in prediction as its rows cross from edge to edge."""
        totals = []
        moved = X.copy()
        for bins in binned:
            moved[:, bins.feature] = bins.edges[bins.of_row + 1]
            upper = self.predict(moved)
            moved[:, bins.feature] = bins.edges[bins.of_row]
            totals.append(bins.total(upper - self.predict(moved)))
            moved[:, bins.feature] = X[:, bins.feature]
        return totals

    def affordable_rows(self, n_sets: int, effort: float) -> float:
        """On how many rows the partial dependence of `n_sets` sets of features fits the work budget."""
        return max(isqrt(int(effort * PREDICTIONS / n_sets)), 30)

    def interaction(self, X: np.ndarray) -> np.ndarray:
        """The prediction less its partial dependence on a feature and on all the others, up to a constant a column."""
        return self.predict(X)[:, None] - np.column_stack([sum(self._cross(X, [j])) for j in range(X.shape[1])])

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Partial dependence on each pair at each row, up to a constant a column. (j, j) stands for j alone."""
        return np.column_stack([self._cross(X, list(pair))[0] for pair in pairs])

    def _cross(self, X: np.ndarray, features: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Partial dependence on `features` and on the others: the margins of all rows crossed with all rows."""
        own, others = np.empty(len(X)), np.zeros(len(X))
        for part in blocks(len(X), BATCH // X.size):
            mixed = np.tile(X, (len(X[part]), 1, 1))
            mixed[:, :, features] = X[part, None][:, :, features]
            grid = self.predict(mixed.reshape(-1, X.shape[1])).reshape(-1, len(X))
            own[part] = grid.mean(axis=1)
            others += grid.sum(axis=0) / len(X)
        return own, others


class Special(General):
    """A route that uses all rows for partial dependence."""

    def affordable_rows(self, n_sets: int, effort: float) -> float:
        return np.inf
