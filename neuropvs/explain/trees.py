"""Tree ensembles, explained leaf by leaf. The compiled loops are in `leaves` and `leaf_dependence`."""

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import comb

from neuropvs.algorithms.models import TreeEnsemble
from neuropvs.explain.general import REPLICATES, Bins, Replicates, Structured, at_bin_edges, blocks
from neuropvs.explain.leaf_dependence import add_dependence
from neuropvs.explain.leaves import add_shapley, local_changes
from neuropvs.runtime.threads import map_threads

WORK = 6e10  # the budget, in the steps that `Trees._cost` counts
EXACT_ALLOWANCE = 1.5  # exact values are worth this many times the budget
MIN_DRAWS = 4
ROWS = 512  # explained at a time
TREES = 25  # in one task

# From a block of explained rows and a tree's number, to their backgrounds in the layout of `_padded_columns`.
Backgrounds = Callable[[slice, int], np.ndarray]


class _Dependence(NamedTuple):
    """Parts of the prediction, with a column for each row. Each is right up to a constant."""

    on_feature: np.ndarray  # (n_features, n_rows), the partial dependence on each feature
    beyond_others: np.ndarray  # (n_features, n_rows), the prediction less its partial dependence on all the others
    within_pair: np.ndarray  # (n_pairs, n_rows), each pair's interaction


