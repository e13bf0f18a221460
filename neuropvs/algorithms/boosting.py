"""XGBoost and its tuning. Candidates are scored by a faster copy of its algorithm; the library fits the winner."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from neuropvs.algorithms.fitted import Search, Tuned
from neuropvs.algorithms.forest_trees import N_BINS, Binned, Growth, bin_features, draw_below, grow_tree, scramble
from neuropvs.algorithms.search import (
    BOOSTING_CANDIDATES,
    DECIDING_ROWS,
    N_TREES,
    NEAR_EQUAL,
    SCREENING_ROWS,
    checked,
    conclude,
    leading_folds,
    score_table,
)
from neuropvs.evaluation.folds import Fold
from neuropvs.runtime.kernels import kernel
from neuropvs.runtime.tasks import run_tasks
from neuropvs.runtime.threads import thread_budget

if TYPE_CHECKING:
    from xgboost import XGBRegressor

MIN_RATE, MAX_RATE, MAX_DEPTH, MAX_MIN_N = 1e-10, 0.1, 15, 1000
MIN_SAMPLE, MAX_SAMPLE = 0.1, 0.99
LEAF_RIDGE, LEAST_GAIN = 1.0, 1e-6  # XGBoost's default lambda, and the gain below which it never splits
STAGE = 20  # trees grown between two looks at the error
PILOT_TREES = 120


class Booster(NamedTuple):
    mtry: int
    min_n: int
    tree_depth: int
    learn_rate: float
    loss_reduction: float
    sample_size: float
    trees: int = N_TREES


def fit_xgboost(X: np.ndarray, y: np.ndarray, booster: Booster, seed: int) -> "XGBRegressor":
    from xgboost import XGBRegressor

    return XGBRegressor(
        n_estimators=booster.trees,
        colsample_bynode=min((booster.mtry + 0.5) / X.shape[1], 1.0),  # XGBoost rounds the count down
        min_child_weight=booster.min_n,
        max_depth=booster.tree_depth,
        learning_rate=booster.learn_rate,
        gamma=booster.loss_reduction,
        subsample=booster.sample_size,
        reg_lambda=LEAF_RIDGE,
        base_score=float(y.mean()),
        tree_method="hist",
        max_bin=N_BINS,
        random_state=seed,
        n_jobs=thread_budget(),
    ).fit(X, y)


@kernel
def _add_trees(
    data: Binned, residual: np.ndarray, fold: Fold, growth: Growth, rate: float, share: float, keys: np.ndarray
) -> np.ndarray:
    """Grow a tree per key and take it off every row's residual. Returns the held-out RMSE after each."""
    X, (train, test) = data.values, fold
    errors, weights, nodes = np.zeros(len(keys)), np.zeros(len(X), np.int64), np.empty(len(X), np.uint32)
    for number, key in enumerate(keys):
        sampling = scramble(key, -1)
        for row in train:
            weights[row] = draw_below(sampling, row, 1 << 30) < share * (1 << 30)
        feature, threshold, left, value, _ = grow_tree(data, residual, weights, growth, key)
        # Leaves lead back to themselves, so all rows descend a level at a time without a branch.
        depths = np.zeros(len(feature), np.int64)
        for node in range(len(feature)):
            if feature[node] < 0:
                feature[node], threshold[node], left[node] = 0, np.inf, node
            else:
                depths[left[node]] = depths[left[node] + 1] = depths[node] + 1
        nodes[:] = 0
        for _ in range(depths[-1]):
            for row in range(len(X)):
                at = nodes[row]
                nodes[row] = left[at] + (X[row, np.uint32(feature[at])] > threshold[at])
        for row in range(len(X)):
            residual[row] -= rate * value[nodes[row]]
        for row in test:
            errors[number] += residual[row] ** 2
    return np.sqrt(errors / len(test))


def staged_errors(
    booster: Booster, data: Binned, y: np.ndarray, folds: list[Fold], seed: int, stop_early: bool = False
) -> np.ndarray:
    """Held-out RMSE by fold and number of trees. All folds stop together, well after their mean's minimum."""
    gain = max(booster.loss_reduction, LEAST_GAIN)
    growth = Growth(booster.mtry, 1, booster.min_n, booster.tree_depth, LEAF_RIDGE, gain)
    keys = np.random.default_rng(seed).integers(2**64, size=(len(folds), booster.trees), dtype=np.uint64)
    residuals, errors = [y - y[fold.train].mean() for fold in folds], np.empty(keys.shape)
    for start in range(0, booster.trees, STAGE):
        stop = start + STAGE
        for number, fold in enumerate(folds):
            steps = booster.learn_rate, booster.sample_size, keys[number, start:stop]
            errors[number, start:stop] = _add_trees(data, residuals[number], fold, growth, *steps)
        if stop_early and stop >= 1.25 * errors[:, :stop].mean(axis=0).argmin() + STAGE:
            return errors[:, :stop]
    return errors


def _score(booster: Booster, data: Binned, y: np.ndarray, folds: list[Fold], seed: int, pilot: bool) -> pd.DataFrame:
    """A pilot is scored at its best number of trees, any other candidate at its last."""
    errors = staged_errors(booster, data, y, folds, seed, stop_early=pilot)
    trees = int(errors.mean(axis=0).argmin()) + 1 if pilot else booster.trees
    return score_table(booster._replace(trees=trees)._asdict(), errors[:, [trees - 1]])


