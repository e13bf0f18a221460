"""What the defaults cost when they are not needed: covariates are linear, and variances are equal.

python -m benchmarks.power [--runs 400]
"""

import argparse
import logging

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.random import Generator

from benchmarks.null_cohorts import fields, people
from neuropvs import associate, cross_validate_pvs
from neuropvs.evaluation.covariates import Adjustment, code_covariates
from neuropvs.runtime.threads import use_threads

PERMUTATIONS = 1000


def cohort(rng: Generator, n: int, weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The maps explain `share` of what age and sex leave of the target."""
    covariates = pd.DataFrame(people(rng, n))
    effect = (covariates["age"].to_numpy() - 44) / 40 + 0.3 * (covariates["sex"] == "F").to_numpy()
    maps = fields(rng, n)
    signal = maps @ weights
    y = np.sqrt(share) * signal / signal.std() + np.sqrt(1 - share) * rng.standard_normal(n)
    return maps + np.outer(effect, fields(rng, 1)), y + effect, covariates


def broad(rng: Generator) -> np.ndarray:
    return fields(rng, 1)[0]


def ordinary_maximum_finds(rng: Generator, X: np.ndarray, y: np.ndarray, covariates: pd.DataFrame) -> bool:
    """The usual test: the largest ordinary t under the Smith procedure, with linear covariates."""
    remove = Adjustment(code_covariates(covariates, len(y))).residual
    features = remove(X) / np.linalg.norm(remove(X), axis=0)
    targets = remove(np.column_stack([y, rng.permuted(np.tile(remove(y), (PERMUTATIONS, 1)), axis=1).T]))
    largest = np.abs(targets.T @ features).max(axis=1) / np.linalg.norm(targets, axis=0)
    return bool(np.mean(largest >= largest[0]) < 0.05)


def association_power(rng: Generator, n: int, share: float) -> dict[str, float]:
    X, y, covariates = cohort(rng, n, np.eye(300)[150], share)
    found = associate(X, y, covariates, permutations=PERMUTATIONS, seed=int(rng.integers(2**31)))
    return {"default": found.p_fwe.min() < 0.05, "linear": ordinary_maximum_finds(rng, X, y, covariates)}


def prediction(rng: Generator, n: int, share: float, column: str) -> dict[str, float]:
    X, y, covariates = cohort(rng, n, broad(rng), share)
    return {
        name: cross_validate_pvs(X, y, covariates, methods=["pvsB"], covariate_model=model, repeats=1)
        .performance[column]
        .item()
        for name, model in {"default": "flexible", "linear": "linear"}.items()
    }


STUDIES = {
    "Power of the maximum test, N = 300": (association_power, 300, 0.045),
    "Power of the maximum test, N = 100": (association_power, 100, 0.13),
    "Power of the maximum test, N = 40": (association_power, 40, 0.3),
    "Power of PVS-B's test, N = 300": (prediction, 300, 0.08, "signal"),
    "R² of PVS-B, N = 100, 20% signal": (prediction, 100, 0.2, "r2"),
    "R² of PVS-B, N = 100, 50% signal": (prediction, 100, 0.5, "r2"),
    "R² of PVS-B, N = 100, 80% signal": (prediction, 100, 0.8, "r2"),
}


def one_run(name: str, seed: list[int]) -> dict[str, float]:
    logging.disable(logging.WARNING)
    study, *arguments = STUDIES[name]
    with use_threads(1):
        return study(np.random.default_rng(seed), *arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="text that the studies' names must hold")
    options = parser.parse_args()
    for name in (name for name in STUDIES if options.only in name):
        runs = Parallel(-1)(delayed(one_run)(name, [options.seed, run]) for run in range(options.runs))
        table = pd.DataFrame(runs, dtype=float)
        if "default" in table:
            table["loss"] = table["linear"] - table["default"]
        print(name, *(f"| {column} {values.mean():.4f} (SE {values.sem():.4f})" for column, values in table.items()))
