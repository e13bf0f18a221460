"""Many elastic nets that share one correlation matrix G. Problem k minimises

    b'Gb / 2 - cross[k]'b + l1[k] |b|_1 + l2[k] b'b / 2

Correlated regions slow coordinate descent, so all problems go through ADMM together, one matrix product a step.
Very sparse ones, and those that it does not solve quickly, are solved exactly by an active-set method.
"""

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrs, dtrtri

from neuropvs.errors import DataError
from neuropvs.runtime.kernels import kernel, simd_kernel

SMALLEST_L2 = 1e-11  # keeps duplicate columns, and more columns than rows, solvable in double precision
ADMM_STEPS = 48
RELAXATION = np.float32(1.6)
SHORTEST_STEP = 1e-6
FLAT = 0.005
FEW_FEATURES = 30  # with no more candidates than this, the active-set method is faster alone
BATCH = 256  # problems whose iterates stay in the processor's cache


def solve(gram: np.ndarray, cross: np.ndarray, l1: np.ndarray, l2: np.ndarray, exact: bool) -> np.ndarray:
    """Coefficients of shape (n_problems, n_features), like `cross`: exact, or else within about 1e-6.

    It is fastest when neighbouring problems are alike, as along a path of falling penalties.
    """
    l2 = np.maximum(l2, SMALLEST_L2)
    coef, solved = np.zeros_like(cross), l1 == 0
    if solved.any():
        coef[solved] = _ridge(gram, cross[solved], l2[solved])
    dense = np.flatnonzero(~solved & (np.count_nonzero(np.abs(cross) > l1[:, None], axis=1) > FEW_FEATURES))
    if len(dense):
        splitting = _Splitting(gram)
        for k in np.array_split(dense, -(-len(dense) // BATCH)):
            coef[k], converged = splitting.iterate(cross[k], l1[k], l2[k])
            solved[k] = converged & (not exact)
    if not _finish(gram, cross, l1, l2, coef, solved):
        raise DataError("The elastic net did not converge. Remove near-duplicate features, or use a larger penalty.")
    return coef


class _Splitting:
    """What ADMM needs of one correlation matrix."""

    def __init__(self, gram: np.ndarray) -> None:
        self.upper = np.linalg.cholesky(_shifted(gram, SMALLEST_L2)).T
        self.curvature = dpocon(self.upper, 1.0)[0]  # near a lower bound on the smallest eigenvalue
        self.rho = float(np.clip(np.exp(2 * np.log(self.upper.diagonal()).mean()), 0.1, 1))  # the typical eigenvalue
        root = dtrtri(np.linalg.cholesky(_shifted(gram, self.rho)).T)[0]
        self.inverse = root @ root.T
        self.smoother = (self.rho * self.inverse).astype(np.float32)

    def iterate(self, cross: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last iterates, and which of them are solutions."""
        # Along a path every problem has the same response, so products with it are made once.
        changes = np.r_[True, (cross[1:] != cross[:-1]).any(axis=1)]
        responses, response = cross[changes], np.cumsum(changes) - 1
        offset = (responses @ self.inverse).astype(np.float32)[response]
        threshold, keep = (l1 / self.rho).astype(np.float32), (self.rho / (self.rho + l2)).astype(np.float32)
        state, coef, converged = np.zeros_like(offset), np.zeros_like(offset), np.zeros(len(cross), dtype=bool)
        if (slight := l1 + l2 < 0.05 * self.curvature).any():
            least_squares = dpotrs(self.upper, responses.T)[0].T.astype(np.float32)[response[slight]]
            coef[slight] = keep[slight, None] * least_squares
            state[slight] = least_squares + threshold[slight, None] * np.sign(least_squares)
        _admm(self.smoother, offset, threshold, keep, state, coef, converged)
        # Where the objective is flat, a short step does not mean that the optimum is near.
        return coef, converged & (self.curvature + l2 > FLAT * self.rho)


def _shifted(gram: np.ndarray, shift: float) -> np.ndarray:
    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] += shift
    return shifted


def _ridge(gram: np.ndarray, cross: np.ndarray, l2: np.ndarray) -> np.ndarray:
    if np.ptp(l2) == 0:
        return np.linalg.solve(_shifted(gram, l2[0]), cross.T).T
    values, vectors = np.linalg.eigh(gram)
    return (cross @ vectors / (values + l2[:, None])) @ vectors.T


@simd_kernel
def _admm(
    smoother: np.ndarray,
    offset: np.ndarray,
    threshold: np.ndarray,
    keep: np.ndarray,
    state: np.ndarray,
    coef: np.ndarray,
    solved: np.ndarray,
) -> None:
    """Iterate in place, in single precision. `coef` is `state` shrunk; a solved problem leaves the batch."""
    n_open, n_features = offset.shape
    problems = np.arange(n_open)
    reflected, smoothed = coef + coef - state, np.empty_like(offset)
    for _ in range(ADMM_STEPS):
        np.dot(reflected[:n_open], smoother, smoothed[:n_open])
        kept = 0
        for slot in range(n_open):
            k = problems[slot]
            cut, shrink, length = threshold[k], keep[k], np.float32(0)
            for j in range(n_features):
                step = smoothed[slot, j] + offset[k, j] - coef[k, j]
                length += step * step
                moved = state[k, j] + RELAXATION * step
                shrunk = shrink * (moved - min(max(moved, -cut), cut))
                state[k, j], coef[k, j], reflected[kept, j] = moved, shrunk, shrunk + shrunk - moved
            if length <= SHORTEST_STEP**2:
                solved[k] = True
            else:
                problems[kept] = k
                kept += 1
        n_open = kept
        if n_open == 0:
            break


@kernel
def _finish(
    gram: np.ndarray, cross: np.ndarray, l1: np.ndarray, l2: np.ndarray, coef: np.ndarray, solved: np.ndarray
) -> bool:
    """Solve the open problems in place, each from its own iterate or its neighbour's solution, whichever is better."""
    factor, descent = np.empty(gram.shape), np.empty(len(gram))
    for k in range(len(cross)):
        if solved[k]:
            continue
        if k > 0:
            own = _objective(gram, cross[k], l1[k], l2[k], coef[k], descent)
            if _objective(gram, cross[k], l1[k], l2[k], coef[k - 1], descent) < own:
                for j in range(len(gram)):
                    coef[k, j] = coef[k - 1, j]
        if not _active_set(gram, cross[k], l1[k], l2[k], coef[k], factor, descent):
            return False
    return True


@simd_kernel
def _descent(gram: np.ndarray, cross: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """cross - G b, skipping the zeros of b."""
    for j in range(len(b)):
        out[j] = cross[j]
    for i in range(len(b)):
        weight, row = b[i], gram[i]
        if weight != 0:
            for j in range(len(b)):
                out[j] -= weight * row[j]


@simd_kernel
def _objective(gram: np.ndarray, cross: np.ndarray, l1: float, l2: float, b: np.ndarray, work: np.ndarray) -> float:
    _descent(gram, cross, b, work)
    total = 0.0
    for j in range(len(b)):
        total += l1 * abs(b[j]) + 0.5 * b[j] * (l2 * b[j] - cross[j] - work[j])
    return total


@kernel
def _active_set(
    gram: np.ndarray, cross: np.ndarray, l1: float, l2: float, b: np.ndarray, factor: np.ndarray, descent: np.ndarray
) -> bool:
    """Move to the optimum for the present signs, dropping a feature that reaches zero on the way; then admit the
    feature that most breaks the optimality conditions. `factor` follows as the active features' Cholesky factor."""
    n_features = len(b)
    active, sign, goal = np.empty(n_features, np.int64), np.zeros(n_features), np.empty(n_features)
    size = 0
    for j in range(n_features):
        if b[j] != 0:
            active[size], sign[j] = j, np.sign(b[j])
            size += 1
    _factorise(gram, l2, active, size, factor)
    for _ in range(100 * n_features):
        for i in range(size):
            goal[i] = cross[active[i]] - l1 * sign[active[i]]
        _forward(factor, size, goal)
        _backward(factor, size, goal)
        share, leaving = 1.0, -1
        for i in range(size):
            j = active[i]
            if goal[i] * sign[j] < 0 and b[j] / (b[j] - goal[i]) <= share:
                share, leaving = b[j] / (b[j] - goal[i]), i
        if leaving >= 0 and leaving == size - 1 and b[active[leaving]] == 0:
            return True  # only rounding makes the feature just admitted turn back
        for i in range(size):
            b[active[i]] += share * (goal[i] - b[active[i]])
        if leaving >= 0:
            b[active[leaving]] = sign[active[leaving]] = 0.0
            _drop(factor, active, size, leaving)
            size -= 1
            continue
        _descent(gram, cross, b, descent)
        worst, entering = l1 + 1e-14, -1
        for j in range(n_features):
            if sign[j] == 0 and abs(descent[j]) > worst:
                worst, entering = abs(descent[j]), j
        if entering < 0:
            return True
        active[size], sign[entering] = entering, np.sign(descent[entering])
        _admit(gram, l2, active, size, factor)
        size += 1
    return False


@kernel
def _factorise(gram: np.ndarray, l2: float, active: np.ndarray, size: int, factor: np.ndarray) -> None:
    block = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            block[i, j] = gram[active[i], active[j]]
        block[i, i] += l2
    lower = np.linalg.cholesky(block)
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = lower[i, j]


@kernel
def _admit(gram: np.ndarray, l2: float, active: np.ndarray, size: int, factor: np.ndarray) -> None:
    """Extend the factor by the feature `active[size]`."""
    row, entering = factor[size], active[size]
    for i in range(size):
        row[i] = gram[entering, active[i]]
    _forward(factor, size, row)
    pivot = gram[entering, entering] + l2
    for i in range(size):
        pivot -= row[i] ** 2
    row[size] = np.sqrt(max(pivot, l2))


@kernel
def _drop(factor: np.ndarray, active: np.ndarray, size: int, leaving: int) -> None:
    """Delete one row of the factor, and make it triangular again by Givens rotations."""
    cosine, sine = np.empty(size), np.empty(size)
    for i in range(leaving, size - 1):
        active[i] = active[i + 1]
        old, new = factor[i + 1], factor[i]
        for j in range(leaving):
            new[j] = old[j]
        carried = old[leaving]
        for j in range(leaving, i):
            new[j] = cosine[j] * carried + sine[j] * old[j + 1]
            carried = cosine[j] * old[j + 1] - sine[j] * carried
        new[i] = np.sqrt(carried**2 + old[i + 1] ** 2)
        cosine[i], sine[i] = carried / new[i], old[i + 1] / new[i]


@simd_kernel
def _forward(factor: np.ndarray, size: int, x: np.ndarray) -> None:
    for i in range(size):
        row, total = factor[i], 0.0
        for j in range(i):
            total += row[j] * x[j]
        x[i] = (x[i] - total) / row[i]


@simd_kernel
def _backward(factor: np.ndarray, size: int, x: np.ndarray) -> None:
    for i in range(size - 1, -1, -1):
        row = factor[i]
        value = x[i] = x[i] / row[i]
        for j in range(i):
            x[j] -= value * row[j]
