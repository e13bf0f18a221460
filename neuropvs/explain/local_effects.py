"""Accumulated local effects (Apley and Zhu), with iml's bins and centring."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import DataError, UsageError
from neuropvs.explain.general import Bins
from neuropvs.explain.inputs import Explainable, as_rows, feature_names, position_of
from neuropvs.explain.structure import recognise


def ale(model: Explainable, X: ArrayLike, feature: Hashable, bins: int = 20) -> pd.DataFrame:
    """Trace how the prediction changes with one feature, by its accumulated local effects.

    The feature's values are cut into bins at their quantiles. Each row is moved from the lower to the upper edge of its
    own bin, with its other features as they are. The mean changes in prediction are added up from bin to bin, and the
    curve is centred. No row moves far, so the curve can be trusted when features are correlated, as regions are.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to average over. Those that lack the feature are left out.
    feature : label or int
        A column's label or, failing that, its position.
    bins : int, default 20
        The most bins. Equal edges are merged, so a feature with many ties gets fewer.

    Returns
    -------
    DataFrame
        A row for each bin edge: the feature's value `x`, and its effect `ale` in the units of the predictions.

    See Also
    --------
    ale_curves : The curves of all features.

    References
    ----------
    Apley DW, Zhu J (2020). Visualizing the effects of predictor variables in black box supervised learning models.
    Journal of the Royal Statistical Society B 82:1059-1086.

    Examples
    --------
    >>> import pandas as pd
    >>> from neuropvs.explain import ale
    >>> regions = pd.DataFrame({"insula": [0, 1, 2, 3], "cuneus": [5, 3, 4, 1]})
    >>> def model(X):
    ...     return X[:, 0] ** 2 + X[:, 1]
    >>> ale(model, regions, "insula")
         x  ale
    0  0.0 -2.5
    1  1.0 -1.5
    2  2.0  1.5
    3  3.0  6.5
    """
    rows = as_rows(X, "X")
    names = feature_names(model, X)
    curve = _curves(model, rows, names, features=[position_of(feature, names)], n_bins=bins)
    return curve.drop(columns="feature")


def ale_curves(model: Explainable, X: ArrayLike, bins: int = 20) -> pd.DataFrame:
    """Trace the accumulated local effects of every feature, as `ale` does for one.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to average over. Those that lack a feature are left out of its curve.
    bins : int, default 20
        The most bins for each feature.

    Returns
    -------
    DataFrame
        A row for each bin edge of each feature: the `feature`'s label or position, its value `x`, and its effect `ale`
        in the units of the predictions. A constant feature has one row, with an effect of 0.

    References
    ----------
    Apley DW, Zhu J (2020). Visualizing the effects of predictor variables in black box supervised learning models.
    Journal of the Royal Statistical Society B 82:1059-1086.

    Examples
    --------
    >>> import pandas as pd
    >>> from neuropvs.explain import ale_curves
    >>> regions = pd.DataFrame({"insula": [0, 1, 2, 3], "cuneus": [5, 3, 4, 1]})
    >>> def model(X):
    ...     return 2 * X[:, 0] - X[:, 1]
    >>> ale_curves(model, regions, bins=1)
      feature    x  ale
    0  insula  0.0 -3.0
    1  insula  3.0  3.0
    2  cuneus  1.0  2.0
    3  cuneus  5.0 -2.0
    """
    rows = as_rows(X, "X")
    return _curves(model, rows, feature_names(model, X), features=range(rows.shape[1]), n_bins=bins)


def _curves(
    model: Explainable, rows: np.ndarray, names: Sequence[Hashable], *, features: Sequence[int], n_bins: int
) -> pd.DataFrame:
    """The table of `ale_curves` for the features at these positions."""
    if not isinstance(n_bins, int | np.integer) or n_bins < 1:
        raise UsageError(f"bins is {n_bins!r}. Give a whole number of at least 1.")
    route, scaled = recognise(model, rows, names)

    edges = {}
    binned = []
    for feature in features:
        values = rows[:, feature].astype(float)
        edges[feature] = _quantile_edges(values, n_bins, names[feature])
        if len(edges[feature]) > 1:
            binned.append(_assign_bins(feature, values, scaled[:, feature], edges[feature]))

    curves = {feature: np.zeros(1) for feature in features}  # what a constant feature keeps
    for bins, summed_changes in zip(binned, route.local_effects(scaled, binned), strict=True):
        bin_sizes = bins.total(np.ones(len(rows)))
        curves[bins.feature] = _accumulate(summed_changes / bin_sizes, bin_sizes)

    return pd.DataFrame(
        {
            "feature": [names[feature] for feature in features for _ in edges[feature]],
            "x": np.concatenate(list(edges.values())),
            "ale": np.concatenate(list(curves.values())),
        }
    )


def _quantile_edges(values: np.ndarray, n_bins: int, name: Hashable) -> np.ndarray:
    """The distinct edges of up to `n_bins` bins of about equal size. Each is one of the values."""
    present = values[np.isfinite(values)]
    if len(present) == 0:
        raise DataError(f"Feature {name!r} is missing in every row, so it has no curve. Leave it out.")
    return np.unique(np.quantile(present, np.linspace(0, 1, n_bins + 1), method="inverted_cdf"))


def _assign_bins(feature: int, values: np.ndarray, scaled_values: np.ndarray, edges: np.ndarray) -> Bins:
    """Each row's bin, closed on the right, with the edges on the scale that the model's route takes."""
    present = np.flatnonzero(np.isfinite(values))
    bin_of_row = np.full(len(values), -1)
    bin_of_row[present] = np.searchsorted(edges[1:], values[present])
    # An edge is the value of some row, which gives its scaled value too.
    distinct, first_occurrence = np.unique(values[present], return_index=True)
    row_at_edge = present[first_occurrence[np.searchsorted(distinct, edges)]]
    return Bins(feature, scaled_values[row_at_edge], bin_of_row)


def _accumulate(mean_changes: np.ndarray, bin_sizes: np.ndarray) -> np.ndarray:
    """The curve at the edges, centred on the mean over rows of their bins' mid-values."""
    curve = np.concatenate([[0], np.cumsum(mean_changes)])
    mid_values = (curve[1:] + curve[:-1]) / 2
    return curve - np.average(mid_values, weights=bin_sizes)
