"""How prediction grows with the number of participants trained on. It is another way to split the same cohort."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.folds import Fold, make_folds
from neuropvs.evaluation.held_out import fold_values
from neuropvs.evaluation.intervals import BOUNDS
from neuropvs.evaluation.learner import Learner
from neuropvs.evaluation.performance import correlation, r_squared
from neuropvs.evaluation.targets import Target, check_residual, check_varies_within_sites
from neuropvs.runtime.progress import track

FOLDS = 5
N_SIZES = 6
FEWEST_HELD_OUT = 3
FEWEST_DEGREES_OF_FREEDOM = 10
Row = tuple[str, int, float, float]  # the method, the training size, r and R²


def _default_sizes(fewest: int, most: int) -> list[int]:
    """Up to `N_SIZES` that rise geometrically, in round numbers."""
    smallest = max(2 * fewest, most // 2 ** (N_SIZES - 1))
    smallest = min(smallest, max(fewest, most // 2))
    rounded = [int(float(f"{size:.2g}")) for size in np.geomspace(smallest, most, N_SIZES)[:-1]]
    return np.clip([*rounded, most], fewest, most).tolist()


def _checked_sizes(sizes: Iterable[int] | None, fewest: int, most: int) -> list[int]:
    if most < fewest:
        raise DataError(
            f"A learning curve needs {fewest} participants to train on, but only {most} are left once a fifth is "
            "held out. Use fewer covariates or more participants."
        )
    chosen = sorted(set(_default_sizes(fewest, most) if sizes is None else sizes))
    if not chosen or chosen[0] < fewest or chosen[-1] > most or any(size != int(size) for size in chosen):
        raise UsageError(f"Training sizes must be whole numbers from {fewest} to {most} here, not {listing(chosen)}.")
    return [int(size) for size in chosen]


def _fifths(design: Design, repeats: int, seed: int) -> list[Fold]:
    """A fifth held out for each repeat, a different one five times running."""
    if repeats < 1:
        raise UsageError(f"A learning curve needs at least 1 repeat, not {repeats}.")
    folds = []
    for shuffle in range(math.ceil(repeats / FOLDS)):
        folds += make_folds(design.n_rows, FOLDS, design.families, design.site_codes, seed + shuffle)
    folds = folds[:repeats]
    if min(len(fold.test) for fold in folds) < FEWEST_HELD_OUT:
        raise DataError(
            f"{design.n_rows} participants are too few, or in too few families, to hold out a fifth for testing."
        )
    return folds


def _accuracy(scores: np.ndarray, observed: np.ndarray) -> tuple[float, float]:
    if len(observed) < FEWEST_HELD_OUT or np.ptp(observed) == 0:
        return np.nan, np.nan
    return float(correlation(scores, observed)), r_squared(scores, observed)


def _measure(dataset: Dataset, folds: FoldSet, values: np.ndarray, learner: Learner) -> Iterator[Row]:
    """Each fold is one training size, and is scored by itself."""
    (fits,) = learner.fit_folds(dataset, folds, values[None])
    residuals = folds.residual(values)
    for number, fold in enumerate(folds.folds):
        is_scored = folds.is_scored[number]
        for method in learner.methods:
            r, r2 = _accuracy(fits[method].scores[0, number, is_scored], residuals[number, is_scored])
            yield method, len(fold.train), r, r2


def measure_learning_curve(
    dataset: Dataset,
    target: Target,
    design: Design,
    learner: Learner,
    *,
    sizes: Iterable[int] | None = None,
    repeats: int = 10,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each repeat, method and training size, with the held-out r and R²."""
    fifths = _fifths(design, repeats, seed)
    fewest = FEWEST_DEGREES_OF_FREEDOM + design.linear_matrix.size
    sizes = _checked_sizes(sizes, fewest, most=min(len(fold.train) for fold in fifths))
    bases = {size: design.basis_for(n_train=size) for size in sizes}
    # Sizes with the same covariate columns share their passes over the matrix.
    batches: list[Sequence[int]] = [list(alike) for _, alike in groupby(sizes, key=lambda size: bases[size].terms)]

    rng = np.random.default_rng(seed)
    rows = []
    for repeat, (pool, test) in enumerate(track(fifths, "Learning curve", repeats), start=1):
        family_order = rng.permutation(design.n_rows)[design.families[pool]]
        shuffled = pool[np.argsort(family_order, kind="stable")]
        for batch in batches:
            nested = [Fold(np.sort(shuffled[:size]), test) for size in batch]
            folds = FoldSet(bases[batch[0]].matrix, nested, seed=seed)
            values = fold_values(target, folds)
            if batch is batches[-1]:
                check_varies_within_sites(f"The target {target.name!r}", values[-1], design.site_codes)
                check_residual(target.name, values[-1], folds.adjustments[-1])
            rows += [(repeat, *row) for row in _measure(dataset, folds, values, learner)]

    table = pd.DataFrame(rows, columns=["repeat", "method", "n_train", "r", "r2"])
    method_order = table["method"].map(list(learner.methods).index)
    table = table.iloc[np.lexsort((table["n_train"], method_order, table["repeat"]))]
    return table[["method", "n_train", "repeat", "r", "r2"]].reset_index(drop=True)


def summarise_learning_curve(curve: pd.DataFrame) -> pd.DataFrame:
    """The mean at each size, and the range that holds 95% of the subsamples' results, as Zhao et al. draw them.

    The subsamples are few, so the range is the normal one for a further subsample, and not their own percentiles.
    """
    by_size = curve.groupby(["method", "n_train"], sort=False)
    columns = {}
    for metric in ("r", "r2"):
        mean = by_size[metric].mean()
        count = by_size[metric].count()
        reach = stdtrit(count - 1, 0.975) * by_size[metric].std() * np.sqrt(1 + 1 / count)
        columns[metric] = mean
        columns[f"{metric}_low"] = (mean - reach).clip(lower=BOUNDS[metric][0])
        columns[f"{metric}_high"] = (mean + reach).clip(upper=BOUNDS[metric][1])
    return pd.DataFrame(columns).reset_index()
