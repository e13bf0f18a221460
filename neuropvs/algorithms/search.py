"""What the tuning of forests, boosters and SVRs shares: the paper's grids, their cost, and the record of candidates."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd

from neuropvs.algorithms.fitted import Search, Tuned
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.folds import Fold
from neuropvs.evaluation.targets import check_regression

N_TREES = 500
FOREST_MIN_N = (2, 2000)
BOOSTING_CANDIDATES = 3000
COSTS = np.logspace(-3, 1.5, 15)
MARGINS = np.linspace(0, 0.2, 30)
DEGREES = (1, 2, 3)
SCALE_FACTORS = np.logspace(-10, -1, 10)
RBF_SIGMAS = np.logspace(-10, 0, 10)

KERNEL_ROWS = 4000  # the largest kernel matrix ever held
SCREENING_ROWS = 850  # held-out rows that tell a poor candidate from a fair one
DECIDING_ROWS = 6000  # and a fair one from the best
NEAR_EQUAL = 1.0007  # RMSEs within this ratio differ by at most 0.0014 in R²


def checked(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search) -> tuple[np.ndarray, np.ndarray]:
    """X and y as contiguous float64. The kernels check no bounds, so nothing malformed may reach them."""
    if search not in get_args(Search):
        raise UsageError(f"Unknown search {search!r}. Choose from: {listing(get_args(Search))}.")
    X, y = check_regression(X, y)
    parts = [part for fold in folds for part in fold]
    if len(folds) < 2 or any(len(part) == 0 or part.min() < 0 or part.max() >= len(y) for part in parts):
        raise DataError(f"Tuning needs at least 2 folds, each with training and test rows among the {len(y)} given.")
    return X, y


def leading_folds(folds: list[Fold], held_out: int) -> list[Fold]:
    """The first folds, enough to hold out that many rows, and at least two."""
    needed = int(np.searchsorted(np.cumsum([len(fold.test) for fold in folds]), held_out)) + 1
    return folds[: max(needed, 2)]


def score_table(settings: Mapping[str, Any], errors: np.ndarray) -> pd.DataFrame:
    """Rows of a tuning curve, from RMSEs of shape (n_folds, n_candidates)."""
    spread = errors.std(axis=0, ddof=1) / np.sqrt(len(errors))
    return pd.DataFrame({**settings, "rmse": errors.mean(axis=0), "rmse_se": spread, "folds": len(errors)})


def conclude(model: Any, tables: list[pd.DataFrame], settings: dict[str, float]) -> Tuned:
    """The result, whose curve has each candidate's last score and marks the chosen one."""
    curve = pd.concat(tables, ignore_index=True)
    curve = curve.drop_duplicates(list(settings), keep="last", ignore_index=True)
    curve["chosen"] = (curve[list(settings)] == pd.Series(settings)).all(axis=1)
    return Tuned(model, settings, curve)


def paper_search_cost(name: str, n_rows: int, n_features: int, n_folds: int) -> tuple[int, float]:
    """How many fits the paper's grid holds, and the order of magnitude of their core-seconds."""
    size, cells = min(n_rows, KERNEL_ROWS), n_rows * n_features
    paths, linear_fit = len(COSTS) * len(MARGINS), 0.001 + 6e-10 * cells * min(n_rows, n_features)
    kernel_fit = 0.0001 + 4e-10 * size**2
    sizes = min(max(n_rows, FOREST_MIN_N[0]), FOREST_MIN_N[1]) - FOREST_MIN_N[0] + 1
    polynomials = paths * len(DEGREES) * len(SCALE_FACTORS)
    costs = {
        # One deep forest serves every min_n.
        "randomForest": (n_features * sizes, n_features * N_TREES * 1e-8 * cells),
        "xgboost": (BOOSTING_CANDIDATES, BOOSTING_CANDIDATES * N_TREES * 1e-9 * cells),
        "svrLinear": (paths, paths * linear_fit),
        "svrPoly": (polynomials, polynomials * 2 * kernel_fit),
        "svrRbf": (paths * len(RBF_SIGMAS), paths * len(RBF_SIGMAS) * kernel_fit),
    }
    if name not in costs:
        raise UsageError(f"There is no grid for {name!r}. Choose from: {listing(costs)}.")
    candidates, seconds = costs[name]
    return candidates * n_folds, seconds * n_folds
