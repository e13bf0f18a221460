"""The public entry: test every feature against one target or several."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import stdtr

from neuropvs.association.corrections import benjamini_hochberg, bonferroni
from neuropvs.association.design import Design
from neuropvs.association.enhancement import enhance
from neuropvs.association.graph import Graph
from neuropvs.association.permutation import Permuter, family_wise_p, null_maxima
from neuropvs.association.regression import Regression, ordinary_t
from neuropvs.errors import UsageError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.evaluation.targets import check_same_order


@dataclass(frozen=True)
class Association:
    """Maps of shape (features,), or (targets, features) when y has columns. Every p is two-sided."""

    beta: np.ndarray  # change in the feature per unit of the target
    se: np.ndarray
    t: np.ndarray  # beta / se, on `df` degrees of freedom
    p: np.ndarray
    p_fdr: np.ndarray
    p_bonferroni: np.ndarray
    t_ols: np.ndarray  # what permutations and TFCE use; it differs from `t` only when `robust`
    tested: np.ndarray  # (features,): false where nothing varies beyond the covariates, giving t = 0 and p = 1
    robust: bool  # whether `se` is cluster-robust
    df: int
    n: int
    p_fwe: np.ndarray | None = None
    null_max_t: np.ndarray | None = None  # the largest |t_ols| of each permutation, along the last axis
    tfce: np.ndarray | None = None
    p_tfce: np.ndarray | None = None
    null_max_tfce: dict[str, np.ndarray] | None = None  # likewise, for "surface" and "volume" where present


def associate(
    X: Any,
    y: Any,
    covariates: Any = None,
    groups: Any = None,
    permutations: int = 0,
    *,
    sites: Any = None,
    adjacency: Any = None,
    tfce: bool = False,
    sizes: Any = None,
    on_surface: Any = None,
    seed: int = 0,
) -> Association:
    """Fit `feature ~ target + covariates + site` for each feature and each target.

    X : (n, features), an array or a block matrix; never copied whole
    y : (n,) or (n, targets)
    groups : family labels; they make standard errors cluster-robust and restrict permutations
    permutations : how many to draw for the family-wise p-values
    sites : labels of a categorical covariate, within which permutations stay
    tfce : also enhance the t map, with `adjacency`, `sizes` and `on_surface` as in `neuropvs.association.tfce`
    """
    for name, count in {"permutations": permutations, "seed": seed}.items():
        if not isinstance(count, Integral) or count < 0:
            raise UsageError(f"{name} must be a whole number, zero or more, but is {count!r}.")
    if tfce and adjacency is None:
        raise UsageError("TFCE needs to know which features touch. Pass adjacency, a sparse matrix.")
    check_same_order(X, y, covariates, groups, sites)
    matrix = as_blocks(X)
    n_rows, n_features = matrix.shape
    design = Design(y, n_rows, covariates, groups, sites)
    graph = Graph(n_features, adjacency, sizes, on_surface) if tfce else None
    permuter = Permuter(design, Exchangeability(n_rows, groups, sites), seed) if permutations else None

    fit = Regression(matrix, design)
    maxima = None if permuter is None else null_maxima(matrix, fit.features, permuter, graph, permutations)

    tested = fit.features.scale > 0
    t_ols = ordinary_t(fit.r, design.residual_df)
    t = np.divide(fit.beta, fit.se, out=np.zeros_like(fit.beta), where=tested)
    p = 2 * stdtr(design.df, -np.abs(t))
    maps = {"beta": fit.beta, "se": fit.se, "t": t, "t_ols": t_ols, "p": p}
    maps["p_fdr"], maps["p_bonferroni"] = _correct(benjamini_hochberg, p, tested), _correct(bonferroni, p, tested)
    if graph is not None:
        maps["tfce"] = np.array([enhance(row.astype(np.float32), graph) * np.sign(row) for row in t_ols])

    rows = 0 if np.ndim(y) == 1 else slice(None)
    null_max_tfce = None
    if maxima is not None:
        maps["null_max_t"] = maxima[:, 0]
        maps["p_fwe"] = _family_wise(t_ols, maxima[:, :1], [slice(None)])
        if graph is not None:
            null_max_tfce = {kind: maxima[rows, column] for column, kind in enumerate(graph.kinds, start=1)}
            maps["p_tfce"] = _family_wise(maps["tfce"], maxima[:, 1:], list(graph.kinds.values()))
    return Association(
        **{name: values[rows] for name, values in maps.items()},
        null_max_tfce=null_max_tfce,
        tested=tested,
        robust=bool(design.family_sums),
        df=design.df,
        n=n_rows,
    )


def _correct(correction: Callable[[np.ndarray], np.ndarray], p: np.ndarray, tested: np.ndarray) -> np.ndarray:
    corrected = np.ones_like(p)
    for row, values in zip(corrected, p, strict=True):
        row[tested] = correction(values[tested])
    return corrected


def _family_wise(statistics: np.ndarray, maxima: np.ndarray, parts: list[Any]) -> np.ndarray:
    return np.array([family_wise_p(np.abs(row), null, parts) for row, null in zip(statistics, maxima, strict=True)])
