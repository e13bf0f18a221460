"""Shapley values of an RBF kernel model for one row against one background row, by Gauss-Legendre quadrature.

The kernel is a product over features. With a and c a support vector's factors at the row and at the background row,
feature j's share is

    (a_j - c_j) * integral over t in [0, 1] of the product over i != j of (t a_i + (1 - t) c_i)
"""

from functools import cache
from math import ceil

import numpy as np
from scipy.special import betaln, gammaln

from neuropvs.algorithms.models import KernelModel
from neuropvs.explain.general import blocks
from neuropvs.explain.separable import TILE
from neuropvs.runtime.kernels import simd_kernel

NODES = 4  # `_integrate` takes this many at a time, so that they share one division
LOG_FLOOR = -150.0  # keeps the product of NODES factors above zero
SIMD_WIDTH = 16


@cache
def gauss_rule(n_nodes: int) -> np.ndarray:
    """Gauss-Legendre nodes and weights on [0, 1], as the columns of an (n_nodes, 2) array."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return np.column_stack([(nodes + 1) / 2, weights / 2])


@cache
def _nodes_for_any_factors(n_features: int, tolerance: float) -> int:
    """A number of nodes that is always enough, since the integrand is a positive sum of Bernstein polynomials."""
    powers = np.arange(n_features)[:, None]
    complements = powers[::-1]
    for n_nodes in range(NODES, ceil(n_features / 2), NODES):
        nodes, weights = gauss_rule(n_nodes).T
        # Each polynomial is scaled so that its integral is 1.
        log_polynomials = powers * np.log(nodes) + complements * np.log1p(-nodes) - betaln(powers + 1, complements + 1)
        integrals = np.exp(log_polynomials) @ weights
        if np.abs(integrals - 1).max() < tolerance:
            return n_nodes
    return NODES * ceil(n_features / (2 * NODES))  # With this many the rule is exact.


def nodes_needed(rates: np.ndarray, n_features: int, tolerance: float) -> np.ndarray:
    """For each rate, the multiple of NODES at which Gauss's error term falls below `tolerance`.

    The integrand's r-th derivative must be at most rate^r times the integrand.
    """
    counts = np.arange(NODES, _nodes_for_any_factors(n_features, tolerance) + 1, NODES)
    log_error_constant = 4 * gammaln(counts + 1) - 3 * gammaln(2 * counts + 1) - np.log(2 * counts + 1)
    highest_rates = np.exp((np.log(tolerance) - log_error_constant) / (2 * counts))
    return counts[np.searchsorted(highest_rates[:-1], rates)]


def integrate_shares(model: KernelModel, X: np.ndarray, background: np.ndarray, n_nodes: np.ndarray) -> np.ndarray:
    """Shapley values of each row against each background row, (n_rows, n_background, n_features).

    `n_nodes` (n_rows, n_background) gives each pair's number of nodes.
    """
    rule_sizes, rule_of_pair = np.unique(n_nodes, return_inverse=True)
    rules = np.concatenate([gauss_rule(size) for size in rule_sizes])
    rule_ends = np.cumsum(rule_sizes)
    rule_spans = np.column_stack([rule_ends - rule_sizes, rule_ends])[rule_of_pair]

    n_features = X.shape[1]
    n_padding = -n_features % SIMD_WIDTH  # factors of 1, which fill the last SIMD register
    all_rows = np.pad(np.vstack([X, background]), [(0, 0), (0, n_padding)])
    shares = np.zeros((len(X), len(background), n_features + n_padding))
    for tile in blocks(len(model.support), TILE // all_rows.size):
        log_factors = _floored_log_factors(model.support[tile], all_rows, model.gamma)
        factors = np.exp(log_factors, out=log_factors)
        _integrate(factors, model.weights[tile], rules, rule_spans, shares)
    return shares[:, :, :n_features]


@simd_kernel
def _floored_log_factors(support: np.ndarray, rows: np.ndarray, gamma: float) -> np.ndarray:
    """The log of each feature's factor, (n_rows, n_support, n_columns). Columns beyond the support's get 0."""
    log_factors = np.zeros((len(rows), len(support), rows.shape[1]))
    for row in range(len(rows)):
        for k in range(len(support)):
            for j in range(support.shape[1]):
                log_factors[row, k, j] = max(-gamma * (rows[row, j] - support[k, j]) ** 2, LOG_FLOOR)
    return log_factors


@simd_kernel
def _integrate(
    factors: np.ndarray, weights: np.ndarray, rules: np.ndarray, rule_spans: np.ndarray, shares: np.ndarray
) -> None:
    """Add some support vectors' shares to `shares` (n_rows, n_background, n_features).

    At a node t, the product over i != j is the product over all features divided by feature j's mixed factor.

    factors : (n_rows + n_background, n_support, n_features), for the rows and then the background
    weights : (n_support,)
    rules : (n_nodes, 2), the nodes and weights of several rules, end to end
    rule_spans : (n_rows, n_background, 2), where each pair's rule starts and stops
    """
    n_rows, n_background, n_features = shares.shape
    for row in range(n_rows):
        for other in range(n_background):
            for q in range(rule_spans[row, other, 0], rule_spans[row, other, 1], NODES):
                t0 = rules[q, 0]
                t1 = rules[q + 1, 0]
                t2 = rules[q + 2, 0]
                t3 = rules[q + 3, 0]
                background_row = n_rows + other
                for k in range(len(weights)):
                    product0 = product1 = product2 = product3 = weights[k]
                    for j in range(n_features):
                        c = factors[background_row, k, j]
                        a_less_c = factors[row, k, j] - c
                        product0 *= c + t0 * a_less_c
                        product1 *= c + t1 * a_less_c
                        product2 *= c + t2 * a_less_c
                        product3 *= c + t3 * a_less_c
                    product0 *= rules[q, 1]
                    product1 *= rules[q + 1, 1]
                    product2 *= rules[q + 2, 1]
                    product3 *= rules[q + 3, 1]

                    for j in range(n_features):
                        c = factors[background_row, k, j]
                        a_less_c = factors[row, k, j] - c
                        mixed0 = c + t0 * a_less_c
                        mixed1 = c + t1 * a_less_c
                        mixed2 = c + t2 * a_less_c
                        mixed3 = c + t3 * a_less_c
                        # The sum of product / mixed over the four nodes, on a common denominator.
                        mixed01 = mixed0 * mixed1
                        mixed23 = mixed2 * mixed3
                        numerator01 = (product0 * mixed1 + product1 * mixed0) * mixed23
                        numerator23 = (product2 * mixed3 + product3 * mixed2) * mixed01
                        integral = (numerator01 + numerator23) / (mixed01 * mixed23)
                        shares[row, other, j] += a_less_c * integral
