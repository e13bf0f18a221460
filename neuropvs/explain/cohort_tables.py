"""The explainers as tables for a cohort of any size, each with its standard error from sampling.

Forests and kernel models grow with their training rows, so explaining every row takes time in proportion to the square
of the cohort. But importance, local effects and H are averages over rows, and are precise long before that. A large
cohort is therefore explained in a few random groups of rows, whose spread gives the error. In a smaller one, every row
is used and the results are those of the functions that these call.

X has shape (n_rows, n_features) throughout, and a feature is its position.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuropvs.explain.inputs import Explainable
from neuropvs.explain.interaction import h_statistic, pair_interactions
from neuropvs.explain.local_effects import ale_curves
from neuropvs.explain.shapley import shap_importance

LARGEST_UNSAMPLED = 4096  # rows
N_GROUPS = 4
GROUP_ROWS = 512
SHAP_GROUP_ROWS = 256  # Shapley values cost far more for each row


def importance_table(model: Explainable, X: np.ndarray, background: np.ndarray, seed: int = 0) -> pd.DataFrame:
    """A row for each feature, with its mean absolute Shapley value as `importance`, and that value's `error`."""
    if max(len(X), len(background)) <= LARGEST_UNSAMPLED:
        shap = shap_importance(model, X, background, seed)
        return pd.DataFrame({"importance": shap.importance, "error": shap.error})

    rng = np.random.default_rng(seed)
    explained_groups = _random_groups(X, rng, SHAP_GROUP_ROWS)
    background_groups = _random_groups(background, rng)
    by_group = []
    for rows, background_rows in zip(explained_groups, background_groups, strict=True):
        group_seed = int(rng.integers(2**63))
        shap = shap_importance(model, rows, background_rows, group_seed, effort=1 / N_GROUPS)
        by_group.append(shap.importance)
    return pd.DataFrame({"importance": np.mean(by_group, axis=0), "error": _standard_error(by_group)})


def ale_table(model: Explainable, X: np.ndarray, seed: int = 0) -> pd.DataFrame:
    """The table of `ale_curves`, with each point's `error`. Sampled curves span the values of the sampled rows."""
    if len(X) <= LARGEST_UNSAMPLED:
        return ale_curves(model, X).assign(error=0.0)

    groups = _random_groups(X, np.random.default_rng(seed))
    table = ale_curves(model, np.vstack(groups))
    by_group = [_interpolate(ale_curves(model, rows), at=table) for rows in groups]
    return table.assign(error=_standard_error(by_group))


def h_table(model: Explainable, X: np.ndarray, seed: int = 0) -> pd.DataFrame:
    """A row for each feature, with its `h` against all the others, and that value's `error`."""
    if len(X) <= LARGEST_UNSAMPLED:
        return pd.DataFrame({"h": h_statistic(model, X, seed), "error": 0.0})

    by_group = [h_statistic(model, rows, seed) for rows in _random_groups(X, np.random.default_rng(seed))]
    return pd.DataFrame({"h": np.mean(by_group, axis=0), "error": _standard_error(by_group)})


def pair_table(model: Explainable, X: np.ndarray, pairs: Sequence[tuple[int, int]], seed: int = 0) -> pd.DataFrame:
    """The table of `pair_interactions`, with the `error` of each pair's strength."""
    if len(X) <= LARGEST_UNSAMPLED:
        return pair_interactions(model, X, pairs, seed).assign(error=0.0)

    by_group = [pair_interactions(model, rows, pairs, seed) for rows in _random_groups(X, np.random.default_rng(seed))]
    mean = pd.concat(by_group).groupby(level=0).mean()
    return mean.assign(error=_standard_error([table["strength"].to_numpy() for table in by_group]))


def _random_groups(X: np.ndarray, rng: np.random.Generator, size: int = GROUP_ROWS) -> list[np.ndarray]:
    """N_GROUPS samples of `size` rows, with no row in two. If X has too few rows for that, each group is all of X."""
    if len(X) < N_GROUPS * size:
        return [X] * N_GROUPS
    return list(rng.choice(X, size=(N_GROUPS, size), replace=False))


def _standard_error(by_group: Sequence[np.ndarray]) -> np.ndarray:
    return np.std(by_group, axis=0, ddof=1) / np.sqrt(N_GROUPS)


def _interpolate(curves: pd.DataFrame, at: pd.DataFrame) -> np.ndarray:
    """The value of these curves at each `feature` and `x` of another table of curves."""
    values = []
    for (_, curve), (_, points) in zip(curves.groupby("feature"), at.groupby("feature"), strict=True):
        values.append(np.interp(points["x"], curve["x"], curve["ale"]))
    return np.concatenate(values)
