"""Out-of-fold R² of PVS-B, a tuned ridge and PVS-auto, as a Markdown table. Real cohorts need NEUROPVS_TEST_DATA."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import pandas as pd
from harness import regional_data, with_noise
from scipy.linalg import null_space
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.linear_model import RidgeCV

from neuropvs import cross_validate_pvs
from neuropvs.anatomy import adjacency, standard_space
from neuropvs.evaluation.basis import covariate_basis
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.performance import r_squared
from neuropvs.simulate import simulate_arrays

EFFECTS: dict[str, dict[str, Any]] = {
    "independent": {},
    "smooth": {"effects": "smooth"},
    "sparse, 1%": {"sparsity": 0.01},
    "sparse, 0.1%": {"sparsity": 0.001},
    "localised": {"effects": "localised"},
    "no signal": {"signal_fraction": 0},
}


class Case(NamedTuple):
    name: str
    seed: int
    X: np.ndarray
    targets: pd.DataFrame
    covariates: Any = None
    groups: Any = None
    adjacency: Any = None


def simulated_maps(space_name: str, n: int, seeds: range) -> Iterator[Case]:
    space = standard_space(space_name)
    for seed in seeds:
        targets = {}
        for name, options in EFFECTS.items():
            # The maps depend on the seed alone, so all targets share them.
            cohort = simulate_arrays(space, n, seed, **options)
            targets[name] = cohort.table["cognition"]
        design = cohort.table[["age", "sex", "site"]], cohort.table["family_id"], adjacency(space)
        yield Case("Simulated maps", seed, cohort.data, pd.DataFrame(targets), *design)


def simulated_regions(n: int, seeds: range) -> Iterator[Case]:
    for seed in seeds:
        X, rng = regional_data(n, seed)[0], np.random.default_rng([seed, 1])
        effects = rng.standard_normal(X.shape[1])
        targets = {
            "independent": with_noise(X @ effects, 0.2, rng),
            "sparse, 3%": with_noise(X[:, :5] @ effects[:5], 0.2, rng),
            "no signal": rng.standard_normal(n),
        }
        yield Case("Simulated regions", seed, X, pd.DataFrame(targets))


def real(name: str, X: np.ndarray, table: pd.DataFrame, seeds: range, neighbours: Any = None) -> Iterator[Case]:
    for column in table:
        known = table[column].notna().to_numpy()
        for seed in seeds:
            yield Case(name, seed, X[known], table.loc[known, [column]], adjacency=neighbours)


def stroke(folder: Path, seeds: range) -> Iterator[Case]:
    """Every third voxel along each axis, where five or more have a lesion."""
    table = pd.read_csv(folder / "soop_lesions/participants.tsv", sep="\t").dropna(subset="nihss")
    files = table["participant_id"].map(lambda name: folder / f"soop_lesions/NIfTI/bwsr{name}_lesion.nii.gz")
    found = files.map(Path.exists)
    maps = np.array([np.asarray(nib.load(file).dataobj)[::3, ::3, ::3] > 0 for file in files[found]])
    mask = maps.sum(axis=0) >= 5
    targets = table.loc[found, ["nihss", "gs_rankin_6isdeath"]].set_axis(["NIHSS", "Rankin"], axis=1)
    X = np.ascontiguousarray(maps[:, mask], np.float32)
    yield from real("SOOP lesions", X, targets, seeds, grid_to_graph(*mask.shape, mask=mask))


def region_tables(folder: Path, seeds: range) -> Iterator[Case]:
    thickness = "^[lr]h_[GSLP].*thickness"
    table = pd.read_csv(folder / "fcon1000/fcon1000.csv")
    yield from real("FCON1000 thickness", table.filter(regex=thickness).to_numpy(), table[["age", "sex"]], seeds)
    files = sorted(folder.glob("aomic_piop2/derivatives/fs_stats/*thickness*"))
    regions = pd.concat([pd.read_csv(file, sep="\t", index_col=0) for file in files], axis=1).filter(regex=thickness)
    table = pd.read_csv(folder / "aomic_piop2/participants.tsv", sep="\t", index_col=0).reindex(regions.index)
    targets = pd.DataFrame(
        {"sex": table["sex"].map({"M": 0, "F": 1}), "age": table["age"], "Raven": table["raven_score"]}
    )
    yield from real("AOMIC thickness", regions.to_numpy(), targets, seeds)


def wager(folder: Path, seeds: range) -> Iterator[Case]:
    folder = folder / "wager2008_emotionreg"
    maps = np.array([nib.load(file).get_fdata(dtype=np.float32).squeeze() for file in sorted(folder.glob("con_*.img"))])
    mask = np.isfinite(maps).all(axis=0) & (np.ptp(maps, axis=0) > 0)
    success = pd.read_csv(next(folder.glob("*.txt")), sep="\t")["Y_Reappraisal_Success"].to_frame("reappraisal")
    X = np.ascontiguousarray(maps[:, mask])
    yield from real("Wager contrasts", X, success, seeds, grid_to_graph(*mask.shape, mask=mask))


def tuned_ridge(case: Case, fold_of: np.ndarray) -> np.ndarray:
    """RidgeCV on the same folds, after the same removal of covariates and scaling."""
    covariates = covariate_basis(case.covariates, len(case.X), groups=case.groups).matrix
    y = case.targets.to_numpy(float)
    predictions = np.empty_like(y)
    for fold in np.unique(fold_of):
        train = np.flatnonzero(fold_of != fold)
        adjustment = Adjustment(covariates, train)
        X = adjustment.residual(case.X)
        spread = X[train].std(axis=0)
        X = (X / np.where(spread > 1e-9, spread, np.inf)).astype(case.X.dtype)
        # Residuals are correlated, which misleads leave-one-out tuning. These contrasts between them are not.
        contrasts = null_space(np.column_stack([np.ones(len(train)), adjustment.directions[train]]).T).T.astype(X.dtype)
        ridge = RidgeCV(X.shape[1] * np.logspace(-3, 4, 29), fit_intercept=False, alpha_per_target=True)
        ridge.fit(contrasts @ X[train], contrasts @ y[train])
        scores = ridge.predict(X[fold_of == fold]).reshape(-1, y.shape[1])
        predictions[fold_of == fold] = scores + y[train].mean(axis=0)
    return predictions


def compare(case: Case) -> Iterator[dict[str, Any]]:
    options = {"methods": ["pvsB", "pvsAuto"], "seed": case.seed, "adjacency": case.adjacency}
    options |= {"repeats": 1, "permutations": 0}  # The ridge gets these same folds, once.
    results = cross_validate_pvs(case.X, case.targets, case.covariates, case.groups, **options).targets
    ridges = tuned_ridge(case, next(iter(results.values())).predictions["fold"].to_numpy())
    for (target, result), ridge in zip(results.items(), ridges.T, strict=True):
        performance = result.performance.set_index("method")
        yield {
            "cohort": f"{case.name} | {target} | {len(case.X):,} x {case.X.shape[1]:,}",
            "ridge": r_squared(ridge, result.predictions["observed"].to_numpy()),
            **performance["r2"],
        }


def print_rows(cases: Iterator[Case]) -> None:
    runs = pd.DataFrame([row for case in cases for row in compare(case)])
    for cohort, seeds in runs.groupby("cohort", sort=False):
        mean = seeds[["pvsB", "ridge", "pvsAuto"]].mean()
        gain = seeds["pvsAuto"] - seeds[mean[["pvsB", "ridge"]].idxmax()]
        ratio = f"{mean['pvsAuto'] / mean['pvsB']:.2f}" if mean["pvsB"] > 0.01 else ""
        cells = [cohort, len(seeds), *map("{:.3f}".format, mean), ratio, f"{gain.mean():+.3f} ({gain.sem():.3f})"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    parser.add_argument("--only", nargs="+", help="some of: stroke tables wager maps small-maps regions small-regions")
    options = parser.parse_args()

    def seeds(count: int) -> range:
        return range(options.seed, options.seed + count)

    groups = {}
    if data := os.environ.get("NEUROPVS_TEST_DATA"):
        groups["stroke"] = stroke(Path(data), seeds(2))
        groups["tables"] = region_tables(Path(data), seeds(10))
        groups["wager"] = wager(Path(data), seeds(2))
    groups["maps"] = simulated_maps("fsaverage5", 1000, seeds(3))
    groups["small-maps"] = simulated_maps("fsaverage4-prefix", 200, seeds(5))
    groups["regions"] = simulated_regions(1000, seeds(10))
    groups["small-regions"] = simulated_regions(60, seeds(40))
    print("| Cohort | Target | Size | Seeds | PVS-B | Tuned ridge | PVS-auto | Over PVS-B | Less the better (SE) |")
    print("|---" * 9 + "|")
    for name, cases in groups.items():
        if name in (options.only or groups):
            print_rows(cases)


if __name__ == "__main__":
    main()
