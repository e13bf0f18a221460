"""How well the moment estimate recovers the signal fraction S, on simulated maps of 1,284 vertices."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.evaluation.basis import covariate_basis
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.pvs.methods import METHODS
from neuropvs.pvs.scores import Scorer
from neuropvs.pvs.standardised import Standardised
from neuropvs.simulate import simulate_arrays

FRACTIONS = (0, 0.01, 0.05, 0.1, 0.2, 0.4)


def run(sizes: list[int], repeats: int, seed: int = 0) -> pd.DataFrame:
    n, rng = max(sizes), np.random.default_rng(seed)
    cohort = simulate_arrays("fsaverage3-prefix", n, seed)
    covariates = covariate_basis(cohort.table[["age", "sex"]], n, cohort.table["site"], "linear")
    X = Adjustment(covariates.matrix).residual(cohort.data)
    rows = []
    for kind, maps in {"as simulated": X, "less each map's mean": X - X.mean(axis=1, keepdims=True)}.items():
        maps = (maps / maps.std(axis=0)).astype(np.float32)
        scorer = Scorer(
            Standardised(as_blocks(maps), [Adjustment(np.empty((n, 0)), np.arange(m)) for m in sizes]), "features"
        )
        for fraction in FRACTIONS:
            signal = rng.standard_normal((repeats, maps.shape[1]), dtype=np.float32) @ maps.T
            y = np.sqrt(fraction) * signal / signal.std(axis=1, keepdims=True)
            y = y + np.sqrt(1 - fraction) * rng.standard_normal(y.shape)
            for (fit,) in scorer.fit(np.repeat(y[:, None], len(sizes), axis=1), [METHODS["pvsB"]]):
                rows += [(kind, fraction, *pair) for pair in zip(sizes, fit.signal_fraction, strict=True)]
    return pd.DataFrame(rows, columns=["maps", "true", "n", "estimate"])


def plot(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplots(2, results["n"].nunique(), sharex=True, sharey=True)
    for axis, ((kind, n), cell) in zip(axes.flat, results.groupby(["maps", "n"]), strict=True):
        estimates = cell.groupby("true")["estimate"]
        axis.fill_between(FRACTIONS, estimates.quantile(0.1), estimates.quantile(0.9), alpha=0.2, label="middle 80%")
        axis.plot(estimates.mean(), marker="o", label="mean")
        axis.plot(FRACTIONS, FRACTIONS, "k--", label="truth")
        axis.set_title(f"N = {n:,}, {kind}", fontsize=10)
    axes[0, -1].legend()
    figure.supxlabel("True signal fraction")
    figure.supylabel("Estimate")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quick", action="store_true", help="two small samples and few repeats")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    results = run([100, 500], 20) if options.quick else run([100, 1000, 3000, 6103], 1000)
    results.to_csv(options.output / "signal_fraction.tsv", sep="\t", index=False)
    plot(results, options.output / "signal_fraction.png")
    print(results.pivot_table("estimate", ["maps", "n"], "true", aggfunc=["mean", "std"]).round(3).to_string())
