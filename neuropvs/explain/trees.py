"""Tree ensembles, explained leaf by leaf."""

from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import comb

from neuropvs.algorithms.models import TreeEnsemble
from neuropvs.explain import leaves
from neuropvs.explain.general import REPLICATES, Bins, Replicates, Special, blocks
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


class Trees(Special):
    def __init__(self, model: TreeEnsemble) -> None:
        super().__init__(model.predict)
        self.roots = model.roots
        self.nodes = model.feature, model.threshold, model.left, model.right, model.value
        self.parent = np.full(len(model.feature), -1, dtype=np.int32)
        tree = np.full(len(model.feature), -1, dtype=np.int32)  # stays -1 at nodes that pruning cut off
        tree[model.roots] = np.arange(len(model.roots))
        level, at_depth = model.roots, []
        while len(level):
            splits = level[model.feature[level] >= 0]
            at_depth.append(len(level) - len(splits))
            level = np.concatenate([model.left[splits], model.right[splits]])
            self.parent[level] = np.tile(splits, 2)
            tree[level] = tree[self.parent[level]]
        self.leaves_at_depth = np.array(at_depth)
        found = np.flatnonzero((model.feature < 0) & (tree >= 0))
        self.leaves = np.split(found[np.argsort(tree[found], kind="stable")], np.cumsum(np.bincount(tree[found]))[:-1])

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
        low, high = X.copy(), X.copy()
        for bins in binned:
            low[:, bins.feature], high[:, bins.feature] = bins.edges[bins.of_row], bins.edges[bins.of_row + 1]

        def change(part: slice) -> np.ndarray:
            return leaves.changes(self.roots, self.nodes, *(_rounded(rows[part]) for rows in (X, low, high)))

        changes = np.concatenate(list(map_threads(change, blocks(len(X), ROWS))))
        return [bins.total(changes[:, bins.feature]) for bins in binned]

    def interaction(self, X: np.ndarray) -> np.ndarray:
        return self._effects(X, np.empty((0, 2), dtype=np.int64))[1].T

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        order = np.argsort(pairs[:, 0])
        own, _, within_pair = self._effects(X, pairs[order])
        first, second = pairs.T
        return own[first].T + own[second].T * (first != second) + within_pair[np.argsort(order)].T

    def _effects(self, X: np.ndarray, pairs: np.ndarray) -> list[np.ndarray]:
        """The three results of `leaves.add_dependence`, each with a column per row of X."""
        columns, depth, ends = _columns(X), len(self.leaves_at_depth), [X.shape[1], 2 * X.shape[1]]
        present = np.packbits(~np.isnan(columns[0]), bitorder="little").view(np.uint64)

        def add(trees: slice) -> np.ndarray:
            effects = np.zeros((ends[1] + len(pairs), columns.shape[1]))
            some, parts = np.concatenate(self.leaves[trees]), np.split(effects, ends)
            leaves.add_dependence(some, self.nodes, self.parent, depth, columns, present, len(X), pairs, *parts)
            return effects[:, : len(X)]

        return np.split(np.asarray(sum(map_threads(add, blocks(len(self.roots), TREES)))), ends)
