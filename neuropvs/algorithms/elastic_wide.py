"""Many elastic nets with far more features than rows, solved without the features' correlation matrix.

Problem k minimises

    |y[k] - Z'b|² / 2 + l1[k] |b|_1 + l2[k] b'b / 2

    Z   (n_features, n_rows), the features, each centred and of length 1
    y   (n_problems, n_rows), the responses, scaled alike

which is the objective of `elastic_solver`, with G = ZZ' and c = Zy. A ridge penalty lets more features be active than
there are rows, and Newton's method then finds the residuals, of which the coefficients are a function (Li, Sun and Toh
2018). A lasso keeps few features, so it goes to the active-set method with the likeliest ones. Both are exact.
"""

import numpy as np

from neuropvs.algorithms.elastic_solver import (
    NOT_CONVERGED,
    SMALLEST_L2,
    active_set,
    back_substitute,
    forward_substitute,
    solve_ridge,
)
from neuropvs.errors import DataError
from neuropvs.runtime.kernels import kernel, simd_kernel

LEAST_NEWTON_L2 = 1e-6  # Newton's method divides by l2, and loses digits below this
NEWTON_STEPS = 60
LINE_SEARCH_STEPS = 12
NEW_CANDIDATES = 32  # features that join the active ones in each round
CANDIDATE_ROUNDS = 1000
OPTIMALITY_SLACK = 1e-13


