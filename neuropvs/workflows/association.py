"""--analysis association"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.association import Association, associate
from neuropvs.brain import Space
from neuropvs.cohort.sample import Sample
from neuropvs.errors import DataError, NeuropvsError, UsageError
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.targets import Target
from neuropvs.formats.sidecars import JsonObject
from neuropvs.results.edges import edge_table
from neuropvs.results.maps import StatMap, StatMaps
from neuropvs.workflows.atlas_choice import AtlasChoice
from neuropvs.workflows.atlases import atlas_of, atlas_titles, with_labels
from neuropvs.workflows.by_view import Tables, features_of_views, maps_of_views, tables_of_views
from neuropvs.workflows.clusters import Geometry, cluster_table
from neuropvs.workflows.covariates import announce_covariates, covariate_facts
from neuropvs.workflows.options import Options
from neuropvs.workflows.sharing import share_writers
from neuropvs.workflows.study import Findings, Study, StudyView
from neuropvs.workflows.targets import factor_problems, factor_tables

log = logging.getLogger(__name__)

VALUES_PER_PASS = 1 << 22
SAME_AS_GLOBAL = 0.01  # of its SD: a table may hold the measure rounded
Maps = dict[str, np.ndarray]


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
# The first of these that was computed decides what is significant.
CORRECTIONS = {"p_tfce": "TFCE family-wise", "p_fwe": "family-wise", "p_fdr": "FDR"}


@dataclass(frozen=True)
class Places:
    """Where the cohort's features are, and the name of the region at each, or ""."""

    geometry: Geometry
    region_names: np.ndarray


class ViewTests(NamedTuple):
    """One target's tests in one view."""

    maps: StatMaps
    tables: Tables
    facts: JsonObject


def check(options: Options, space: Space) -> None:
    if options.methods.tfce and space.is_regional:
        raise UsageError("--tfce needs maps: regions in a table have no neighbours.")
    if options.methods.tfce and space.has_geometry and not space.is_volume:
        anatomy.adjacency(space)
    if options.methods.atlas:
        atlas_of(options.atlas_choice, space)


