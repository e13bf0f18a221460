"""How well the moment estimate recovers the signal fraction S, on simulated maps of 1,284 vertices."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuropvs.pvs.many_targets import fit_scores
from neuropvs.simulate import simulate_arrays

FRACTIONS = (0, 0.01, 0.05, 0.1, 0.2, 0.4)


def simulate_maps(n_people: int, seed: int) -> np.ndarray:
    """Maps with age, sex and site removed."""
    cohort = simulate_arrays("fsaverage3-prefix", n_people, seed)
    design = pd.get_dummies(cohort.table[["age", "sex", "site"]], columns=["sex", "site"]).to_numpy(dtype=float)
    return cohort.data - design @ np.linalg.lstsq(design, cohort.data)[0]


def simulate_targets(maps: np.ndarray, rng: np.random.Generator, *, fraction: float, repeats: int) -> np.ndarray:
    """(repeats, n_people): effects at every vertex explain a share `fraction` of each target."""
    effects = rng.standard_normal((repeats, maps.shape[1]), dtype=np.float32)
    signal = effects @ maps.T
    signal /= signal.std(axis=1, keepdims=True)
    return np.sqrt(fraction) * signal + np.sqrt(1 - fraction) * rng.standard_normal(signal.shape)


def run(sizes: list[int], repeats: int, seed: int = 0) -> pd.DataFrame:
    """A row for each kind of map, target and sample size, with the true and the estimated S."""
    simulated = simulate_maps(max(sizes), seed)
    maps_by_kind = {
        "as simulated": simulated,
        "less each map's mean": simulated - simulated.mean(axis=1, keepdims=True),
    }
    rng = np.random.default_rng(seed)
    true_fractions = np.repeat(FRACTIONS, repeats)
    tables = []
    for kind, unscaled_maps in maps_by_kind.items():
        maps = (unscaled_maps / unscaled_maps.std(axis=0)).astype(np.float32)
        targets_by_fraction = [simulate_targets(maps, rng, fraction=true, repeats=repeats) for true in FRACTIONS]
        targets = np.vstack(targets_by_fraction).T
        for size in sizes:
            estimates = fit_scores(maps[:size], targets[:size], ["pvsB"]).signal_fraction
            tables.append(pd.DataFrame({"maps": kind, "true": true_fractions, "n": size, "estimate": estimates}))
    return pd.concat(tables, ignore_index=True)


def plot(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    axes = figure.subplots(2, results["n"].nunique(), sharex=True, sharey=True)
    for axis, ((kind, size), panel) in zip(axes.flat, results.groupby(["maps", "n"]), strict=True):
        estimates = panel.groupby("true")["estimate"]
        axis.fill_between(FRACTIONS, estimates.quantile(0.1), estimates.quantile(0.9), alpha=0.2, label="middle 80%")
        axis.plot(estimates.mean(), marker="o", label="mean")
        axis.plot(FRACTIONS, FRACTIONS, "k--", label="truth")
        axis.set_title(f"N = {size:,}, {kind}", fontsize=10)
    axes[0, -1].legend()
    figure.supxlabel("True signal fraction")
    figure.supylabel("Estimate")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quick", action="store_true", help="two small samples and few repeats")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    sizes = [100, 500] if options.quick else [100, 1000, 3000, 6103]
    results = run(sizes, repeats=20 if options.quick else 1000)
    results.to_csv(options.output / "signal_fraction.tsv", sep="\t", index=False)
    plot(results, options.output / "signal_fraction.png")
    estimates = results.pivot_table("estimate", ["maps", "n"], "true", aggfunc=["mean", "std"])
    print(estimates.round(3).to_string())


if __name__ == "__main__":
    main()
