"""Grouping maps into visits: one row of the cohort each."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from neuropvs.cohort.conditions import CONDITION, chosen_conditions
from neuropvs.cohort.identity import Roster, label_of, natural_order, session_key, visit_name
from neuropvs.cohort.map_sources import HeldMap, MapSource
from neuropvs.cohort.scan_ids import read_ids, spellings_of, superseded
from neuropvs.errors import DataError, NoMatchError, listing

log = logging.getLogger(__name__)

Run = dict[str, MapSource]  # the map of each hemisphere, or the whole map under ""


class MapFile(NamedTuple):
    """One map, and whose it is."""

    path: str  # for a map in memory, what messages call it
    participant: str
    session: str  # "" when the layout has none; likewise run and hemi
    run: str
    hemi: str
    held: HeldMap | None = None
    condition: str = ""

    @property
    def source(self) -> MapSource:
        return self.held or self.path


@dataclass(frozen=True)
class Visit:
    """One participant's brain data at one session, and perhaps in one condition. Rows of region tables have no runs."""

    participant: str
    session: str
    runs: tuple[Run, ...] = ()
    problem: str = ""  # why it cannot be used
    scan_ids: tuple[str, ...] = ()  # the IDs that it came under, if they named more than the participant
    study_sessions: frozenset[str] = frozenset()  # the keys of all the visits that were found, chosen or not
    condition: str = ""
    study_conditions: tuple[str, ...] = ()  # all that were chosen, in their order

    @property
    def name(self) -> str:
        return visit_name(self.participant, self.session, self.condition)

    @property
    def sources(self) -> list[MapSource]:
        return [source for run in self.runs for source in run.values()]

    @property
    def paths(self) -> list[str]:
        """Its files. Maps in memory have none."""
        return [source for source in self.sources if isinstance(source, str)]


def identity_table(visits: Sequence[Visit]) -> pd.DataFrame:
    """The column participant_id, with session_id if any visit has a name, and condition if there are conditions."""
    table = pd.DataFrame({"participant_id": [visit.participant for visit in visits]})
    if any(visit.session for visit in visits):
        table["session_id"] = [f"ses-{visit.session}" if visit.session else None for visit in visits]
    if any(visit.condition for visit in visits):
        table[CONDITION] = conditions_of(visits)
    return table


def conditions_of(visits: Sequence[Visit]) -> pd.Categorical:
    """Each visit's condition, with the categories in the order in which they were chosen."""
    return pd.Categorical([visit.condition for visit in visits], categories=visits[0].study_conditions)


def positions_by_scan_id(visits: Sequence[Visit]) -> dict[str, list[int]]:
    """The positions of the visits that go by each ID that names more than a participant, under the ID's label."""
    positions = defaultdict(list)
    for position, visit in enumerate(visits):
        labels = {label_of(spelling) for scan_id in visit.scan_ids for spelling in spellings_of(scan_id)}
        for label in labels:
            positions[label].append(position)
    return positions


def group_files(files: Sequence[MapFile]) -> list[Visit]:
    """Put the runs and hemispheres of each visit together."""
    scans = read_ids(
        identifiers=(file.participant for file in files),
        named_visits=((file.participant, file.session) for file in files),
    )
    replaced_ids = superseded(scans)

    runs_of_visit: dict[tuple[str, str, str], dict[str, Run]] = defaultdict(lambda: defaultdict(dict))
    scan_ids_of_visit: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    hemispheres = set()
    for file in files:
        if file.participant in replaced_ids:
            continue
        scan = scans[file.participant]
        visit_key = (scan.participant, file.session or scan.session, file.condition)
        if file.participant != scan.participant:
            scan_ids_of_visit[visit_key].add(file.participant)
        run = runs_of_visit[visit_key][scan.run + file.run]
        if file.hemi in run:
            raise DataError(
                f"{run[file.hemi]} and {file.path} both match for {file.participant}, and are not runs of one visit. "
                "Narrow the selection or, in --maps, mark what differs with {run}, {session}, {condition} or {hemi}."
            )
        run[file.hemi] = file.source
        hemispheres.add(file.hemi)

    visits = []
    for (participant, session, condition), runs in runs_of_visit.items():
        complete_runs = _complete_runs(participant, runs, len(hemispheres))
        problem = "" if complete_runs else "missing hemisphere"
        scan_ids = tuple(sorted(scan_ids_of_visit[participant, session, condition]))
        visits.append(Visit(participant, session, complete_runs, problem, scan_ids, condition=condition))
    return visits


