"""Two solvers for the dual of epsilon-SVR.

Both minimise w'Kw / 2 - target'w + margin * sum|w| over |w| <= cost, with sum(w) fixed. Pairwise descent is quick from
a warm start and slow when a high cost meets a kernel of low rank. The interior-point method takes some twenty
factorisations whatever the cost, and they are cheap when the kernel is linear.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from neuropvs.errors import DataError
from neuropvs.runtime.kernels import kernel

INDEX_MASK = (1 << 16) - 1  # pairwise descent takes up to 65,536 rows
BLOCKED = 1e100
MAX_NEWTON_STEPS = 200


def best_intercept(residual: np.ndarray, margin: float) -> float:
    """The shift that minimises the epsilon-insensitive loss: the middle one, if several do."""
    return float(np.median(np.concatenate([residual - margin, residual + margin])))


@kernel
def _tagged(value: float, index: int) -> np.int64:
    """An integer that sorts like `value` and ends in `index`. Unlike argmax, a maximum of integers vectorises."""
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~INDEX_MASK) | index


@kernel
def _tolls(weight: float, bound: float, margin: float) -> tuple[float, float]:
    """What to take off the residual to get the gain from raising a weight, and the loss from lowering it."""
    rise = BLOCKED if weight >= bound else margin if weight >= 0 else -margin
    fall = -BLOCKED if weight <= -bound else margin if weight > 0 else -margin
    return rise, fall


@kernel
def descend_pairs(
    K: np.ndarray,
    bounds: np.ndarray,
    margin: float,
    tolerance: float,
    weights: np.ndarray,
    residual: np.ndarray,
    steps: int,
) -> bool:
    """Sequential minimal optimisation with the second-order choice of pair (Fan, Chen and Lin 2005), in place.

    `residual` is target - K @ weights. A row whose bound is 0 takes no part, yet its residual is kept current, so one
    float32 K serves every fold. Returns whether it converged within `steps`.
    """
    n = len(K)
    rise, fall, diagonal = np.empty(n), np.empty(n), np.empty(n, np.float32)
    top = _tagged(-BLOCKED, 0)
    for k in range(n):
        rise[k], fall[k] = _tolls(weights[k], bounds[k], margin)
        diagonal[k] = K[k, k]
        top = max(top, _tagged(residual[k] - rise[k], k))
    for _ in range(steps):
        i = top & INDEX_MASK
        highest, own = residual[i] - rise[i], np.float64(diagonal[i])
        widest = top = _tagged(0.0, 0)
        for k in range(n):
            gap = highest - residual[k] + fall[k]
            curvature = abs(own + diagonal[k] - 2.0 * K[i, k]) + 1e-30
            widest = max(widest, np.float64(gap).view(np.int64))
            gain = gap * gap / curvature if gap > tolerance / 100 else 0.0  # a gap of mere rounding would stall it
            top = max(top, (np.float64(gain).view(np.int64) & ~INDEX_MASK) | k)
        if np.int64(widest).view(np.float64) < tolerance:
            return True
        j = top & INDEX_MASK
        step = (highest - residual[j] + fall[j]) / (abs(own + diagonal[j] - 2.0 * K[i, j]) + 1e-30)
        ceiling = bounds[i] if weights[i] >= 0 or margin == 0 else 0.0
        floor = -bounds[j] if weights[j] <= 0 or margin == 0 else 0.0
        room_up, room_down = ceiling - weights[i], weights[j] - floor
        step = min(step, room_up, room_down)
        weights[i] = ceiling if step == room_up else weights[i] + step
        weights[j] = floor if step == room_down else weights[j] - step
        rise[i], fall[i] = _tolls(weights[i], bounds[i], margin)
        rise[j], fall[j] = _tolls(weights[j], bounds[j], margin)
        top = _tagged(-BLOCKED, 0)
        for k in range(n):
            residual[k] -= step * (np.float64(K[i, k]) - K[j, k])
            top = max(top, _tagged(residual[k] - rise[k], k))
    return False


class DenseKernel:
    """A positive semi-definite float64 matrix."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def solver(self, ridge: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Solves (K + diag(ridge)) x = b."""
        system = self.matrix.copy()
        np.fill_diagonal(system, self.diagonal + ridge)
        factor = _cholesky(system)
        return lambda right: cho_solve(factor, right, check_finite=False)