def _ranked(table: pd.DataFrame) -> list[Booster]:
    rows = table.sort_values("rmse", kind="stable")[list(Booster._fields)]
    return [Booster(*row) for row in rows.itertuples(index=False)]


def _spread_over(booster: Booster, trees: int, stretch: float = 1.0) -> Booster:
    """The same total step, learn_rate times trees, taken in about that many trees."""
    rate = float(np.clip(stretch * booster.learn_rate * booster.trees / trees, MIN_RATE, MAX_RATE))
    return booster._replace(learn_rate=rate, trees=N_TREES)


def _latin_hypercube(count: int, dimensions: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return (
        rng.permuted(np.tile(np.arange(count), (dimensions, 1)), axis=1).T + rng.random((count, dimensions))
    ) / count


def _gain_and_sample(gain: float, sample: float) -> tuple[float, float]:
    return 10 ** (11.5 * gain - 10), MIN_SAMPLE + (MAX_SAMPLE - MIN_SAMPLE) * sample


def paper_candidates(n_features: int, seed: int) -> list[Booster]:
    return [
        Booster(
            1 + int(mtry * n_features),
            2 + int(size * (MAX_MIN_N - 1)),
            1 + int(depth * MAX_DEPTH),
            MIN_RATE * (MAX_RATE / MIN_RATE) ** rate,
            *_gain_and_sample(gain, sample),
        )
        for mtry, size, depth, rate, gain, sample in _latin_hypercube(BOOSTING_CANDIDATES, 6, seed).tolist()
    ]


def _first_pilots(count: int, n_rows: int, n_features: int, seed: int) -> list[Booster]:
    """The paper's ranges, denser at the low ends, and with no min_n so large that it forbids every split."""
    pilots = []
    for mtry, size, depth, gain, sample in _latin_hypercube(count, 5, seed).tolist():
        loss_reduction, sample_size = _gain_and_sample(gain, sample)
        min_n = round(2 * np.clip(n_rows * sample_size / 6, 1, MAX_MIN_N / 2) ** size)
        counts = 1 + int(mtry**2 * n_features), min_n, int((MAX_DEPTH + 1) ** depth)
        pilots.append(Booster(*counts, MAX_RATE, loss_reduction, sample_size))
    return pilots


def _neighbours(booster: Booster, n_features: int) -> list[Booster]:
    """One step each way along each setting that shapes the trees."""
    moves = []
    for factor in (0.5, 2.0):
        depth = round(booster.tree_depth * factor**0.6 + np.log2(factor) / 4)
        moves += [
            booster._replace(mtry=int(np.clip(booster.mtry * factor**1.3, 1, n_features))),
            booster._replace(min_n=int(np.clip(booster.min_n * factor**1.5, 2, MAX_MIN_N))),
            booster._replace(tree_depth=int(np.clip(depth, 1, MAX_DEPTH))),
            booster._replace(sample_size=float(np.clip(booster.sample_size * factor**0.7, MIN_SAMPLE, MAX_SAMPLE))),
        ]
    return [move for move in moves if move != booster]


def _shape(booster: Booster) -> Booster:
    return booster._replace(learn_rate=0.0, trees=0)


def tune_xgboost(X: np.ndarray, y: np.ndarray, folds: list[Fold], search: Search = "fast", seed: int = 0) -> Tuned:
    """Choose XGBoost's six settings by cross-validated RMSE, and fit 500 trees on all rows."""
    X, y = checked(X, y, folds, search)
    data, tables = bin_features(X), []
    folds = [Fold(*(np.ascontiguousarray(part, dtype=np.int64) for part in fold)) for fold in folds]

    def score(boosters: list[Booster], among: list[Fold], pilot: bool) -> pd.DataFrame:
        rows = run_tasks(_score, dict.fromkeys(boosters), data, y, among, seed, pilot, label="Tuning XGBoost")
        tables.append(pd.concat(rows, ignore_index=True))
        return tables[-1]

    if search == "paper":
        best = _ranked(score(paper_candidates(X.shape[1], seed), folds, pilot=False))[0]
    else:
        screened = _ranked(
            score(_first_pilots(40, len(X), X.shape[1], seed), leading_folds(folds, SCREENING_ROWS), pilot=True)
        )
        folds = leading_folds(folds, DECIDING_ROWS)
        pilots = score([_spread_over(booster, PILOT_TREES) for booster in screened[:6]], folds, pilot=True)
        for _ in range(2):
            ranked = _ranked(pilots)
            moves = _neighbours(_spread_over(ranked[0], PILOT_TREES), X.shape[1])
            if untried := [move for move in moves if _shape(move) not in map(_shape, ranked)]:
                pilots = pd.concat([pilots, score(untried, folds, pilot=True)])
        # Many small steps overfit later than a few large ones, hence the stretch.
        finals = score([_spread_over(booster, N_TREES, 1.15) for booster in _ranked(pilots)[:4]], folds, pilot=False)
        near = finals[finals.rmse <= NEAR_EQUAL * finals.rmse.min()]
        best = min(_ranked(near), key=lambda booster: booster.tree_depth)
    return conclude(fit_xgboost(X, y, best, seed), tables, best._asdict())
