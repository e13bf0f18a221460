"""RBF kernels, which are a product over features.

Exact Shapley values mix a support vector's factors at the row (a) and at a background row (c) as t a + (1 - t) c, and
`rbf_quadrature` integrates over t for every pair of rows. Mixing them geometrically, as a^t c^(1-t), is nearly right
and keeps rows and background rows apart, so that matrix products cover the whole background.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import factorial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import exprel

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain.general import BATCH, REPLICATES, Replicates, blocks
from neuropvs.explain.rbf_quadrature import gauss_rule, integrate_shares, nodes_needed
from neuropvs.explain.series import PowerSeries
from neuropvs.runtime.kernels import simd_kernel
from neuropvs.runtime.threads import map_threads

WORK = 1.6e10  # the budget, in rows times background rows times support vectors times features times nodes
EXACT_TOLERANCE = 1e-11  # bounds the relative error of quadrature; the true error is far below it
SAMPLED_TOLERANCE = 1e-4
GEOMETRIC_NODES = 4  # what they miss becomes part of the sampled remainder
LARGEST_EXPONENT = 6.0  # a series for exp(-x) loses 2 x / ln(10) digits
LAST_TERM = 1e-13
ROWS_PER_TASK = 16
BACKGROUND_BLOCK = 32
DRAWS_PER_BLOCK = 8


class Rbf(PowerSeries):
    """The route of the kernel exp(-gamma |u - v|²)."""

    def __init__(self, model: KernelModel) -> None:
        self.origin = model.support.mean(axis=0)  # so that features far from zero lose no digits
        super().__init__(replace(model, support=model.support - self.origin))

    def kernel_arguments(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        squared_norms = np.add.outer(np.einsum("ij,ij->i", support, support), np.einsum("ij,ij->i", X, X))
        return self.model.gamma * (2 * (support @ X.T) - squared_norms)

    def feature_terms(self, support_values: np.ndarray, values: np.ndarray) -> np.ndarray:
        return _log_factors(np.ascontiguousarray(support_values), values, self.model.gamma)

    def chosen_factors(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [np.exp(chosen)]

    def rest_factors(self, rest: np.ndarray) -> list[np.ndarray]:
        return [np.exp(rest)]

    def n_terms(self, X: np.ndarray) -> int | None:
        """The series is that of exp(2 gamma * step * support value), so its length follows from that exponent."""
        largest_value = max(np.abs(X).max(), np.abs(self.model.support).max())
        exponent_bound = 4 * self.model.gamma * largest_value**2
        if exponent_bound > LARGEST_EXPONENT:
            return None
        # Interactions can be as small as the quadratic term, so the last term is measured against that.
        n_terms = 3
        while exponent_bound ** (n_terms - 2) / factorial(n_terms) >= LAST_TERM:
            n_terms += 1
        return n_terms

    def taylor_terms(self, arguments: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        K = np.exp(arguments)
        return ((2**q / factorial(q), K) for q in range(n_terms))

    def envelope(self, values: np.ndarray) -> np.ndarray:
        return np.exp(-self.model.gamma * values**2)

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        def values_of(rows: slice) -> np.ndarray:
            total = np.zeros(X[rows].shape)
            for block in blocks(len(background), BACKGROUND_BLOCK):
                total += self._exact_shares(X[rows], background[block], EXACT_TOLERANCE).sum(axis=1)
            return total / len(background)

        return np.concatenate(list(map_threads(values_of, blocks(len(X), ROWS_PER_TASK))))

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Take the geometric approximation over the whole background, and sample only the small remainder."""
        n_features = X.shape[1]
        typical_nodes = self._count_nodes(X[:16], background[-16:], SAMPLED_TOLERANCE).mean()
        work_per_background_row = len(X) * self.model.support.size * typical_nodes
        n_affordable = max(effort * WORK / work_per_background_row, REPLICATES)
        if len(background) <= n_affordable:
            return None
        n_draws = int(n_affordable / REPLICATES)
        rows_per_group = int(np.clip(len(X) // 16, 1, 8))

        def remainder_of(group: slice) -> np.ndarray:
            rows = X[group]
            rng = np.random.default_rng([seed, group.start])
            drawn = background[rng.integers(len(background), size=(n_draws, REPLICATES))]
            total = np.zeros((REPLICATES, len(rows), n_features))
            for block in blocks(n_draws, DRAWS_PER_BLOCK):
                sample = drawn[block].reshape(-1, n_features)
                remainders = self._exact_shares(rows, sample, SAMPLED_TOLERANCE) - self._geometric_shares(rows, sample)
                by_replicate = remainders.reshape(len(rows), -1, REPLICATES, n_features).sum(axis=1)
                total += by_replicate.swapaxes(0, 1)
            return total / n_draws

        remainders = np.concatenate(list(map_threads(remainder_of, blocks(len(X), rows_per_group))), axis=1)
        values = self._mean_geometric_shares(X, background) + remainders
        return Replicates(values, rows_per_group=rows_per_group, n_draws=n_draws)

    def _geometric_shares(self, X: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Shares under geometric mixing, (n_rows, n_background, n_features).

        For a row x, a background row b and a support vector s, feature j gets log(a_j / c_j) times the integral of the
        mixed kernel. That logarithm is gamma (x_j - b_j) (2 s_j - x_j - b_j).
        """
        model = self.model
        row_arguments = self.kernel_arguments(model.support, X).T
        background_arguments = self.kernel_arguments(model.support, background).T
        integrals = np.zeros((len(X), len(background), len(model.support)))  # times the support vectors' weights
        for t, node_weight in gauss_rule(GEOMETRIC_NODES):
            row_factors = np.exp(t * row_arguments)
            background_factors = node_weight * model.weights * np.exp((1 - t) * background_arguments)
            integrals += row_factors[:, None] * background_factors
        support_terms = 2 * np.tensordot(integrals, model.support, 1)
        row_terms = (X[:, None] + background) * integrals.sum(axis=2, keepdims=True)
        return model.gamma * (X[:, None] - background) * (support_terms - row_terms)

    def _mean_geometric_shares(self, X: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The mean of `_geometric_shares` over the background, (n_rows, n_features), by matrix products.

        The logarithm there is also gamma ((b² - 2 s b) + x (2 s - x)), so it needs three moments of the background.
        """
        model = self.model
        background_squares = background**2
        values = np.zeros(X.shape)
        for block in blocks(len(model.support), 2 * BATCH // max(len(X), len(background))):
            support = model.support[block]
            weights = model.weights[block, None]
            row_arguments = self.kernel_arguments(support, X).T
            background_arguments = self.kernel_arguments(support, background)
            for t, node_weight in gauss_rule(GEOMETRIC_NODES):
                row_factors = np.exp(t * row_arguments)
                background_factors = np.exp((1 - t) * background_arguments)
                zeroth_moment = weights * background_factors.sum(axis=1)[:, None]
                first_moment = weights * (background_factors @ background)
                second_moment = weights * (background_factors @ background_squares)
                background_terms = row_factors @ (second_moment - 2 * support * first_moment)
                row_terms = X * (2 * (row_factors @ (zeroth_moment * support)) - X * (row_factors @ zeroth_moment))
                values += node_weight * (background_terms + row_terms)
        return values * model.gamma / len(background)

    def _exact_shares(self, X: np.ndarray, background: np.ndarray, tolerance: float) -> np.ndarray:
        """Shapley values of each row against each background row, (n_rows, n_background, n_features)."""
        n_nodes = self._count_nodes(X, background, tolerance)
        return integrate_shares(self.model, X, background, n_nodes)

    def _count_nodes(self, X: np.ndarray, background: np.ndarray, tolerance: float) -> np.ndarray:
        """Enough quadrature nodes for each pair, (n_rows, n_background).

        The integrand's r-th derivative is at most rate^r times the integrand, where rate bounds the sum over features
        of |a - c| / min(a, c). With l = |log(a / c)|, that ratio is l * exprel(l).
        """
        gamma = self.model.gamma
        support = self.model.support

        # By Cauchy-Schwarz, this bounds the sum of l over features, for any support vector.
        row_radii = np.sqrt(np.abs(self.kernel_arguments(support, X)).max(axis=0) * gamma)
        background_radii = np.sqrt(np.abs(self.kernel_arguments(support, background)).max(axis=0) * gamma)
        summed_log_ratio = cdist(X, background) * np.add.outer(row_radii, background_radii)

        # And this bounds any one feature's l, which is gamma |x - b| |x + b - 2 s|.
        pair_sums = X[:, None] + background
        from_lowest = np.abs(pair_sums - 2 * support.min(axis=0))
        from_highest = np.abs(pair_sums - 2 * support.max(axis=0))
        from_furthest = np.maximum(from_lowest, from_highest)
        largest_log_ratio = gamma * (np.abs(X[:, None] - background) * from_furthest).max(axis=2)

        rates = summed_log_ratio * exprel(largest_log_ratio)
        return nodes_needed(rates, X.shape[1], tolerance)


@simd_kernel
def _log_factors(support_values: np.ndarray, values: np.ndarray, gamma: float) -> np.ndarray:
    """-gamma (value - support value)² for one feature, (n_support, n_values)."""
    log_factors = np.empty((len(support_values), len(values)))
    for k in range(len(support_values)):
        support_value = support_values[k]
        for i in range(len(values)):
            log_factors[k, i] = -gamma * (values[i] - support_value) ** 2
    return log_factors
