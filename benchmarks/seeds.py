"""How much r moves with --seed in small cohorts, with the default repeats and with one.

    python -m benchmarks.seeds [--cohorts 6] [--seeds 8]

The cohorts are random samples of the 1000 Functional Connectomes' thickness, so it needs NEUROPVS_TEST_DATA. Their
targets are age, sex and pure noise in turn. It prints a table, and fails if a default is over its limit.
"""

import argparse
import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import neuropvs

PVS = {"analysis": "pvs", "pvs_methods": ["combined", "pvsAuto", "pvsB"]}
ELASTIC_NET = {"analysis": "regions", "algorithms": "elasticNet", "explain": "none"}
# The cohort's size, the analysis, and the limit on the SD of r.
STUDIES = [(60, PVS, 0.015), (200, ELASTIC_NET, 0.03)]
TARGETS = ("age", "sex", "noise")


def real_cohort() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Regional thickness and the targets, indexed by ID."""
    folder = Path(os.environ["NEUROPVS_TEST_DATA"]) / "fcon1000"
    cohort = neuropvs.load_cohort(folder, region_table="fcon1000.csv", target=["age", "sex"], site="none")
    regions = pd.DataFrame(cohort.data, cohort.table.index, cohort.space.region_names).filter(regex="^[lr]h_")
    noise = np.random.default_rng(0).standard_normal(len(regions))
    return regions, cohort.table[["age", "sex"]].assign(noise=noise)


def r_by_method(regions: pd.DataFrame, targets: pd.DataFrame, **options: object) -> pd.Series:
    logging.disable(logging.WARNING)
    (result,) = neuropvs.analyse(regions, phenotype=targets, permutations=0, n_jobs=1, **options)
    return result.performance.set_index("method")["r"]


def sd_over_seeds(n: int, options: dict[str, object], n_cohorts: int, n_seeds: int) -> pd.DataFrame:
    """A row for each cohort, and a column for each method."""
    regions, targets = real_cohort()
    rows = []
    for number in range(n_cohorts):
        sample = regions.sample(n, random_state=number)
        target = TARGETS[number % len(TARGETS)]
        runs = (
            delayed(r_by_method)(sample, targets.loc[sample.index], target=target, seed=seed, **options)
            for seed in range(n_seeds)
        )
        rows.append(pd.DataFrame(Parallel(-1)(runs)).std())
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Method | N | One repeat | Default | Its worst cohort | Limit |\n" + "|---" * 6 + "|")
    over = []
    for n, options, limit in STUDIES:
        once = sd_over_seeds(n, options | {"repeats": 1}, arguments.cohorts, arguments.seeds)
        default = sd_over_seeds(n, options, arguments.cohorts, arguments.seeds)
        for method, sds in default.items():
            print(f"| {method} | {n} | {once[method].mean():.3f} | {sds.mean():.3f} | {sds.max():.3f} | {limit} |")
            over += [method] if sds.mean() > limit else []
    if over:
        raise SystemExit(f"Over the limit: {', '.join(over)}")
