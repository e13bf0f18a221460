"""Partial dependence and local effects of kernel models.

Both kernels are a function g of a sum with one term per feature. Split that sum into the terms of some features and
the rest, and g(own + rest) = sum_r left_r(own) right_r(rest). A mean over rows then acts on one factor alone, so
crossing all rows with all rows costs no more than one pass over them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain.general import BATCH, Bins, Special, blocks
from neuropvs.runtime.threads import map_threads

TILE = 2**16  # values that stay in the cache


class Separable(Special, ABC):
    def __init__(self, model: KernelModel) -> None:
        super().__init__(model.predict)
        self.model = model

    @abstractmethod
    def sums(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The argument of g, (n_support, n_rows)."""

    @abstractmethod
    def terms(self, support: np.ndarray, values: np.ndarray) -> np.ndarray:
        """One feature's term, (n_support, n_values)."""

    @abstractmethod
    def left(self, own: np.ndarray) -> list[np.ndarray]:
        """The factors that depend on the chosen features, less any that is constant."""

    @abstractmethod
    def right(self, rest: np.ndarray) -> list[np.ndarray]:
        """The matching factors of the other features."""

    def batch_rows(self, n_features: int) -> int:
        return max(BATCH // len(self.model.support), 1)

    def _sum_tiles(self, X: np.ndarray, work: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The total of `work(support, weights, sums)` over small sets of support vectors."""

        def run(part: slice) -> np.ndarray:
            support, weights = self.model.support[part], self.model.weights[part]
            sums = self.sums(support, X)
            return np.asarray(sum(work(support[tile], weights[tile], sums[tile]) for tile in blocks(len(sums), size)))

        size = max(TILE // len(X), 16)
        return np.asarray(sum(map_threads(run, blocks(len(self.model.support), 4 * size))))

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        columns = np.ascontiguousarray(X.T)
        cells = [bins.of_row * len(X) + np.arange(len(X)) for bins in binned]

        def work(support: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
            changes = np.zeros((len(binned), len(X)))
            for change, bins, cell in zip(changes, binned, cells, strict=True):
                at = support[:, bins.feature]
                lefts = self.left(self.terms(at, bins.edges))
                for left, right in zip(lefts, self.right(sums - self.terms(at, columns[bins.feature])), strict=True):
                    change += ((weights * np.diff(left).T) @ right).take(cell)
            return changes

        return [bins.total(change) for bins, change in zip(binned, self._sum_tiles(X, work), strict=True)]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        columns, mean = np.ascontiguousarray(X.T), np.full(len(X), 1 / len(X))

        def work(support: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
            residuals = np.zeros(columns.shape)
            for residual, at, values in zip(residuals, support.T, columns, strict=True):
                own = self.terms(at, values)
                for left, right in zip(self.left(own), self.right(sums - own), strict=True):
                    residual += weights @ (left * right)
                    residual -= (weights * (right @ mean)) @ left + (weights * (left @ mean)) @ right
            return residuals

        return self._sum_tiles(X, work).T

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        columns, mean = np.ascontiguousarray(X.T), np.full(len(X), 1 / len(X))

        def work(support: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
            curves = np.zeros((len(pairs), len(X)))
            for curve, (first, second) in zip(curves, pairs, strict=True):
                own = self.terms(support[:, first], columns[first])
                if second != first:
                    own += self.terms(support[:, second], columns[second])
                for left, right in zip(self.left(own), self.right(sums - own), strict=True):
                    curve += (weights * (right @ mean)) @ left
            return curves

        return self._sum_tiles(X, work).T
