"""--analysis association"""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from neuropvs import anatomy
from neuropvs.association import associate, find_clusters
from neuropvs.brain import Space
from neuropvs.errors import NeuropvsError, UsageError
from neuropvs.evaluation.significance import ALPHA
from neuropvs.evaluation.targets import Target
from neuropvs.workflows.options import Options
from neuropvs.workflows.sharing import share_writers
from neuropvs.workflows.statmaps import StatMap, write_statmaps
from neuropvs.workflows.study import Result, Study, atlas_of
from neuropvs.workflows.targets import factor_tables

log = logging.getLogger(__name__)

VALUES_PER_PASS = 1 << 22
MAPS = {
    "beta": ("beta", "The change in the map for one unit of the target, with the covariates held fixed."),
    "se": ("se", "The standard error of beta. It is cluster-robust when there are families or repeated visits."),
    "t": ("t", "Beta over its standard error."),
    "p": ("p", "The two-sided p of t, uncorrected."),
    "p_fdr": ("pFdr", "The p of t, adjusted by Benjamini and Hochberg's method."),
    "p_bonferroni": ("pBonferroni", "The p of t, adjusted by Bonferroni's method."),
    "p_fwe": ("pFwe", "The two-sided family-wise p, from the largest |t| of each permutation."),
    "tfce": ("tfce", "The threshold-free cluster enhancement of t, signed."),
    "p_tfce": ("pTfce", "The two-sided family-wise p, from the largest TFCE of each permutation."),
}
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
        atlas_of(options, space)


def _geometry(space: Space) -> Geometry:
    """Without a known mesh the tests are the same, but no element has neighbours."""
    if space.format != "table":
        try:
            parts = anatomy.adjacency, anatomy.element_sizes, anatomy.on_surface, anatomy.coordinates
            return Geometry(*(part(space) for part in parts))
        except UsageError as error:
            log.warning("clusters.tsv lists single vertices, without coordinates. %s", error)
    return Geometry(sparse.csr_array((space.size, space.size)), None, None, np.full((space.size, 3), np.nan))


def _names(options: Options, space: Space) -> np.ndarray:
    """The region at each element, or ""."""
    if space.format == "table":
        return np.array(space.region_names)
    try:
        atlas = atlas_of(options, space)
    except NeuropvsError as error:
        log.warning("Clusters get no region names. %s", error)
        atlas = None
    return atlas.name_at(space.positions) if atlas else np.full(space.size, "")


def _clusters(
    maps: dict[str, np.ndarray], p_name: str, space: Space, geometry: Geometry, names: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    table, labels = find_clusters(maps["t"], maps[p_name] < ALPHA, geometry.adjacency, geometry.sizes)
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


def _result(
    study: Study,
    target: Target,
    maps: dict[str, np.ndarray],
    geometry: Geometry,
    names: np.ndarray,
    facts: dict[str, Any],
) -> Result:
    cohort = study.cohort
    p_name = next(name for name in CORRECTIONS if name in maps)
    clusters, labels = _clusters(maps, p_name, cohort.space, geometry, names)
    correction, tiny = CORRECTIONS[p_name], np.finfo(np.float32).tiny
    items = [
        StatMap(
            "association",
            label,
            maps[name].clip(tiny) if name[0] == "p" else maps[name],
            meaning,
            blank=float(name[0] == "p"),
        )
        for name, (label, meaning) in MAPS.items()
        if name in maps
    ]
    items += [
        StatMap(
            "association",
            "tSignificant",
            maps["t"] * (labels > 0),
            f"t where the {correction} p is below 0.05, and 0 elsewhere.",
        ),
        StatMap("association", "cluster", labels, "Each element's cluster in clusters.tsv, and 0 outside them."),
    ]
    tables, summary = factor_tables(target, np.arange(len(cohort.table)))
    tables["clusters"] = clusters
    if cohort.space.format == "table":
        tables["statistics"] = pd.DataFrame({"region": names, **maps})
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
    writers = [partial(write_statmaps, items=items, space=cohort.space, target=target.name)]
    return Result(target.name, summary, tables, cohort.checks, [*writers, *share_writers(study, target)])


def run(study: Study, targets: Sequence[Target]) -> Iterator[Result]:
    cohort, methods, seed = study.cohort, study.options.methods, study.options.design.seed
    geometry, names = _geometry(cohort.space), _names(study.options, cohort.space)
    if study.source.brain.are_masks and not methods.permutations:
        log.warning("On masks, FDR and Bonferroni find too much. Use --permutations for p-values that can be trusted.")
    enhancement = {
        "tfce": True,
        "adjacency": geometry.adjacency,
        "sizes": geometry.sizes,
        "on_surface": geometry.on_surface,
    }
    step = max(1, VALUES_PER_PASS // cohort.space.size)
    for batch in (targets[start : start + step] for start in range(0, len(targets), step)):
        y = np.column_stack([target.values(np.arange(len(cohort.table))) for target in batch])
        extra: dict[str, Any] = enhancement if methods.tfce else {}
        found = associate(
            cohort.data,
            y,
            study.covariates,
            cohort.families,
            methods.permutations,
            sites=study.sites,
            seed=seed,
            **extra,
        )
        for place, target in enumerate(batch):
            maps = {name: values[place] for name in MAPS if (values := getattr(found, name)) is not None}
            yield _result(study, target, maps, geometry, names, {"robust": found.robust, "df": found.df})
