"""Fitted non-linear models as plain arrays, which the explainers read directly."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neuropvs.runtime.kernels import kernel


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
        products = X @ self.support.T
        if self.kernel == "poly":
            return (self.gamma * products + self.coef0) ** self.degree @ self.weights + self.intercept
        distances = (X**2).sum(axis=1)[:, None] + (self.support**2).sum(axis=1) - 2 * products
        return np.exp(-self.gamma * distances) @ self.weights + self.intercept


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
