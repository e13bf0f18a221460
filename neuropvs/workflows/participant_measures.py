"""What the participant level finds out about each visit: its checks, its region means and its score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.anatomy import Atlas
from neuropvs.cohort.opening import BrainData
from neuropvs.cohort.records import Decoder, Entry, Totals
from neuropvs.cohort.sample import region_values
from neuropvs.models import Scored
from neuropvs.workflows.atlases import with_labels
from neuropvs.workflows.scoring import ModelScorer, refusal


class RegionValues(NamedTuple):
    means: np.ndarray  # (n_regions,)
    coverage: np.ndarray  # (n_regions,), the share of each region that has values


@dataclass(frozen=True)
class Measured:
    """One visit. If it has a problem, it has no region values and no score."""

    problem: str  # why it is excluded, or ""
    checks: dict[str, float | str] = field(default_factory=dict)  # empty if its map was not read
    regions: RegionValues | None = None
    scored: Scored | None = None
    totals: Totals | None = None  # for the global measure


@dataclass(frozen=True, eq=False)
class Measurements:
    """Every visit of some brain data, in their order."""

    visits: list[Measured]
    regions: pd.DataFrame  # the columns region and label; no rows if there is no atlas

    def region_table(self, values: RegionValues) -> pd.DataFrame:
        """One visit's means and coverage, with a row for each region."""
        return self.regions.assign(mean=values.means, coverage=values.coverage)


def measure_visits(
    brain: BrainData, unmet_rules: Sequence[str], atlas: Atlas | None, scorer: ModelScorer | None
) -> Measurements:
    """Read and measure each visit that has no problem and meets --where. No map is kept."""
    measured = [Measured(visit.problem or rule) for visit, rule in zip(brain.visits, unmet_rules, strict=True)]
    rows = [row for row, visit in enumerate(measured) if not visit.problem]
    are_regions = brain.space.is_regional
    usable_visits = [brain.visits[row] for row in rows]
    results = brain.apply(_measure, usable_visits, brain.decoder, atlas, scorer, are_regions)
    for row, result in zip(rows, results, strict=True):
        measured[row] = result

    region_names: Sequence[str] = ()
    if atlas:
        region_names = atlas.names
    elif are_regions:
        region_names = brain.space.region_names
    return Measurements(measured, with_labels(pd.DataFrame({"region": region_names})))


def _measure(
    entry: Entry, decoder: Decoder, atlas: Atlas | None, scorer: ModelScorer | None, are_regions: bool
) -> Measured:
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

    scored = scorer(entry) if scorer else None
    if scored and refusal(scored.coverage):
        return Measured(refusal(scored.coverage), checks, totals=entry.totals)

    regions = None
    if atlas:
        regions = RegionValues(*region_values(decoder(entry), atlas))
    elif are_regions:
        means = decoder(entry)
        regions = RegionValues(means, coverage=np.isfinite(means).astype(float))
    return Measured("", checks, regions=regions, scored=scored, totals=entry.totals)
