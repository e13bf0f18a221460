"""Fitted non-linear models as plain arrays, which the explainers read directly."""

from dataclasses import dataclass
from math import comb
from typing import Literal

import numpy as np

from neuropvs.runtime.kernels import kernel

KERNEL_BLOCK = 1 << 21  # kernel values held at a time


@dataclass(frozen=True)
class KernelModel:
    """intercept + sum_k weights[k] K(x, support[k]), with K = u.v, (gamma u.v + coef0)^degree or exp(-gamma |u-v|²)."""

    kernel: Literal["linear", "poly", "rbf"]
    support: np.ndarray  # (n_support, n_features)
    weights: np.ndarray  # (n_support,)
    intercept: float
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 1.0

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = np.asarray(X, dtype=float)
        if self.kernel == "linear":
            return X @ (self.support.T @ self.weights) + self.intercept
        step = max(KERNEL_BLOCK // max(len(self.support), 1), 1)
        sums = np.empty(len(X))
        for start in range(0, len(X), step):
            rows = X[start : start + step]
            sums[start : start + step] = (
                kernel_less_constant(self.kernel, rows, self.support, self.gamma, self.degree, self.coef0)
                @ self.weights
            )
        constant = self.coef0**self.degree if self.kernel == "poly" else 1.0
        return sums + (constant * self.weights.sum() + self.intercept)


def kernel_less_constant(
    kind: str, rows: np.ndarray, columns: np.ndarray, gamma: float, degree: int, coef0: float = 1.0
) -> np.ndarray:
    """A polynomial or RBF kernel matrix less its value at gamma = 0, which would swallow a small gamma's digits."""
    if kind == "rbf":
        exponent = (2 * gamma * rows) @ columns.T
        exponent -= gamma * np.einsum("ij,ij->i", rows, rows)[:, None]
        exponent -= gamma * np.einsum("ij,ij->i", columns, columns)
        return np.expm1(exponent, out=exponent)
    products = (gamma * rows) @ columns.T
    result = products.copy()
    for power in range(1, degree):
        result += comb(degree, power) * coef0**power
        result *= products
    return result


@dataclass(frozen=True)
class TreeEnsemble:
    """intercept + the sum of one leaf value per tree. A row goes left where float32(x[feature]) <= threshold.

    The nodes of all trees share one numbering. A forest's leaf values are already divided by its number of trees.
    """

    roots: np.ndarray  # int32 (n_trees,)
    feature: np.ndarray  # int32 (n_nodes,), -1 at a leaf
    threshold: np.ndarray  # float64 (n_nodes,)
    left: np.ndarray  # int32 (n_nodes,)
    right: np.ndarray  # int32 (n_nodes,)
    value: np.ndarray  # float64 (n_nodes,), used at leaves
    intercept: float = 0.0

    def predict(self, X: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(X, dtype=np.float32)
        arrays = self.roots, self.feature, self.threshold, self.left, self.right, self.value
        return _sum_leaves(rows, *arrays) + self.intercept


@kernel
def _sum_leaves(
    X: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    value: np.ndarray,
) -> np.ndarray:
    total = np.zeros(len(X))
    for root in roots:
        for row in range(len(X)):
            node = root
            while feature[node] >= 0:
                node = left[node] if X[row, feature[node]] <= threshold[node] else right[node]
            total[row] += value[node]
    return total
