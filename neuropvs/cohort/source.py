"""Joining the brain data to the columns that an analysis uses, and deciding who is in."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.cohort.dependence import families_of, find_copies, pair_labels
from neuropvs.cohort.frames import FrameTable
from neuropvs.cohort.global_measure import GlobalMeasure, are_graded_lesions
from neuropvs.cohort.identity import label_of
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.near_copies import near_copies
from neuropvs.cohort.opening import FAMILY_COLUMNS, open_phenotype_with_rules, region_tables_in, region_tables_of
from neuropvs.cohort.records import Entry
from neuropvs.cohort.sample import People, Sample
from neuropvs.cohort.scan_ids import stems_of
from neuropvs.cohort.selection import Columns, Selection
from neuropvs.cohort.sites import choose_site, named_site
from neuropvs.cohort.supplied import Supplied
from neuropvs.cohort.views import NO_DATA, BrainData, Views
from neuropvs.cohort.visits import identity_table
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.tables import column_key

log = logging.getLogger(__name__)


class Source:
    """Brain data with the columns that an analysis uses. Tables are checked here, before any map is read.

    Attributes
    ----------
    views : the maps or the region tables of each view
    phenotype : every column of the tables, for those who have brain data
    table : a row for each of the brain data's visits, with its identity, site, family, outcomes and covariates
    identity : the names of the columns that say whose a row is
    site, family : the names of those columns, or None
    covariates : the names of the covariates, without the site
    design : the same, with the site and any moderator
    """

    def __init__(
        self,
        root: Path,
        selection: Selection,
        columns: Columns,
        outcomes: Sequence[str],
        views: Views,
        *,
        supplied: Supplied = Supplied(),
        moderator: str | None = None,
    ) -> None:
        self.selection = selection
        self.views = views
        _check_outcomes_are_no_regions(outcomes, views)

        wanted = [*outcomes, *columns.covariates]
        wanted += [name for name in (named_site(columns), columns.family, moderator) if name]
        self.phenotype, self._failed_rules = open_phenotype_with_rules(
            root, views, selection, columns, wanted, supplied=supplied
        )
        if all(self._failed_rules):
            counts = Counter(self._failed_rules).most_common()
            raise DataError(f"--where leaves nobody ({listing(f'{count} {reason}' for reason, count in counts)}).")

        self.site = choose_site(columns, self.phenotype, outcomes)
        site_key = column_key(self.site or "")
        self.covariates = [name for name in dict.fromkeys(columns.covariates) if column_key(name) != site_key]
        self.design = [*self.covariates, self.site] if self.site else list(self.covariates)
        if moderator and moderator not in self.design:
            self.design.append(moderator)
        categorical_keys = {column_key(name) for name in columns.categorical}
        _check_roles(outcomes, self.design, categorical_keys)

        self.family = columns.family or next(filter(self.phenotype.has, FAMILY_COLUMNS), None)
        identities = identity_table(views.visits)
        self.identity = list(identities.columns)
        self.table = self._with_columns(identities, outcomes, categorical_keys)
        self._check_families()
        self._stems = self._shared_stems()

    @property
    def brain(self) -> BrainData:
        """The brain data of a run that has a single view."""
        return self.views.only

    def _with_columns(
        self, identities: pd.DataFrame, outcomes: Sequence[str], categorical_keys: set[str]
    ) -> pd.DataFrame:
        """A column that has several roles is read for the first: identity, site, family, outcome or covariate."""
        columns = dict(identities)
        if self.site and self.site not in columns:
            columns[self.site] = self.phenotype.sites(self.site)
        if self.family and self.family not in columns:
            columns[self.family] = self.phenotype.families(self.family)
        for name in (*outcomes, *(name for name in self.design if name != self.site)):
            values = self.phenotype.column(name, categorical=column_key(name) in categorical_keys)
            columns.setdefault(name, values)
        return pd.DataFrame(columns)

    def _check_families(self) -> None:
        if not self.family:
            return
        if self.table[self.family].isna().all():
            raise DataError(
                f"The family column {self.family} is empty for everyone with brain data. Fill or remove it."
            )
        log.info("Families come from the column %s: relatives stay in one fold.", self.family)

    def _shared_stems(self) -> dict[str, str]:
        """What IDs that differ only in their ending have in common, unless the user says that they are strangers'."""
        if self.family == "participant_id":
            return {}
        stems = stems_of(visit.participant for visit in self.views.visits)
        if stems:
            log.warning(
                "IDs that differ only in their ending, such as %s, may be one person's or relatives', so they stay in "
                "one fold. If they are strangers', add --family participant_id.",
                listing(sorted(stems), 2),
            )
        return stems

    @property
    def paths(self) -> list[str]:
        """The files that are read. What is supplied from memory has none."""
        tables = [table.text for table in self.phenotype.tables]
        return [*self.views.paths, *(str(table.path) for table in tables if not isinstance(table, FrameTable))]

    def reasons(self, outcomes: Sequence[str]) -> pd.Series:
        """The first reason why each visit is left out, as far as names and tables tell; "" for those who are in."""
        reasons = pd.Series([visit.problem for visit in self.views.visits], dtype=object)
        needs_no_table = bool(outcomes) and all(map(self.phenotype.is_condition, (*outcomes, *self.design)))
        if self.phenotype.tables and not needs_no_table:
            reasons[(reasons == "") & ~self.phenotype.has_row] = "no table row"
        reasons = reasons.where(reasons != "", self._failed_rules)
        for name in (*outcomes, *self.design):
            reasons[(reasons == "") & self.table[name].isna()] = f"missing {name}"
        return reasons

    @cached_property
    def _without_visits(self) -> list[tuple[str | None, str]]:
        """The ID, or None, of each one in the tables who is not among the visits, with the reason."""
        if self.selection.participant_label:
            return []
        region_tables = region_tables_of(self.views)
        summaries = {}
        for table in region_tables:
            for number, name in table.summary_rows.items():
                summaries[name] = f"taken for a summary: row {number} of {table.text.path.name}"
        nameless = []
        for table in dict.fromkeys([*self.phenotype.tables, *region_tables]):
            for number in table.rows_without_id:
                nameless.append((None, f"no ID: row {number} of {table.text.path.name}"))
        return [*self.phenotype.without_maps(), *summaries.items(), *nameless]

    def exclusions(self, reasons: pd.Series) -> pd.DataFrame:
        """Everyone who is not included: visits with a reason, and those in the tables who have no brain data."""
        everyone = self.table[self.identity].assign(reason=reasons)
        excluded = everyone[reasons != ""]
        if self._without_visits:
            without_visits = pd.DataFrame(self._without_visits, columns=["participant_id", "reason"])
            excluded = pd.concat([excluded, without_visits], ignore_index=True)
        return excluded[["participant_id", "reason", *self.identity[1:]]].reset_index(drop=True)

    def people(self, outcomes: Sequence[str]) -> People:
        """Read the maps of everyone who has these outcomes and the covariates. Whoever has any view is in."""
        reasons = self.reasons(outcomes)
        is_wanted = (reasons == "").to_numpy()
        readings = {}
        for name in self.views.brains:
            with self.views.naming(name):
                readings[name] = self._read(name, is_wanted, outcomes)
        for row in np.flatnonzero(is_wanted):
            problems = [reading.problems[row] for reading in readings.values()]
            if all(problems):
                reasons[row] = next(problem for problem in problems if problem != NO_DATA)

        rows = np.flatnonzero(reasons == "")
        exclusions = self.exclusions(reasons)
        log.info("%s", describe_exclusions(len(rows), exclusions))
        if len(rows) == 0:
            raise DataError(describe_exclusions(0, exclusions))
        problems_of = {name: reading.problems[rows] for name, reading in readings.items()}
        if self.views.are_several:
            log.info("%s", describe_views(problems_of))

        table = self._table_of(rows)
        entries_of = {name: [reading.entries.get(row) for row in rows.tolist()] for name, reading in readings.items()}
        are_lesions = {name: self._are_lesions(name, reading.usable_entries) for name, reading in readings.items()}
        families = self._families(table, entries_of, are_lesions)
        samples = {}
        for name, brain in self.views.brains.items():
            has_view = problems_of[name] == ""
            samples[name] = Sample(
                entries=readings[name].usable_entries,
                space=brain.space,
                table=self._table_of(rows[has_view]),
                families=families[has_view],
                exclusions=exclusions,
                decoder=brain.decoder,
                zeros_were_chosen=self.views.inputs[name].selection.zeros is not None,
                site_column=self.site,
                global_measure=global_measure_of(brain, are_lesions[name]),
                identity=self.identity,
            )
        return People(table, families, exclusions, self.site, samples, problems_of, self.identity)

    def _read(self, name: str, is_wanted: np.ndarray, outcomes: Sequence[str]) -> "_Reading":
        """One view of the visits that are wanted."""
        brain = self.views.brains[name]
        problems = np.where(is_wanted, self.views.problems(name), NO_DATA)
        visit_of_row = {
            row: visit for row, visit in enumerate(self.views.visits_of[name]) if visit and not problems[row]
        }
        entries = dict(zip(visit_of_row, brain.entries(list(visit_of_row.values())), strict=True))
        for row, entry in entries.items():
            problems[row] = entry.problem
        entries = {row: entry for row, entry in entries.items() if not entry.problem}

        # Two small lesions may really be equal.
        if outcomes and not brain.are_masks:
            rows = list(entries)
            copies = find_copies(
                entries=list(entries.values()),
                names=[visit_of_row[row].name for row in rows],
                targets=self.table.loc[rows, list(outcomes)],
            )
            for position, reason in copies.items():
                problems[rows[position]] = reason
        return _Reading(entries, problems)

    def _table_of(self, rows: np.ndarray) -> pd.DataFrame:
        """These rows, indexed by ID, with only the categories that they have."""
        table = self.table.iloc[rows]
        table = table.set_index(table["participant_id"].to_numpy())
        for name in table.select_dtypes("category"):
            table[name] = table[name].cat.remove_unused_categories()
        return table

    def _are_lesions(self, name: str, entries: Sequence[Entry]) -> bool:
        brain = self.views.brains[name]
        if brain.are_masks:
            return True
        if brain.space.is_connectivity:
            return False
        return bool(entries) and brain.zeros_are_data and are_graded_lesions([entry.totals for entry in entries])

    def _families(
        self, table: pd.DataFrame, entries_of: Mapping[str, Sequence[Entry | None]], are_lesions: Mapping[str, bool]
    ) -> np.ndarray:
        """A code for each set of rows that must share a fold: one person's, relatives', and copies of one brain.

        A copy in any view ties its rows in all of them.
        """
        people = table["participant_id"].to_numpy()
        by_person = [label_of(person) for person in people]
        by_stem = [label_of(self._stems.get(person, person)) for person in people]
        by_maps = []
        for entries in entries_of.values():
            by_maps.append([entry.digest if entry and entry.scale else None for entry in entries])
        by_family = [table[self.family]] if self.family else []
        families = families_of(by_person, by_stem, *by_maps, *by_family)
        for name, entries in entries_of.items():
            if not are_lesions[name]:  # Strangers' lesions in one artery's territory are alike.
                families = _with_near_copies_tied(families, entries, people)
        return families


