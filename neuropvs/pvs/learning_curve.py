"""How prediction grows with the number of participants trained on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.covariates import covariate_matrix
from neuropvs.evaluation.folds import label_codes, make_folds
from neuropvs.evaluation.performance import correlation, r_squared
from neuropvs.evaluation.targets import Target, check_residual, column_target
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
    X: Any,
    y: Any,
    covariates: Any = None,
    groups: Any = None,
    sites: Any = None,
    sizes: Iterable[int] | None = None,
    methods: Iterable[str] = ("pvsB", "pvsU", "minP"),
    repeats: int = 10,
    seed: int = 0,
    *,
    adjacency: Any = None,
) -> pd.DataFrame:
    """A table of `method`, `n_train`, `repeat`, and the held-out `r` and `r2` (1 - SSE/SST).

    Each repeat holds out a fifth of the families, a different one five times running, and trains on nested random
    samples of the others. A sample takes family after family and may take only part of the last.
    Performance is on the target less its covariate fit from that sample.

    sizes : by default, up to six that rise geometrically to all who are not held out.
    adjacency : which features are neighbours. Only `pvsAuto` uses it.
    """
    matrix, chosen = as_blocks(X), methods_named(methods)
    n = matrix.shape[0]
    if repeats < 1:
        raise UsageError(f"A learning curve needs at least 1 repeat, not {repeats}.")
    name = str(getattr(y, "name", None) or "target")
    target = y if isinstance(y, Target) else column_target(name, y, n)
    design, families = covariate_matrix(covariates, n, sites), label_codes(groups, n)
    rounds = range(seed, seed + -(-repeats // FOLDS))
    splits = [fold for shuffle in rounds for fold in make_folds(n, FOLDS, families, sites, shuffle)][:repeats]
    if min(len(split.test) for split in splits) < FEWEST_HELD_OUT:
        raise DataError(f"{n} participants are too few, or in too few families, to hold out a fifth for testing.")
    sizes = _checked_sizes(sizes, FEWEST_DEGREES_OF_FREEDOM + design.shape[1], min(len(s.train) for s in splits))

    rng, rows = np.random.default_rng(seed), []
    for repeat, (pool, test) in enumerate(track(splits, "Learning curve", repeats), start=1):
        order = pool[np.argsort(rng.permutation(n)[families[pool]], kind="stable")]
        Z = Standardised(matrix, design, [np.sort(order[:size]) for size in sizes])
        targets = np.array([[target.values(fit.train) for fit in Z.adjustments]])
        check_residual(name, targets[0, -1], Z.adjustments[-1])
        (fits,) = Scorer(Z, groups=families, adjacency=adjacency, seed=seed).fit(targets, list(chosen.values()))
        observed = Z.residual(targets)[0][:, test]
        for method, fit in zip(chosen, fits, strict=True):
            for size, score, truth in zip(sizes, fit.scores[:, test], observed, strict=True):
                varies = np.ptp(truth) > 0
                metrics = (float(correlation(score, truth)), r_squared(score, truth)) if varies else (np.nan, np.nan)
                rows.append((method, size, repeat, *metrics))
    return pd.DataFrame(rows, columns=["method", "n_train", "repeat", "r", "r2"])
