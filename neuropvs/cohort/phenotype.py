"""Behavioural tables, joined to visits by ID and never by order."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.cohort.cells import Cell, CellReader, category_key, number_in
from neuropvs.cohort.frames import FrameTable
from neuropvs.cohort.identity import Roster, label_of, loose_label, session_key
from neuropvs.cohort.keyed_tables import KeyedTable, names_a_summary
from neuropvs.cohort.scan_ids import stems_of
from neuropvs.cohort.visits import Visit, positions_by_scan_id
from neuropvs.errors import DataError, NoMatchError, UsageError, listing
from neuropvs.formats.tables import MISSING_WORDS, column_key

log = logging.getLogger(__name__)


class Link(NamedTuple):
    """A row that a visit may take values from."""

    place: int  # of the visit
    number: int  # of the row
    session: str  # the key of the row's visit, or ""


def _agree(first: Cell, second: Cell) -> bool:
    number = number_in(first.text)
    return category_key(first.text) == category_key(second.text) or (
        number is not None and number == number_in(second.text)
    )


class Phenotype:
    """Columns aligned with `visits`. Only rows that belong to a visit are ever interpreted."""

    def __init__(
        self,
        tables: Sequence[KeyedTable],
        visits: Sequence[Visit],
        missing_values: Sequence[str],
        sessions: Sequence[str],
    ) -> None:
        self.tables, self.visits, self.reader = tables, visits, CellReader(missing_values)
        self._roster = Roster(visit.participant for visit in visits)
        self._visits_of = defaultdict(list)
        for place, visit in enumerate(visits):
            self._visits_of[label_of(visit.participant)].append((place, session_key(visit.session)))
        self._by_scan_id = positions_by_scan_id(visits)
        self._scans = Roster(self._by_scan_id)
        self._sessions = {session_key(session) for session in sessions}
        self._strangers: dict[KeyedTable, list[int]] = defaultdict(list)
        self._any_visit: list[tuple[KeyedTable, int, str]] = []
        self._links = {table: list(self._link(table)) for table in tables}
        self.has_row = np.zeros(len(visits), dtype=bool)
        self.has_row[[link.place for links in self._links.values() for link in links]] = True

    def _link(self, table: KeyedTable) -> Iterator[Link]:
        """A row that has a scan's own ID is that scan's. Any other goes by its participant and visit."""
        path, missing = table.text.path, self.reader.missing()
        labels = self._roster.match({key.participant for key in table.keys.values()}, path)
        scans = self._scans.match({key.identifier for key in table.keys.values()}, path) if self._by_scan_id else {}
        # Where the brain data have one scan a person, their IDs are whole, whatever the table's look like.
        split = {key.identifier for key in table.keys.values() if key.identifier != key.participant}
        whole = self._roster.match(split, path)
        for number, key in table.keys.items():
            session = "" if key.session in missing else session_key(key.session)
            label = whole.get(key.identifier) or labels.get(key.participant)
            candidates = self._visits_of[label] if label else []
            if key.identifier in scans:
                places = self._by_scan_id[scans[key.identifier]]
                label = label_of(self.visits[places[0]].participant)
                candidates = [(place, session_key(self.visits[place].session)) for place in places]
                session = candidates[0][1] if len(places) == 1 else session
            if label:
                self._any_visit.append((table, number, label))
            if session and self._sessions and session not in self._sessions:
                continue
            if not label and not names_a_summary(key.identifier):
                self._strangers[table].append(number)
            for place, own in candidates:
                if not session or not own or session == own:
                    yield Link(place, number, session)

    def leave_out(self, places: Collection[int]) -> None:
        """From now on these visits have no cells, so nothing in their rows can stop a run or become a category."""
        for table, links in self._links.items():
            self._links[table] = [link for link in links if link.place not in places]

    def check_any_row(self) -> None:
        listed = {key.session for table in self.tables for key in table.keys.values()} - {""}
        if not any(visit.session for visit in self.visits) and self._sessions - set(map(session_key, listed)):
            raise NoMatchError(
                f"--session matches no visit. The maps name none, and the tables {listing(sorted(listed)) or 'none'}."
            )
        if self.tables and not self.has_row.any():
            theirs = (" ".join(filter(None, (key.participant, key.session))) for key in self.tables[0].keys.values())
            ours = (" ".join(filter(None, (visit.participant, visit.session))) for visit in self.visits)
            raise DataError(
                f"No ID in {self.tables[0].text.path} matches the brain data. "
                f"The table has {listing(theirs, 3) or 'no rows'}; "
                f"the brain data have {listing(ours, 3)}. {self._remedy_for_no_match(self.tables[0])}"
            )

    def _remedy_for_no_match(self, table: KeyedTable) -> str:
        ours = set(map(loose_label, self._roster.labels))
        for place, name in enumerate(table.text.header):
            theirs = {loose_label(row[place]) for row in table.text.rows.values()}
            if name and place not in table.key_columns and 2 * len(ours & theirs) > len(ours):
                return f"The column {name} holds them: add --id-column {name}."
        if stems := stems_of(visit.participant for visit in self.visits):
            name = min(stems)
            return (
                f"If {name} is a visit of {stems[name]}, use {{subject}} and {{session}} in --maps, "
                "or give the region table a column session_id."
            )
        return "Check --id-column, and what {subject} takes in --maps."

    def has(self, name: str) -> bool:
        return any(table.text.find(name) is not None for table in self.tables)

    def names(self) -> list[str]:
        headers = (
            name
            for table in self.tables
            for place, name in enumerate(table.text.header)
            if place not in table.key_columns
        )
        return list({column_key(name): name for name in headers if name}.values())

    def without_maps(self) -> list[tuple[str, str]]:
        """The ID of everyone in the tables who has no brain data, with the reason for exclusions.tsv.

        Different rows under one ID and visit are different people: their ID is a placeholder, such as `no_filename`.
        """
        people: dict[str, list[tuple[str, str]]] = {}
        for table, numbers in self._strangers.items():
            rows: dict[tuple[str, str], dict[tuple[str, ...], int]] = defaultdict(dict)
            for number in numbers:
                key = table.keys[number]
                rows[key.participant, key.session + key.run].setdefault(tuple(table.text.rows[number]), number)
            found: dict[str, dict[str, list[str]]] = defaultdict(dict)
            may_be_visits = table.has_visits or self._repeats_people(table)
            for (participant, _), distinct in rows.items():
                reasons = [f"no brain data: row {number} of {table.text.path.name}" for number in distinct.values()]
                is_placeholder = len(reasons) > 1 and not may_be_visits
                found[loose_label(participant)][participant] = reasons if is_placeholder else ["no brain data"]
            for label, spellings in found.items():
                listed = [(participant, reason) for participant, reasons in spellings.items() for reason in reasons]
                people[label] = max(people.get(label, []), listed, key=len)
        return [person for listed in people.values() for person in listed]

    def _repeats_people(self, table: KeyedTable) -> bool:
        links = self._links[table]
        return len(links) > 1.5 * len({link.place for link in links})

    def every_value(self, name: str) -> set[str]:
        """What a column holds in any row, whoever's it is."""
        places = {table: place for table in self.tables if (place := table.text.find(name)) is not None}
        texts = {table.text.rows[number][place] for table, place in places.items() for number in table.keys}
        return {text for text in texts if text not in self.reader.missing(name)}

    def cells(self, name: str, any_row: bool = False) -> list[Cell | None]:
        """Each visit's cell: its own or else the participant's, unless their other visits show that it changes.

        any_row : the value cannot change, so a gap in one of someone's rows casts no doubt on another
        """
        if not self.has(name):
            known = self.names()
            close = get_close_matches(name, known, n=5)
            hint = f"Did you mean {listing(close)}?" if close else f"The columns are {listing(known, 20)}."
            raise UsageError(f"No column {name!r} in {listing((table.text.path for table in self.tables), 3)}. {hint}")
        visit_cells: dict[int, Cell] = {}
        participant_cells: dict[int, Cell] = {}
        for table in self.tables:
            cells = visit_cells if table.has_visits else participant_cells
            for place, cell in self._linked_cells(table, name, any_row):
                if place in cells:
                    self._check_agreement(name, self.visits[place], cells[place], cell, table)
                cells[place] = cell
        by_visit = self._visit_cells(name) if participant_cells else {}
        unclear = []
        for place in sorted(participant_cells.keys() - visit_cells.keys()):
            cell, visit = participant_cells[place], self.visits[place]
            if all(_agree(cell, other) for other in by_visit.get(label_of(visit.participant), ())):
                visit_cells[place] = cell
            else:
                unclear.append(visit)
        if unclear and not visit_cells:
            other = by_visit[label_of(unclear[0].participant)][0]
            raise DataError(
                f"{other.place(name)} is for another visit than {unclear[0].participant}'s brain data "
                f"({unclear[0].session or 'unnamed'}), and so is every such row. Name the visits as the maps do."
            )
        return [visit_cells.get(place) for place in range(len(self.visits))]

    def _linked_cells(self, table: KeyedTable, name: str, any_row: bool) -> list[tuple[int, Cell]]:
        """The filled cells of one table that each visit takes, by the visit's place."""
        column, missing = table.text.find(name), self.reader.missing(name)
        if column is None:
            return []
        filled, empty = [], []
        for link in self._links[table]:
            text = table.text.rows[link.number][column]
            if text in missing:
                empty.append(link)
            else:
                filled.append((link, Cell(text, table.text, link.number)))
        if empty and not any_row:
            self._check_no_loan(table, name, filled, empty)
        unnamed = {link for link, _ in filled if not link.session and self.visits[link.place].session}
        if table.has_visits and unnamed and self._changes(table, column):
            filled = [(link, cell) for link, cell in filled if link not in unnamed]
        return [(link.place, cell) for link, cell in filled]

    def _changes(self, table: KeyedTable, column: int) -> bool:
        """Whether someone's rows differ in this column."""
        missing = self.reader.missing(table.text.header[column])
        values = defaultdict(set)
        for number, key in table.keys.items():
            if (text := table.text.rows[number][column]) not in missing:
                values[key.participant].add(category_key(text))
        return any(len(own) > 1 for own in values.values())

    def _check_no_loan(
        self, table: KeyedTable, name: str, filled: Sequence[tuple[Link, Cell]], empty: Sequence[Link]
    ) -> None:
        """Stop where a scan could belong to a row that lacks the value as well as to one that has it.

        A form that is filled in at one event only, as demographics are in REDCap, is the participant's.
        """
        if table.has_visits and len({link.session for link, _ in filled}) == 1:
            return
        donors = {link.place: (link, cell) for link, cell in filled}
        for link in empty:
            if link.place not in donors:
                continue
            donor, cell = donors[link.place]
            visit = self.visits[link.place]
            if table.has_visits and (visit.session or link.session == donor.session):
                continue
            if sum(text.casefold() not in MISSING_WORDS for text in table.text.rows[link.number]) <= 1:
                continue
            remedy = (
                table.visit_doubt or "If they are different visits, name their column session_id. Otherwise remove one."
            )
            raise DataError(
                f"{visit.participant} has {cell.text!r} in {cell.place(name)}, but nothing in row {link.number}, and "
                "either row could belong to the brain data. "
                + ("Choose a visit with --session, or name the maps' visits." if table.has_visits else remedy)
            )

    def _cells_of_any_visit(self, name: str) -> Iterator[tuple[str, Cell, KeyedTable]]:
        places = {table: table.text.find(name) for table in self.tables}
        missing = self.reader.missing(name)
        for table, number, label in self._any_visit:
            place = places[table]
            if place is not None and (text := table.text.rows[number][place]) not in missing:
                yield label, Cell(text, table.text, number), table

    def _visit_cells(self, name: str) -> dict[str, list[Cell]]:
        """Each participant's values in the tables that have visits, whether or not those have brain data."""
        found = defaultdict(list)
        for label, cell, table in self._cells_of_any_visit(name):
            if table.has_visits:
                found[label].append(cell)
        return found

    def _check_agreement(self, name: str, visit: Visit, first: Cell, second: Cell, table: KeyedTable) -> None:
        if _agree(first, second):
            return
        remedy = (
            "Remove the duplicate that is wrong." if first.table is second.table else "Choose tables with --phenotype."
        )
        if table.has_visits and not visit.session:
            remedy = "If these are different visits, choose one with --session."
        elif not table.has_visits and table.visit_doubt:
            remedy = table.visit_doubt
        elif not table.has_visits:
            remedy += " If they are different visits, name their column session_id."
        raise DataError(
            f"{visit.participant} has conflicting duplicate values: {first.text!r} in {first.place(name)} and "
            f"{second.text!r} in {second.place(name)}. {remedy}"
        )

    def sites(self, name: str) -> pd.Categorical:
        return self.reader.sites(name, self.cells(name))

    def families(self, name: str) -> pd.Categorical:
        """Studies often record the family at the first visit alone, so any visit's row will do."""
        known = {label: cell for label, cell, _ in self._cells_of_any_visit(name)}
        people = [label_of(visit.participant) for visit in self.visits]
        cells = self.cells(name, any_row=True)
        return self.reader.families(
            name, [own or known.get(who) for own, who in zip(cells, people, strict=True)], people
        )

    def column(self, name: str, categorical: bool = False) -> np.ndarray | pd.Categorical:
        """Numbers, or categories if the column is words or is declared so."""
        cells = self.cells(name)
        frames = [table.text for table in self.tables if isinstance(table.text, FrameTable)]
        if categorical or any(column_key(name) in frame.categorical_columns for frame in frames):
            return self.reader.levels(name, cells)
        if (numbers := self.reader.numbers(name, cells)) is not None:
            return numbers
        levels = self.reader.levels(name, cells)
        with_digits = sum(any(map(str.isdigit, level)) for level in levels.categories)
        if len(levels.categories) > max(8, levels.notna().sum() / 3) or with_digits > 30:
            cell = next(cell for cell in cells if cell)
            raise DataError(
                f"{cell.place(name)}: {cell.text!r} is not a number, and the column has {len(levels.categories)} "
                "different values. Write plain numbers or, if these are categories, list the column in --categorical."
            )
        return levels

    def column_or_text(self, name: str) -> np.ndarray | pd.Categorical | None:
        """For columns that nobody asked for: one that cannot be read safely stays text, and stops nothing."""
        try:
            return self.column(name)
        except DataError as error:
            log.debug("%s", error)
        with contextlib.suppress(DataError):
            return np.array([cell.text if cell else None for cell in self.cells(name)], dtype=object)
        return None