class _Reading(NamedTuple):
    """What was read of one view. Rows are those of `Source.table`."""

    entries: dict[int, Entry]  # by row, with those that are copies of another
    problems: np.ndarray  # why each row lacks the view, or ""

    @property
    def usable_entries(self) -> list[Entry]:
        return [entry for row, entry in self.entries.items() if not self.problems[row]]


def _with_near_copies_tied(families: np.ndarray, entries: Sequence[Entry | None], people: np.ndarray) -> np.ndarray:
    """The families, merged wherever two rows have nearly the same map in this view."""
    rows = np.flatnonzero([entry is not None for entry in entries])
    if len(rows) == 0:
        return families
    pairs = rows[near_copies([entry for entry in entries if entry is not None])]
    are_untied = families[pairs[:, 0]] != families[pairs[:, 1]]
    pairs = pairs[are_untied]
    if len(pairs):
        log.warning(
            "These have nearly the same brain data, as one person's scans do, so they stay in one fold: %s.",
            listing((" and ".join(people[pair]) for pair in pairs), 4),
        )
    return families_of(families, pair_labels(pairs, len(families)))


def _check_outcomes_are_no_regions(outcomes: Sequence[str], views: Views) -> None:
    region_columns = {column for tables in region_tables_in(views) for column in tables.columns}
    regions = [name for name in outcomes if column_key(name) in region_columns]
    if regions:
        raise UsageError(
            f"{listing(regions)} is one of the regions, so it would predict itself. Move it to another table."
        )


