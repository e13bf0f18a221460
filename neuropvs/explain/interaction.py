"""Friedman and Popescu's H: how much of a model's variation is interaction."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.errors import UsageError
from neuropvs.explain.general import BATCH, General, blocks
from neuropvs.explain.inputs import as_rows, feature_names, position_of
from neuropvs.explain.structure import recognise

ROUNDING = 1e-12  # variation below this share of the predictions' size is not variation


def h_statistic(model: Any, X: Any, seed: int = 0, effort: float = 1.0) -> np.ndarray:
    """H (not H²) of each feature against all the others, (n_features,).

    All rows are used, except for a model of unknown structure beyond a work budget, which `effort` multiplies.
    Rows are then sampled from `seed`, with a warning.
    """
    route, rows = recognise(model, as_rows(X, "X"), feature_names(model, X))
    rows = _within_budget(route, rows, rows.shape[1], seed, effort)
    predictions = route.predict(rows)
    return _ratio(route.interaction(rows), predictions[:, None], predictions)


def h_pairwise(
    model: Any, X: Any, pairs: Iterable[tuple[Hashable, Hashable]], seed: int = 0, effort: float = 1.0
) -> np.ndarray:
    """H (not H²) of each pair of features, given by name or position, (n_pairs,). Rows as in `h_statistic`."""
    return pair_interactions(model, X, pairs, seed, effort)["h"].to_numpy()


def pair_interactions(
    model: Any, X: Any, pairs: Iterable[tuple[Hashable, Hashable]], seed: int = 0, effort: float = 1.0
) -> pd.DataFrame:
    """Each pair's `h`, and `strength`: the SD of its interaction over the SD of the predictions.

    H is relative to the pair's own joint effect, so a pair that hardly matters can have a high one.
    """
    rows, names = as_rows(X, "X"), feature_names(model, X)
    chosen = []
    for pair in pairs:
        members = [position_of(feature, names) for feature in pair] if np.iterable(pair) else []
        if len(members) != 2 or members[0] == members[1]:
            raise UsageError(f"{pair!r} is not a pair of different features. Give a list such as [(0, 1), (0, 2)].")
        chosen.append(members)
    if not chosen:
        return pd.DataFrame(columns=["h", "strength"], dtype=float)
    route, rows = recognise(model, rows, names)
    rows = _within_budget(route, rows, len(chosen) + len(np.unique(chosen)), seed, effort)
    predictions = route.predict(rows)
    strengths = []
    for part in blocks(len(chosen), 2 * BATCH // len(rows)):
        features, index = np.unique(chosen[part], return_inverse=True)
        curves = route.dependence(rows, np.vstack([np.column_stack([features, features]), chosen[part]]))
        alone, joint = np.hsplit(curves, [len(features)])
        interaction = joint - alone[:, index].sum(axis=2)
        strengths.append([_ratio(interaction, whole, predictions) for whole in (joint, predictions[:, None])])
    return pd.DataFrame(np.hstack(strengths).T, columns=["h", "strength"])


def _within_budget(route: General, rows: np.ndarray, n_sets: int, seed: int, effort: float) -> np.ndarray:
    limit = route.affordable_rows(n_sets, effort)
    if len(rows) <= limit:
        return rows
    warnings.warn(
        f"H is estimated from {limit} of the {len(rows)} rows, because the model's structure is unknown and the work "
        "grows with the square of the rows. Raise effort to use more of them.",
        stacklevel=3,
    )
    return np.random.default_rng(seed).choice(rows, int(limit), replace=False)


def _ratio(interaction: np.ndarray, whole: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    part, total = interaction.std(axis=0), whole.std(axis=0)
    real = np.minimum(part, total) > ROUNDING * np.abs(predictions).max()
    return np.divide(part, total, out=np.zeros(len(part)), where=real)
