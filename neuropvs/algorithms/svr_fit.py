"""Epsilon-SVR with given settings: one fit on any number of rows, or a path of costs over folds."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from neuropvs.algorithms.models import KernelModel, kernel_less_constant
from neuropvs.algorithms.search import KERNEL_ROWS
from neuropvs.algorithms.svr_solvers import DenseKernel, LinearKernel, best_intercept, descend_pairs, interior_point
from neuropvs.errors import DataError
from neuropvs.evaluation.folds import Fold
from neuropvs.runtime.threads import map_threads

MAX_SWEEPS = 200


class Kernel(NamedTuple):
    kind: Literal["linear", "poly", "rbf"]
    gamma: float = 1.0
    degree: int = 1

    @property
    def is_linear(self) -> bool:
        """A polynomial of degree 1 is too: the weights sum to zero, so its constant drops out."""
        return self.kind != "rbf" and self.degree == 1

    def matrix(self, X: np.ndarray) -> np.ndarray:
        return kernel_less_constant(self.kind, X, X, self.gamma, self.degree)

    def exact(self, X: np.ndarray) -> DenseKernel | LinearKernel:
        return LinearKernel(X * np.sqrt(self.gamma)) if self.is_linear else DenseKernel(self.matrix(X) + 1)

    def patience(self, X: np.ndarray) -> int:
        """The steps of pairwise descent that take about as long as an interior-point solve."""
        return 20_000 + (min(X.shape) ** 2 if self.is_linear else len(X) ** 2 // 10)

    def model(self, X: np.ndarray, weights: np.ndarray, intercept: float = 0.0) -> KernelModel:
        used = weights != 0
        return KernelModel(self.kind, X[used], weights[used], intercept, self.gamma, self.degree)

    def sums(self, support: np.ndarray, weights: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The model's predictions without an intercept."""
        return self.gamma * (X @ (weights @ support)) if self.is_linear else self.model(support, weights).predict(X)


def target_scale(y: np.ndarray) -> float:
    """kernlab applies cost and margin to the z-scored target."""
    return float(y.std(ddof=1)) or 1.0


def _violations(weights: np.ndarray, residual: np.ndarray, cost: float, margin: float) -> tuple[np.ndarray, float]:
    """How far each row is from optimal, and the widest gap between two rows."""
    rising = np.where(weights < cost, residual - np.where(weights >= 0, margin, -margin), -np.inf)
    falling = np.where(weights > -cost, residual - np.where(weights > 0, margin, -margin), np.inf)
    intercept = best_intercept(residual, margin)
    return np.maximum(rising - intercept, intercept - falling), rising.max() - falling.min()


def _solve_by_blocks(
    X: np.ndarray, y: np.ndarray, kernel: Kernel, cost: float, margin: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and residuals. Each block is solved in float32, and the residuals that judge it are exact."""
    weights, residual, rows = np.zeros(len(y)), y.copy(), np.arange(0)
    rng = np.random.default_rng(0)  # orders the work, not the solution
    for _ in range(MAX_SWEEPS * (1 + len(y) // KERNEL_ROWS)):
        urgency, violation = _violations(weights, residual, cost, margin)
        if violation < tolerance:
            return weights, residual
        # Without the last block's free weights, each block would undo the one before.
        free = rows[(weights[rows] != 0) & (np.abs(weights[rows]) < cost)]
        urgency[rng.permutation(free)[: KERNEL_ROWS // 2]] = np.inf
        rows = np.sort(np.argsort(-urgency)[:KERNEL_ROWS])
        block, old, new = X[rows], weights[rows], weights[rows]
        K = kernel.matrix(block).astype(np.float32)
        solved = descend_pairs(
            K, np.full(len(rows), cost), margin, tolerance / 2, new, residual[rows], kernel.patience(block)
        )
        if not solved:
            exact = kernel.exact(block)
            new = interior_point(exact, residual[rows] + exact.times(old), cost, margin, tolerance**2 / 1e4, old.sum())
        weights[rows] = new
        residual -= kernel.sums(block, new - old, X)
        if not solved and len(rows) == len(y):
            return weights, residual
    raise DataError(
        f"The {kernel.kind} SVR did not converge on {len(y)} rows at cost {cost:g}. "
        "Standardise the features and clip outliers, or leave this algorithm out."
    )


def fit_svr(
    X: np.ndarray, y: np.ndarray, kernel: Kernel, cost: float, margin: float, tolerance: float = 1e-3
) -> KernelModel:
    """The exact SVR, predicting in the units of y. X is used as given. `tolerance` means what it does in kernlab."""
    scale = target_scale(y)
    target = (y - y.mean()) / scale
    if kernel.is_linear:
        weights = interior_point(kernel.exact(X), target, cost, margin, max(tolerance**2 / 1e4, 1e-12))
        residual = target - kernel.sums(X, weights, X)
    else:
        weights, residual = _solve_by_blocks(X, target, kernel, cost, margin, tolerance)
    return kernel.model(X, scale * weights, float(y.mean() + scale * best_intercept(residual, margin)))


def _fold_residuals(
    X: np.ndarray,
    y: np.ndarray,
    kernel: Kernel,
    K: np.ndarray | None,
    train: np.ndarray,
    costs: Sequence[float],
    margin: float,
    tolerance: float,
) -> Iterator[np.ndarray]:
    """Every row's residual, before the intercept, at each of the ascending costs."""
    weights, residual, bounds, previous = np.zeros(len(y)), y.copy(), np.zeros(len(y)), costs[0]
    for cost in costs:
        if K is not None:
            # Most weights sit at the bound and will again, unless the fit has begun to interpolate.
            if np.count_nonzero(np.abs(weights) == previous) > 0.4 * np.count_nonzero(weights):
                weights, residual = weights / previous * cost, y - (y - residual) * (cost / previous)
            bounds[train], previous = cost, cost
            if descend_pairs(K, bounds, margin, tolerance, weights, residual, kernel.patience(X)):
                yield residual
                continue
            K = None  # higher costs are harder still
        weights[train] = interior_point(kernel.exact(X[train]), y[train], cost, margin, tolerance**2)
        yield y - kernel.sums(X, weights, X)


def cost_path(
    X: np.ndarray,
    y: np.ndarray,
    kernel: Kernel,
    folds: list[Fold],
    costs: Sequence[float],
    margin: float,
    tolerance: float,
) -> Iterator[np.ndarray]:
    """Each fold's RMSE in the units of y, for one ascending cost after another, computed when asked for."""
    scale = target_scale(y)
    target = (y - y.mean()) / scale
    K = None if kernel.is_linear and len(X) > KERNEL_ROWS else kernel.matrix(X.astype(np.float32))
    paths = [_fold_residuals(X, target, kernel, K, fold.train, costs, margin, tolerance) for fold in folds]
    for _ in costs:
        residuals = map_threads(next, paths)
        misses = (
            residual[test] - best_intercept(residual[train], margin)
            for residual, (train, test) in zip(residuals, folds, strict=True)
        )
        yield scale * np.sqrt([np.mean(miss**2) for miss in misses])
