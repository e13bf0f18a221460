"""Random forests with ranger's mtry and min_n, and their tuning."""

from itertools import product

import numpy as np
import pandas as pd

from neuropvs.algorithms.fitted import Search, Tuned
from neuropvs.algorithms.forest_trees import Binned, Growth, Tree, bin_features, grow_tree
from neuropvs.algorithms.models import TreeEnsemble
from neuropvs.algorithms.search import (
    DECIDING_ROWS,
    FOREST_MIN_N,
    N_TREES,
    NEAR_EQUAL,
    checked,
    conclude,
    leading_folds,
    score_table,
)
from neuropvs.evaluation.folds import Fold
from neuropvs.runtime.kernels import kernel
from neuropvs.runtime.tasks import run_tasks

TREES_PER_TASK = 20
TREE_PREDICTIONS = 360_000  # held-out rows times trees for each mtry, which sets the noise in its score


def _bootstrap_tree(data: Binned, y: np.ndarray, rows: np.ndarray, growth: Growth, rng: np.random.Generator) -> Tree:
    weights = np.bincount(rows[rng.integers(len(rows), size=len(rows))], minlength=len(y))
    return grow_tree(data, y, weights, growth, rng.integers(2**64, dtype=np.uint64))


def _grow_batch(batch: range, data: Binned, y: np.ndarray, growth: Growth, seed: int) -> list[Tree]:
    rows = np.arange(len(y))
    trees = (_bootstrap_tree(data, y, rows, growth, np.random.default_rng([seed, tree])) for tree in batch)
    return [Tree(*map(np.copy, tree)) for tree in trees]  # frees the room reserved for the largest possible tree


def fit_forest(X: np.ndarray, y: np.ndarray, mtry: int, min_n: int, seed: int, n_trees: int = N_TREES) -> TreeEnsemble:
    """Nodes of `min_n` or fewer rows, counting bootstrap duplicates, are not split."""
    batches = [range(n_trees)[start : start + TREES_PER_TASK] for start in range(0, n_trees, TREES_PER_TASK)]
    shared = bin_features(X), y - y.mean(), Growth(mtry, min_n), seed
    trees = [tree for batch in run_tasks(_grow_batch, batches, *shared, label="Random forest") for tree in batch]
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    feature, threshold, left, value, _ = map(np.concatenate, zip(*trees, strict=True))
    left = np.where(feature < 0, -1, left + np.repeat(roots, sizes))
    right = np.where(feature < 0, -1, left + 1)
    return TreeEnsemble(roots, feature, threshold, left, right, value / n_trees, float(y.mean()))


@kernel
def _add_cut_back(tree: Tree, X: np.ndarray, level_of: np.ndarray, steps: np.ndarray) -> None:
    """Add the tree's predictions and their squares for every min_n, as steps down from the largest min_n."""
    feature, threshold, left, value, weight = tree
    for row in range(len(X)):
        node, level, previous = 0, 0, 0.0
        while True:
            steps[row, level, 0] += value[node] - previous
            steps[row, level, 1] += value[node] ** 2 - previous**2
            if feature[node] < 0:
                break
            previous, level = value[node], level_of[weight[node]]
            node = left[node] + (X[row, feature[node]] > threshold[node])


def _fold_errors(
    item: tuple[int, int], data: Binned, y: np.ndarray, folds: list[Fold], sizes: np.ndarray, n_trees: int, seed: int
) -> np.ndarray:
    """The RMSE that a forest of N_TREES would have at each min_n of the descending `sizes`."""
    mtry, number = item
    train, test = folds[number]
    rng, held_out = np.random.default_rng([seed, number, n_trees]), data.values[test]
    level_of = np.searchsorted(-sizes, -np.arange(len(train) + 1), side="right")  # the first min_n that splits a node
    steps = np.zeros((len(test), len(sizes) + 1, 2))
    for _ in range(n_trees):
        _add_cut_back(_bootstrap_tree(data, y, train, Growth(mtry, int(sizes[-1])), rng), held_out, level_of, steps)
    mean, mean_square = np.cumsum(steps[:, :-1], axis=1).T / n_trees
    # A forest's squared error exceeds an endless one's by the variance between trees over their number.
    excess = (mean_square - mean**2) * n_trees / (n_trees - 1) * (1 / n_trees - 1 / N_TREES)
    return np.sqrt(np.maximum(((mean - y[test]) ** 2 - excess).mean(axis=1), 0))


def score_forests(
    data: Binned, y: np.ndarray, folds: list[Fold], mtrys: list[int], sizes: np.ndarray, n_trees: int, seed: int
) -> pd.DataFrame:
    items = product(mtrys, range(len(folds)))
    errors = run_tasks(_fold_errors, items, data, y - y.mean(), folds, sizes, n_trees, seed, label="Tuning the forest")
    by_fold = np.reshape(errors, (len(mtrys), len(folds), -1)).swapaxes(0, 1).reshape(len(folds), -1)
    return score_table({"mtry": np.repeat(mtrys, len(sizes)), "min_n": np.tile(sizes, len(mtrys))}, by_fold)


def _whole_numbers(low: int, high: int, ratio: float) -> np.ndarray:
    """From `high` down to `low`, in steps of about `ratio`."""
    count = int(np.ceil(np.log(high / low) / np.log(ratio))) + 1
    return np.unique(np.geomspace(low, high, count).round().astype(int))[::-1]


def tune_forest(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search = "fast", seed: int = 0) -> Tuned:
    """Choose mtry and min_n by cross-validated RMSE, and grow 500 trees on all rows."""
    X, y = checked(X, y, folds, search)
    data, (n_rows, n_features) = bin_features(X), X.shape
    smallest, largest = FOREST_MIN_N[0], int(np.clip(n_rows, *FOREST_MIN_N))
    if search == "paper":
        sizes = np.arange(largest, smallest - 1, -1)
        table = score_forests(data, y, folds, list(range(1, n_features + 1)), sizes, N_TREES, seed)
        best = table.loc[table.rmse.idxmin()]
    else:
        folds, sizes = leading_folds(folds, DECIDING_ROWS), _whole_numbers(smallest, largest, 1.25)
        mtrys = _whole_numbers(1, n_features, 2.2).tolist()
        n_trees = int(np.clip(TREE_PREDICTIONS // sum(len(fold.test) for fold in folds), 20, N_TREES // 2))
        table = score_forests(data, y, folds, mtrys, sizes, n_trees, seed)
        # The luck of the trees differs between mtrys, while the true error varies smoothly.
        surface = np.pad(table.rmse.to_numpy().reshape(len(mtrys), -1), [(1, 1), (0, 0)], mode="edge")
        smooth = table.assign(rmse=(surface[:-2] + 2 * surface[1:-1] + surface[2:]).ravel() / 4)
        # Explaining a forest costs in proportion to its leaves.
        near = smooth[smooth.rmse <= NEAR_EQUAL * smooth.rmse.min()]
        best = near.sort_values(["min_n", "rmse"], ascending=[False, True]).iloc[0]
    mtry, min_n = int(best.mtry), int(best.min_n)
    return conclude(fit_forest(X, y, mtry, min_n, seed), [table], {"mtry": mtry, "min_n": min_n})
