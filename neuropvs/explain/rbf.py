"""RBF kernels, which are a product over features.

With a and c a support vector's factors at the row and at a background row, feature j's Shapley share is
(a_j - c_j) times the integral over t in [0, 1] of the product over i != j of (t a_i + (1 - t) c_i).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from math import ceil, factorial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import betaln, exprel, gammaln

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain.general import BATCH, REPLICATES, Replicates, blocks
from neuropvs.explain.separable import TILE
from neuropvs.explain.series import Series
from neuropvs.runtime.kernels import simd_kernel
from neuropvs.runtime.threads import map_threads

WORK = 1.6e10  # the budget, in rows times background rows times support vectors times features times nodes
EXACT, SAMPLED = 1e-11, 1e-4  # bounds on the relative error of quadrature; the true error is far below them
NODES = 4  # taken at a time, so that they share one division
SMOOTH_NODES = 4  # what they miss becomes part of the sampled remainder
MOST_REACH = 6.0  # a series for exp(-reach) loses 2 * reach / ln(10) digits
LAST_TERM = 1e-13
LOG_FLOOR = -150.0  # keeps the product of NODES factors above zero


@cache
def _gauss(n_nodes: int) -> np.ndarray:
    """Gauss-Legendre nodes and weights on [0, 1], (n_nodes, 2)."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return np.column_stack([(nodes + 1) / 2, weights / 2])


@cache
def _most_nodes(n_features: int, tolerance: float) -> int:
    """Nodes that suffice for any factors: the integrand is a positive sum of Bernstein polynomials."""
    powers = np.arange(n_features)[:, None]
    for n_nodes in range(NODES, ceil(n_features / 2), NODES):
        nodes, weights = _gauss(n_nodes).T
        logs = powers * np.log(nodes) + powers[::-1] * np.log1p(-nodes) - betaln(powers + 1, powers[::-1] + 1)
        if np.abs(np.exp(logs) @ weights - 1).max() < tolerance:
            return n_nodes
    return NODES * ceil(n_features / (2 * NODES))