class Trees(Structured):
    """The route of a tree ensemble. `General` says what the explaining methods return.

    parent : (n_nodes,), -1 at a root
    leaves : for each tree, its leaves from left to right
    leaves_at_depth : (n_levels,), how many leaves the ensemble has at each depth
    """

    def __init__(self, model: TreeEnsemble) -> None:
        super().__init__(model.predict)
        self.roots = model.roots
        self.nodes = model.nodes
        self.parent = np.full(len(model.feature), -1, dtype=np.int32)
        splits_by_depth = []
        leaves_at_depth = []
        level = model.roots
        while len(level):
            splits = level[model.feature[level] >= 0]
            splits_by_depth.append(splits)
            leaves_at_depth.append(len(level) - len(splits))
            level = np.concatenate([model.left[splits], model.right[splits]])
            self.parent[level] = np.tile(splits, 2)
        self.leaves_at_depth = np.array(leaves_at_depth)
        self.leaves = _leaves_left_to_right(model, splits_by_depth)

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        whole_background = _padded_columns(background[None])
        values = self._shap(X, lambda rows, tree: whole_background, n_replicates=1, n_background=len(background))
        return values[0]

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Each tree gets its own background rows, so that their errors average out over the ensemble."""
        budget_per_row = max(effort * WORK / len(X), REPLICATES * self._cost(MIN_DRAWS))
        if self._cost(len(background)) <= EXACT_ALLOWANCE * budget_per_row:
            return None
        n_affordable = bisect(range(1, len(background)), budget_per_row / REPLICATES, key=self._cost)
        n_draws = max(n_affordable, MIN_DRAWS)

        def draw_backgrounds(rows: slice, tree: int) -> np.ndarray:
            rng = np.random.default_rng([seed, rows.start, tree])
            samples = [rng.choice(background, n_draws, replace=False) for _ in range(REPLICATES)]
            return _padded_columns(np.array(samples))

        values = self._shap(X, draw_backgrounds, n_replicates=REPLICATES, n_background=n_draws)
        return Replicates(values, rows_per_group=ROWS, n_draws=n_draws)

    def _cost(self, n_background: int) -> float:
        """Roughly the steps per explained row: patterns of background rows times the share of rows that each meets."""
        depth = np.arange(len(self.leaves_at_depth))
        possible_patterns = 2.0 ** np.minimum(depth, 60)
        patterns = possible_patterns * n_background / (possible_patterns + n_background)
        per_pattern = 0.85**depth * (4 + depth / 2) + 0.5 + n_background / (16 * ROWS)
        marking = depth * (0.5 + n_background / (2 * ROWS))
        return float(self.leaves_at_depth @ (patterns * per_pattern + marking))

    def _shap(self, X: np.ndarray, backgrounds: Backgrounds, *, n_replicates: int, n_background: int) -> np.ndarray:
        """Shapley values of shape (n_replicates, n_rows, n_features), each against `n_background` rows."""
        counts = np.arange(len(self.leaves_at_depth))
        order_chances = 1 / comb(counts[:, None] + counts, counts)

        def values_of(task: tuple[slice, slice]) -> np.ndarray:
            rows, trees = task
            columns = _padded_columns(X[rows])
            values = np.zeros((n_replicates, *columns.shape))
            for tree in range(trees.start, trees.stop):
                add_shapley(
                    leaves=self.leaves[tree],
                    nodes=self.nodes,
                    parent=self.parent,
                    columns=columns,
                    backgrounds=backgrounds(rows, tree),
                    n_background=n_background,
                    order_chances=order_chances,
                    values=values,
                )
            n_rows = rows.stop - rows.start
            return values[:, :, :n_rows].swapaxes(1, 2)

        tasks = [(rows, trees) for rows in blocks(len(X), ROWS) for trees in blocks(len(self.roots), TREES)]
        total = np.zeros((n_replicates, *X.shape))
        for (rows, _), values in zip(tasks, map_threads(values_of, tasks), strict=True):
            total[:, rows] += values
        return total

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        lower, upper = at_bin_edges(X, binned)

        def changes_of(rows: slice) -> np.ndarray:
            return local_changes(
                self.roots, self.nodes, _rounded(X[rows]), _rounded(lower[rows]), _rounded(upper[rows])
            )

        changes = np.concatenate(list(map_threads(changes_of, blocks(len(X), ROWS))))
        return [bins.total(changes[:, bins.feature]) for bins in binned]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        no_pairs = np.empty((0, 2), dtype=np.int64)
        dependence = self._dependence(X, no_pairs)
        return (dependence.beyond_others - dependence.on_feature).T

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        on_feature, _, within_pair = self._dependence(X, pairs)
        first, second = pairs.T
        has_second = first != second
        return on_feature[first].T + on_feature[second].T * has_second + within_pair.T

    def _dependence(self, X: np.ndarray, pairs: np.ndarray) -> _Dependence:
        n_rows, n_features = X.shape
        columns = _padded_columns(X)
        order = np.argsort(columns[:, :n_rows], axis=1)
        sorted_columns = np.take_along_axis(columns, order, axis=1)
        pair_lists = _pairs_of_each_feature(pairs, n_features)
        boundaries = [n_features, 2 * n_features]  # The three results are stacked, so that one sum adds them all.

        def stacked_results_of(trees: slice) -> np.ndarray:
            stacked = np.zeros((2 * n_features + len(pairs), n_rows + 1))
            jumps, beyond_others, within_pair = np.split(stacked, boundaries)
            add_dependence(
                leaves=np.concatenate(self.leaves[trees]),
                nodes=self.nodes,
                parent=self.parent,
                n_levels=len(self.leaves_at_depth),
                columns=columns,
                sorted_columns=sorted_columns,
                pairs=pairs,
                pair_lists=pair_lists,
                jumps=jumps,
                beyond_others=beyond_others,
                within_pair=within_pair,
            )
            return stacked[:, :n_rows]

        total = np.asarray(sum(map_threads(stacked_results_of, blocks(len(self.roots), TREES))))
        jumps, beyond_others, within_pair = np.split(total, boundaries)
        on_feature = np.empty_like(jumps)
        np.put_along_axis(on_feature, order, jumps.cumsum(axis=1), axis=1)
        return _Dependence(on_feature, beyond_others, within_pair)


def _rounded(X: np.ndarray) -> np.ndarray:
    """The values that a tree compares."""
    return X.astype(np.float32).astype(float)


def _padded_columns(X: np.ndarray) -> np.ndarray:
    """X (..., n_rows, n_features) as `leaves` takes it: rounded, transposed, and padded with NaN to whole words."""
    *leading, n_rows, n_features = X.shape
    n_padding = -n_rows % 64
    columns = np.full((*leading, n_features, n_rows + n_padding), np.nan)
    columns[..., :n_rows] = _rounded(X).swapaxes(-1, -2)
    return columns


def _pairs_of_each_feature(pairs: np.ndarray, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the pairs that each feature is in, as the row pointers and the indices of a CSR matrix."""
    pair_numbers = np.repeat(np.arange(len(pairs)), 2)
    membership = sparse.csr_array((np.ones(pairs.size), (pairs.ravel(), pair_numbers)), shape=(n_features, len(pairs)))
    return membership.indptr.astype(np.int64), membership.indices.astype(np.int64)


def _leaves_left_to_right(model: TreeEnsemble, splits_by_depth: list[np.ndarray]) -> list[np.ndarray]:
    """Each tree's leaves in depth-first order. Those that pruning cut off are absent."""
    n_leaves_below = np.ones(len(model.feature), dtype=int)
    for splits in reversed(splits_by_depth):
        n_leaves_below[splits] = n_leaves_below[model.left[splits]] + n_leaves_below[model.right[splits]]

    # Where each node's leftmost leaf comes among those of the whole ensemble.
    first_rank = np.full(len(model.feature), -1)
    first_rank[model.roots] = np.cumsum(n_leaves_below[model.roots]) - n_leaves_below[model.roots]
    for splits in splits_by_depth:
        left = model.left[splits]
        first_rank[left] = first_rank[splits]
        first_rank[model.right[splits]] = first_rank[splits] + n_leaves_below[left]

    leaves = np.flatnonzero((model.feature < 0) & (first_rank >= 0))
    ordered = leaves[np.argsort(first_rank[leaves])]
    return np.split(ordered, first_rank[model.roots[1:]])