class LinearKernel:
    """XX', never formed."""

    def __init__(self, X: np.ndarray) -> None:
        self.X = X if X.shape[1] <= len(X) else np.linalg.qr(X.T).R.T
        self.diagonal = np.einsum("ij,ij->i", X, X)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.X @ (vector @ self.X)

    def solver(self, ridge: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        scaled = self.X / np.sqrt(ridge)[:, None]
        factor = _cholesky(scaled.T @ scaled + np.eye(scaled.shape[1]))
        return lambda right: (right - self.X @ cho_solve(factor, (right / ridge) @ self.X, check_finite=False)) / ridge


def _cholesky(symmetric: np.ndarray) -> Any:
    return cho_factor(symmetric.T, lower=True, overwrite_a=True, check_finite=False)


def interior_point(
    K: DenseKernel | LinearKernel, target: np.ndarray, cost: float, margin: float, gap: float, total: float = 0.0
) -> np.ndarray:
    """Mehrotra's predictor-corrector method, until the mean duality gap is `gap`. The weights sum to `total`.

    A weight is cost * (parts[0] - parts[1]), with both parts in [0, 1]. `slack` holds the parts, then one minus them,
    and `price` the multipliers that keep each of those positive.
    """
    n = len(target)
    signs = np.array([[1.0], [-1.0]])
    slack = np.full((2, 2, n), 0.5)
    pull = margin - signs * target
    price = np.maximum([pull, -pull], 0) + 0.5
    intercept, scale = 0.0, cost * K.diagonal
    for _ in range(MAX_NEWTON_STEPS):
        weights = cost * (slack[0, 0] - slack[0, 1])
        residual = target - K.times(weights) - intercept
        dual_error, sum_error = margin - signs * residual - price[0] + price[1], (total - weights.sum()) / cost
        products = slack * price
        mean_gap = products.mean()
        # Where the kernel is large, a small weight still moves the fit, and rounding limits the residuals.
        if (products * (1 + scale)).mean() < gap and np.abs(dual_error).max() < gap**0.5 / 10 + 1e-13 * scale.max():
            return _snapped(weights, residual, K.diagonal, cost, margin)
        looseness = 1 / (price / slack).sum(axis=0)
        freedom = looseness.sum(axis=0)
        solve = K.solver(1 / (cost * freedom) + 1e-11 * K.diagonal + 1e-11 / cost)
        along_ones, wanted = solve(np.ones(n)) / cost, -products
        for corrector in (False, True):
            push = (wanted[0] / slack[0] - wanted[1] / slack[1] - dual_error) * looseness
            net = push[0] - push[1]
            change = solve(net / freedom) / cost
            shift = (change.sum() - sum_error) / along_ones.sum()
            move = push - signs * looseness * ((net - change + shift * along_ones) / freedom)
            slack_step = np.array([move, -move])
            price_step = (wanted - price * slack_step) / slack
            reach = 1 / max(-(slack_step / slack).min(), -(price_step / price).min(), 0.995)
            if not corrector:
                reach = min(reach, 1.0)
                predicted = ((slack + reach * slack_step) * (price + reach * price_step)).mean()
                wanted = predicted**3 / mean_gap**2 - products - reach * slack_step * price_step
        slack += 0.995 * reach * slack_step
        price += 0.995 * reach * price_step
        intercept += 0.995 * reach * shift
    raise DataError(
        f"SVR did not converge at cost {cost:g} and margin {margin:g}. Standardise the features and clip outliers."
    )


def _snapped(weights: np.ndarray, residual: np.ndarray, diagonal: np.ndarray, cost: float, margin: float) -> np.ndarray:
    """Put weights that only approach 0 or a bound exactly there, if a coordinate step would."""
    curvature = diagonal + 1e-30
    pulled = weights * curvature + residual
    stepped = np.clip(np.sign(pulled) * np.maximum(np.abs(pulled) - margin, 0) / curvature, -cost, cost)
    settled = ((stepped == 0) | (np.abs(stepped) == cost)) & (np.abs(stepped - weights) < 1e-6 * cost)
    return np.where(settled, stepped, weights)
