"""Which rows of the tables belong to which visit. They are joined by ID, and never by order."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from neuropvs.cohort.cells import Missing
from neuropvs.cohort.conditions import condition_key
from neuropvs.cohort.identity import Roster, label_of, loose_label, session_key, visit_name
from neuropvs.cohort.keyed_tables import KeyedTable, names_a_summary
from neuropvs.cohort.scan_ids import stems_of
from neuropvs.cohort.visits import Visit, positions_by_scan_id
from neuropvs.errors import DataError, listing

ROWS_PER_VISIT = 1.5  # A table with more has several rows for most people.


class Link(NamedTuple):
    """A row that a visit may take values from."""

    visit: int  # the visit's position
    row: int  # the row's number
    session: str  # the key of the session that the row names, or ""


class VisitIndex:
    """The brain data's visits, ready to be looked up by a table's IDs."""

    def __init__(self, visits: Sequence[Visit]) -> None:
        self.visits = visits
        self.labels = [label_of(visit.participant) for visit in visits]
        self.sessions = [session_key(visit.session) for visit in visits]
        self.conditions = [condition_key(visit.condition) for visit in visits]
        self.people = Roster(visit.participant for visit in visits)
        self.by_label: dict[str, list[int]] = defaultdict(list)
        for position, label in enumerate(self.labels):
            self.by_label[label].append(position)
        self.by_scan_id = positions_by_scan_id(visits)
        self.scans = Roster(self.by_scan_id)


class LinkedTable:
    """A table whose rows are matched to visits.

    A row that has a scan's own ID is that scan's. Any other goes by its participant and session. Where both the
    brain data and the table name conditions, a row is of its own condition alone.

    Parameters
    ----------
    table : the rows
    index : the visits
    chosen_sessions : the keys of --session's visits. If there are any, rows that name another are passed over
    missing : the words that stand for no session

    Attributes
    ----------
    links : each row with each visit that may take values from it
    owners : the label of the participant of each row, at any session, if that participant has brain data
    strangers : the numbers of the rows of those who have none
    """

    def __init__(
        self, table: KeyedTable, index: VisitIndex, chosen_sessions: Collection[str], missing: Missing
    ) -> None:
        self.table = table
        self.links: list[Link] = []
        self.owners: dict[int, str] = {}
        self.strangers: list[int] = []

        _check_conditions_match(table, index.visits)
        path = table.text.path
        keys = table.keys.values()
        by_participant = index.people.match({key.participant for key in keys}, path)
        scans = index.scans.match({key.identifier for key in keys}, path) if index.by_scan_id else {}
        # Where the brain data have one scan a person, their IDs are whole, whatever the table's look like.
        by_whole_id = index.people.match({key.identifier for key in keys if key.identifier != key.participant}, path)

        for row, key in table.keys.items():
            session = "" if key.session in missing else session_key(key.session)
            label = by_whole_id.get(key.identifier) or by_participant.get(key.participant)
            positions = index.by_label[label] if label else []
            if key.identifier in scans:
                positions = index.by_scan_id[scans[key.identifier]]
                label = index.labels[positions[0]]
                if len({index.sessions[position] for position in positions}) == 1:
                    session = index.sessions[positions[0]]

            if label:
                self.owners[row] = label
            if session and chosen_sessions and session not in chosen_sessions:
                continue
            if not label and not names_a_summary(key.identifier):
                self.strangers.append(row)
            condition = condition_key(key.condition)
            for position in positions:
                is_at_session = _may_be_same(session, index.sessions[position])
                if is_at_session and _may_be_same(condition, index.conditions[position]):
                    self.links.append(Link(position, row, session))

    def leave_out(self, positions: Collection[int]) -> None:
        self.links = [link for link in self.links if link.visit not in positions]

    def without_maps(self) -> dict[str, list[tuple[str, str]]]:
        """Lines of ID and reason for exclusions.tsv, for those who have no brain data, by their loose label.

        Different rows under one ID and visit are different people: their ID is a placeholder, such as `no_filename`.
        """
        text = self.table.text
        distinct_rows: dict[tuple[str, str], dict[tuple[str, ...], int]] = defaultdict(dict)
        for row in self.strangers:
            key = self.table.keys[row]
            condition = key.condition if self.table.has_conditions else ""
            distinct_rows[key.participant, key.session + key.run + condition].setdefault(tuple(text.rows[row]), row)

        n_linked_visits = len({link.visit for link in self.links})
        may_be_visits = self.table.has_visits or len(self.links) > ROWS_PER_VISIT * n_linked_visits
        reasons_of = {}
        for (participant, _), rows in distinct_rows.items():
            if len(rows) > 1 and not may_be_visits:
                reasons_of[participant] = [f"no brain data: row {row} of {text.path.name}" for row in rows.values()]
            else:
                reasons_of[participant] = ["no brain data"]

        lines: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for participant, reasons in reasons_of.items():
            lines[loose_label(participant)] += [(participant, reason) for reason in reasons]
        return lines


def _may_be_same(in_table: str, in_brain_data: str) -> bool:
    """Whether two sessions, or two conditions, are the same as far as they are named."""
    return not in_table or not in_brain_data or in_table == in_brain_data


def _check_conditions_match(table: KeyedTable, visits: Sequence[Visit]) -> None:
    in_brain_data = visits[0].study_conditions if visits else ()
    in_table = {key.condition for key in table.keys.values()} - {""}
    if in_brain_data and in_table and set(map(condition_key, in_table)).isdisjoint(map(condition_key, in_brain_data)):
        raise DataError(
            f"The column condition of {table.text.path} holds {listing(sorted(in_table))}, but the brain data's "
            f"conditions are {listing(in_brain_data)}. Spell them alike or, if it means something else, rename it."
        )


def no_match_error(table: KeyedTable, index: VisitIndex) -> DataError:
    """The error for a table none of whose rows belongs to a visit."""
    in_table = (visit_name(key.participant, key.session) for key in table.keys.values())
    in_brain_data = (visit.name for visit in index.visits)
    return DataError(
        f"No ID in {table.text.path} matches the brain data. The table has {listing(in_table, 3) or 'no rows'}; "
        f"the brain data have {listing(in_brain_data, 3)}. {_remedy_for_no_match(table, index)}"
    )


def _remedy_for_no_match(table: KeyedTable, index: VisitIndex) -> str:
    labels = set(map(loose_label, index.people.labels))
    for position, name in enumerate(table.text.header):
        values = {loose_label(row[position]) for row in table.text.rows.values()}
        holds_most_ids = 2 * len(labels & values) > len(labels)
        if name and position not in table.key_columns and holds_most_ids:
            return f"The column {name} holds them: add --id-column {name}."

    stems = stems_of(visit.participant for visit in index.visits)
    if stems:
        example = min(stems)
        return (
            f"If {example} is a visit of {stems[example]}, use {{subject}} and {{session}} in --maps, "
            "or give the region table a column session_id."
        )
    return "Check --id-column, and what {subject} takes in --maps."
