"""Tuning of the linear, polynomial and RBF support vector regressions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.algorithms.fitted import Search, Tuned
from neuropvs.algorithms.search import (
    COSTS,
    DECIDING_ROWS,
    DEGREES,
    KERNEL_ROWS,
    MARGINS,
    RBF_SIGMAS,
    SCALE_FACTORS,
    checked,
    conclude,
    leading_folds,
    score_table,
)
from neuropvs.algorithms.svr_fit import Kernel, cost_path, fit_svr
from neuropvs.evaluation.folds import Fold
from neuropvs.runtime.tasks import run_tasks

FIRST_MARGIN, OTHER_MARGINS = 0.1, (0.0, 0.05, 0.15, 0.2)
OVERFIT = 1.002  # the fast search stops raising the cost once the RMSE is this far above its lowest
TOLERANCES = {"fast": 1e-2, "paper": 1e-3}


class Path(NamedTuple):
    kernel: Kernel
    margin: float
    costs: tuple[float, ...]


class Candidate(NamedTuple):
    rmse: float
    cost: float
    margin: float
    kernel: Kernel


def _kernel_settings(kernel: Kernel) -> dict[str, float]:
    if kernel.kind == "poly":
        return {"degree": kernel.degree, "scale_factor": kernel.gamma}
    return {"rbf_sigma": kernel.gamma} if kernel.kind == "rbf" else {}


def _follow(path: Path, X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search) -> pd.DataFrame:
    errors, lowest = [], np.inf
    for by_fold in cost_path(X, y, path.kernel, folds, path.costs, path.margin, TOLERANCES[search]):
        errors.append(by_fold)
        lowest = min(lowest, by_fold.mean())
        if search == "fast" and by_fold.mean() > OVERFIT * lowest:
            break
    settings = {"cost": path.costs[: len(errors)], "margin": path.margin, **_kernel_settings(path.kernel)}
    return score_table(settings, np.transpose(errors))


def _subsample(X: np.ndarray, y: np.ndarray, folds: list[Fold], seed: int) -> tuple[np.ndarray, np.ndarray, list[Fold]]:
    """KERNEL_ROWS random rows, each in the folds it was in."""
    kept = np.sort(np.random.default_rng(seed).permutation(len(y))[:KERNEL_ROWS])
    folds = [Fold(*(np.flatnonzero(np.isin(kept, part)) for part in fold)) for fold in folds]
    return X[kept], y[kept], [fold for fold in folds if len(fold.test)]


def _costs_near(cost: float, below: float, above: float) -> tuple[float, ...]:
    """The paper's costs from `below` to `above` times `cost`."""
    cost = float(np.clip(cost, COSTS[0], COSTS[-1]))
    return tuple(COSTS[(below * cost <= COSTS) & (above * cost >= COSTS)].tolist())


def _tune(kernels: list[Kernel], X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search, seed: int) -> Tuned:
    X, y = checked(X, y, folds, search)
    kind, tables = kernels[0].kind, []
    rows, target, folds = (X, y, folds) if kind == "linear" else _subsample(X, y, folds, seed)
    if search == "fast":
        folds = leading_folds(folds, DECIDING_ROWS)

    def follow(paths: list[Path]) -> list[Candidate]:
        """The best of each path, best first."""
        scores = run_tasks(_follow, paths, rows, target, folds, search, label=f"Tuning the {kind} SVR")
        tables.extend(scores)
        bests = (table.loc[table.rmse.idxmin()] for table in scores)
        return sorted(
            Candidate(float(best.rmse), float(best.cost), path.margin, path.kernel)
            for best, path in zip(bests, paths, strict=True)
        )

    costs = tuple(COSTS.tolist())
    if search == "paper":
        best = follow([Path(kernel, margin, costs) for kernel in kernels for margin in MARGINS.tolist()])[0]
    else:
        best = follow([Path(kernel, FIRST_MARGIN, costs) for kernel in kernels])[0]
        narrowest, widest = min(kernel.gamma for kernel in kernels), max(kernel.gamma for kernel in kernels)
        for ratio in () if best.kernel.is_linear else (10**0.5, 10**0.25):
            # Near the best width, the best cost varies inversely with it.
            paths = [
                Path(best.kernel._replace(gamma=gamma), best.margin, _costs_near(best.cost / factor, 0.2, np.inf))
                for factor in (1 / ratio, ratio)
                if narrowest <= (gamma := best.kernel.gamma * factor) <= widest
            ]
            best = min([best, *follow(paths)])
        paths = [Path(best.kernel, margin, _costs_near(best.cost, 0.4, 2.5)) for margin in OTHER_MARGINS]
        best = min([best, *follow(paths)])
    settings = {"cost": best.cost, "margin": best.margin, **_kernel_settings(best.kernel)}
    return conclude(fit_svr(X, y, best.kernel, best.cost, best.margin), tables, settings)


def tune_svr_linear(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search = "fast", seed: int = 0) -> Tuned:
    """Choose cost and margin by cross-validated RMSE, and fit on all rows."""
    return _tune([Kernel("linear")], X, y, folds, search, seed)


def tune_svr_poly(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search = "fast", seed: int = 0) -> Tuned:
    """Choose cost, margin, degree and scale_factor by cross-validated RMSE, and fit on all rows."""
    kernels = [Kernel("poly", scale, degree) for degree in DEGREES for scale in SCALE_FACTORS.tolist()]
    if search == "fast":
        # At degree 1, and at any degree when the scale is tiny, only cost times scale matters.
        linear = [Kernel("poly", scale, 1) for scale in SCALE_FACTORS[[0, 5, -1]].tolist()]
        kernels = linear + [kernel for kernel in kernels if kernel.degree > 1 and kernel.gamma > 5e-5]
    return _tune(kernels, X, y, folds, search, seed)


def tune_svr_rbf(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search = "fast", seed: int = 0) -> Tuned:
    """Choose cost, margin and rbf_sigma by cross-validated RMSE, and fit on all rows."""
    return _tune([Kernel("rbf", sigma) for sigma in RBF_SIGMAS.tolist()], X, y, folds, search, seed)
