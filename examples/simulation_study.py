"""The simulation of Zhao et al.: nine scores over sparsity, signal fraction and sample size, on 1,284 vertices.

The maps are simulated too. Each score is tested on 3,000 other people.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.evaluation.basis import covariate_basis
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.performance import correlation
from neuropvs.pvs.methods import METHODS, PAPER_METHODS
from neuropvs.pvs.scores import Scorer
from neuropvs.pvs.standardised import Standardised
from neuropvs.simulate import simulate_arrays

SPARSITIES = (1, 0.5, 0.1, 0.01, 0.001)
FRACTIONS = (0.01, 0.05, 0.1, 0.2)
N_TEST = 3000


def run(sizes: list[int], repeats: int, sparsities=SPARSITIES, fractions=FRACTIONS, seed: int = 0) -> pd.DataFrame:
    """`share` is the held-out squared r, or 0 if r is negative, over the signal fraction."""
    n, rng = max(sizes) + N_TEST, np.random.default_rng(seed)
    cohort = simulate_arrays("fsaverage3-prefix", n, seed)
    covariates = covariate_basis(cohort.table[["age", "sex"]], n, cohort.table["site"], "linear")
    X = Adjustment(covariates.matrix).residual(cohort.data)
    X = (X / X.std(axis=0)).astype(np.float32)[np.argsort(pd.factorize(cohort.table["family_id"])[0])]
    scorer = Scorer(
        Standardised(as_blocks(X), [Adjustment(np.empty((n, 0)), np.arange(size)) for size in sizes]), "features"
    )
    rows = []
    for sparsity, fraction in product(sparsities, fractions):
        effects = rng.standard_normal((repeats, X.shape[1]), dtype=np.float32)
        effects *= rng.random(effects.shape).argsort(axis=1) < max(1, round(sparsity * X.shape[1]))
        signal = effects @ X.T
        y = np.sqrt(fraction) * signal / signal.std(axis=1, keepdims=True)
        y = y + np.sqrt(1 - fraction) * rng.standard_normal(y.shape)
        fitted = scorer.fit(np.repeat(y[:, None], len(sizes), axis=1), [METHODS[name] for name in PAPER_METHODS])
        for repeat, fits in enumerate(fitted):
            for method, fit in zip(PAPER_METHODS, fits, strict=True):
                shares = correlation(fit.scores[:, -N_TEST:], y[repeat, -N_TEST:]).clip(0) ** 2 / fraction
                rows += [(sparsity, fraction, repeat, method, *pair) for pair in zip(sizes, shares, strict=True)]
    return pd.DataFrame(rows, columns=["sparsity", "signal_fraction", "repeat", "method", "n_train", "share"])


def plot(results: pd.DataFrame, methods: list[str], path: Path) -> None:
    figure = Figure(figsize=(13, 9), layout="constrained")
    axes = figure.subplots(len(FRACTIONS), len(SPARSITIES), sharex=True, sharey=True)
    cells = results.groupby(["signal_fraction", "sparsity", "method", "n_train"])["share"].agg(["mean", "sem"])
    for axis, (fraction, sparsity) in zip(axes.flat, product(FRACTIONS, SPARSITIES), strict=True):
        for method in methods:
            line = cells.loc[fraction, sparsity, method]
            axis.errorbar(line.index, line["mean"], 1.96 * line["sem"], marker=".", label=method)
        axis.set_title(f"S = {fraction}, effects at {100 * sparsity:g}%", fontsize=10)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(methods))
    figure.supxlabel("Training participants (simulated)")
    figure.supylabel("Share of the signal explained, squared r / S, with 95% interval")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quick", action="store_true", help="two small samples and few repeats")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    results = run([100, 500], 6) if options.quick else run([100, 500, 1000, 3000, 5000, 6103], 100)
    results.to_csv(options.output / "simulation.tsv", sep="\t", index=False)
    plot(results, ["pvsB", "pvsU", "minP"], options.output / "methods.png")
    for family in ("pvsB", "pvsU"):
        plot(results, [family + kept for kept in ("", "50", "10", "1")], options.output / f"thresholds-{family}.png")
    largest = results[results["n_train"] == results["n_train"].max()]
    print(
        largest.pivot_table("share", ["signal_fraction", "sparsity"], "method")[list(PAPER_METHODS)]
        .round(2)
        .to_string()
    )
