"""Explaining the regional models: tables to save and maps to paint."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from neuropvs import anatomy, explain
from neuropvs.algorithms import comparison
from neuropvs.algorithms.comparison import INTERACTIVE, LINEAR, UNIVARIATE, Training
from neuropvs.algorithms.fitted import Tuned
from neuropvs.algorithms.preparation import Prepared
from neuropvs.brain import BrainMap, Space
from neuropvs.cohort.reader import read_own_map
from neuropvs.cohort.selection import locate
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.significance import ALPHA
from neuropvs.results.maps import StatMap
from neuropvs.runtime.progress import track
from neuropvs.runtime.steps import remembered
from neuropvs.workflows.atlases import atlas_for_outside_map, atlas_of, with_labels
from neuropvs.workflows.options import Options

LEADING_REGIONS = 10
SELECTION_COLUMNS = {
    "coefficient": "coef_wmean",
    "p": "p_fwe",
    "p_uncorrected": "p_coef",
    "null_sd": "null_coef_wsd",
    "frequency": "freq_mean",
}
Tables = dict[str, pd.DataFrame]


def _by_region(given: BrainMap, atlas: anatomy.Atlas | None) -> pd.DataFrame:
    if atlas is None:
        names = [anatomy.region_of_column(name) or name for name in given.space.region_names]
        return pd.DataFrame({"value": given.values, "cortical": [name[:3] in ("lh_", "rh_") for name in names]}, names)
    # Zeros count, as in a thresholded map. Only a region with nothing else was not covered.
    covered = atlas.means(np.nan_to_num(given.values) != 0) > 0
    means = atlas.means(given.values)
    return pd.DataFrame(
        {"value": means if covered.mean() < 0.75 else np.where(covered, means, np.nan), "cortical": atlas.cortical},
        atlas.names,
    )


def outside_map(options: Options, space: Space) -> pd.DataFrame | None:
    """--compare-map as a mean for each region, with whether the region is cortical."""
    if not options.methods.compare_map:
        return None
    if "importance" not in (options.methods.explain or ("importance",)):
        raise UsageError("--compare-map is compared with importance. Add that to --explain.")
    paths = [locate(path, options.input) for path in options.methods.compare_map]
    given = read_own_map(paths, space, options.selection.sides)
    outside = _by_region(given, atlas_for_outside_map(options.atlas_choice, given.space, space))
    atlas = atlas_of(options.atlas_choice, space)
    regions = atlas.names if atlas else space.region_names
    if not outside.index.isin(regions).any():
        raise DataError(
            f"--compare-map gives regions such as {listing(outside.index, 2)}, but the analysis has "
            f"{listing(regions, 2)}. Give a .pscalar.nii of those, or a map for a known atlas."
        )
    return outside


class Explainer:
    def __init__(
        self, options: Options, regions: list[str], fitted: dict[str, Tuned], data: Training, ready: Prepared
    ) -> None:
        self.work_dir, self.regions, self.data, self.rows_for = options.work_dir, regions, data, ready.regions_for
        self.models = {name: tuned.model for name, tuned in fitted.items()}
        self.mixture = fitted["elasticNet"].settings["mixture"] if "elasticNet" in fitted else None
        self.slopes = data.X.T @ data.y / len(data.y)  # of each region's own regression

    def _rows(self, method: str, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame({"method": method, "region": self.regions, **columns})

    def importance(self) -> pd.DataFrame:
        parts = []
        for name, model in track(self.models.items(), "Importance", len(self.models)):
            if name in INTERACTIVE:
                train, test = self.rows_for(name)
                shap = remembered(self.work_dir, explain.shap_importance, model, test, train, self.data.seed)
                parts.append(
                    self._rows(
                        name,
                        importance=shap.importance,
                        measure="mean absolute SHAP",
                        error=shap.error,
                        coefficient=np.nan,
                    )
                )
            else:
                coef = comparison.linear_terms(model)[0] if name in LINEAR else self.slopes
                parts.append(
                    self._rows(
                        name, importance=np.abs(coef), measure="absolute coefficient", error=0.0, coefficient=coef
                    )
                )
        return pd.concat(parts, ignore_index=True)

    def selection(self) -> Tables:
        parts, whole, data = [], [], self.data
        for name, model in self.models.items():
            if name in UNIVARIATE:
                adjusted = getattr(model, UNIVARIATE[name])
                parts.append(self._rows(name, coefficient=model.slope, p=adjusted, se=model.se, p_uncorrected=model.p))
            elif name == "ols":
                tests = {"p": model.p_bonferroni, "se": model.se, "p_uncorrected": model.p, "vif": model.vif}
                parts.append(self._rows(name, coefficient=model.coef_, **tests))
        mixtures = {} if self.mixture is None else {"elasticNet": self.mixture, "ridge": 0.0, "lasso": 1.0}
        for name, mixture in track(mixtures.items(), "Permutation selection", len(mixtures)):
            found = remembered(
                self.work_dir,
                explain.permutation_selection,
                data.X,
                data.y,
                float(mixture),
                folds=len(data.folds),
                covariates=data.covariates,
                covariate_model="linear",  # Its columns are curves already.
                groups=data.families,
                sites=data.sites,
                seed=data.seed,
            )
            columns = {ours: found.features[theirs].to_numpy() for ours, theirs in SELECTION_COLUMNS.items()}
            parts.append(self._rows(name, **columns))
            whole.append((name, mixture, found.penalty, found.quality, found.p, found.p_enetxplorer))
        if not parts:
            return {}
        table = pd.concat(parts, ignore_index=True)
        table.insert(4, "selected", table["p"] < ALPHA)
        models = pd.DataFrame(whole, columns=["method", "mixture", "penalty", "r", "p", "p_enetxplorer"])
        return {"selection": table, "selection_models": models}

    def effects(self) -> Tables:
        """Each model's curves, and the regions whose overall direction is against their own regression's."""
        curves = []
        several = {name: model for name, model in self.models.items() if name not in UNIVARIATE}
        models = {"univariate": comparison.own_regressions(self.slopes)} | several
        for name, model in track(models.items(), "Accumulated local effects", len(models)):
            curves.append(
                remembered(self.work_dir, explain.ale_curves, model, self.rows_for(name)[0]).assign(method=name)
            )
        table = pd.concat(curves, ignore_index=True)
        place = table.pop("feature").to_numpy(dtype=int)
        table["region"] = np.array(self.regions)[place]
        trends = []
        for (name, feature), curve in table.groupby(["method", place], sort=False):
            column = self.rows_for(name)[0][:, feature]
            trend = float(column @ np.interp(column, curve["x"], curve["ale"]) / len(column))
            if trend * self.slopes[feature] < 0 and abs(trend) > 1e-9:
                trends.append((name, self.regions[feature], self.slopes[feature], trend))
        flips = pd.DataFrame(trends, columns=["method", "region", "univariate_slope", "model_slope"])
        return {
            "ale": table[["method", "region", "x", "ale"]],
            "suppression": flips.sort_values("model_slope", key=abs, ascending=False),
        }

    def interactions(self) -> Tables:
        overall, pairwise = [], []
        models = {name: model for name, model in self.models.items() if name in INTERACTIVE}
        for name, model in track(models.items(), "Interactions", len(models)):
            X = self.rows_for(name)[0]
            h = remembered(self.work_dir, explain.h_statistic, model, X, self.data.seed)
            overall.append(self._rows(name, h=h))
            pairs = list(combinations(np.argsort(-h, kind="stable")[:LEADING_REGIONS].tolist(), 2))
            table = remembered(self.work_dir, explain.pair_interactions, model, X, pairs, self.data.seed)
            named = pd.DataFrame(
                [(name, self.regions[i], self.regions[j]) for i, j in pairs], columns=["method", "first", "second"]
            )
            pairwise.append(named.join(table).sort_values("strength", ascending=False))
        if not overall:
            return {}
        return {
            "interactions": pd.concat(overall),
            "interaction_pairs": with_labels(
                with_labels(pd.concat(pairwise), "first", "first_label"), "second", "second_label"
            ),
        }


def _agreement(importance: pd.DataFrame, outside: pd.DataFrame | None) -> Tables:
    wide = importance.pivot_table(index="region", columns="method", values="importance", sort=False)
    spearman = wide.corr(method="spearman")
    pairs = [(first, second, spearman.loc[first, second]) for first, second in combinations(wide, 2)]
    tables = {"agreement": pd.DataFrame(pairs, columns=["first", "second", "spearman"])}
    if outside is not None:
        rows, known = [], outside.dropna().join(wide, how="inner")
        extents = {"cortex": known[known["cortical"]]} | ({} if known["cortical"].all() else {"whole brain": known})
        for extent, part in extents.items():
            ranks = part.assign(size=part["value"].abs()).drop(columns="cortical").corr(method="spearman")
            rows += [(name, extent, len(part), ranks.loc[name, "value"], ranks.loc[name, "size"]) for name in wide]
        tables["map_agreement"] = pd.DataFrame(
            rows, columns=["method", "extent", "n_regions", "spearman", "spearman_absolute"]
        )
    return tables


def _maps(tables: Tables) -> list[StatMap]:
    maps = []
    for method, own in tables["importance"].groupby("method", sort=False) if "importance" in tables else ():
        meaning = f"Each region's {own['measure'].iloc[0]}, in SDs of the target."
        maps.append(StatMap(method, "importance", own["importance"].to_numpy(), meaning))
    for method, own in tables["selection"].groupby("method", sort=False) if "selection" in tables else ():
        meaning = "The standardised coefficient of each selected region (corrected p < 0.05), and 0 for the others."
        maps.append(StatMap(method, "selection", own["coefficient"].where(own["selected"], 0).to_numpy(), meaning))
    for method, own in tables["interactions"].groupby("method", sort=False) if "interactions" in tables else ():
        maps.append(StatMap(method, "h", own["h"].to_numpy(), "Friedman's H of each region with all the others."))
    return maps


def explain_models(
    options: Options, space: Space, regions: list[str], fitted: dict[str, Tuned], data: Training, ready: Prepared
) -> tuple[Tables, list[StatMap]]:
    """Run the parts that --explain picks. `space` is that of the maps, before parcellation."""
    explainer, tables = Explainer(options, regions, fitted, data, ready), {}
    parts = options.methods.explain or ("importance", "selection", "ale", "interactions")
    if "importance" in parts:
        tables["importance"] = explainer.importance()
        tables |= _agreement(tables["importance"], outside_map(options, space))
    for part, make in {
        "selection": explainer.selection,
        "ale": explainer.effects,
        "interactions": explainer.interactions,
    }.items():
        tables |= make() if part in parts else {}
    tables |= {stem: with_labels(table) for stem, table in tables.items() if "region" in table}
    return tables, _maps(tables)