def solve_wide(Z: np.ndarray, y: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """Coefficients of shape (n_problems, n_features). It is fastest along a path of falling penalties."""
    l2 = np.maximum(l2, SMALLEST_L2)
    coef = np.zeros((len(y), len(Z)))
    is_ridge = l1 == 0
    if is_ridge.any():
        coef[is_ridge] = solve_ridge(Z.T @ Z, y[is_ridge], l2[is_ridge]) @ Z.T
    if not _solve_in_turn(Z, y, l1, l2, coef):
        raise DataError(NOT_CONVERGED)
    return coef


@kernel
def _solve_in_turn(Z: np.ndarray, y: np.ndarray, l1: np.ndarray, l2: np.ndarray, coef: np.ndarray) -> bool:
    """Solve each problem that has a lasso penalty into `coef`, and return whether all converged.

    A problem starts from the solution of the one before, if they share a response.
    """
    for k in range(len(y)):
        if l1[k] == 0:
            continue
        residual = np.zeros(y.shape[1])
        continues_path = k > 0 and l1[k] <= l1[k - 1] and np.array_equal(y[k], y[k - 1])
        if continues_path:
            coef[k] = coef[k - 1]
            # Scaled so that the same features are active.
            residual = (y[k] - coef[k] @ Z) * (l1[k] / l1[k - 1])
        if l2[k] >= LEAST_NEWTON_L2 and _newton(Z, y[k], l1[k], l2[k], residual, coef[k]):
            continue
        if not _among_candidates(Z, y[k], l1[k], l2[k], coef[k]):
            return False
    return True


@simd_kernel
def _newton(Z: np.ndarray, y: np.ndarray, l1: float, l2: float, residual: np.ndarray, b: np.ndarray) -> bool:
    """Minimise the dual objective from `residual` (n_rows,). If that converges, set b (n_features,) and return True.

    With r the residuals and b(r) = soft_threshold(Zr, l1) / l2, the dual is |r - y|² / 2 + l2 b(r)'b(r) / 2. It is
    quadratic while the same features are active, so a whole step that changes no sign ends at the optimum.
    """
    descent = Z @ residual
    for _ in range(NEWTON_STEPS):
        active = np.flatnonzero(np.abs(descent) > l1)
        Z_active = Z[active]
        gradient = residual - y
        for position, feature in enumerate(active):
            weight = _soft_threshold(descent[feature], l1) / l2
            for row in range(len(y)):
                gradient[row] += weight * Z_active[position, row]
        step = -_solve_hessian(Z_active, l2, gradient)
        descent_step = Z @ step

        n_sign_changes = 0
        for j in range(len(b)):
            sign_before = np.sign(_soft_threshold(descent[j], l1))
            sign_after = np.sign(_soft_threshold(descent[j] + descent_step[j], l1))
            n_sign_changes += sign_before != sign_after
        if n_sign_changes == 0:
            for j in range(len(b)):
                b[j] = _soft_threshold(descent[j] + descent_step[j], l1) / l2
            return True

        length = _step_length(descent, descent_step, l1, l2, (residual - y) @ step, step @ step)
        residual += length * step
        descent += length * descent_step
    return False


@simd_kernel
def _soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@kernel
def _solve_hessian(Z_active: np.ndarray, l2: float, gradient: np.ndarray) -> np.ndarray:
    """(I + Z_active' Z_active / l2)^-1 gradient, among the rows or, by Woodbury's identity, the fewer features."""
    n_active, n_rows = Z_active.shape
    if n_active == 0:
        return gradient
    if n_active >= n_rows:
        return l2 * _solve_shifted(Z_active.T @ Z_active, l2, gradient)
    return gradient - _solve_shifted(Z_active @ Z_active.T, l2, Z_active @ gradient) @ Z_active


@kernel
def _solve_shifted(products: np.ndarray, shift: float, right_side: np.ndarray) -> np.ndarray:
    """(products + shift I)^-1 right_side. The matrix is overwritten."""
    for i in range(len(products)):
        products[i, i] += shift
    L = np.ascontiguousarray(np.linalg.cholesky(products))
    solution = right_side.copy()
    forward_substitute(L, len(L), solution)
    back_substitute(L, len(L), solution)
    return solution


@simd_kernel
def _step_length(
    descent: np.ndarray, descent_step: np.ndarray, l1: float, l2: float, fit_slope: float, fit_curvature: float
) -> float:
    """The share of a step that about minimises the dual, by Newton's method within a shrinking bracket.

    `fit_slope` and `fit_curvature` are the derivatives of |r - y|² / 2 along the step, at its start.
    """
    shortest = 0.0
    longest = 1.0
    length = 1.0
    for _ in range(LINE_SEARCH_STEPS):
        penalty_slope = 0.0
        penalty_curvature = 0.0
        for j in range(len(descent)):
            excess = _soft_threshold(descent[j] + length * descent_step[j], l1)
            penalty_slope += excess * descent_step[j]
            penalty_curvature += (excess != 0) * descent_step[j] ** 2
        slope = fit_slope + length * fit_curvature + penalty_slope / l2
        if slope > 0:
            longest = length
        else:
            shortest = length
        change = -slope / (fit_curvature + penalty_curvature / l2)
        if shortest == longest or abs(change) < 1e-3 * length:
            break
        length += change
        if not shortest < length < longest:
            length = (shortest + longest) / 2
    return length


@kernel
def _among_candidates(Z: np.ndarray, y: np.ndarray, l1: float, l2: float, b: np.ndarray) -> bool:
    """Minimise one problem's objective, changing b (n_features,) in place. Returns whether it converged.

    Each round solves it exactly among the active features and those nearest to entering, until no other would enter.
    """
    is_candidate = np.zeros(len(b), np.bool_)
    for round_number in range(CANDIDATE_ROUNDS):
        residual = y.copy()
        for j in np.flatnonzero(b):
            residual -= b[j] * Z[j]
        steepness = np.abs(Z @ residual)
        would_enter = ~is_candidate & (steepness > l1 + OPTIMALITY_SLACK)
        if round_number > 0 and not would_enter.any():
            return True

        is_candidate = b != 0
        outsiders = np.flatnonzero(~is_candidate & (steepness > l1))
        steepest_first = outsiders[np.argsort(-steepness[outsiders])]
        is_candidate[steepest_first[:NEW_CANDIDATES]] = True
        candidates = np.flatnonzero(is_candidate)
        if len(candidates) == 0:
            return True

        Z_candidates = Z[candidates]
        gram = Z_candidates @ Z_candidates.T
        candidate_coef = b[candidates]
        if not active_set(gram, Z_candidates @ y, l1, l2, candidate_coef, np.empty_like(gram), np.empty(len(gram))):
            return False
        b[candidates] = candidate_coef
    return False
