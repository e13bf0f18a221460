"""How often simulated cohorts with no association give any finding at a corrected p of 0.05.

This study measures error rates, not time. It prints a table, and fails if a restricted permutation test is too liberal.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import ndimage, sparse, stats

from neuropvs.association import associate
from neuropvs.runtime.threads import map_threads

SIDE, PERMUTATIONS = 20, 99
FAMILIES = np.repeat(np.arange(120), np.tile([2, 2, 2, 1], 30))  # 90 twin pairs and 30 singletons
SITES = FAMILIES // 4 % 4
N_ROWS = len(FAMILIES)
SHEET = sparse.kronsum(sparse.eye_array(SIDE, k=1), sparse.eye_array(SIDE, k=1), format="csr")
Cohort = tuple[np.ndarray, np.ndarray]


def twin_values(draw: Callable[[int], np.ndarray]) -> np.ndarray:
    """Unit variance, and a correlation of 0.6 between twins."""
    return np.sqrt(0.6) * draw(FAMILIES.max() + 1)[FAMILIES] + np.sqrt(0.4) * draw(N_ROWS)


def smooth_fields(rng: np.random.Generator, count: int) -> np.ndarray:
    fields = ndimage.gaussian_filter(rng.standard_normal((count, SIDE, SIDE)), (0, 1.2, 1.2), mode="wrap")
    return fields.reshape(count, -1) / fields.std()


def continuous(rng: np.random.Generator, age: np.ndarray) -> Cohort:
    """Sites differ in mean and in spread, and age acts on both the maps and the target."""
    spread = np.array([0.8, 1, 1, 1.3])[SITES]
    X = spread[:, None] * twin_values(lambda count: smooth_fields(rng, count))
    X += smooth_fields(rng, 4)[SITES] + 0.3 * age[:, None]
    return X, spread * twin_values(rng.standard_normal) + rng.standard_normal(4)[SITES] + 0.5 * age


def masks(rng: np.random.Generator, age: np.ndarray) -> Cohort:
    """Each feature is 1 in 2% to 15% of participants, as lesions are, and the target is skewed."""
    latent = twin_values(lambda count: smooth_fields(rng, count))
    latent += 0.2 * (smooth_fields(rng, 4)[SITES] + age[:, None])
    y = np.exp(0.6 * twin_values(rng.standard_normal)) + 0.3 * (rng.standard_normal(4)[SITES] + age)
    return latent > np.linspace(1.1, 2.1, SIDE**2), y


def rare_cases(rng: np.random.Generator, age: np.ndarray) -> Cohort:
    """The same masks, against a diagnosis that 15% have."""
    liability = twin_values(rng.standard_normal) + 0.2 * (rng.standard_normal(4)[SITES] + age)
    return masks(rng, age)[0], liability > np.quantile(liability, 0.85)


def findings(simulate: Callable[[np.random.Generator, np.ndarray], Cohort], seed: int) -> dict[str, bool]:
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(FAMILIES.max() + 1)[FAMILIES]
    X, y = simulate(rng, age)
    options = {"permutations": PERMUTATIONS, "adjacency": SHEET, "tfce": True, "seed": seed}
    restricted = associate(X, y, age, FAMILIES, sites=SITES, **options)
    free = associate(X, y, np.column_stack([age, np.eye(4)[SITES]]), **options)
    p_values = {
        "max t, restricted": restricted.p_fwe,
        "TFCE, restricted": restricted.p_tfce,
        "max t, free": free.p_fwe,
        "TFCE, free": free.p_tfce,
        "Bonferroni, robust": restricted.p_bonferroni,
        "Bonferroni, ordinary": free.p_bonferroni,
    }
    return {name: p.min() <= 0.05 for name, p in p_values.items()}


def error_rates(n_cohorts: int, seed: int) -> pd.DataFrame:
    rates = {}
    for simulate in (continuous, masks, rare_cases):
        seeds = range(seed * n_cohorts, (seed + 1) * n_cohorts)
        found = map_threads(lambda cohort, simulate=simulate: findings(simulate, cohort), seeds)
        rates[simulate.__name__] = pd.DataFrame(found).mean()
    return pd.DataFrame(rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cohorts", type=int, default=600)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The target has most of its variance")  # the skewed target often does
    table = error_rates(options.cohorts, options.seed)
    print(table.to_string(float_format="{:.1%}".format))
    limit = stats.binom.ppf(0.999, options.cohorts, 0.05) / options.cohorts
    if (table.filter(like="restricted", axis=0) > limit).any(axis=None):
        raise SystemExit(f"A restricted test exceeds {limit:.1%}, more than chance allows.")