def _check_roles(outcomes: Sequence[str], design: Sequence[str], categorical_keys: set[str]) -> None:
    design_keys = {column_key(name) for name in design}
    outcome_keys = {column_key(name) for name in outcomes}
    unused = categorical_keys - design_keys - outcome_keys
    if unused:
        raise UsageError(f"--categorical {listing(sorted(unused))}: list it in --covariates too.")
    in_both = [name for name in outcomes if column_key(name) in design_keys]
    if in_both:
        raise UsageError(f"{listing(in_both)} cannot be both a target and a covariate.")


def global_measure_of(brain: BrainData, is_volume: bool) -> GlobalMeasure:
    """How each map is summed up: by its lesion's volume if `is_volume`, and otherwise by its mean."""
    are_labels = isinstance(brain, Maps) and brain.are_masks and not brain.are_interpolated
    return GlobalMeasure(brain.space, brain.decoder, is_volume, are_graded=not are_labels)


def describe_views(problems_of: Mapping[str, np.ndarray]) -> str:
    """Who has what, such as "Views: area 22; faces 20 (lacking: 2 empty map). 20 of 22 have them all."."""
    phrases = []
    for name, problems in problems_of.items():
        counts = Counter(problem.partition(":")[0] for problem in problems if problem)
        causes = ", ".join(f"{count} {cause}" for cause, count in counts.most_common())
        n_present = len(problems) - counts.total()
        phrases.append(f"{name} {n_present} (lacking: {causes})" if causes else f"{name} {n_present}")
    is_complete = np.all([problems == "" for problems in problems_of.values()], axis=0)
    return f"Views: {'; '.join(phrases)}. {is_complete.sum()} of {len(is_complete)} have them all."


def describe_exclusions(n_included: int, exclusions: pd.DataFrame) -> str:
    """A sentence such as "22 included, 2 excluded (2 missing age)."."""
    counts = Counter(reason.partition(":")[0] for reason in exclusions["reason"])
    causes = ", ".join(f"{count} {cause}" for cause, count in counts.most_common())
    totals = f"{n_included} included, {len(exclusions)} excluded"
    return f"{totals} ({causes})." if causes else f"{totals}."
