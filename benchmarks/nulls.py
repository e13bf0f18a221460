"""How often the default analyses report a finding where there is none.

    python -m benchmarks.nulls [--runs 300] [--only NAME...] [--analyses pvs regions] [--keep FOLDER]

It measures error rates, not time. It prints a table, and fails if any rate is over 8%. The rows on real brains need
NEUROPVS_TEST_DATA.
"""

import argparse
import logging
import os
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.null_cohorts import NULLS
from benchmarks.studies import GRID, Simulated, analyse
from neuropvs import anatomy, associate
from neuropvs.brain import Space, Voxels
from neuropvs.evaluation.significance import ALPHA
from neuropvs.runtime.threads import use_threads

LIMIT = 0.08
LINEAR = ("univariateFdr", "univariateBonferroni", "ols", "elasticNet")
ANALYSES = ["pvs", "association", "regions", "forest", "selection", "designs", "bootstrap"]
SLOW = ("forest", "selection")
SLOW_SHARE = 0.5
PERMUTATIONS = 200
DESIGN_PERMUTATIONS = 100
RESAMPLES = 50
MOST_REGIONS = 50
TESTED_SCORES = ("combined", "pvsB")
REPEATS = 2  # Small cohorts would repeat up to 40 times, and the study would take many hours.
CORRECTIONS = {"pFwe": "Max t", "pTfce": "TFCE", "pFdr": "FDR", "pBonferroni": "Bonferroni"}
SELECTORS = {
    "ols": "OLS selects",
    "elasticNet": "Elastic net selects",
    "ridge": "Ridge selects",
    "lasso": "Lasso selects",
}


def association_findings(cohort: Simulated, seed: int, permutations: int = PERMUTATIONS) -> dict[str, float]:
    result = analyse(cohort, "association", seed, tfce=cohort.is_on_grid, permutations=permutations)
    maps = {
        statistic: result.maps[method, statistic].values for method, statistic in result.maps if method == "association"
    }
    found = {title: np.nanmin(maps[name]) < ALPHA for name, title in CORRECTIONS.items() if name in maps}
    return found | {"Uncorrected": np.sum(maps["p"] < ALPHA) / result.summary["n_features"]}


def design_findings(cohort: Simulated, seed: int) -> dict[str, float]:
    """The same from `associate` itself, which is much quicker. Where people have several rows, it tests within them."""
    table = pd.DataFrame(cohort.table, index=range(len(cohort.maps)))
    result = associate(
        cohort.maps.astype(np.float32),
        table.get("y"),
        table[list(cohort.covariates)],
        groups=table.get("family_id", table.get("participant_id")),
        permutations=DESIGN_PERMUTATIONS,
        sites=table.get("site"),
        participants=table.get("participant_id"),
        moderator=table.get("moderator"),
        adjacency=anatomy.adjacency(Space((Voxels(GRID, np.eye(4)),), "nifti")),
        tfce=True,
        seed=seed,
    )
    corrected = [result.p_fwe, result.p_tfce, result.p_fdr, result.p_bonferroni]
    found = {title: np.min(p) < ALPHA for title, p in zip(CORRECTIONS.values(), corrected, strict=True)}
    return found | {"Uncorrected": np.mean(result.p < ALPHA)}


def bootstrap_findings(cohort: Simulated, seed: int) -> dict[str, float]:
    """Whether anything passes in the FDR maps of PVS-B."""
    result = analyse(cohort, "pvs", seed, pvs_methods=("pvsB",), folds=3, repeats=1, bootstrap=RESAMPLES)
    return {"Bootstrap FDR": any(result.summary["n_reliable"].values())}


def findings(cohort: Simulated, analysis: str, seed: int) -> dict[str, float]:
    """Whether each test found anything. For the uncorrected p, the share of features that it marks."""
    if analysis == "association":
        return association_findings(cohort, seed)
    if analysis == "designs":
        return design_findings(cohort, seed)
    options = {} if cohort.design.get("cv") == "site" else {"repeats": REPEATS}
    if analysis == "bootstrap":
        return bootstrap_findings(cohort, seed)
    if analysis == "pvs":
        return {"PVS": analyse(cohort, "pvs", seed, pvs_methods=TESTED_SCORES, **options).summary["signal"]}
    cohort = replace(cohort, maps=cohort.maps[:, :: -(-cohort.maps.shape[1] // MOST_REGIONS)])
    if analysis == "selection":
        table = analyse(cohort, "regions", seed, algorithms=LINEAR, explain=("selection",)).tables["selection"]
        return table.groupby("method")["selected"].any()[list(SELECTORS)].rename(SELECTORS).to_dict()
    algorithms = ("randomForest",) if analysis == "forest" else LINEAR
    result = analyse(cohort, "regions", seed, algorithms=algorithms, explain="none", **options)
    return {"Regions": result.summary["signal"]}


def one_run(name: str, run: int, analyses: tuple[str, ...], seed: int) -> dict[str, float]:
    logging.disable(logging.WARNING)
    cohort = NULLS[name].simulate(np.random.default_rng([zlib.crc32(name.encode()), seed, run]))
    row = {"N": len(cohort.maps)}
    with use_threads(1), warnings.catch_warnings(action="ignore"):
        for analysis in analyses:
            row |= findings(cohort, analysis, run)
    return row


def rates(name: str, analyses: list[str], n_runs: int, seed: int, folder: Path) -> pd.Series:
    saved = folder / f"{name}-{'-'.join(analyses)}-{seed}-{n_runs}.tsv"
    if not saved.exists():
        every = tuple(analysis for analysis in NULLS[name].analyses if analysis in analyses)
        quick = tuple(analysis for analysis in every if analysis not in SLOW)
        plans = [every if run < SLOW_SHARE * n_runs else quick for run in range(n_runs)]
        runs = Parallel(-1)(delayed(one_run)(name, run, plan, seed) for run, plan in enumerate(plans) if plan)
        pd.DataFrame(runs, dtype=float).to_csv(saved, sep="\t", index=False)
    return pd.read_csv(saved, sep="\t").mean()


def markdown(table: pd.DataFrame) -> str:
    tests = [name for name in table if name != "N"]
    lines = [f"| Null | N | {' | '.join(tests)} |", "|---" * (len(tests) + 2) + "|"]
    for name, row in table.iterrows():
        cells = ["" if np.isnan(row[test]) else f"{100 * row[test]:.1f}" for test in tests]
        lines.append(f"| {NULLS[name].description} | {row['N']:,.0f} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=list(NULLS), default=list(NULLS))
    parser.add_argument("--analyses", nargs="+", choices=ANALYSES, default=ANALYSES)
    parser.add_argument("--keep", type=Path, help="a folder for each null's runs; nulls with runs there are skipped")
    options = parser.parse_args()
    names = [name for name in options.only if os.environ.get("NEUROPVS_TEST_DATA") or not NULLS[name].is_real]
    names = [name for name in names if set(NULLS[name].analyses) & set(options.analyses)]
    found = {}
    with TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        for name in names:
            found[name] = rates(name, options.analyses, options.runs, options.seed, folder)
            print(name, found[name].round(3).to_dict(), flush=True)
    table = pd.DataFrame(found.values(), index=list(found))
    print(markdown(table))
    if len(over := table.index[(table.drop(columns="N") > LIMIT).any(axis=1)]):
        raise SystemExit(f"Over {LIMIT:.0%}: {', '.join(over)}")
