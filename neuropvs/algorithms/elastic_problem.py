"""glmnet's elastic net on any subset of rows, from sums that are computed once. With features scaled to SD 1 it is

    minimise  RSS / (2 n) + penalty * (mixture * |b|_1 + (1 - mixture) * b'b / (2 SD(y)))

where every SD has divisor n and belongs to the rows being fitted.
"""

from copy import copy
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.algorithms.elastic_solver import solve
from neuropvs.errors import UsageError
from neuropvs.runtime.kernels import kernel


def check_settings(mixture: float | None, penalty: float | None) -> None:
    """None stands for a setting that is still to be tuned."""
    if mixture is not None and not (isinstance(mixture, Real) and 0 <= mixture <= 1):
        raise UsageError(f"mixture must be a number from 0 (ridge) to 1 (lasso), not {mixture!r}.")
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
        raise UsageError(f"penalty must be a finite number of 0 or more, not {penalty!r}.")


@dataclass(frozen=True)
class Problem:
    """Standardised training rows, for one or more responses. A constant feature or response has an SD of 0."""

    gram: np.ndarray  # (n_features, n_features) correlations
    cross: np.ndarray  # (n_responses, n_features) correlations
    x_mean: np.ndarray
    x_sd: np.ndarray
    y_mean: np.ndarray
    y_sd: np.ndarray

    def fit(
        self, mixtures: ArrayLike, penalties: ArrayLike, responses: ArrayLike = 0, exact: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (n_fits, n_features) and intercepts in the data's units: a fit for each element of the
        broadcast arguments. Unless `exact`, standardised coefficients are right to about 1e-6."""
        mixture, penalty, response = (grid.ravel() for grid in np.broadcast_arrays(mixtures, penalties, responses))
        y_sd = self.y_sd[response]
        scaled = penalty * _reciprocal(y_sd)
        coef = solve(self.gram, self.cross[response], scaled * mixture, scaled * (1 - mixture), exact)
        coef *= _reciprocal(self.x_sd)
        coef *= y_sd[:, None]
        return coef, self.y_mean[response] - coef @ self.x_mean

    def largest_penalty(self, mixture: float) -> np.ndarray:
        """Where glmnet starts each response's path: the least penalty that selects nothing, or a stand-in for ridge."""
        return np.abs(self.cross).max(axis=1) * self.y_sd / max(mixture, 0.001)


class Centred:
    """Columns less their means."""

    def __init__(self, values: np.ndarray) -> None:
        self.raw = values
        self.values = np.subtract(
            values, values[0], order="C", dtype=float
        )  # so that a constant column becomes exactly 0
        shift = self.values.mean(axis=0)
        self.values -= shift
        self.mean, self.squares = values[0] + shift, np.einsum("ij,ij->j", self.values, self.values)


class Sums:
    """The cross-products of X (n_rows, n_features) and Y (n_rows, n_responses). A fold's follow by subtraction."""

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        self.X, self.Y = Centred(X), Centred(Y)
        self._xx, self._yx = self.X.values.T @ self.X.values, self.Y.values.T @ self.X.values

    def with_responses(self, Y: np.ndarray) -> "Sums":
        other = copy(self)
        other.Y = Centred(Y)
        other._yx = other.Y.values.T @ self.X.values
        return other

    def problem(self, train: np.ndarray | None = None) -> Problem:
        """The problem on the rows `train`, or on all rows."""
        left_out = np.ones(len(self.X.values), dtype=bool)
        left_out[slice(None) if train is None else train] = False
        X, Y, n = self.X.values[left_out], self.Y.values[left_out], len(left_out) - np.count_nonzero(left_out)
        (x_shift, x_squares), (y_shift, y_squares) = _moments(X, self.X.squares, n), _moments(Y, self.Y.squares, n)
        if (x_squares < 0.01 * self.X.squares).any() or (y_squares < 0.01 * self.Y.squares).any():
            # A column varies almost only in the rows left out, as a rare lesion does: subtraction would lose digits.
            return Sums(self.X.raw[train], self.Y.raw[train]).problem()
        x_sd, y_sd = np.sqrt(x_squares / n), np.sqrt(y_squares / n)
        x = x_shift, _reciprocal(x_sd)
        gram = _correlations(self._xx, X.T @ X, n, *x, *x)
        cross = _correlations(self._yx, Y.T @ X, n, y_shift, _reciprocal(y_sd), *x)
        np.fill_diagonal(gram, 1.0)
        return Problem(gram, cross, self.X.mean + x_shift, x_sd, self.Y.mean + y_shift, y_sd)


@kernel
def _moments(left_out: np.ndarray, squares: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the centred sum of squares of the `n` rows that remain."""
    total, squares = np.zeros(len(squares)), squares.copy()
    for row in left_out:
        for j in range(len(row)):
            total[j] -= row[j]
            squares[j] -= row[j] ** 2
    return total / n, squares - total**2 / n


@kernel
def _correlations(
    total: np.ndarray,
    left_out: np.ndarray,
    n: int,
    row_mean: np.ndarray,
    row_unit: np.ndarray,
    column_mean: np.ndarray,
    column_unit: np.ndarray,
) -> np.ndarray:
    """Of the `n` rows that remain. They take the place of `left_out`."""
    share = 1 / n
    for i in range(len(total)):
        whole, part = total[i], left_out[i]
        for j in range(len(whole)):
            part[j] = ((whole[j] - part[j]) * share - row_mean[i] * column_mean[j]) * (row_unit[i] * column_unit[j])
    return left_out


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
