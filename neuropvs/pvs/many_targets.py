"""The paper's scores for many targets at once, as a simulation study needs them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.covariates import Adjustment, code_covariates
from neuropvs.evaluation.inputs import check_inputs
from neuropvs.learners.registry import PAPER_METHODS, entries_named, score_methods
from neuropvs.pvs.scores import Scorer
from neuropvs.pvs.standardised import Standardised


@dataclass(frozen=True, eq=False)
class FittedScores:
    """What `fit_scores` returns. A method's scores are `X @ coef[method] + intercept[method]`.

    Attributes
    ----------
    coef : dict of ndarray of shape (n_features, n_targets)
        Each method's weights, in the units of X and Y.
    intercept : dict of ndarray of shape (n_targets,)
        Each method's intercepts.
    signal_fraction : ndarray of shape (n_targets,)
        The estimates of S, or NaN if no kind of PVS-B was fitted.
    """

    coef: dict[str, np.ndarray]
    intercept: dict[str, np.ndarray]
    signal_fraction: np.ndarray


def fit_scores(X: ArrayLike | BlockMatrix, Y: ArrayLike, methods: Iterable[str] = PAPER_METHODS) -> FittedScores:
    """Fit the scores of Zhao et al. to many targets, with no covariates and no cross-validation.

    Each fit is the one that `PVS` gives. All share one decomposition of X, so thousands of targets are affordable.

    Parameters
    ----------
    X : array or block matrix of shape (n_rows, n_features)
        The maps.
    Y : array of shape (n_rows, n_targets)
        A column for each target.
    methods : list of str, optional
        By default all nine: pvsU, pvsU50, pvsU10, pvsU1, the same four of pvsB, and minP.

    Returns
    -------
    FittedScores
        The weights and intercepts by method, and each target's signal fraction.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.pvs.many_targets import fit_scores
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 50))
    >>> Y = X @ rng.normal(size=(50, 30)) + 10 * rng.normal(size=(200, 30))
    >>> fit_scores(X, Y, ["pvsB", "minP"]).coef["pvsB"].shape
    (50, 30)
    """
    check_inputs(X=X, Y=Y)
    matrix = as_blocks(X)
    n_rows, n_features = matrix.shape
    targets = np.asarray(Y, dtype=float)
    if targets.ndim != 2 or len(targets) != n_rows or not np.isfinite(targets).all():
        raise DataError(f"Y must hold finite numbers, in a column for each target and a row for each of {n_rows} maps.")
    chosen = score_methods(entries_named(methods, "pvs"))
    if not set(chosen) <= set(PAPER_METHODS):
        raise UsageError(f"fit_scores fits only {' '.join(PAPER_METHODS)}. For PVS-auto, use PVS('auto').")

    intercept_alone = Adjustment(code_covariates(None, n_rows))
    Z = Standardised(matrix, [intercept_alone])
    scorer = Scorer(Z)
    n_targets = targets.shape[1]
    coef = {name: np.empty((n_features, n_targets), order="F") for name in chosen}
    signal_fraction = np.empty(n_targets)
    for start in range(0, n_targets, scorer.batch_size):
        batch = targets.T[start : start + scorer.batch_size, None]
        for target, fits in enumerate(scorer.fit(batch, list(chosen.values())), start):
            signal_fraction[target] = fits[0].signal_fraction[0]
            for name, fit in zip(chosen, fits, strict=True):
                coef[name][:, target] = fit.weights(0) * Z.inverse_scale[0]
    intercept = {name: targets.mean(axis=0) - Z.mean @ weights for name, weights in coef.items()}
    return FittedScores(coef, intercept, signal_fraction)
