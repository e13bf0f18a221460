"""Elastic net tuning over the paper's grid, against scikit-learn's ElasticNetCV."""

import warnings
from collections.abc import Iterable

import numpy as np
from harness import Row, main, regional_data, timed
from sklearn.linear_model import ElasticNetCV

from neuropvs.algorithms.elastic_net import MIXTURES, PENALTIES, tune_elastic_net
from neuropvs.evaluation.folds import make_folds
from neuropvs.runtime.threads import thread_budget


def measure(seed: int, n_rows: int = 2992, n_regions: int = 167) -> Iterable[Row]:
    X, y = regional_data(n_rows, seed, n_regions)
    y = y / y.std()  # then glmnet's penalty is scikit-learn's alpha
    folds = make_folds(n_rows, seed=seed)
    tune_elastic_net(X[:, :10], y, folds)
    seconds, tuned = timed(lambda: tune_elastic_net(X, y, folds), repeats=3)
    # Updating coordinates in random order is not the default, but is many times faster on correlated regions.
    peer = ElasticNetCV(
        l1_ratio=MIXTURES,
        alphas=PENALTIES,
        cv=folds,
        precompute=True,
        selection="random",
        tol=1e-7,  # at 1e-6 its coefficients are off by 1e-5, and ours are right to 1e-6
        random_state=seed,
        n_jobs=thread_budget(),
    )
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, _ = timed(lambda: peer.fit(X, y))
    peer_rmse = np.sqrt(peer.mse_path_).mean(axis=-1).min()
    yield Row(
        "Elastic net tuning, 11 x 200 x 10",
        f"{n_rows:,} x {n_regions}",
        "ElasticNetCV",
        peer_seconds,
        seconds,
        15,
        f"Best RMSE {tuned.curve['rmse'].min():.4f} against {peer_rmse:.4f}. The peer has a precomputed Gram matrix, "
        "random coordinate order and a tolerance that matches our accuracy.",
    )


if __name__ == "__main__":
    main(measure)
