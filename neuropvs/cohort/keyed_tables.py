"""Whose each row of a table is: its participant and, perhaps, its visit."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from neuropvs.anatomy import region_of_column
from neuropvs.cohort.conditions import CONDITION, condition_key
from neuropvs.cohort.identity import session_key
from neuropvs.cohort.region_columns import FREESURFER_ID
from neuropvs.cohort.scan_ids import read_ids
from neuropvs.errors import DataError, listing
from neuropvs.formats.tables import MISSING_WORDS, TextTable, column_key

ID_COLUMNS = ("participant_id", "src_subject_id", "subjectkey", "Subject")
# ENIGMA, UK Biobank, ADNI and FreeSurfer's qdec. Not REDCap's record_id, which often only numbers the rows.
OTHER_ID_COLUMNS = ("SubjID", "subject_id", "eid", "f.eid", "participant.eid", "PTID", "fsid")
VISIT_COLUMNS = ("session_id", "eventname", "session", "ses", "visit_id", "visit")
INSTANCE_COLUMNS = ("instance", "instance_index", "ins_index")  # UK Biobank's, whose scans start at 2
# In a table with one row a person, these may as well say when the person was recruited.
# REDCap's redcap_repeat_instance is none: it counts a form's copies within a visit.
OTHER_VISIT_COLUMNS = (
    *("redcap_event_name", "event_name", "event_id", "viscode2", "viscode", "naccvnum"),
    *("visit_label", "visit_name", "visit_code", "visit_number", "visit_num", "visit_no", "visitnum"),
    *("timepoint", "time_point", "tp", "wave", *INSTANCE_COLUMNS),
)
SUMMARY_ROWS = {"total", "grand total", "sum", "mean", "average", "median", "sd", "std", "min", "max", "count"}
NO_ID = MISSING_WORDS - {"na"}  # NA may be someone's initials.


class NoIDError(DataError):
    """A table does not say whose its rows are."""


class RowKey(NamedTuple):
    identifier: str  # as it is written
    participant: str
    session: str  # from the visit column or else from the ID; "" if neither names one
    run: str
    condition: str = ""


def _first_id_columns(id_column: str | None) -> list[str]:
    """The names that are tried first for the ID column, in order."""
    return [id_column, *ID_COLUMNS] if id_column else list(ID_COLUMNS)


def id_names(id_column: str | None) -> set[str]:
    """The keys of the names that an ID column may have."""
    return {column_key(name) for name in (*_first_id_columns(id_column), *OTHER_ID_COLUMNS)}


def key_names(id_column: str | None) -> set[str]:
    """The keys of the names of ID and visit columns, by which a header is known."""
    return id_names(id_column) | {column_key(name) for name in VISIT_COLUMNS}


def names_a_summary(identifier: str) -> bool:
    """Whether an ID is a word such as Total or SD, which may also be someone's initials."""
    return identifier.casefold().rstrip(":") in SUMMARY_ROWS


def _find_first(table: TextTable, names: Iterable[str]) -> int | None:
    """The position of the first of these columns that the table has."""
    for name in names:
        position = table.find(name)
        if position is not None:
            return position
    return None


def _find_id_column(table: TextTable, id_column: str | None, holds_regions: bool) -> int | None:
    freesurfer_names = [name for name in table.header if FREESURFER_ID.match(name)] if holds_regions else []
    position = _find_first(table, [*_first_id_columns(id_column), *freesurfer_names, *OTHER_ID_COLUMNS])
    if position is None and holds_regions:
        return _leading_id_column(table)
    return position


def _leading_id_column(table: TextTable) -> int | None:
    """The first column that does more than number the rows, unless it is plainly no ID."""
    first_column = [row[0] for row in table.rows.values()]
    row_numbers = [str(number) for number in range(len(first_column) + 1)]
    counts_rows = first_column in (row_numbers[:-1], row_numbers[1:])
    is_unnamed = table.header[0] in ("", "Unnamed: 0")
    position = 1 if counts_rows and is_unnamed else 0

    has_fractions = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", row[position]) for row in table.rows.values())
    if has_fractions or region_of_column(table.header[position]):
        return None
    return position


def _written_ids(table: TextTable, id_at: int | None, visit_at: int | None, id_column: str | None) -> dict[int, str]:
    """Each row's ID, by the row's number. A BIDS sessions table has the ID in its name."""
    if id_at is not None:
        identifiers = {number: row[id_at] for number, row in table.rows.items()}
    elif table.path.name.startswith("sub-") and visit_at is not None:
        identifiers = dict.fromkeys(table.rows, table.path.stem.removesuffix("_sessions"))
    else:
        raise NoIDError(
            f"{table.path} has no ID column ({', '.join(_first_id_columns(id_column))}); "
            f"its columns are {listing(table.header)}. "
            "Name one with --id-column, or add one: rows are never matched to maps by their order."
        )
    # NDA puts a description of each column under the header.
    first_number = next(iter(identifiers), None)
    if first_number is not None and len(identifiers[first_number].split()) > 3:
        del identifiers[first_number]
    return identifiers


