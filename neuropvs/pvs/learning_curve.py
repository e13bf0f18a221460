"""How prediction grows with the number of participants trained on."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.covariates import Adjustment, code_covariates, has_unseen_level
from neuropvs.evaluation.folds import label_codes, make_folds
from neuropvs.evaluation.inputs import check_inputs
from neuropvs.evaluation.performance import correlation, r_squared
from neuropvs.evaluation.targets import Target, check_residual, check_varies_within_sites, column_target
from neuropvs.pvs.auto_pooling import Pooling
from neuropvs.pvs.methods import methods_named
from neuropvs.pvs.scores import Scorer
from neuropvs.pvs.standardised import Standardised
from neuropvs.runtime.progress import track

FOLDS = 5
N_SIZES = 6
FEWEST_HELD_OUT = 3
FEWEST_DEGREES_OF_FREEDOM = 10


def _checked_sizes(sizes: Iterable[int] | None, fewest: int, most: int) -> list[int]:
    if most < fewest:
        raise DataError(
            f"A learning curve needs {fewest} participants to train on, but only {most} are left once a fifth is "
            "held out. Use fewer covariates or more participants."
        )
    if sizes is None:
        smallest = min(max(2 * fewest, most // 2 ** (N_SIZES - 1)), max(fewest, most // 2))
        sizes = [*(int(float(f"{size:.2g}")) for size in np.geomspace(smallest, most, N_SIZES)[:-1]), most]
        sizes = np.clip(sizes, fewest, most).tolist()
    chosen = sorted(set(sizes))
    if not chosen or chosen[0] < fewest or chosen[-1] > most or any(size != int(size) for size in chosen):
        raise UsageError(f"Training sizes must be whole numbers from {fewest} to {most} here, not {listing(chosen)}.")
    return [int(size) for size in chosen]


def learning_curve(
    X: ArrayLike | BlockMatrix,
    y: ArrayLike | Target,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    sizes: Iterable[int] | None = None,
    methods: Iterable[str] = ("pvsB", "pvsU", "minP"),
    repeats: int = 10,
    seed: int = 0,
    *,
    covariate_model: CovariateModel = "flexible",
    adjacency: sparse.sparray | np.ndarray | None = None,
) -> pd.DataFrame:
    """Measure held-out accuracy at several training sizes.

    Each repeat holds out a fifth of the families, a different one five times running, and trains on nested random
    samples of the others. A sample takes family after family and may take only part of the last. It gets the curves
    and products that a cohort of its size would. Performance is on the target less its covariate fit from that sample,
    among those whose site and levels the sample has.

    Parameters
    ----------
    X, y, covariates, groups, sites, methods, seed, covariate_model, adjacency
        As in `cross_validate_pvs`, with one target.
    sizes : list of int, optional
        By default, up to six that rise geometrically to all who are not held out.
    repeats : int
        How many times a fifth is held out.

    Returns
    -------
    DataFrame
        `method`, `n_train`, `repeat`, and the held-out `r` and `r2` (1 - SSE/SST).
    """
    check_inputs(X=X, y=y, covariates=covariates, groups=groups, sites=sites)
    matrix, chosen = as_blocks(X), methods_named(methods)
    n = matrix.shape[0]
    if repeats < 1:
        raise UsageError(f"A learning curve needs at least 1 repeat, not {repeats}.")
    name = str(getattr(y, "name", None) or "target")
    target = y if isinstance(y, Target) else column_target(name, y, n)
    linear = code_covariates(covariates, n, sites)
    families = label_codes(groups, n)
    rounds = range(seed, seed + -(-repeats // FOLDS))
    splits = [fold for shuffle in rounds for fold in make_folds(n, FOLDS, families, sites, shuffle)][:repeats]
    if min(len(split.test) for split in splits) < FEWEST_HELD_OUT:
        raise DataError(f"{n} participants are too few, or in too few families, to hold out a fifth for testing.")
    sizes = _checked_sizes(sizes, FEWEST_DEGREES_OF_FREEDOM + linear.size, min(len(s.train) for s in splits))

    bases = {
        size: covariate_basis(covariates, n, sites, covariate_model, groups=groups, n_train=size) for size in sizes
    }
    # Sizes with the same covariate columns share their passes over the matrix.
    batches = [list(alike) for _, alike in groupby(sizes, key=lambda size: bases[size].terms)]

    rng = np.random.default_rng(seed)
    pooling = Pooling(matrix, adjacency)
    rows = []
    for repeat, (pool, test) in enumerate(track(splits, "Learning curve", repeats), start=1):
        order = pool[np.argsort(rng.permutation(n)[families[pool]], kind="stable")]
        for batch in batches:
            Z = Standardised(matrix, [Adjustment(bases[batch[0]].matrix, np.sort(order[:size])) for size in batch])
            targets = np.array([[target.values(fit.train) for fit in Z.adjustments]])
            if batch is batches[-1]:
                check_varies_within_sites(f"The target {name!r}", targets[0, -1], sites)
                check_residual(name, targets[0, -1], Z.adjustments[-1])
            (fits,) = Scorer(Z, families=families, pooling=pooling, seed=seed).fit(targets, list(chosen.values()))
            for place, (size, observed) in enumerate(zip(batch, Z.residual(targets)[0], strict=True)):
                scored = test[~has_unseen_level(linear, order[:size])[test]]
                for method, fit in zip(chosen, fits, strict=True):
                    rows.append((method, size, repeat, *_accuracy(fit.scores[place, scored], observed[scored])))
    table = pd.DataFrame(rows, columns=["method", "n_train", "repeat", "r", "r2"])
    method_order = table["method"].map(list(chosen).index)
    return table.iloc[np.lexsort((table["n_train"], method_order, table["repeat"]))].reset_index(drop=True)


def _accuracy(scores: np.ndarray, observed: np.ndarray) -> tuple[float, float]:
    if len(observed) < FEWEST_HELD_OUT or np.ptp(observed) == 0:
        return np.nan, np.nan
    return float(correlation(scores, observed)), r_squared(scores, observed)
