"""Accumulated local effects (Apley and Zhu), with iml's bins and centring."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, UsageError
from neuropvs.explain.general import Bins
from neuropvs.explain.inputs import as_rows, feature_names, position_of
from neuropvs.explain.structure import recognise


def ale(model: Any, X: Any, feature: Hashable, bins: int = 20) -> pd.DataFrame:
    """The effect of one feature, given by name or position: a table of `x` and `ale` with a row per bin edge."""
    rows, names = as_rows(X, "X"), feature_names(model, X)
    return _curves(model, rows, names, [position_of(feature, names)], bins).drop(columns="feature")


def ale_curves(model: Any, X: Any, bins: int = 20) -> pd.DataFrame:
    """The effects of all features, as one table of `feature`, `x` and `ale`."""
    rows = as_rows(X, "X")
    return _curves(model, rows, feature_names(model, X), range(rows.shape[1]), bins)


def _curves(
    model: Any, rows: np.ndarray, names: Sequence[Hashable], features: Sequence[int], n_bins: int
) -> pd.DataFrame:
    if not isinstance(n_bins, int | np.integer) or n_bins < 1:
        raise UsageError(f"bins is {n_bins!r}. Give a whole number of at least 1.")
    route, scaled = recognise(model, rows, names)
    edges, binned = [], []
    for feature in features:
        values = rows[:, feature].astype(float)
        present = np.flatnonzero(np.isfinite(values))
        if len(present) == 0:
            raise DataError(f"Feature {names[feature]!r} is missing in every row, so it has no curve. Leave it out.")
        distinct, first = np.unique(values[present], return_index=True)
        at = np.unique(np.quantile(values[present], np.linspace(0, 1, n_bins + 1), method="inverted_cdf"))
        edges.append(at)
        if len(at) > 1:
            of_row = np.full(len(rows), -1)
            of_row[present] = np.searchsorted(at[1:], values[present])
            # Edges are values of some row, which gives their scaled values too.
            binned.append(Bins(feature, scaled[present[first[np.searchsorted(distinct, at)]], feature], of_row))
    curves = {feature: np.zeros(1) for feature in features}  # what a constant feature keeps
    for bins, totals in zip(binned, route.local_effects(scaled, binned), strict=True):
        counts = bins.total(np.ones(len(rows)))
        curve = np.concatenate([[0], np.cumsum(totals / counts)])
        curves[bins.feature] = curve - np.average((curve[1:] + curve[:-1]) / 2, weights=counts)
    labels = [names[feature] for feature, curve in curves.items() for _ in curve]
    return pd.DataFrame({"feature": labels, "x": np.concatenate(edges), "ale": np.concatenate(list(curves.values()))})
