"""Marginal (interventional) Shapley values, and the importance that follows from them."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.explain.general import REPLICATES, General
from neuropvs.explain.inputs import Explainable, as_background, as_rows, feature_names
from neuropvs.explain.structure import recognise

MAX_INFLATION = 1.25  # beyond it, the jackknife leaves a bias that the standard error does not show
FEATURES_SHOWN = 5


@dataclass(frozen=True, repr=False)
class ShapImportance:
    """Shapley values, and how much each feature matters overall. `shap_importance` returns it.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_features)
        The Shapley values, in the units of the predictions.
    importance : ndarray of shape (n_features,)
        The mean absolute value, less the bias that sampling adds to it.
    error : ndarray of shape (n_features,)
        The standard error of `importance` from sampling, and 0 when exact. It does not cover the choice of
        participants or the fit of the model.
    n_background : int
        The number of background rows used for each explained row.
    exact : bool
        Whether nothing was sampled.
    """

    values: np.ndarray
    importance: np.ndarray
    error: np.ndarray
    n_background: int
    exact: bool

    def __repr__(self) -> str:
        n_rows, n_features = self.values.shape
        method = "exact" if self.exact else "sampled"
        return f"<ShapImportance: {n_rows} rows, {n_features} features, {method}, {self.n_background} background rows>"

    def _repr_html_(self) -> str:
        table = pd.DataFrame({"importance": self.importance, "error": self.error}).rename_axis(columns="feature")
        return table.nlargest(FEATURES_SHOWN, "importance").to_html(float_format="{:.3g}".format)


def shap_values(model: Explainable, X: ArrayLike, background: ArrayLike, seed: int = 0) -> np.ndarray:
    """Share out each row's prediction among the features.

    Start from a background row, and replace its features by the explained row's one at a time. A feature's Shapley
    value is the change in prediction at its turn, averaged over all orders and all background rows. These are the
    marginal (interventional) values: a feature that the model ignores gets 0, even if it correlates with one it uses.

    Every background row is used, however long that takes. The values are exact, except that a model of unknown
    structure with more than 10 features gets random orders.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to explain.
    background : array or DataFrame of shape (n_background, n_features)
        The rows to compare them with, usually the training rows.
    seed : int, default 0
        Fixes the random orders, where there are any.

    Returns
    -------
    ndarray of shape (n_rows, n_features)
        Each row adds up to its prediction less the mean prediction for the background.

    See Also
    --------
    shap_importance : The same within a work budget, with each feature's overall importance.

    References
    ----------
    Lundberg SM, Lee SI (2017). A unified approach to interpreting model predictions. Advances in Neural Information
    Processing Systems 30.

    Examples
    --------
    The first feature acts alone, and the other two share their product equally.

    >>> from neuropvs.explain import shap_values
    >>> def model(X):
    ...     return 3 * X[:, 0] + X[:, 1] * X[:, 2]
    >>> shap_values(model, X=[[1, 2, 4]], background=[[0, 0, 0]])
    array([[3., 4., 4.]])
    """
    route, rows, background_rows = _route_and_rows(model, X, background)
    return route.shap(rows, background_rows, seed)


def shap_importance(
    model: Explainable, X: ArrayLike, background: ArrayLike, seed: int = 0, effort: float = 1.0
) -> ShapImportance:
    """Rank features by their mean absolute Shapley value, within a work budget.

    The values are those of `shap_values` where the whole background fits the budget. Otherwise they are the mean of
    four independent estimates from sampled background rows, and still add up. Noise inflates absolute values, so the
    importance is then corrected by the jackknife, and comes with a standard error.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to explain.
    background : array or DataFrame of shape (n_background, n_features)
        The rows to compare them with, usually the training rows.
    seed : int, default 0
        Fixes the sampling.
    effort : float, default 1
        Multiplies the budget. Four times the effort about halves the error.

    Returns
    -------
    ShapImportance
        With the Shapley `values`, each feature's `importance`, and its `error` from sampling.

    Warns
    -----
    UserWarning
        If the values are too noisy for the correction to hold.

    References
    ----------
    Lundberg SM, Lee SI (2017). A unified approach to interpreting model predictions. Advances in Neural Information
    Processing Systems 30.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from neuropvs.explain import shap_importance
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = LinearRegression().fit(X, X[:, 0] - 3 * X[:, 2])
    >>> shap = shap_importance(model, X[:40], background=X)
    >>> shap
    <ShapImportance: 40 rows, 3 features, exact, 100 background rows>
    >>> np.argsort(-shap.importance).tolist()
    [2, 0, 1]
    """
    route, rows, background_rows = _route_and_rows(model, X, background)
    replicates = route.sample_shap(rows, background_rows, seed, effort)
    if replicates is None:
        values = route.shap(rows, background_rows, seed)
        importance = np.abs(values).mean(axis=0)
        no_error = np.zeros(rows.shape[1])
        return ShapImportance(values, importance, no_error, n_background=len(background_rows), exact=True)

    row_totals = route.predict(rows) - route.predict(background_rows).mean()
    estimates = _adjust_to_totals(replicates.values, row_totals)
    importance, error = _jackknife_importance(estimates, replicates.rows_per_group)
    values = estimates.mean(axis=0)
    n_background = min(REPLICATES * replicates.n_draws, len(background_rows))
    if np.abs(values).mean() > MAX_INFLATION * importance.mean():
        warnings.warn(
            f"With {n_background} background rows for each row, these Shapley values are mostly sampling noise and "
            "their importance is too high. Raise effort, or call shap_values.",
            stacklevel=2,
        )
    return ShapImportance(values, importance, error, n_background=n_background, exact=False)


def _route_and_rows(model: Explainable, X: ArrayLike, background: ArrayLike) -> tuple[General, np.ndarray, np.ndarray]:
    """The model's route, and the explained and the background rows as that route takes them."""
    rows = as_rows(X, "X")
    all_rows = np.vstack([rows, as_background(background, X)])
    route, scaled = recognise(model, all_rows, feature_names(model, X))
    return route, scaled[: len(rows)], scaled[len(rows) :]


def _adjust_to_totals(estimates: np.ndarray, row_totals: np.ndarray) -> np.ndarray:
    """Make each row of `estimates` (n_replicates, n_rows, n_features) add up to its total.

    The shortfall is pure sampling noise, so it is shared out in proportion to the features' noise variances.
    """
    noise = estimates.var(axis=0).sum(axis=0)
    shares = noise / noise.sum() if noise.any() else np.full(len(noise), 1 / len(noise))
    shortfall = row_totals - estimates.sum(axis=2)
    return estimates + shortfall[:, :, None] * shares


def _jackknife_importance(estimates: np.ndarray, rows_per_group: int) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean absolute value and its standard error, from `estimates` (n_replicates, n_rows, n_features).

    Noise inflates absolute values in proportion to its variance. Leaving out one replicate raises that variance by a
    known factor, which shows the inflation and so removes it. Rows that shared their draws are not independent, so
    the error is taken over groups of them.
    """
    n_replicates, n_rows, _ = estimates.shape
    total = estimates.sum(axis=0)
    pseudo_values = np.abs(total) - np.abs(total - estimates)
    group_starts = np.arange(0, n_rows, rows_per_group)
    by_group = np.add.reduceat(pseudo_values, group_starts, axis=1) / n_rows
    importance = np.maximum(by_group.mean(axis=0).sum(axis=0), 0)
    variance = by_group.var(axis=0, ddof=1).sum(axis=0) / n_replicates
    return importance, np.sqrt(variance)
