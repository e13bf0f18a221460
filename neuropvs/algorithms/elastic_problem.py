"""glmnet's elastic net on any subset of rows, from sums that are computed once. With features scaled to SD 1 it is

    minimise  RSS / (2 n) + penalty * (mixture * |b|_1 + (1 - mixture) * b'b / (2 SD(y)))

where every SD has divisor n and belongs to the rows being fitted.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.algorithms.elastic_solver import solve
from neuropvs.errors import UsageError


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


class Sums:
    """The cross-products of X (n_rows, n_features) and Y (n_rows, n_responses). A fold's follow by subtraction."""

    def __init__(self, X: np.ndarray, Y: np.ndarray, xx: np.ndarray | None = None) -> None:
        """`xx` saves work where the centred X'X is known, as `totals[0]` of other sums of the same X."""
        self.X, self.Y, self.n_features = X, Y, X.shape[1]
        self.centred = np.hstack([X, Y])
        first = self.centred[0].copy()
        self.centred -= first  # so that a constant column becomes exactly 0
        shift = self.centred.mean(axis=0)
        self.centred -= shift
        self.mean = first + shift
        self.totals = self._products(self.centred, xx)

    def _products(self, rows: np.ndarray, xx: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        X, Y = rows[:, : self.n_features], rows[:, self.n_features :]
        return X.T @ X if xx is None else xx, Y.T @ X, np.einsum("ij,ij->j", rows, rows)

    def problem(self, train: np.ndarray | None = None) -> Problem:
        """The problem on the rows `train`, or on all rows."""
        left_out = np.zeros((0, len(self.mean))) if train is None else np.delete(self.centred, train, axis=0)
        n, p = len(self.centred) - len(left_out), self.n_features
        xx, yx, squares = (total - part for total, part in zip(self.totals, self._products(left_out), strict=True))
        shift = -left_out.sum(axis=0) / n
        squares -= n * shift**2
        if (squares < 0.01 * self.totals[2]).any():
            # A column varies almost only in the rows left out, as a rare lesion does: subtraction would lose digits.
            return Sums(self.X[train], self.Y[train]).problem()
        mean, sd, unit = self.mean + shift, np.sqrt(squares / n), _reciprocal(np.sqrt(squares))
        shift *= np.sqrt(n) * unit
        gram = xx * np.outer(unit[:p], unit[:p]) - np.outer(shift[:p], shift[:p])
        cross = yx * np.outer(unit[p:], unit[:p]) - np.outer(shift[p:], shift[:p])
        np.fill_diagonal(gram, 1.0)
        return Problem(gram, cross, mean[:p], sd[:p], mean[p:], sd[p:])


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