class Rbf(Series):
    def __init__(self, model: KernelModel) -> None:
        self.origin = model.support.mean(axis=0)  # so that features far from zero lose no digits
        super().__init__(replace(model, support=model.support - self.origin))

    def sums(self, support: np.ndarray, X: np.ndarray) -> np.ndarray:
        squares = np.add.outer(np.einsum("ij,ij->i", support, support), np.einsum("ij,ij->i", X, X))
        return self.model.gamma * (2 * (support @ X.T) - squares)

    def terms(self, support: np.ndarray, values: np.ndarray) -> np.ndarray:
        return _log_factors(np.ascontiguousarray(support), values, self.model.gamma)

    def left(self, own: np.ndarray) -> list[np.ndarray]:
        return [np.exp(own)]

    def right(self, rest: np.ndarray) -> list[np.ndarray]:
        return [np.exp(rest)]

    def n_terms(self, X: np.ndarray) -> int | None:
        """The series is that of exp(2 gamma * step * support value), and `reach` bounds the exponent."""
        reach = 4 * self.model.gamma * max(np.abs(X).max(), np.abs(self.model.support).max()) ** 2
        if reach > MOST_REACH:
            return None
        # Interactions can be as small as the term in reach².
        return next(n for n in count(3) if reach ** (n - 2) / factorial(n) < LAST_TERM)

    def derivatives(self, sums: np.ndarray, n_terms: int) -> Iterator[tuple[float, np.ndarray]]:
        values = np.exp(sums)
        return ((2**q / factorial(q), values) for q in range(n_terms))

    def envelope(self, values: np.ndarray) -> np.ndarray:
        return np.exp(-self.model.gamma * values**2)

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        def explain(part: slice) -> np.ndarray:
            shares = (self._pairs(X[part], background[others], EXACT) for others in blocks(len(background), 32))
            return np.asarray(sum(share.sum(axis=1) for share in shares)) / len(background)

        return np.concatenate(list(map_threads(explain, blocks(len(X), 16))))

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Mixing the factors geometrically, a^t c^(1-t), is nearly right and separates rows from background rows.

        That part is taken over the whole background, and only the small remainder is sampled.
        """
        nodes = self._count_nodes(X[:16], background[-16:], SAMPLED).mean()
        affordable = max(effort * WORK / (len(X) * self.model.support.size * nodes), REPLICATES)
        if len(background) <= affordable:
            return None
        draws, group = int(affordable / REPLICATES), int(np.clip(len(X) // 16, 1, 8))

        def remainder(part: slice) -> np.ndarray:
            rng = np.random.default_rng([seed, part.start])
            drawn = background[rng.integers(len(background), size=(draws, REPLICATES))]
            total = np.zeros((REPLICATES, *X[part].shape))
            for some in blocks(draws, 8):
                others = drawn[some].reshape(-1, X.shape[1])
                gaps = self._pairs(X[part], others, SAMPLED) - self._smooth_pairs(X[part], others)
                total += gaps.reshape(len(gaps), -1, REPLICATES, X.shape[1]).sum(axis=1).swapaxes(0, 1)
            return total / draws

        remainders = np.concatenate(list(map_threads(remainder, blocks(len(X), group))), axis=1)
        return Replicates(self._smooth(X, background) + remainders, group, draws)

    def _smooth(self, X: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The mean of `_smooth_pairs` over the background, by matrix products."""
        model, squares = self.model, background**2
        values = np.zeros(X.shape)
        for part in blocks(len(model.support), 2 * BATCH // max(len(X), len(background))):
            support, weights = model.support[part], model.weights[part, None]
            at_rows, at_background = self.sums(support, X).T, self.sums(support, background)
            for node, weight in _gauss(SMOOTH_NODES):
                near, far = np.exp(node * at_rows), np.exp((1 - node) * at_background)
                mass = weights * far.sum(axis=1)[:, None]
                first, second = weights * (far @ background), weights * (far @ squares)
                gain = near @ (second - 2 * support * first) + X * (2 * (near @ (mass * support)) - X * (near @ mass))
                values += weight * gain
        return values * model.gamma / len(background)

    def _smooth_pairs(self, X: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Shares under geometric mixing, (n_rows, n_background, n_features)."""
        model = self.model
        at_rows, at_background = (self.sums(model.support, rows).T for rows in (X, background))
        mass = np.zeros((len(X), len(background), len(model.support)))
        for node, weight in _gauss(SMOOTH_NODES):
            mass += np.exp(node * at_rows)[:, None] * (weight * model.weights * np.exp((1 - node) * at_background))
        pull = 2 * np.tensordot(mass, model.support, 1) - (X[:, None] + background) * mass.sum(axis=2, keepdims=True)
        return model.gamma * (X[:, None] - background) * pull

    def _pairs(self, X: np.ndarray, background: np.ndarray, tolerance: float) -> np.ndarray:
        """Shapley values of each row against each background row, (n_rows, n_background, n_features)."""
        model, n_features = self.model, X.shape[1]
        needed, rule_of_pair = np.unique(self._count_nodes(X, background, tolerance), return_inverse=True)
        rules, ends = np.concatenate([_gauss(n_nodes) for n_nodes in needed]), np.cumsum(needed)
        spans = np.column_stack([ends - needed, ends])[rule_of_pair]
        padding = (0, 0), (0, -n_features % 16)  # factors of 1, which fill the last SIMD register
        rows = np.pad(np.vstack([X, background]), padding)
        shares = np.zeros((len(X), len(background), rows.shape[1]))
        for part in blocks(len(model.support), TILE // rows.size):
            factors = _floored_log_factors(model.support[part], rows, model.gamma)
            _integrate(np.exp(factors, out=factors), model.weights[part], rules, spans, shares)
        return shares[:, :, :n_features]

    def _count_nodes(self, X: np.ndarray, background: np.ndarray, tolerance: float) -> np.ndarray:
        """For each pair, enough nodes for Gauss's error term to fall below `tolerance`.

        The integrand's r-th derivative is at most rate^r times the integrand, where rate bounds the sum over
        features of |a - c| / min(a, c).
        """
        gamma, support = self.model.gamma, self.model.support
        reach = [np.sqrt(np.abs(self.sums(support, rows)).max(axis=0) * gamma) for rows in (X, background)]
        log_ratios = cdist(X, background) * np.add.outer(*reach)  # bounds the sum of |log(a / c)|, by Cauchy-Schwarz
        middle, ends = X[:, None] + background, (support.min(axis=0), support.max(axis=0))
        widest = np.maximum(*(np.abs(middle - 2 * end) for end in ends))
        rate = log_ratios * exprel(gamma * (np.abs(X[:, None] - background) * widest).max(axis=2))
        counts = np.arange(NODES, _most_nodes(X.shape[1], tolerance) + 1, NODES)
        log_constant = 4 * gammaln(counts + 1) - 3 * gammaln(2 * counts + 1) - np.log(2 * counts + 1)
        highest_rate = np.exp((np.log(tolerance) - log_constant) / (2 * counts))
        return counts[np.searchsorted(highest_rate[:-1], rate)]


@simd_kernel
def _log_factors(support: np.ndarray, values: np.ndarray, gamma: float) -> np.ndarray:
    result = np.empty((len(support), len(values)))
    for k in range(len(support)):
        at = support[k]
        for i in range(len(values)):
            result[k, i] = -gamma * (values[i] - at) ** 2
    return result


@simd_kernel
def _floored_log_factors(support: np.ndarray, rows: np.ndarray, gamma: float) -> np.ndarray:
    result = np.zeros((len(rows), len(support), rows.shape[1]))
    for row in range(len(rows)):
        for k in range(len(support)):
            for j in range(support.shape[1]):
                result[row, k, j] = max(-gamma * (rows[row, j] - support[k, j]) ** 2, LOG_FLOOR)
    return result


@simd_kernel
def _integrate(
    factors: np.ndarray, weights: np.ndarray, rules: np.ndarray, spans: np.ndarray, shares: np.ndarray
) -> None:
    """Add to `shares`. `factors` holds the rows and then the background; `spans` picks each pair's part of `rules`."""
    n_rows, n_background, n_features = shares.shape
    for row in range(n_rows):
        for other in range(n_background):
            for q in range(spans[row, other, 0], spans[row, other, 1], NODES):
                t0, t1, t2, t3 = rules[q, 0], rules[q + 1, 0], rules[q + 2, 0], rules[q + 3, 0]
                start = n_rows + other
                for k in range(len(weights)):
                    p0 = p1 = p2 = p3 = weights[k]
                    for j in range(n_features):
                        c = factors[start, k, j]
                        step = factors[row, k, j] - c
                        p0 *= c + t0 * step
                        p1 *= c + t1 * step
                        p2 *= c + t2 * step
                        p3 *= c + t3 * step
                    p0, p1, p2, p3 = p0 * rules[q, 1], p1 * rules[q + 1, 1], p2 * rules[q + 2, 1], p3 * rules[q + 3, 1]
                    for j in range(n_features):
                        c = factors[start, k, j]
                        step = factors[row, k, j] - c
                        m0, m1, m2, m3 = c + t0 * step, c + t1 * step, c + t2 * step, c + t3 * step
                        low, high = m0 * m1, m2 * m3
                        quotients = ((p0 * m1 + p1 * m0) * high + (p2 * m3 + p3 * m2) * low) / (low * high)
                        shares[row, other, j] += step * quotients
