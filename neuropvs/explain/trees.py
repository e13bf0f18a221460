"""Tree ensembles, explained leaf by leaf."""

from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.special import comb

from neuropvs.algorithms.models import TreeEnsemble
from neuropvs.explain import leaves
from neuropvs.explain.general import REPLICATES, Bins, Replicates, Special, bin_edges, blocks
from neuropvs.explain.leaf_dependence import add_dependence
from neuropvs.runtime.threads import map_threads

WORK = 6e10  # the budget, in the steps that `Trees._cost` counts
MIN_DRAWS = 4
ROWS = 512  # explained at a time
TREES = 25  # in one task


def _rounded(X: np.ndarray) -> np.ndarray:
    """The values that a tree compares."""
    return X.astype(np.float32).astype(float)


def _columns(X: np.ndarray) -> np.ndarray:
    """(..., n_rows, n_features) in the layout that `leaves` takes."""
    *leading, n_rows, n_features = X.shape
    columns = np.full((*leading, n_features, n_rows + -n_rows % 64), np.nan)
    columns[..., :n_rows] = _rounded(X).swapaxes(-1, -2)
    return columns


def _leaves_depth_first(model: TreeEnsemble, splits: list[np.ndarray]) -> list[np.ndarray]:
    """Each tree's leaves from left to right, given the splits at each depth. Those that pruning cut off are absent."""
    n_leaves, first = np.ones(len(model.feature), dtype=int), np.full(len(model.feature), -1)
    for nodes in reversed(splits):
        n_leaves[nodes] = n_leaves[model.left[nodes]] + n_leaves[model.right[nodes]]
    first[model.roots] = np.cumsum(n_leaves[model.roots]) - n_leaves[model.roots]
    for nodes in splits:
        first[model.left[nodes]], first[model.right[nodes]] = first[nodes], first[nodes] + n_leaves[model.left[nodes]]
    found = np.flatnonzero((model.feature < 0) & (first >= 0))
    return np.split(found[np.argsort(first[found])], first[model.roots[1:]])


class Trees(Special):
    def __init__(self, model: TreeEnsemble) -> None:
        super().__init__(model.predict)
        self.roots = model.roots
        self.nodes = model.feature, model.threshold, model.left, model.right, model.value
        self.parent = np.full(len(model.feature), -1, dtype=np.int32)
        level, splits, at_depth = model.roots, [], []
        while len(level):
            splits.append(inner := level[model.feature[level] >= 0])
            at_depth.append(len(level) - len(inner))
            level = np.concatenate([model.left[inner], model.right[inner]])
            self.parent[level] = np.tile(inner, 2)
        self.leaves_at_depth = np.array(at_depth)
        self.leaves = _leaves_depth_first(model, splits)

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        whole = _columns(background[None])
        return self._shap(X, lambda part, tree: whole, 1, len(background))[0]

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> Replicates | None:
        """Each tree gets its own background rows, so that their errors average out over the ensemble."""
        budget = max(effort * WORK / len(X), REPLICATES * self._cost(MIN_DRAWS))
        if self._cost(len(background)) <= 1.5 * budget:
            return None
        draws = max(bisect(range(1, len(background)), budget / REPLICATES, key=self._cost), MIN_DRAWS)

        def draw(part: slice, tree: int) -> np.ndarray:
            rng = np.random.default_rng([seed, part.start, tree])
            return _columns(np.array([rng.choice(background, draws, replace=False) for _ in range(REPLICATES)]))

        return Replicates(self._shap(X, draw, REPLICATES, draws), ROWS, draws)

    def _cost(self, n_background: int) -> float:
        """Roughly the steps per explained row: patterns of background rows times the share of rows that each meets."""
        depth = np.arange(len(self.leaves_at_depth))
        possible = 2.0 ** np.minimum(depth, 60)
        patterns = possible * n_background / (possible + n_background)
        per_pattern = 0.85**depth * (4 + depth / 2) + 0.5 + n_background / (16 * ROWS)
        return float(self.leaves_at_depth @ (patterns * per_pattern + depth * (0.5 + n_background / (2 * ROWS))))

    def _shap(
        self, X: np.ndarray, backgrounds: Callable[[slice, int], np.ndarray], n_samples: int, n_background: int
    ) -> np.ndarray:
        sizes = np.arange(len(self.leaves_at_depth))
        split = 1 / comb(sizes[:, None] + sizes, sizes)

        def explain(task: tuple[slice, slice]) -> np.ndarray:
            part, trees = task
            columns = _columns(X[part])
            values = np.zeros((n_samples, *columns.shape))
            for tree in range(trees.start, trees.stop):
                others = backgrounds(part, tree)
                leaves.add_shapley(
                    self.leaves[tree], self.nodes, self.parent, columns, others, n_background, split, values
                )
            return values[:, :, : len(X[part])].swapaxes(1, 2)

        tasks = [(part, trees) for part in blocks(len(X), ROWS) for trees in blocks(len(self.roots), TREES)]
        total = np.zeros((n_samples, *X.shape))
        for (part, _), values in zip(tasks, map_threads(explain, tasks), strict=True):
            total[:, part] += values
        return total

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        low, high = bin_edges(X, binned)

        def change(part: slice) -> np.ndarray:
            return leaves.changes(self.roots, self.nodes, *(_rounded(rows[part]) for rows in (X, low, high)))

        changes = np.concatenate(list(map_threads(change, blocks(len(X), ROWS))))
        return [bins.total(changes[:, bins.feature]) for bins in binned]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        own, beyond_rest, _ = self._effects(X, np.empty((0, 2), dtype=np.int64))
        return (beyond_rest - own).T

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        own, _, within_pair = self._effects(X, pairs)
        first, second = pairs.T
        return own[first].T + own[second].T * (first != second) + within_pair.T

    def _effects(self, X: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each feature's partial dependence, and the other results of `add_dependence`, with a column per row of X."""
        (n_rows, n_features), columns = X.shape, _columns(X)
        order = np.argsort(columns[:, :n_rows], axis=1)
        ascending, ends = np.take_along_axis(columns, order, axis=1), [n_features, 2 * n_features]
        members = np.ones(pairs.size), (pairs.ravel(), np.arange(pairs.size) // 2)
        partners = sparse.csr_array(members, shape=(n_features, len(pairs)))
        shared = self.nodes, self.parent, len(self.leaves_at_depth), columns, ascending, pairs
        lists = partners.indptr.astype(np.int64), partners.indices.astype(np.int64)

        def add(trees: slice) -> np.ndarray:
            effects = np.zeros((ends[1] + len(pairs), n_rows + 1))
            add_dependence(np.concatenate(self.leaves[trees]), *shared, lists, *np.split(effects, ends))
            return effects[:, :n_rows]

        total = np.asarray(sum(map_threads(add, blocks(len(self.roots), TREES))))
        own, beyond_rest, within_pair = np.split(total, ends)
        np.put_along_axis(own, order, own.cumsum(axis=1), axis=1)
        return own, beyond_rest, within_pair