def run(study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
    """Each view is tested among the people who have it, and is its own family of tests."""
    by_view = [_tests_of_view(study, view, targets) for view in study.views.values()]
    for target, *of_views in zip(targets, *by_view, strict=True):
        yield _findings(study, target, dict(zip(study.views, of_views, strict=True)))


def _tests_of_view(study: Study, view: StudyView, targets: Sequence[Target]) -> Iterator[ViewTests]:
    with study.source.views.naming(view.name):
        yield from _tests_of_targets(study, view, targets)


def _tests_of_targets(study: Study, view: StudyView, targets: Sequence[Target]) -> Iterator[ViewTests]:
    options = view.options
    cohort = view.cohort
    atlas = _naming_atlas(options.atlas_choice, cohort.space)
    places = Places(Geometry.of(cohort.space), _region_names(cohort.space, atlas))
    # A large lesion is in many places and does much harm, so without its volume every place seems to matter.
    choice = options.design.global_measure
    removes_global = choice == "remove" or (choice is None and view.sample.global_measure.is_volume)
    design = study.design_with(global_measure=removes_global, view=view)
    announce_covariates(
        f"Association in {view.name}" if study.has_several_views else "Association", design, design.basis
    )

    everyone = np.arange(len(view.has_row))
    batch_size = max(1, VALUES_PER_PASS // cohort.space.size)
    for start in range(0, len(targets), batch_size):
        batch = targets[start : start + batch_size]
        y = np.column_stack([target.values(everyone) for target in batch])[view.has_row]
        unadjusted = None
        if removes_global:
            for target, values in zip(batch, y.T, strict=True):
                _check_is_not_global(view.sample, target.name, values)
            unadjusted = associate(cohort.data, y, **study.design_with(global_measure=False, view=view).keywords)
        association = associate(
            cohort.data,
            y,
            permutations=options.methods.association_permutations,
            tfce=options.methods.tfce,
            adjacency=places.geometry.adjacency,
            sizes=places.geometry.sizes,
            on_surface=places.geometry.on_surface,
            seed=options.design.seed,
            **design.keywords,
        )
        facts = {
            "robust": association.robust,
            "df": association.df,
            "permutations": options.methods.association_permutations,
            "atlases": atlas_titles(cohort.space, atlas),
            **covariate_facts(design, design.basis),
        }
        for number in range(len(batch)):
            maps = _maps_of(association, MAPS, number)
            unadjusted_maps = {} if unadjusted is None else _maps_of(unadjusted, UNADJUSTED_MAPS, number)
            yield _view_tests(view, maps, unadjusted_maps, places=places, facts=facts)


def _naming_atlas(choice: AtlasChoice, space: Space) -> anatomy.Atlas | None:
    try:
        return atlas_of(choice, space)
    except NeuropvsError as error:
        log.warning("Clusters get no region names. %s", error)
        return None


def _region_names(space: Space, atlas: anatomy.Atlas | None) -> np.ndarray:
    if space.is_regional:
        return np.array(space.region_names)
    return atlas.name_at(space.positions) if atlas else np.full(space.size, "")


def _check_is_not_global(sample: Sample, name: str, y: np.ndarray) -> None:
    global_fit = Adjustment(np.column_stack([sample.global_measures, sample.global_covariate]))
    if global_fit.residual(y).std() <= SAME_AS_GLOBAL * y.std():
        raise DataError(
            f"The target {name!r} is {sample.global_measure.name} itself, which association removes. "
            "To map it, add --global-measure keep."
        )


def _maps_of(association: Association, names: Iterable[str], target_number: int) -> Maps:
    """Those of these maps that were computed."""
    by_target = {name: getattr(association, name) for name in names}
    return {name: maps[target_number] for name, maps in by_target.items() if maps is not None}


def _statmap(method: str, name: str, values: np.ndarray, remark: str = "") -> StatMap:
    kind = MAPS[name]
    meaning = f"{kind.meaning} {remark}".strip()
    if kind.is_p:
        return StatMap(method, kind.label, values.clip(np.finfo(np.float32).tiny), meaning, blank=1)
    return StatMap(method, kind.label, values, meaning)


def _finding(n_significant: int, n_clusters: int, space: Space, correction: str) -> str:
    """The result in a line, for the terminal."""
    subject = "no feature has"
    if n_significant:
        clusters = f" in {n_clusters:,} clusters" if n_clusters > 1 and not space.is_regional else ""
        verb = "have" if n_significant > 1 else "has"
        subject = f"{n_significant:,} of {space.size:,} features{clusters} {verb}"
    return f"{subject} {correction} p < 0.05."


def _view_tests(view: StudyView, maps: Maps, unadjusted: Maps, *, places: Places, facts: JsonObject) -> ViewTests:
    cohort = view.cohort
    space = cohort.space
    p_name = next(name for name in CORRECTIONS if name in maps)
    correction = CORRECTIONS[p_name]
    t = maps["t_studentised"]
    clusters, labels = cluster_table(
        t, maps[p_name], correction=correction, space=space, geometry=places.geometry, region_names=places.region_names
    )

    items = [_statmap("association", name, values) for name, values in maps.items()]
    remark = f"Here {view.sample.global_measure.name} is not removed."
    items += [_statmap("unadjusted", name, values, remark) for name, values in unadjusted.items()]
    where_significant = f"The studentised t where the {correction} p is below 0.05, and 0 elsewhere."
    items.append(StatMap("association", "tSignificant", t * (labels > 0), where_significant))
    items.append(
        StatMap("association", "cluster", labels, "Each element's cluster in clusters.tsv, and 0 outside them.")
    )

    tables = {"clusters": with_labels(clusters)}
    columns = maps | {f"{name}_unadjusted": values for name, values in unadjusted.items()}
    if space.is_regional:
        tables["statistics"] = with_labels(pd.DataFrame({"region": places.region_names, **columns}))
    if space.is_connectivity:
        tables["edges"] = edge_table(space, columns, strongest_by="t_studentised")

    n_significant = int(np.count_nonzero(labels))
    summary = {
        **facts,
        "n_features": space.size,
        "n_significant": n_significant,
        "n_clusters": len(clusters),
        "correction": correction,
        "finding": _finding(n_significant, len(clusters), space, correction),
    }
    return ViewTests(StatMaps(items, space), tables, summary)


def _facts_of_several_views(facts_of: Mapping[str, JsonObject]) -> JsonObject:
    """What sums up the views' tests. No p is corrected across them."""
    findings = [f"in {name}, {facts['finding'].removesuffix('.')}" for name, facts in facts_of.items()]
    return {
        "n_significant": sum(facts["n_significant"] for facts in facts_of.values()),
        "finding": f"{'; '.join(findings)}. Each view is its own family of tests.",
    }


def _findings(study: Study, target: Target, tests_of: Mapping[str, ViewTests]) -> Findings:
    facts_of = {name: tests.facts for name, tests in tests_of.items()}
    summary = {**factor_problems(target), "levels": target.levels, **features_of_views(facts_of)}
    if study.has_several_views:
        summary |= _facts_of_several_views(facts_of)
    tables = factor_tables(target, np.arange(len(study.people.table)))
    tables |= tables_of_views({name: tests.tables for name, tests in tests_of.items()})
    writers = []
    if study.options.methods.share:
        writers = share_writers(
            study.cohort, target, design=study.design, reference=study.reference, preprocessing=study.preprocessing
        )
    return Findings(
        target=target.name,
        summary=summary,
        tables=tables,
        checks=study.checks({name: view.cohort.checks for name, view in study.views.items()}),
        maps=maps_of_views({name: tests.maps for name, tests in tests_of.items()}),
        writers=writers,
    )
