"""--analysis association"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from neuropvs import anatomy
from neuropvs.association import Association, associate, find_clusters
from neuropvs.brain import Space
from neuropvs.errors import DataError, NeuropvsError, UsageError
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.significance import ALPHA
from neuropvs.evaluation.targets import Target
from neuropvs.results.maps import StatMap, StatMaps
from neuropvs.workflows.atlases import atlas_of, atlas_titles, with_labels
from neuropvs.workflows.options import Options
from neuropvs.workflows.sharing import share_writers
from neuropvs.workflows.study import Result, Study
from neuropvs.workflows.targets import factor_tables

log = logging.getLogger(__name__)

VALUES_PER_PASS = 1 << 22
SAME_AS_GLOBAL = 0.01  # of its SD: a table may hold the measure rounded


class MapKind(NamedTuple):
    label: str
    meaning: str
    is_p: bool = False


MAPS = {
    "beta": MapKind("beta", "The change in the map for one unit of the target, with the covariates held fixed."),
    "se": MapKind("se", "The standard error of beta. It is cluster-robust when there are families or repeated visits."),
    "t": MapKind("t", "Beta over its standard error, as other tools give it. The tests use tStudentised."),
    "t_studentised": MapKind("tStudentised", "The t that is tested. It allows for unequal variances and for families."),
    "p": MapKind("p", "The two-sided p of the studentised t, uncorrected.", True),
    "p_fdr": MapKind("pFdr", "The p of the studentised t, adjusted by Benjamini and Hochberg's method.", True),
    "p_bonferroni": MapKind("pBonferroni", "The p of the studentised t, adjusted by Bonferroni's method.", True),
    "p_fwe": MapKind("pFwe", "The two-sided family-wise p, from the largest studentised t of each null map.", True),
    "tfce": MapKind("tfce", "The threshold-free cluster enhancement of the studentised t, signed."),
    "p_tfce": MapKind("pTfce", "The two-sided family-wise p, from the largest TFCE of each null map.", True),
}
UNADJUSTED_MAPS = ("beta", "t", "t_studentised")
CORRECTIONS = {"p_tfce": "TFCE family-wise", "p_fwe": "family-wise", "p_fdr": "FDR"}


class Geometry(NamedTuple):
    adjacency: Any
    sizes: np.ndarray | None
    on_surface: np.ndarray | None
    coordinates: np.ndarray


def check(options: Options, space: Space) -> None:
    if options.methods.tfce and space.format == "table":
        raise UsageError("--tfce needs maps: regions in a table have no neighbours.")
    if options.methods.tfce and space.format != "nifti":
        anatomy.adjacency(space)
    if options.methods.atlas:
        atlas_of(options.atlas_choice, space)


def _geometry(space: Space) -> Geometry:
    """Without a known mesh the tests are the same, but no element has neighbours."""
    if space.format != "table":
        try:
            parts = anatomy.adjacency, anatomy.element_sizes, anatomy.on_surface, anatomy.coordinates
            return Geometry(*(part(space) for part in parts))
        except UsageError as error:
            log.warning("clusters.tsv lists single vertices, without coordinates. %s", error)
    return Geometry(sparse.csr_array((space.size, space.size)), None, None, np.full((space.size, 3), np.nan))


def _naming_atlas(options: Options, space: Space) -> anatomy.Atlas | None:
    try:
        return atlas_of(options.atlas_choice, space)
    except NeuropvsError as error:
        log.warning("Clusters get no region names. %s", error)
        return None


def _names(space: Space, atlas: anatomy.Atlas | None) -> np.ndarray:
    """The region at each element, or ""."""
    if space.format == "table":
        return np.array(space.region_names)
    return atlas.name_at(space.positions) if atlas else np.full(space.size, "")


def _clusters(
    maps: dict[str, np.ndarray], p_name: str, space: Space, geometry: Geometry, names: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    table, labels = find_clusters(maps["t_studentised"], maps[p_name] < ALPHA, geometry.adjacency, geometry.sizes)
    peaks = table.pop("peak_index").to_numpy(dtype=int)
    unit = "elements" if geometry.on_surface is None else np.where(geometry.on_surface[peaks], "mm2", "mm3")
    table.insert(list(table).index("extent") + 1, "extent_unit", unit)
    parts = np.searchsorted([span.stop for _, span in space.spans()], space.positions[peaks], side="right")
    indices = np.concatenate([getattr(part, "indices", np.arange(part.size)) for part in space.parts])
    table = table.rename(columns={"peak_value": "peak_t"}).assign(
        peak_p=maps[p_name][peaks],
        correction=CORRECTIONS[p_name],
        **dict(zip("xyz", geometry.coordinates[peaks].T.round(1), strict=True)),
        region=[name or None for name in names[peaks]],
        structure=[getattr(space.parts[part], "structure", "") or None for part in parts],
        peak_element=indices[space.positions[peaks]],
    )
    return table, labels


def _statmap(method: str, name: str, values: np.ndarray) -> StatMap:
    label, meaning, is_p = MAPS[name]
    if is_p:
        return StatMap(method, label, values.clip(np.finfo(np.float32).tiny), meaning, blank=1)
    return StatMap(method, label, values, meaning)


def _result(
    study: Study,
    target: Target,
    maps: dict[str, np.ndarray],
    unadjusted: dict[str, np.ndarray],
    geometry: Geometry,
    names: np.ndarray,
    facts: dict[str, Any],
) -> Result:
    cohort = study.cohort
    p_name = next(name for name in CORRECTIONS if name in maps)
    clusters, labels = _clusters(maps, p_name, cohort.space, geometry, names)
    correction = CORRECTIONS[p_name]
    items = [_statmap("association", name, values) for name, values in maps.items()]
    for name, values in unadjusted.items():
        item = _statmap("unadjusted", name, values)
        items.append(item._replace(meaning=f"{item.meaning} Here {study.sample.global_measure.name} is not removed."))
    items += [
        StatMap(
            "association",
            "tSignificant",
            maps["t_studentised"] * (labels > 0),
            f"The studentised t where the {correction} p is below 0.05, and 0 elsewhere.",
        ),
        StatMap("association", "cluster", labels, "Each element's cluster in clusters.tsv, and 0 outside them."),
    ]
    tables, summary = factor_tables(target, np.arange(len(cohort.table)))
    tables["clusters"] = with_labels(clusters)
    if cohort.space.format == "table":
        others = {f"{name}_unadjusted": values for name, values in unadjusted.items()}
        tables["statistics"] = with_labels(pd.DataFrame({"region": names, **maps, **others}))
    count = int(np.count_nonzero(labels))
    where = f" in {len(clusters):,} clusters" if cohort.space.format != "table" and len(clusters) > 1 else ""
    finding = f"{count:,} of {len(labels):,} features{where} {'have' if count > 1 else 'has'}"
    finding = finding if count else "no feature has"
    summary |= facts | {
        "levels": target.levels,
        "n_features": len(labels),
        "n_significant": count,
        "n_clusters": len(clusters),
    }
    summary |= {"correction": correction, "finding": f"{finding} {correction} p < 0.05."}
    writers = []
    if study.options.methods.share:
        writers = share_writers(
            cohort, target, covariates=study.covariates, reference=study.reference, preprocessing=study.preprocessing
        )
    return Result(target.name, summary, tables, cohort.checks, writers, maps=StatMaps(items, cohort.space))


def _maps_of(found: Association | None, names: Iterable[str], place: int) -> dict[str, np.ndarray]:
    return {name: values[place] for name in names if (values := getattr(found, name, None)) is not None}


def _check_is_not_global(study: Study, target: Target, y: np.ndarray) -> None:
    sample = study.sample
    left = Adjustment(np.column_stack([sample.global_measures, sample.global_covariate])).residual(y)
    if left.std() <= SAME_AS_GLOBAL * y.std():
        raise DataError(
            f"The target {target.name!r} is {sample.global_measure.name} itself, which association removes. "
            "To map it, add --global-measure keep."
        )


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    cohort = study.cohort
    methods = study.options.methods
    geometry = _geometry(cohort.space)
    atlas = _naming_atlas(study.options, cohort.space)
    names = _names(cohort.space, atlas)
    # A large lesion is in many places and does much harm, so without its volume every place seems to matter.
    choice = study.options.design.global_measure
    removes_global = choice == "remove" or (choice is None and study.sample.global_measure.is_volume)
    covariates = study.covariates_with(removes_global)
    basis = covariates.basis()
    covariates.announce(basis, "Association")

    step = max(1, VALUES_PER_PASS // cohort.space.size)
    for batch in (targets[start : start + step] for start in range(0, len(targets), step)):
        y = np.column_stack([target.values(np.arange(len(cohort.table))) for target in batch])
        unadjusted = None
        if removes_global:
            for target, column in zip(batch, y.T, strict=True):
                _check_is_not_global(study, target, column)
            unadjusted = associate(cohort.data, y, **study.covariates_with(global_measure=False).keywords)
        found = associate(
            cohort.data,
            y,
            permutations=methods.association_permutations,
            tfce=methods.tfce,
            adjacency=geometry.adjacency,
            sizes=geometry.sizes,
            on_surface=geometry.on_surface,
            seed=study.options.design.seed,
            **covariates.keywords,
        )
        facts = {
            "robust": found.robust,
            "df": found.df,
            "permutations": methods.association_permutations,
            "atlases": atlas_titles(cohort.space, atlas),
            **covariates.facts(basis),
        }
        for place, target in enumerate(batch):
            maps = _maps_of(found, MAPS, place)
            yield _result(study, target, maps, _maps_of(unadjusted, UNADJUSTED_MAPS, place), geometry, names, facts)
