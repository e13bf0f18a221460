"""Partial dependence and local effects of kernel models.

Both kernels are a function g of a sum with one term per feature. Split that sum into the terms of some chosen features
and the rest, and g(chosen + rest) = sum_r chosen_factor_r(chosen) * rest_factor_r(rest). A mean over rows then acts on
one factor alone, so crossing all rows with all rows costs no more than one pass over them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain.general import BATCH, Bins, Structured, blocks
from neuropvs.runtime.threads import map_threads

TILE = 2**16  # values that stay in the cache
TILES_PER_TASK = 4

# From some support vectors, their weights and their `kernel_arguments`, to their share of a result.
TileFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Separable(Structured, ABC):
    """The route of a kernel that factorises. `General` says what the explaining methods return."""

    def __init__(self, model: KernelModel) -> None:
        super().__init__(model.predict)
        self.model = model

    @abstractmethod
    def kernel_arguments(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The argument of g, (n_support, n_rows)."""

    @abstractmethod
    def feature_terms(self, support_values: np.ndarray, values: np.ndarray) -> np.ndarray:
        """One feature's term in that argument, (n_support, n_values)."""

    @abstractmethod
    def chosen_factors(self, chosen: np.ndarray) -> list[np.ndarray]:
        """The factors that depend on the chosen features' terms, less any that is constant."""

    @abstractmethod
    def rest_factors(self, rest: np.ndarray) -> list[np.ndarray]:
        """The matching factors of the other features' terms."""

    def batch_rows(self, n_features: int) -> int:
        return max(BATCH // len(self.model.support), 1)

    def _factor_pairs(self, chosen: np.ndarray, rest: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self.chosen_factors(chosen), self.rest_factors(rest), strict=True)

    def _sum_over_support(self, X: np.ndarray, of_tile: TileFunction) -> np.ndarray:
        """The total of `of_tile` over tiles of support vectors that are small enough for the cache."""
        tile_size = max(TILE // len(X), 16)

        def of_task(block: slice) -> np.ndarray:
            support = self.model.support[block]
            weights = self.model.weights[block]
            arguments = self.kernel_arguments(support, X)
            tiles = blocks(len(support), tile_size)
            return np.asarray(sum(of_tile(support[tile], weights[tile], arguments[tile]) for tile in tiles))

        tasks = blocks(len(self.model.support), TILES_PER_TASK * tile_size)
        return np.asarray(sum(map_threads(of_task, tasks)))

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        columns = np.ascontiguousarray(X.T)
        # For each feature, where each row meets its own bin in a flattened (n_bins, n_rows) matrix.
        cells_by_feature = [bins.of_row * len(X) + np.arange(len(X)) for bins in binned]

        def changes_of_tile(support: np.ndarray, weights: np.ndarray, arguments: np.ndarray) -> np.ndarray:
            changes = np.zeros((len(binned), len(X)))
            for change, bins, cells in zip(changes, binned, cells_by_feature, strict=True):
                support_values = support[:, bins.feature]
                at_edges = self.feature_terms(support_values, bins.edges)
                rest = arguments - self.feature_terms(support_values, columns[bins.feature])
                for edge_factor, rest_factor in self._factor_pairs(at_edges, rest):
                    across_every_bin = (weights * np.diff(edge_factor).T) @ rest_factor
                    change += across_every_bin.take(cells)
            return changes

        changes = self._sum_over_support(X, changes_of_tile)
        return [bins.total(change) for bins, change in zip(binned, changes, strict=True)]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(X.T)
        averaging = np.full(len(X), 1 / len(X))  # a product with it is a faster mean

        def interactions_of_tile(support: np.ndarray, weights: np.ndarray, arguments: np.ndarray) -> np.ndarray:
            interactions = np.zeros(columns.shape)
            for interaction, support_values, values in zip(interactions, support.T, columns, strict=True):
                chosen = self.feature_terms(support_values, values)
                for chosen_factor, rest_factor in self._factor_pairs(chosen, arguments - chosen):
                    interaction += weights @ (chosen_factor * rest_factor)
                    on_feature = (weights * (rest_factor @ averaging)) @ chosen_factor
                    on_others = (weights * (chosen_factor @ averaging)) @ rest_factor
                    interaction -= on_feature + on_others
            return interactions

        return self._sum_over_support(X, interactions_of_tile).T

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(X.T)
        averaging = np.full(len(X), 1 / len(X))

        def dependence_of_tile(support: np.ndarray, weights: np.ndarray, arguments: np.ndarray) -> np.ndarray:
            dependence = np.zeros((len(pairs), len(X)))
            for on_pair, (first, second) in zip(dependence, pairs, strict=True):
                chosen = self.feature_terms(support[:, first], columns[first])
                if second != first:
                    chosen += self.feature_terms(support[:, second], columns[second])
                for chosen_factor, rest_factor in self._factor_pairs(chosen, arguments - chosen):
                    on_pair += (weights * (rest_factor @ averaging)) @ chosen_factor
            return dependence

        return self._sum_over_support(X, dependence_of_tile).T
