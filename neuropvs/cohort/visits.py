"""Grouping found files into visits: one row of the cohort each."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from neuropvs.cohort.identity import Roster, label_of, natural_order, session_key
from neuropvs.errors import DataError, NoMatchError, listing

log = logging.getLogger(__name__)


class MapFile(NamedTuple):
    path: str
    participant: str
    session: str  # "" when the layout has none; likewise run and hemi
    run: str
    hemi: str


@dataclass(frozen=True)
class Visit:
    participant: str
    session: str
    runs: tuple[dict[str, str], ...] = ()  # each run's file for each hemisphere, or for ""
    problem: str = ""  # why it cannot be used

    @property
    def paths(self) -> list[str]:
        return [path for run in self.runs for path in run.values()]


def identity_table(visits: Sequence[Visit]) -> pd.DataFrame:
    """participant_id and, if any visit has a name, session_id."""
    table = pd.DataFrame({"participant_id": [visit.participant for visit in visits]})
    if any(visit.session for visit in visits):
        table["session_id"] = [f"ses-{visit.session}" if visit.session else None for visit in visits]
    return table


def choose_visits(visits: Sequence[Visit], participants: Sequence[str], sessions: Sequence[str]) -> list[Visit]:
    """The visits that `--participant-label` and `--session` ask for, in a fixed order."""
    if participants:
        found = Roster(visit.participant for visit in visits).match(participants, "--participant-label")
        if absent := [label for label in participants if label not in found]:
            raise NoMatchError(f"--participant-label {listing(absent)}: no brain data were found under that ID.")
        labels = set(found.values())
        visits = [visit for visit in visits if label_of(visit.participant) in labels]
    known = {session_key(visit.session): visit.session for visit in visits if visit.session}
    if sessions and known:
        if absent := [session for session in sessions if session_key(session) not in known]:
            raise NoMatchError(f"--session {listing(absent)} matches nothing. There are {listing(known.values())}.")
        keys = {session_key(session) for session in sessions}
        visits = [visit for visit in visits if session_key(visit.session) in keys]
    return sorted(visits, key=lambda visit: (natural_order(label_of(visit.participant)), natural_order(visit.session)))


def group_files(files: Iterable[MapFile]) -> list[Visit]:
    grouped: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    hemispheres = set()
    for file in files:
        run = grouped[file.participant, file.session][file.run]
        if file.hemi in run:
            raise DataError(
                f"{run[file.hemi]} and {file.path} both match for {file.participant}, and are not runs of one visit. "
                "Narrow the selection or, in --maps, mark what differs with {run}, {session} or {hemi}."
            )
        run[file.hemi] = file.path
        hemispheres.add(file.hemi)
    visits = []
    for (participant, session), runs in grouped.items():
        if "" in runs and len(runs) > 1:
            runs = {"": runs[""]}  # The runs have been combined already.
        whole = tuple(dict(sorted(run.items())) for _, run in sorted(runs.items()) if len(run) == len(hemispheres))
        if whole and len(whole) < len(runs):
            log.warning("%s: a run that lacks a hemisphere is left out of the average.", participant)
        visits.append(Visit(participant, session, whole, "" if whole else "missing hemisphere"))
    return visits
