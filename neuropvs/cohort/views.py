"""Several kinds of brain data of the same people. They are joined by ID and visit, and never by order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from neuropvs.cohort.identity import Roster, label_of, session_key
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.region_tables import RegionTables
from neuropvs.cohort.view_inputs import ViewInput, naming_view
from neuropvs.cohort.visits import Visit, choose_visits
from neuropvs.errors import DataError, UsageError, listing

BrainData = Maps | RegionTables
VisitKey = tuple[str, str, str]  # the participant's label, the session's key and the condition

NO_DATA = "no brain data"


class Views:
    """A run's brain data, by view. No map has been read yet.

    Parameters
    ----------
    brains, inputs : by the views' names
    participants : with several views, the IDs to keep. A view need not have them

    Attributes
    ----------
    visits : everyone who has any view. A visit has the files of all its views, and a problem only if none is usable
    visits_of : for each view, its own visit for each of `visits`, or None
    """

    def __init__(
        self, brains: Mapping[str, BrainData], inputs: Mapping[str, ViewInput], participants: Sequence[str] = ()
    ) -> None:
        self.brains = dict(brains)
        self.inputs = dict(inputs)
        self.visits_of: dict[str, Sequence[Visit | None]]
        if not self.are_several:
            self.visits = self.only.visits
            self.visits_of = dict.fromkeys(brains, self.visits)
            return

        by_view = _by_shared_keys({name: brain.visits for name, brain in brains.items()})
        _check_share_people(by_view)
        keys = dict.fromkeys(key for visits in by_view.values() for key in visits)
        joined = [_joined([visits[key] for visits in by_view.values() if key in visits]) for key in keys]
        key_of = {visit.name: key for visit, key in zip(joined, keys, strict=True)}
        self.visits = choose_visits(joined, participants, sessions=(), conditions=joined[0].study_conditions)
        # Choosing them again would forget the sessions that --session left out.
        study_sessions = frozenset().union(*(visit.study_sessions for visit in joined))
        self.visits = [replace(visit, study_sessions=study_sessions) for visit in self.visits]
        self.visits_of = {
            name: [visits.get(key_of[visit.name]) for visit in self.visits] for name, visits in by_view.items()
        }

    @property
    def are_several(self) -> bool:
        return len(self.brains) > 1

    @property
    def only(self) -> BrainData:
        """The brain data, for whatever cannot take several views."""
        if self.are_several:
            raise UsageError(f"The options give several views ({listing(self.brains)}), and this takes one.")
        (brain,) = self.brains.values()
        return brain

    @property
    def paths(self) -> list[str]:
        """The files that are read. What is supplied from memory has none."""
        return list(dict.fromkeys(path for brain in self.brains.values() for path in brain.paths))

    @property
    def folders(self) -> list[Path]:
        """Those in which views were found."""
        return list(dict.fromkeys(view.root for view in self.inputs.values() if view.brain is None))

    def problems(self, name: str) -> np.ndarray:
        """Why each of `visits` lacks this view, as far as the names of files tell; "" for those who have it."""
        return np.array([NO_DATA if visit is None else visit.problem for visit in self.visits_of[name]], dtype=object)

    def naming(self, name: str) -> AbstractContextManager[None]:
        """Within it, errors say which view they are about, if there are several."""
        return naming_view(name if self.are_several else None)


def _by_shared_keys(visits_by_view: Mapping[str, Sequence[Visit]]) -> dict[str, dict[VisitKey, Visit]]:
    """Each view's visits under keys that are the same in all views, however each spells the IDs and sessions."""
    _check_same_conditions(visits_by_view)
    labels: set[str] = set()
    sessions_of: dict[str, set[str]] = defaultdict(set)
    by_view = {}
    for name, visits in visits_by_view.items():
        known_labels = Roster(labels).match({visit.participant for visit in visits}, f"The view {name}")
        by_key = {}
        for visit in visits:
            label = known_labels.get(visit.participant, label_of(visit.participant))
            by_key[label, session_key(visit.session), visit.condition] = visit
            labels.add(label)
            if visit.session:
                sessions_of[label].add(session_key(visit.session))
        by_view[name] = by_key
    return {name: _with_sessions(name, by_key, sessions_of) for name, by_key in by_view.items()}


def _check_same_conditions(visits_by_view: Mapping[str, Sequence[Visit]]) -> None:
    """Otherwise, which views a row has would give its condition away."""
    conditions_of = {name: visits[0].study_conditions for name, visits in visits_by_view.items()}
    if len(set(conditions_of.values())) > 1:
        phrases = [f"{name} has {listing(conditions) or 'none'}" for name, conditions in conditions_of.items()]
        raise DataError(f"Every view needs the same conditions, spelt alike, but {'; '.join(phrases)}.")


def _with_sessions(
    name: str, visits: Mapping[VisitKey, Visit], sessions_of: Mapping[str, set[str]]
) -> dict[VisitKey, Visit]:
    """Data that name no visit belong to their participant's only one. Among several, their place is unknown."""
    placed = {}
    for (label, session, condition), visit in visits.items():
        sessions = sessions_of.get(label, set())
        has_named_visit = any((label, other, condition) in visits for other in sessions)
        if session or not sessions or has_named_visit:
            placed[label, session, condition] = visit
            continue
        if len(sessions) > 1:
            raise DataError(
                f"The view {name} names no visit for {visit.participant}, who has the visits "
                f"{listing(sorted(sessions))} in other views. Choose one with --session, or name this view's visits "
                "with {session} in its pattern or a column session_id in its table."
            )
        (only_session,) = sessions
        placed[label, only_session, condition] = visit
    return placed


def _check_share_people(by_view: Mapping[str, Mapping[VisitKey, Visit]]) -> None:
    """A view that shares nobody has its IDs or visits spelt in another way, and each person would count twice."""
    first_name, *others = by_view
    reached = set(by_view[first_name])
    while others:
        overlapping = [name for name in others if not reached.isdisjoint(by_view[name])]
        if not overlapping:
            examples = [
                listing((visit.name for visit in by_view[name].values()), 3) for name in (first_name, others[0])
            ]
            raise DataError(
                f"The views {first_name} and {others[0]} have no participant and visit in common. The first has "
                f"{examples[0]}; the second has {examples[1]}. Spell their IDs and visits alike."
            )
        for name in overlapping:
            reached.update(by_view[name])
            others.remove(name)


def _joined(visits: Sequence[Visit]) -> Visit:
    """One visit's views as one, under the first spelling."""
    problems = [visit.problem for visit in visits]
    return Visit(
        participant=visits[0].participant,
        session=next((visit.session for visit in visits if visit.session), ""),
        runs=tuple(run for visit in visits for run in visit.runs),
        problem=problems[0] if all(problems) else "",
        scan_ids=tuple(dict.fromkeys(scan_id for visit in visits for scan_id in visit.scan_ids)),
        study_sessions=frozenset().union(*(visit.study_sessions for visit in visits)),
        condition=visits[0].condition,
        study_conditions=visits[0].study_conditions,
    )