def _has_several_conditions(keys: Collection[RowKey]) -> bool:
    """Whether any visit's rows differ in their condition. If none do, the column may name groups of people."""
    visits = {(key.participant, key.session) for key in keys}
    rows = {(key.participant, key.session, condition_key(key.condition)) for key in keys}
    return len(rows) > len(visits)


class KeyedTable:
    """A table whose rows each have a participant and, perhaps, a visit.

    Parameters
    ----------
    text : the table
    id_column : the user's name for the ID column
    holds_regions : whether it holds brain data. Its first column may then hold the IDs, whatever its name
    brain_sessions : the keys of the brain data's visits

    Attributes
    ----------
    keys : whose each row is, by the row's number
    key_columns : the positions of the ID and visit columns
    has_visits : whether a column, or the IDs, name visits
    has_conditions : whether a column named condition tells apart the rows of someone's visit
    visit_doubt : why a column that tells someone's rows apart is not taken for their visits, or ""
    rows_without_id : the numbers of the rows that have values but no ID
    summary_rows : the word, such as Total, of each row that is taken for a summary, by the row's number
    """

    def __init__(
        self,
        text: TextTable,
        id_column: str | None,
        *,
        holds_regions: bool = False,
        brain_sessions: Collection[str] = (),
    ) -> None:
        self.text = text
        id_at = _find_id_column(text, id_column, holds_regions)
        visit_at = _find_first(text, VISIT_COLUMNS)

        self.rows_without_id: list[int] = []
        self.summary_rows: dict[int, str] = {}
        identifiers = {}
        for number, identifier in _written_ids(text, id_at, visit_at, id_column).items():
            if identifier.casefold() in NO_ID:
                n_filled = sum(map(bool, text.rows[number]))
                if n_filled > 1:  # A lone cell is a note.
                    self.rows_without_id.append(number)
            elif holds_regions and names_a_summary(identifier):
                # Beside behaviour alone, such a row does no harm: it is used only if there are brain data under its ID.
                self.summary_rows[number] = identifier
            else:
                identifiers[number] = identifier

        self.visit_doubt = ""
        if visit_at is None:
            visit_at = self._find_other_visit_column(identifiers, brain_sessions)
        self.key_columns = {position for position in (id_at, visit_at) if position is not None}

        sessions = {}
        if visit_at is not None:
            for number in identifiers:
                session = text.rows[number][visit_at]
                if session.casefold() not in MISSING_WORDS:
                    sessions[number] = session

        named_visits = ((identifiers[number], session) for number, session in sessions.items())
        scans = read_ids(identifiers.values(), named_visits, brain_sessions)
        condition_at = text.find(CONDITION)
        self.keys: dict[int, RowKey] = {}
        for number, identifier in identifiers.items():
            scan = scans[identifier]
            session = sessions.get(number, scan.session)
            condition = "" if condition_at is None else text.rows[number][condition_at]
            self.keys[number] = RowKey(identifier, scan.participant, session, scan.run, condition)
        self.has_visits = visit_at is not None or any(scan.session for scan in scans.values())
        self.has_conditions = condition_at is not None and _has_several_conditions(self.keys.values())
        if condition_at is not None and holds_regions and self.has_conditions:
            self.key_columns.add(condition_at)

    def has(self, name: str) -> bool:
        """Whether it has a column of this name."""
        return self.text.find(name) is not None

    def _find_other_visit_column(self, identifiers: dict[int, str], brain_sessions: Collection[str]) -> int | None:
        """The first that tells the rows of repeated IDs apart, and has every visit that the brain data name."""
        n_people = len(set(identifiers.values()))
        for name in OTHER_VISIT_COLUMNS:
            position = self.text.find(name)
            if position is None:
                continue
            visits = {(identifier, self.text.rows[number][position]) for number, identifier in identifiers.items()}
            if len(visits) == n_people:
                continue

            sessions = {session_key(session) for _, session in visits if session.casefold() not in MISSING_WORDS}
            # Time points 0, 1 and 2 have the names of the scans 1 and 2, but may be one behind them.
            may_be_shifted = "0" in sessions and "0" not in brain_sessions and "1" in brain_sessions
            if sessions.issuperset(brain_sessions) and (name in INSTANCE_COLUMNS or not may_be_shifted):
                return position
            if not self.visit_doubt:
                self.visit_doubt = (
                    f"The column {self.text.header[position]} ({listing(sorted(sessions), 4)}) does not name the "
                    f"visits as the brain data do ({listing(sorted(brain_sessions), 4)}). "
                    "Add a column session_id with their names."
                )
        return None
