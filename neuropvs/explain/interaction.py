"""Friedman and Popescu's H: how much of a model's variation is interaction."""

import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import UsageError
from neuropvs.explain.general import BATCH, General, blocks
from neuropvs.explain.inputs import Explainable, as_rows, feature_names, position_of
from neuropvs.explain.structure import recognise

ROUNDING = 1e-12  # variation below this share of the predictions' size is not variation

Pairs = Iterable[tuple[Hashable, Hashable]]


def h_statistic(model: Explainable, X: ArrayLike, seed: int = 0, effort: float = 1.0) -> np.ndarray:
    """Measure how much each feature interacts with all the others, by Friedman and Popescu's H.

    If a feature interacts with nothing, the prediction is its partial dependence on that feature plus its partial
    dependence on the others. H is the SD of what those two leave, over the SD of the predictions. It is H and not H²,
    and it is 0 for an additive model.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to average over.
    seed : int, default 0
        Fixes which rows are used, if not all are.
    effort : float, default 1
        Multiplies the work budget for a model of unknown structure. Linear, kernel and tree models use all rows.

    Returns
    -------
    ndarray of shape (n_features,)
        Each feature's H.

    Warns
    -----
    UserWarning
        If the budget allows only a sample of the rows.

    See Also
    --------
    pair_interactions : Which pairs of features interact.

    References
    ----------
    Friedman JH, Popescu BE (2008). Predictive learning via rule ensembles. Annals of Applied Statistics 2:916-954.

    Examples
    --------
    >>> from itertools import product
    >>> from neuropvs.explain import h_statistic
    >>> X = list(product([-1, 1], repeat=3))
    >>> def model(X):
    ...     return 4 * X[:, 0] + 3 * X[:, 1] * X[:, 2]
    >>> h_statistic(model, X)
    array([0. , 0.6, 0.6])
    """
    route, rows = recognise(model, as_rows(X, "X"), feature_names(model, X))
    rows = _rows_within_budget(route, rows, n_sets=rows.shape[1], seed=seed, effort=effort)
    predictions = route.predict(rows)
    return _sd_ratio(route.interaction(rows), predictions[:, None], predictions)


def h_pairwise(model: Explainable, X: ArrayLike, pairs: Pairs, seed: int = 0, effort: float = 1.0) -> np.ndarray:
    """Measure how much the two features of each pair interact, by Friedman and Popescu's H.

    A pair's interaction is the partial dependence on both features, less that on each alone. H (not H²) is its SD over
    the SD of the partial dependence on both. So a pair that hardly matters can have a high H.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to average over.
    pairs : iterable of pairs
        Each has two different features, by label or position.
    seed, effort
        As in `h_statistic`.

    Returns
    -------
    ndarray of shape (n_pairs,)
        Each pair's H.

    See Also
    --------
    pair_interactions : Adds a measure by which to rank the pairs.

    References
    ----------
    Friedman JH, Popescu BE (2008). Predictive learning via rule ensembles. Annals of Applied Statistics 2:916-954.

    Examples
    --------
    >>> from itertools import product
    >>> from neuropvs.explain import h_pairwise
    >>> X = list(product([-1, 1], repeat=3))
    >>> def model(X):
    ...     return 4 * X[:, 0] + 3 * X[:, 1] * X[:, 2]
    >>> h_pairwise(model, X, [(0, 1), (1, 2)])
    array([0., 1.])
    """
    return pair_interactions(model, X, pairs, seed, effort)["h"].to_numpy()


def pair_interactions(
    model: Explainable, X: ArrayLike, pairs: Pairs, seed: int = 0, effort: float = 1.0
) -> pd.DataFrame:
    """Measure each pair's interaction against the pair's own effect, and against the whole model.

    Parameters
    ----------
    model : fitted estimator or function
        It gives one number for each row of an array.
    X : array or DataFrame of shape (n_rows, n_features)
        The rows to average over.
    pairs : iterable of pairs
        Each has two different features, by label or position.
    seed, effort
        As in `h_statistic`.

    Returns
    -------
    DataFrame
        A row for each pair, in their order. `h` is that of `h_pairwise`, which can be high for a pair that hardly
        matters. Rank pairs by `strength`: the SD of the interaction over the SD of the predictions.

    References
    ----------
    Friedman JH, Popescu BE (2008). Predictive learning via rule ensembles. Annals of Applied Statistics 2:916-954.

    Examples
    --------
    >>> from itertools import product
    >>> from neuropvs.explain import pair_interactions
    >>> X = list(product([-1, 1], repeat=3))
    >>> def model(X):
    ...     return 4 * X[:, 0] + 3 * X[:, 1] * X[:, 2]
    >>> pair_interactions(model, X, [(0, 1), (1, 2)])
         h  strength
    0  0.0       0.0
    1  1.0       0.6
    """
    rows = as_rows(X, "X")
    names = feature_names(model, X)
    positions = np.array([_pair_positions(pair, names) for pair in pairs])
    if len(positions) == 0:
        return pd.DataFrame(columns=["h", "strength"], dtype=float)

    route, rows = recognise(model, rows, names)
    n_sets = len(positions) + len(np.unique(positions))
    rows = _rows_within_budget(route, rows, n_sets=n_sets, seed=seed, effort=effort)
    predictions = route.predict(rows)
    h = np.empty(len(positions))
    strength = np.empty(len(positions))
    for block in blocks(len(positions), 2 * BATCH // len(rows)):
        joint_dependence, interaction = _joint_dependence_and_interaction(route, rows, positions[block])
        h[block] = _sd_ratio(interaction, joint_dependence, predictions)
        strength[block] = _sd_ratio(interaction, predictions[:, None], predictions)
    return pd.DataFrame({"h": h, "strength": strength})


def _pair_positions(pair: tuple[Hashable, Hashable], names: Sequence[Hashable]) -> list[int]:
    positions = [position_of(feature, names) for feature in pair] if np.iterable(pair) else []
    if len(positions) != 2 or positions[0] == positions[1]:
        raise UsageError(f"{pair!r} is not a pair of different features. Give a list such as [(0, 1), (0, 2)].")
    return positions


def _joint_dependence_and_interaction(
    route: General, rows: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The partial dependence on each pair, and the part of it that is interaction. Each is (n_rows, n_pairs)."""
    features, members = np.unique(pairs, return_inverse=True)
    singles = np.column_stack([features, features])
    dependence = route.dependence(rows, np.vstack([singles, pairs]))
    on_one, on_both = np.hsplit(dependence, [len(features)])
    return on_both, on_both - on_one[:, members].sum(axis=2)


def _rows_within_budget(route: General, rows: np.ndarray, *, n_sets: int, seed: int, effort: float) -> np.ndarray:
    """All rows, or as many random ones as the partial dependence on `n_sets` sets of features can afford."""
    limit = route.affordable_rows(n_sets, effort)
    if len(rows) <= limit:
        return rows
    warnings.warn(
        f"H is estimated from {limit} of the {len(rows)} rows, because the model's structure is unknown and the work "
        "grows with the square of the rows. Raise effort to use more of them.",
        stacklevel=3,
    )
    return np.random.default_rng(seed).choice(rows, int(limit), replace=False)


def _sd_ratio(interaction: np.ndarray, whole: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each column's SD in `interaction` over that in `whole`, or 0 where either is only rounding."""
    interaction_sd = interaction.std(axis=0)
    whole_sd = whole.std(axis=0)
    both_vary = np.minimum(interaction_sd, whole_sd) > ROUNDING * np.abs(predictions).max()
    return np.divide(interaction_sd, whole_sd, out=np.zeros(len(interaction_sd)), where=both_vary)
