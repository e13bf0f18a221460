"""Local effects and H of kernel models, from the prediction as a power series in one feature.

With feature j of a row moved to v, the prediction is envelope(v) times a series in v. Each of its coefficients is one
matrix product for all rows and features, where `Separable` evaluates the kernel afresh for every feature.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

from neuropvs.explain.general import Bins, at_bin_edges, blocks
from neuropvs.explain.separable import Separable
from neuropvs.runtime.threads import map_threads

ROWS = 256  # in one product
SUPPORT = 512  # support vectors in one product


class PowerSeries(Separable):
    """The route of a kernel with a power series. Where that would lose digits, the methods of `Separable` are used."""

    @abstractmethod
    def n_terms(self, X: np.ndarray) -> int | None:
        """How many terms are exact to rounding, or None if the series would lose digits."""

    @abstractmethod
    def taylor_terms(self, arguments: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        """For each q, the kernel's coefficient of (gamma * step * support value)^q, as a number times a matrix.

        The step is the change in the feature. The matrices have the shape of `arguments`, (n_support, n_rows).
        """

    def envelope(self, values: np.ndarray) -> np.ndarray | float:
        """The factor of the kernel that depends on the feature's value alone, and stays outside the series."""
        return 1.0

    def _unitless(self, lengths: np.ndarray) -> np.ndarray:
        """Series are in these terms, so that no unit makes their high powers overflow."""
        return np.asarray(np.sqrt(self.model.gamma) * lengths)

    def _coefficients(self, X: np.ndarray, centre: np.ndarray, n_terms: int) -> np.ndarray:
        """The coefficients of the powers of the unitless v - centre, (n_terms, n_rows, n_features)."""
        coefficients = np.zeros((n_terms, *X.shape))
        for block in blocks(len(self.model.support), SUPPORT):
            arguments = self.kernel_arguments(self.model.support[block], X)
            support = self._unitless(self.model.support[block])
            weighted_powers = np.repeat(self.model.weights[block, None], X.shape[1], axis=1)
            for coefficient, (number, matrix) in zip(coefficients, self.taylor_terms(arguments, n_terms), strict=True):
                coefficient += number * (matrix.T @ weighted_powers)
                weighted_powers *= support

        # So far these are of the step from the row's own value. Horner's scheme moves them to the centre.
        shift = self._unitless(centre - X)
        for lowest in range(n_terms - 1):
            for power in reversed(range(lowest, n_terms - 1)):
                coefficients[power] += shift * coefficients[power + 1]
        return coefficients / self.envelope(X)

    def _evaluate(self, coefficients: np.ndarray, centre: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The prediction with each feature in turn moved to its entry of `values` (n_rows, n_features)."""
        series = polyval(self._unitless(values - centre), coefficients, tensor=False)
        return np.asarray(self.envelope(values) * series)

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        n_terms = self.n_terms(X)
        if n_terms is None:
            return super().local_effects(X, binned)
        centre = X.mean(axis=0)
        lower, upper = at_bin_edges(X, binned)

        def changes_of(rows: slice) -> np.ndarray:
            coefficients = self._coefficients(X[rows], centre, n_terms)
            at_upper = self._evaluate(coefficients, centre, upper[rows])
            at_lower = self._evaluate(coefficients, centre, lower[rows])
            return at_upper - at_lower

        changes = np.concatenate(list(map_threads(changes_of, blocks(len(X), ROWS))))
        return [bins.total(changes[:, bins.feature]) for bins in binned]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        """The prediction is a sum of basis functions of the feature, times coefficients that depend on the others.

        So the partial dependence on the others takes the mean basis, and that on the feature the mean coefficients.
        """
        n_terms = self.n_terms(X)
        if n_terms is None:
            return super().interaction(X)
        centre = X.mean(axis=0)
        row_blocks = list(blocks(len(X), ROWS))

        def basis(rows: slice) -> np.ndarray:
            powers = polyvander(self._unitless(X[rows] - centre), n_terms - 1)
            return np.moveaxis(powers, -1, 0) * self.envelope(X[rows])

        mean_basis = sum(basis(rows).sum(axis=1, keepdims=True) for rows in row_blocks) / len(X)

        def beyond_others_of(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            """The prediction less its dependence on the other features, and the sum of these rows' coefficients."""
            coefficients = self._coefficients(X[rows], centre, n_terms)
            beyond_others = ((basis(rows) - mean_basis) * coefficients).sum(axis=0)
            return beyond_others, coefficients.sum(axis=1)

        beyond_others, coefficient_sums = zip(*map_threads(beyond_others_of, row_blocks), strict=True)
        mean_coefficients = np.sum(coefficient_sums, axis=0) / len(X)
        on_feature = self._evaluate(mean_coefficients, centre, X)
        return np.concatenate(beyond_others) - on_feature
