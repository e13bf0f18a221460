"""glmnet's elastic net on any subset of rows, from sums that are computed once. With features scaled to SD 1 it is

    minimise  RSS / (2 n) + penalty * (mixture * |b|_1 + (1 - mixture) * b'b / (2 SD(y)))

where every SD has divisor n and belongs to the rows being fitted.
"""

from copy import copy
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.algorithms.elastic_solver import solve
from neuropvs.algorithms.elastic_wide import solve_wide
from neuropvs.errors import UsageError
from neuropvs.runtime.kernels import kernel

LEAST_TRAINING_SHARE = 0.01  # of a column's sum of squares; below it, subtracting the other rows would lose digits
RIDGE_STAND_IN = 0.001  # the mixture from which glmnet starts a ridge path
WIDE_RATIO = 2  # features for each row, above which the rows are quicker to work with than the correlations


def check_settings(mixture: float | None, penalty: float | None) -> None:
    """Refuse settings outside their ranges. None stands for a setting that is still to be tuned."""
    if mixture is not None and not (isinstance(mixture, Real) and 0 <= mixture <= 1):
        raise UsageError(f"mixture must be a number from 0 (ridge) to 1 (lasso), not {mixture!r}.")
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
        raise UsageError(f"penalty must be a finite number of 0 or more, not {penalty!r}.")


class UnitColumns(NamedTuple):
    """The training rows of each feature and response, centred and scaled to length 1. A constant's are 0."""

    features: np.ndarray  # (n_features, n_rows)
    responses: np.ndarray  # (n_responses, n_rows)


