"""What the participant level finds out about each visit: its checks, its region means and its score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.anatomy import Atlas
from neuropvs.cohort.records import Decoder, Entry, Totals
from neuropvs.cohort.sample import region_values
from neuropvs.cohort.views import NO_DATA, Views
from neuropvs.models import Reading
from neuropvs.workflows.atlases import with_labels
from neuropvs.workflows.scoring import refusal

Scorer = Callable[[Entry], Reading]


class RegionValues(NamedTuple):
    means: np.ndarray  # (n_regions,)
    coverage: np.ndarray  # (n_regions,), the share of each region that has values


@dataclass(frozen=True)
class Measured:
    """One view of one visit. If it has a problem, it has no region values."""

    problem: str  # why it is excluded, or ""
    checks: dict[str, float | str] = field(default_factory=dict)  # empty if its map was not read
    regions: RegionValues | None = None
    reading: Reading | None = None  # what the model made of it, even if its coverage is too low
    totals: Totals | None = None  # for the global measure


@dataclass(frozen=True, eq=False)
class Measurements:
    """One view of every visit, in their order."""

    visits: list[Measured]
    regions: pd.DataFrame  # the columns region and label; no rows if there is no atlas


def region_table(by_view: Mapping[str, Measurements], rows: Sequence[int]) -> pd.DataFrame | None:
    """These visits' means and coverage, with a row for each visit and region, and indexed by the visits' places."""
    tables = []
    for name, measurements in by_view.items():
        values_of = {row: measurements.visits[row].regions for row in rows}
        by_row = {row: values for row, values in values_of.items() if values}
        if not by_row:
            continue
        regions = measurements.regions
        table = regions.iloc[np.tile(np.arange(len(regions)), len(by_row))].assign(
            mean=np.concatenate([values.means for values in by_row.values()]),
            coverage=np.concatenate([values.coverage for values in by_row.values()]),
        )
        if len(by_view) > 1:
            table.insert(0, "view", name)
        tables.append(table.set_axis(np.repeat(list(by_row), len(regions))))
    return pd.concat(tables).sort_index(kind="stable") if tables else None


def problem_of(by_view: Mapping[str, Measurements], row: int) -> str:
    """Why a visit is excluded, or "" if any of its views can be used."""
    problems = [measurements.visits[row].problem for measurements in by_view.values()]
    if not all(problems):
        return ""
    return next(problem for problem in problems if problem != NO_DATA)


def measure_visits(
    views: Views, name: str, unmet_rules: Sequence[str], atlas: Atlas | None, scorer: Scorer | None
) -> Measurements:
    """Read and measure one view of each visit that has it and meets --where. No map is kept."""
    brain = views.brains[name]
    measured = [Measured(problem or rule) for problem, rule in zip(views.problems(name), unmet_rules, strict=True)]
    visits = enumerate(views.visits_of[name])
    usable_visits = {row: visit for row, visit in visits if visit and not measured[row].problem}
    are_regions = brain.space.is_regional
    results = brain.apply(_measure, list(usable_visits.values()), brain.decoder, atlas, scorer, are_regions)
    for row, result in zip(usable_visits, results, strict=True):
        measured[row] = result

    region_names: Sequence[str] = ()
    if atlas:
        region_names = atlas.names
    elif are_regions:
        region_names = brain.space.region_names
    return Measurements(measured, with_labels(pd.DataFrame({"region": region_names})))


def _measure(entry: Entry, decoder: Decoder, atlas: Atlas | None, scorer: Scorer | None, are_regions: bool) -> Measured:
    """This runs wherever the map is read, perhaps on a cluster's worker."""
    n_nonzero = int(np.isfinite(entry.source.load().values).sum())  # A record holds no zeros.
    checks: dict[str, float | str] = {
        "elements": decoder.size,
        "nonzero": n_nonzero,
        "scale": entry.scale,
        "flag": entry.flag,
    }
    if entry.problem:
        return Measured(entry.problem, checks)

    reading = scorer(entry) if scorer else None
    if reading and refusal(reading.coverage):
        return Measured(refusal(reading.coverage), checks, reading=reading)

    regions = None
    if atlas:
        regions = RegionValues(*region_values(decoder(entry), atlas))
    elif are_regions:
        means = decoder(entry)
        regions = RegionValues(means, coverage=np.isfinite(means).astype(float))
    return Measured("", checks, regions=regions, reading=reading, totals=entry.totals)
