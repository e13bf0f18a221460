"""The simulation of Zhao et al.: nine scores over sparsity, signal fraction and sample size, on 1,284 vertices.

The maps are simulated too. Each score is tested on 3,000 other people.
"""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.pvs.many_targets import fit_scores
from neuropvs.simulate import simulate_arrays

SPARSITIES = (1, 0.5, 0.1, 0.01, 0.001)
FRACTIONS = (0.01, 0.05, 0.1, 0.2)
N_TEST = 3000


def simulate_maps(n_people: int, seed: int) -> np.ndarray:
    """Standardised maps with age, sex and site removed. Relatives are next to each other, so a cut parts few."""
    cohort = simulate_arrays("fsaverage3-prefix", n_people, seed)
    design = pd.get_dummies(cohort.table[["age", "sex", "site"]], columns=["sex", "site"]).to_numpy(dtype=float)
    maps = cohort.data - design @ np.linalg.lstsq(design, cohort.data)[0]
    maps /= maps.std(axis=0)
    families, _ = pd.factorize(cohort.table["family_id"])
    return maps[np.argsort(families)].astype(np.float32)


def simulate_targets(
    maps: np.ndarray, rng: np.random.Generator, *, sparsity: float, fraction: float, repeats: int
) -> np.ndarray:
    """(repeats, n_people): a share `sparsity` of the vertices explains a share `fraction` of each target."""
    n_vertices = maps.shape[1]
    effects = rng.standard_normal((repeats, n_vertices), dtype=np.float32)
    random_ranks = rng.random(effects.shape).argsort(axis=1)
    effects *= random_ranks < max(1, round(sparsity * n_vertices))
    signal = effects @ maps.T
    signal /= signal.std(axis=1, keepdims=True)
    return np.sqrt(fraction) * signal + np.sqrt(1 - fraction) * rng.standard_normal(signal.shape)


def correlate_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first = first - first.mean(axis=0)
    second = second - second.mean(axis=0)
    return (first * second).mean(axis=0) / (first.std(axis=0) * second.std(axis=0))


def run(
    sizes: Sequence[int],
    repeats: int,
    sparsities: Sequence[float] = SPARSITIES,
    fractions: Sequence[float] = FRACTIONS,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each target, method and size. `share` is the held-out squared r over the signal fraction."""
    maps = simulate_maps(max(sizes) + N_TEST, seed)
    rng = np.random.default_rng(seed)
    targets_by_condition = [
        simulate_targets(maps, rng, sparsity=sparsity, fraction=fraction, repeats=repeats)
        for sparsity, fraction in product(sparsities, fractions)
    ]
    targets = np.vstack(targets_by_condition).T
    conditions = pd.DataFrame(
        product(sparsities, fractions, range(repeats)), columns=["sparsity", "signal_fraction", "repeat"]
    )

    tables = []
    for size in sizes:
        fitted = fit_scores(maps[:size], targets[:size])
        for method, weights in fitted.coef.items():
            scores = maps[-N_TEST:] @ weights.astype(np.float32)
            r = correlate_columns(scores, targets[-N_TEST:])
            share = np.maximum(r, 0) ** 2 / conditions["signal_fraction"]  # a negative r explains nothing
            tables.append(conditions.assign(method=method, n_train=size, share=share))
    return pd.concat(tables, ignore_index=True)


def plot(results: pd.DataFrame, methods: list[str], path: Path) -> None:
    figure = Figure(figsize=(13, 9), layout="constrained")
    axes = figure.subplots(len(FRACTIONS), len(SPARSITIES), sharex=True, sharey=True)
    shares = results.groupby(["signal_fraction", "sparsity", "method", "n_train"])["share"].agg(["mean", "sem"])
    for axis, (fraction, sparsity) in zip(axes.flat, product(FRACTIONS, SPARSITIES), strict=True):
        for method in methods:
            by_size = shares.loc[fraction, sparsity, method]
            axis.errorbar(by_size.index, by_size["mean"], 1.96 * by_size["sem"], marker=".", label=method)
        axis.set_title(f"S = {fraction}, effects at {100 * sparsity:g}%", fontsize=10)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(methods))
    figure.supxlabel("Training participants (simulated)")
    figure.supylabel("Share of the signal explained, squared r / S, with 95% interval")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quick", action="store_true", help="two small samples and few repeats")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    sizes = [100, 500] if options.quick else [100, 500, 1000, 3000, 5000, 6103]
    results = run(sizes, repeats=6 if options.quick else 100)
    results.to_csv(options.output / "simulation.tsv", sep="\t", index=False)

    plot(results, ["pvsB", "pvsU", "minP"], options.output / "methods.png")
    plot(results, ["pvsB", "pvsB50", "pvsB10", "pvsB1"], options.output / "thresholds-pvsB.png")
    plot(results, ["pvsU", "pvsU50", "pvsU10", "pvsU1"], options.output / "thresholds-pvsU.png")
    at_largest_size = results[results["n_train"] == max(sizes)]
    mean_shares = at_largest_size.pivot_table("share", ["signal_fraction", "sparsity"], "method")
    print(mean_shares[results["method"].unique()].round(2).to_string())


if __name__ == "__main__":
    main()
