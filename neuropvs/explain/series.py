"""Local effects and H of kernel models, from the prediction as a power series in one feature.

With feature j of a row moved to v, the prediction is envelope(v) times a series in v. Each of its coefficients is one
matrix product for all rows and features, where `Separable` evaluates the kernel afresh for every feature.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

from neuropvs.explain.general import Bins, bin_edges, blocks
from neuropvs.explain.separable import Separable
from neuropvs.runtime.threads import map_threads

ROWS, SUPPORT = 256, 512  # in one product


class Series(Separable):
    @abstractmethod
    def n_terms(self, X: np.ndarray) -> int | None:
        """How many terms are exact to rounding, or None if the series would lose digits."""

    @abstractmethod
    def derivatives(self, sums: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        """The kernel's coefficient of (gamma * step * support value)^q, for each q, as a number times a matrix."""

    def envelope(self, values: np.ndarray) -> np.ndarray | float:
        return 1.0

    def _unitless(self, lengths: np.ndarray) -> np.ndarray:
        """Series are in these terms, so that no unit makes their high powers overflow."""
        return np.asarray(np.sqrt(self.model.gamma) * lengths)

    def _coefficients(self, X: np.ndarray, centre: np.ndarray, n_terms: int) -> np.ndarray:
        """Of the powers of the unitless v - centre, (n_terms, n_rows, n_features)."""
        series = np.zeros((n_terms, *X.shape))
        for part in blocks(len(self.model.support), SUPPORT):
            sums, support = self.sums(self.model.support[part], X), self._unitless(self.model.support[part])
            powers = np.repeat(self.model.weights[part, None], X.shape[1], axis=1)
            for term, (factor, matrix) in zip(series, self.derivatives(sums, n_terms), strict=True):
                term += factor * (matrix.T @ powers)
                powers *= support
        # So far these are of the step from the row's own value. Horner's scheme moves them to the centre.
        shift = self._unitless(centre - X)
        for lowest in range(n_terms - 1):
            for power in reversed(range(lowest, n_terms - 1)):
                series[power] += shift * series[power + 1]
        return series / self.envelope(X)

    def _value(self, series: np.ndarray, centre: np.ndarray, at: np.ndarray) -> np.ndarray:
        return np.asarray(self.envelope(at) * polyval(self._unitless(at - centre), series, tensor=False))

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        if (n_terms := self.n_terms(X)) is None:
            return super().local_effects(X, binned)
        centre, (low, high) = X.mean(axis=0), bin_edges(X, binned)

        def change(part: slice) -> np.ndarray:
            series = self._coefficients(X[part], centre, n_terms)
            return self._value(series, centre, high[part]) - self._value(series, centre, low[part])

        changes = np.concatenate(list(map_threads(change, blocks(len(X), ROWS))))
        return [bins.total(changes[:, bins.feature]) for bins in binned]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        if (n_terms := self.n_terms(X)) is None:
            return super().interaction(X)
        centre, parts = X.mean(axis=0), list(blocks(len(X), ROWS))

        def basis(part: slice) -> np.ndarray:
            powers = polyvander(self._unitless(X[part] - centre), n_terms - 1)
            return np.moveaxis(powers, -1, 0) * self.envelope(X[part])

        mean_basis = sum(basis(part).sum(axis=1, keepdims=True) for part in parts) / len(X)

        def against_others(part: slice) -> tuple[np.ndarray, np.ndarray]:
            """The prediction less its dependence on the other features, and the coefficients' sums."""
            series = self._coefficients(X[part], centre, n_terms)
            return ((basis(part) - mean_basis) * series).sum(axis=0), series.sum(axis=1)

        residuals, sums = zip(*map_threads(against_others, parts), strict=True)
        return np.concatenate(residuals) - self._value(np.sum(sums, axis=0) / len(X), centre, X)
