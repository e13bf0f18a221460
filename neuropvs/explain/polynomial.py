"""Polynomial kernels. Up to degree 3, Shapley values need only a few moments of the background."""

from collections.abc import Iterator
from itertools import accumulate, repeat
from math import comb

import numpy as np

from neuropvs.explain.general import BATCH, Replicates, blocks
from neuropvs.explain.series import PowerSeries

MAX_DEGREE = 3  # for Shapley values; higher degrees take the general route


def _powers(values: np.ndarray, highest: int) -> list[np.ndarray]:
    """values^1 to values^highest, by repeated multiplication, which is faster than raising to a power."""
    return list(accumulate(repeat(values, highest), np.multiply))


class Polynomial(PowerSeries):
    """The route of the kernel (gamma u'v + coef0)^degree, which factorises by the binomial theorem."""

    def kernel_arguments(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.model.gamma * support @ X.T + self.model.coef0

    def feature_terms(self, support_values: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.multiply.outer(self.model.gamma * support_values, values)

    def chosen_factors(self, chosen: np.ndarray) -> list[np.ndarray]:
        return _powers(chosen, self.model.degree)

    def rest_factors(self, rest: np.ndarray) -> list[np.ndarray]:
        degree = self.model.degree
        ones = np.ones(rest.shape)
        powers = [ones, *_powers(rest, degree - 1)]
        lower_factors = [comb(degree, r) * powers[degree - r] for r in range(1, degree)]
        return [*lower_factors, ones]

    def n_terms(self, X: np.ndarray) -> int:
        return self.model.degree + 1

    def taylor_terms(self, arguments: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        degree = self.model.degree
        powers = [np.ones(arguments.shape), *_powers(arguments, degree)]
        return ((comb(degree, q), powers[degree - q]) for q in range(n_terms))

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        if self.model.degree > MAX_DEGREE:
            return super().sample_shap(X, background, seed, effort)
        return None

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        """Exact Shapley values, by matrix products.

        Let U and V be the kernel's argument at the row and at a background row, and d_j the change in feature j's term.
        A support vector gives j the share d_j (U^degree - V^degree) / (U - V), and a further one at degree 3. That
        quotient is the sum over p of U^p V^(degree - 1 - p), in which rows and background rows are apart.
        """
        model = self.model
        if model.degree > MAX_DEGREE:
            return super().shap(X, background, seed)
        centre = background.mean(axis=0)
        centred_rows = X - centre
        centred_background = background - centre

        values = np.zeros(X.shape)
        for block in blocks(len(model.support), 4 * BATCH // max(len(X), len(background))):
            support = model.support[block]
            slopes = model.gamma * model.weights[block, None] * support
            U = self.kernel_arguments(support, X).T
            V = self.kernel_arguments(support, background)
            for power in range(model.degree):
                U_power = U**power
                V_power = V ** (model.degree - 1 - power) / len(background)
                # d_j is the slope times the row's value, less the slope times the background row's.
                at_rows = centred_rows * (U_power @ (slopes * V_power.sum(axis=1)[:, None]))
                at_background = U_power @ (slopes * (V_power @ centred_background))
                values += at_rows - at_background
        if model.degree == 3:
            values += self._cubic_shares(centred_rows, centred_background)
        return values

    def _cubic_shares(self, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The mean over the background of sum_i (d_j d_i² - d_j² d_i) / 2, for rows centred on the background."""
        model = self.model
        coupling = model.gamma**3 * (model.support.T * model.weights) @ model.support**2  # of d_j d_i², at [j, i]
        mean_squared_steps = rows**2 + background.var(axis=0)
        covariance_terms = 2 * coupling * (background.T @ background) / len(background)
        skew_terms = coupling * (background.T @ background**2) / len(background)
        linear_in_j = rows * (mean_squared_steps @ coupling.T) + rows @ covariance_terms.T - skew_terms.sum(axis=1)
        square_in_j = mean_squared_steps * (rows @ coupling) + rows * covariance_terms.sum(axis=0)
        square_in_j -= skew_terms.sum(axis=0)
        return (linear_in_j - square_in_j) / 2