@dataclass(frozen=True)
class Problem:
    """Standardised training rows, for one or more responses. A constant feature or response has an SD of 0."""

    design: np.ndarray | UnitColumns  # the correlations between features or, for wide data, the rows themselves
    cross: np.ndarray  # (n_responses, n_features), the correlations of responses with features
    x_mean: np.ndarray  # (n_features,)
    x_sd: np.ndarray
    y_mean: np.ndarray  # (n_responses,)
    y_sd: np.ndarray

    def fit(
        self, mixtures: ArrayLike, penalties: ArrayLike, responses: ArrayLike = 0, exact: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit an elastic net for each element of the broadcast arguments. `responses` holds the responses' numbers.

        Returns coefficients (n_fits, n_features) and intercepts (n_fits,) in the units of X and Y. Unless `exact`, the
        standardised coefficients are right to about 1e-6.
        """
        grids = np.broadcast_arrays(mixtures, penalties, responses)
        mixture, penalty, response = (grid.ravel() for grid in grids)
        y_sd = self.y_sd[response]
        unitless_penalty = penalty * _reciprocal(y_sd)
        l1 = unitless_penalty * mixture
        l2 = unitless_penalty * (1 - mixture)
        if isinstance(self.design, UnitColumns):
            coef = solve_wide(self.design.features, self.design.responses[response], l1, l2)
        else:
            coef = solve(self.design, self.cross[response], l1, l2, exact=exact)
        coef *= _reciprocal(self.x_sd)
        coef *= y_sd[:, None]
        intercept = self.y_mean[response] - coef @ self.x_mean
        return coef, intercept

    def largest_penalty(self, mixture: float) -> np.ndarray:
        """Where glmnet starts each response's path: the least penalty that selects nothing, or a stand-in for ridge."""
        return np.abs(self.cross).max(axis=1) * self.y_sd / max(mixture, RIDGE_STAND_IN)


class Centred:
    """A matrix as given (`raw`) and less its columns' means (`values`), with each column's `mean` and `squares`."""

    def __init__(self, raw: np.ndarray) -> None:
        self.raw = raw
        # The first row is taken off first, so that a constant column becomes exactly 0.
        self.values = np.subtract(raw, raw[0], order="C", dtype=float)
        shift = self.values.mean(axis=0)
        self.values -= shift
        self.mean = raw[0] + shift
        self.squares = np.einsum("ij,ij->j", self.values, self.values)


class Sums:
    """The cross-products of X (n_rows, n_features) and Y (n_rows, n_responses). A fold's follow by subtraction.

    Wide data have too many pairs of features for that, so their folds are standardised from the rows.
    """

    def __init__(self, X: np.ndarray, Y: np.ndarray) -> None:
        self.X = Centred(X)
        self.Y = Centred(Y)
        self._XtX = None if is_wide(X) else self.X.values.T @ self.X.values
        self._YtX = self.Y.values.T @ self.X.values

    def with_responses(self, Y: np.ndarray) -> "Sums":
        """The sums for the same features and other responses, without multiplying the features again."""
        other = copy(self)
        other.Y = Centred(Y)
        other._YtX = other.Y.values.T @ self.X.values
        return other

    def problem(self, train: np.ndarray | None = None) -> Problem:
        """The problem on the rows `train`, or on all rows."""
        rows = slice(None) if train is None else train
        if self._XtX is None:
            return _wide_problem(Centred(self.X.raw[rows]), Centred(self.Y.raw[rows]))

        is_left_out = np.ones(len(self.X.values), dtype=bool)
        is_left_out[rows] = False
        n_train = len(is_left_out) - np.count_nonzero(is_left_out)
        X_left_out = self.X.values[is_left_out]
        Y_left_out = self.Y.values[is_left_out]

        x_shift, x_squares = _training_moments(X_left_out, self.X.squares, n_train)
        y_shift, y_squares = _training_moments(Y_left_out, self.Y.squares, n_train)
        x_loses_digits = x_squares < LEAST_TRAINING_SHARE * self.X.squares
        y_loses_digits = y_squares < LEAST_TRAINING_SHARE * self.Y.squares
        if x_loses_digits.any() or y_loses_digits.any():
            # A column varies almost only in the rows left out, as a rare lesion does. Sum the training rows afresh.
            return Sums(self.X.raw[train], self.Y.raw[train]).problem()

        x_sd = np.sqrt(x_squares / n_train)
        y_sd = np.sqrt(y_squares / n_train)
        x_scaling = (x_shift, _reciprocal(x_sd))
        y_scaling = (y_shift, _reciprocal(y_sd))
        gram = _training_correlations(self._XtX, X_left_out.T @ X_left_out, n_train, x_scaling, x_scaling)
        cross = _training_correlations(self._YtX, Y_left_out.T @ X_left_out, n_train, y_scaling, x_scaling)
        np.fill_diagonal(gram, 1.0)
        return Problem(gram, cross, x_mean=self.X.mean + x_shift, x_sd=x_sd, y_mean=self.Y.mean + y_shift, y_sd=y_sd)


def is_wide(X: np.ndarray) -> bool:
    n_rows, n_features = X.shape
    return bool(n_features > WIDE_RATIO * n_rows)


def _wide_problem(X: Centred, Y: Centred) -> Problem:
    n_rows = len(X.values)
    features = np.multiply(X.values.T, _reciprocal(np.sqrt(X.squares))[:, None], order="C")
    responses = np.multiply(Y.values.T, _reciprocal(np.sqrt(Y.squares))[:, None], order="C")
    return Problem(
        UnitColumns(features, responses),
        cross=responses @ features.T,
        x_mean=X.mean,
        x_sd=np.sqrt(X.squares / n_rows),
        y_mean=Y.mean,
        y_sd=np.sqrt(Y.squares / n_rows),
    )


@kernel
def _training_moments(left_out: np.ndarray, all_squares: np.ndarray, n_train: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and centred sum of squares over the training rows.

    `left_out` (n_left_out, n_columns) holds the other rows of a matrix whose columns sum to 0, and `all_squares`
    (n_columns,) that whole matrix's sums of squares.
    """
    totals = np.zeros(len(all_squares))
    squares = all_squares.copy()
    for row in left_out:
        for j in range(len(row)):
            totals[j] -= row[j]
            squares[j] -= row[j] ** 2
    return totals / n_train, squares - totals**2 / n_train


@kernel
def _training_correlations(
    all_products: np.ndarray,
    left_out_products: np.ndarray,
    n_train: int,
    first_scaling: tuple[np.ndarray, np.ndarray],
    second_scaling: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Correlations over the training rows between two sets of columns. They overwrite `left_out_products`.

    Both matrices of products have shape (n_first, n_second). A scaling is each column's training mean and 1 / SD.
    """
    first_mean, first_inverse_sd = first_scaling
    second_mean, second_inverse_sd = second_scaling
    inverse_n = 1 / n_train
    for i in range(len(all_products)):
        all_row = all_products[i]
        left_out_row = left_out_products[i]
        for j in range(len(all_row)):
            covariance = (all_row[j] - left_out_row[j]) * inverse_n - first_mean[i] * second_mean[j]
            left_out_row[j] = covariance * (first_inverse_sd[i] * second_inverse_sd[j])
    return left_out_products


def _reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 for the SD of a constant."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
