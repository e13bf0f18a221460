"""Polynomial kernels. Up to degree 3, Shapley values need only a few moments of the background."""

from collections.abc import Iterator
from itertools import accumulate, repeat
from math import comb

import numpy as np

from neuropvs.explain.general import BATCH, Replicates, blocks
from neuropvs.explain.series import Series

MAX_DEGREE = 3


class Polynomial(Series):
    def sums(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.model.gamma * support @ X.T + self.model.coef0

    def terms(self, support: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.multiply.outer(self.model.gamma * support, values)

    def left(self, own: np.ndarray) -> list[np.ndarray]:
        return list(accumulate(repeat(own, self.model.degree), np.multiply))

    def right(self, rest: np.ndarray) -> list[np.ndarray]:
        degree = self.model.degree
        powers = [np.ones(rest.shape), *accumulate(repeat(rest, degree - 1), np.multiply)]
        return [comb(degree, r) * powers[degree - r] for r in range(1, degree)] + powers[:1]

    def n_terms(self, X: np.ndarray) -> int:
        return self.model.degree + 1

    def derivatives(self, sums: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        degree, powers = self.model.degree, [np.ones(sums.shape), *self.left(sums)]
        return ((comb(degree, q), powers[degree - q]) for q in range(n_terms))

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        return super().sample_shap(X, background, seed, effort) if self.model.degree > MAX_DEGREE else None

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        """With U and V the sums at the row and at a background row, and d_j the change in feature j's term, a support
        vector gives j the share d_j (U^degree - V^degree) / (U - V), and a further one at degree 3.
        """
        model = self.model
        if model.degree > MAX_DEGREE:
            return super().shap(X, background, seed)
        centre = background.mean(axis=0)
        rows, others = X - centre, background - centre
        values = np.zeros(X.shape)
        for part in blocks(len(model.support), 4 * BATCH // max(len(X), len(background))):
            support = model.support[part]
            slopes = model.gamma * model.weights[part, None] * support
            at_rows, at_background = self.sums(support, X).T, self.sums(support, background)
            for power in range(model.degree):
                U, V = at_rows**power, at_background ** (model.degree - 1 - power) / len(background)
                values += rows * (U @ (slopes * V.sum(axis=1)[:, None])) - U @ (slopes * (V @ others))
        return values + self._cubic_shares(rows, others) if model.degree == 3 else values

    def _cubic_shares(self, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The mean of sum_i (d_j d_i² - d_j² d_i) / 2, for data centred on the background."""
        model = self.model
        coupling = model.gamma**3 * (model.support.T * model.weights) @ model.support**2  # of d_j d_i²
        squares = rows**2 + background.var(axis=0)
        crossed = 2 * coupling * (background.T @ background) / len(background)
        skewed = coupling * (background.T @ background**2) / len(background)
        as_single = rows * (squares @ coupling.T) + rows @ crossed.T - skewed.sum(axis=1)
        as_square = squares * (rows @ coupling) + rows * crossed.sum(axis=0) - skewed.sum(axis=0)
        return (as_single - as_square) / 2