def _complete_runs(participant: str, runs: dict[str, Run], n_hemispheres: int) -> tuple[Run, ...]:
    """The runs to average, in the order of their names, each with its left hemisphere first."""
    if "" in runs:
        runs = {"": runs[""]}  # Any others have been combined into this one already.
    complete_runs = []
    for name in sorted(runs):
        run = runs[name]
        if len(run) == n_hemispheres:
            complete_runs.append({hemi: run[hemi] for hemi in sorted(run)})
    if 0 < len(complete_runs) < len(runs):
        log.warning("%s: a run that lacks a hemisphere is left out of the average.", participant)
    return tuple(complete_runs)


def choose_visits(
    visits: Sequence[Visit], participants: Sequence[str], sessions: Sequence[str], conditions: Sequence[str] = ()
) -> list[Visit]:
    """The visits that `--participant-label`, `--session` and `--conditions` ask for, in a fixed order."""
    chosen = chosen_conditions((visit.condition for visit in visits), conditions)
    if chosen:
        visits = [replace(visit, study_conditions=chosen) for visit in visits if visit.condition in chosen]
    _log_scan_ids(visits)
    study_sessions = frozenset(session_key(visit.session) for visit in visits if visit.session)
    if study_sessions:
        visits = [replace(visit, study_sessions=study_sessions) for visit in visits]
    if participants:
        visits = _of_participants(visits, participants)
    if sessions:
        visits = _of_sessions(visits, sessions)
    return sorted(visits, key=_place_of)


def _place_of(visit: Visit) -> tuple[object, ...]:
    """A key that sorts by participant, then session, then condition."""
    condition_number = visit.study_conditions.index(visit.condition) if visit.condition else 0
    return natural_order(label_of(visit.participant)), natural_order(visit.session), condition_number


def _log_scan_ids(visits: Sequence[Visit]) -> None:
    scanned = [visit for visit in visits if visit.scan_ids]
    if not scanned:
        return
    example = scanned[0]
    log.info(
        "%d IDs are read as scans of %d people: %s is %s at the visit %s.",
        len({scan_id for visit in scanned for scan_id in visit.scan_ids}),
        len({visit.participant for visit in scanned}),
        example.scan_ids[0],
        example.participant,
        example.session or "(unnamed)",
    )


def _of_participants(visits: Sequence[Visit], wanted_ids: Sequence[str]) -> list[Visit]:
    """An ID may name a person, and so all their visits, or one scan."""
    by_scan_id = positions_by_scan_id(visits)
    people = Roster(visit.participant for visit in visits).match(wanted_ids, "--participant-label")
    scans = Roster(by_scan_id).match(set(wanted_ids) - people.keys(), "--participant-label")
    absent = [wanted for wanted in wanted_ids if wanted not in people and wanted not in scans]
    if absent:
        raise NoMatchError(f"--participant-label {listing(absent)}: no brain data were found under that ID.")

    labels = set(people.values())
    positions = {position for label in scans.values() for position in by_scan_id[label]}
    return [
        visit for position, visit in enumerate(visits) if position in positions or label_of(visit.participant) in labels
    ]


def _of_sessions(visits: Sequence[Visit], sessions: Sequence[str]) -> Sequence[Visit]:
    known = {session_key(visit.session): visit.session for visit in visits if visit.session}
    if not known:
        return visits  # --session then chooses among the rows of the tables.
    absent = [session for session in sessions if session_key(session) not in known]
    if absent:
        raise NoMatchError(f"--session {listing(absent)} matches nothing. There are {listing(known.values())}.")
    wanted_keys = {session_key(session) for session in sessions}
    return [visit for visit in visits if session_key(visit.session) in wanted_keys]
