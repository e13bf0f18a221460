"""Behavioural tables, joined to visits by ID and never by order."""

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.anatomy import region_of_column
from neuropvs.cohort.cells import Cell, CellReader, categories, category_key, number_in
from neuropvs.cohort.identity import Roster, label_of, session_key
from neuropvs.cohort.visits import Visit
from neuropvs.errors import DataError, NoMatchError, UsageError, listing
from neuropvs.formats.tables import TextTable, column_key, read_table

log = logging.getLogger(__name__)

ID_COLUMNS = ("participant_id", "src_subject_id", "subjectkey", "Subject")
VISIT_COLUMNS = ("session_id", "eventname", "session", "ses", "visit_id", "visit")
FREESURFER_ID = re.compile(r"[lr]h\.aparc|Measure:", re.IGNORECASE)
SUMMARY_ROWS = {"total", "grand total", "sum", "mean", "average", "median", "sd", "std", "min", "max", "count"}
TABLE_ENDINGS = (".tsv", ".csv", ".xlsx", ".parquet")


class NoIDError(DataError):
    pass


def default_tables(root: Path) -> list[Path]:
    """The tables of `root`, and of the dataset that it is derived from."""
    root = root.absolute()
    datasets = [root]
    derivatives = next((folder for folder in (root, *root.parents[:3]) if folder.name == "derivatives"), None)
    if root.name.startswith("node-"):
        datasets.append(root.parent)
    if derivatives is not None:
        datasets.append(derivatives.parent)
    patterns = ("participants.*", "sessions.*", "phenotype/*", "sub-*/sub-*_sessions.*")
    found = [path for dataset in datasets for pattern in patterns for path in sorted(dataset.glob(pattern))]
    return [path for path in found if path.suffix in TABLE_ENDINGS and path.name[0] not in ".~"]


def _leading_id_column(table: TextTable) -> int | None:
    """A region table's IDs are in FreeSurfer's own column or else the first, unless that is plainly something else."""
    own = next((place for place, name in enumerate(table.header) if FREESURFER_ID.match(name)), None)
    first = [row[0] for row in table.rows.values()]
    numbering = any(first == [str(number + start) for number in range(len(first))] for start in (0, 1))
    place = own if own is not None else int(numbering and table.header[0] in ("", "Unnamed: 0"))
    measured = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", row[place]) for row in table.rows.values())
    return None if measured or region_of_column(table.header[place]) else place


class KeyedTable:
    """A table whose rows each have a participant and, perhaps, a visit."""

    def __init__(self, path: Path, id_column: str | None, first_column_is_id: bool = False) -> None:
        names = [*([id_column] if id_column else []), *ID_COLUMNS]
        self.text = text = read_table(path, {column_key(name) for name in (*names, *VISIT_COLUMNS)})
        id_at = next((place for name in names if (place := text.find(name)) is not None), None)
        if id_at is None and first_column_is_id:
            id_at = _leading_id_column(text)
        visit_at = next((place for name in VISIT_COLUMNS if (place := text.find(name)) is not None), None)
        owner = path.stem.removesuffix("_sessions") if path.name.startswith("sub-") and visit_at is not None else None
        if id_at is None and owner is None:
            raise NoIDError(
                f"{path} has no ID column ({', '.join(names)}); its columns are {listing(text.header)}. "
                "Name one with --id-column, or add one: rows are never matched to maps by their order."
            )
        self.key_columns = {id_at, visit_at}
        self.has_visits = visit_at is not None
        self.keys = {
            number: (str(owner) if id_at is None else row[id_at], "" if visit_at is None else row[visit_at])
            for number, row in text.rows.items()
        }
        # NDA puts a description of each column under the header.
        if self.keys and len(next(iter(self.keys.values()))[0].split()) > 3:
            del self.keys[next(iter(self.keys))]
        self.keys = {
            number: key
            for number, key in self.keys.items()
            if key[0] and key[0].casefold().rstrip(":") not in SUMMARY_ROWS
        }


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
        self._sessions = {session_key(session) for session in sessions}
        self._strangers: list[tuple[KeyedTable, int]] = []
        self._any_visit: list[tuple[KeyedTable, int, str]] = []
        self._links = [list(self._link(table)) for table in tables]
        self.has_row = np.zeros(len(visits), dtype=bool)
        self.has_row[[place for links in self._links for place, _ in links]] = True

    def _link(self, table: KeyedTable) -> Iterator[tuple[int, int]]:
        """Pairs of a visit's place and one of its row numbers."""
        labels = self._roster.match({participant for participant, _ in table.keys.values()}, table.text.path)
        for number, (participant, session) in table.keys.items():
            key = "" if self.reader.is_missing(session) else session_key(session)
            if participant in labels:
                self._any_visit.append((table, number, labels[participant]))
            if key and self._sessions and key not in self._sessions:
                continue
            if participant not in labels:
                self._strangers.append((table, number))
                continue
            for place, own in self._visits_of[labels[participant]]:
                if not key or not own or key == own:
                    yield place, number

    def check_any_row(self) -> None:
        listed = {session for table in self.tables for _, session in table.keys.values()} - {""}
        if not any(visit.session for visit in self.visits) and self._sessions - set(map(session_key, listed)):
            raise NoMatchError(
                f"--session matches no visit. The maps name none, and the tables {listing(sorted(listed)) or 'none'}."
            )
        if self.tables and not self.has_row.any():
            theirs = (" ".join(filter(None, key)) for key in self.tables[0].keys.values())
            ours = (" ".join(filter(None, (visit.participant, visit.session))) for visit in self.visits)
            raise DataError(
                f"No ID in {self.tables[0].text.path} matches the brain data. "
                f"The table has {listing(theirs, 3) or 'no rows'}; "
                f"the brain data have {listing(ours, 3)}. Check --id-column, and what {{subject}} takes in --maps."
            )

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

    def without_maps(self, name: str) -> list[str]:
        """Participants who have a value in this column but no brain data."""
        found = {}
        for table, number in self._strangers:
            place = table.text.find(name)
            if place is not None and not self.reader.is_missing(table.text.rows[number][place]):
                found[label_of(table.keys[number][0])] = table.keys[number][0]
        return list(found.values())

    def cells(self, name: str) -> list[Cell | None]:
        """Each visit's cell: its own or else the participant's, unless their other visits show that it changes."""
        if not self.has(name):
            known = self.names()
            close = get_close_matches(name, known, n=5)
            hint = f"Did you mean {listing(close)}?" if close else f"The columns are {listing(known, 20)}."
            raise UsageError(f"No column {name!r} in {listing((table.text.path for table in self.tables), 3)}. {hint}")
        levels: list[list[Cell | None]] = [[None] * len(self.visits) for _ in range(2)]
        for table, links in zip(self.tables, self._links, strict=True):
            column, cells = table.text.find(name), levels[table.has_visits]
            for place, number in links if column is not None else ():
                cell = Cell(table.text.rows[number][column or 0], table.text, number)
                if self.reader.is_missing(cell.text):
                    continue
                if (other := cells[place]) is not None:
                    self._check_agreement(name, self.visits[place], other, cell, table.has_visits)
                cells[place] = cell
        by_visit, unclear = self._visit_cells(name) if any(levels[False]) else {}, []
        for place, (general, specific) in enumerate(zip(*levels, strict=True)):
            visit = self.visits[place]
            if general and not specific:
                if all(_agree(general, other) for other in by_visit.get(label_of(visit.participant), ())):
                    levels[True][place] = general
                else:
                    unclear.append(visit)
        if unclear and not any(levels[True]):
            other = by_visit[label_of(unclear[0].participant)][0]
            raise DataError(
                f"{other.place(name)} is for another visit than {unclear[0].participant}'s brain data "
                f"({unclear[0].session or 'unnamed'}), and so is every such row. Name the visits as the maps do."
            )
        return levels[True]

    def _cells_of_any_visit(self, name: str) -> Iterator[tuple[str, Cell, KeyedTable]]:
        places = {table: table.text.find(name) for table in self.tables}
        for table, number, label in self._any_visit:
            place = places[table]
            if place is not None and not self.reader.is_missing(text := table.text.rows[number][place]):
                yield label, Cell(text, table.text, number), table

    def _visit_cells(self, name: str) -> dict[str, list[Cell]]:
        """Each participant's values in the tables that have visits, whether or not those have brain data."""
        found = defaultdict(list)
        for label, cell, table in self._cells_of_any_visit(name):
            if table.has_visits:
                found[label].append(cell)
        return found

    def _check_agreement(self, name: str, visit: Visit, first: Cell, second: Cell, has_visits: bool) -> None:
        if _agree(first, second):
            return
        remedy = (
            "Remove the duplicate that is wrong." if first.table is second.table else "Choose tables with --phenotype."
        )
        if has_visits and not visit.session:
            remedy = "If these are different visits, choose one with --session."
        elif not has_visits:
            remedy += " If they are different visits, name their column session_id."
        raise DataError(
            f"{visit.participant} has conflicting duplicate values: {first.text!r} in {first.place(name)} and "
            f"{second.text!r} in {second.place(name)}. {remedy}"
        )

    def labels(self, name: str) -> pd.Categorical:
        """A column of names, such as sites."""
        return categories(self.cells(name))

    def families(self, name: str) -> pd.Categorical:
        """Studies often record the family at the first visit alone, so any visit's row will do."""
        known = {label: cell for label, cell, _ in self._cells_of_any_visit(name)}
        pairs = zip(self.cells(name), self.visits, strict=True)
        return categories([own or known.get(label_of(visit.participant)) for own, visit in pairs])

    def column(self, name: str, categorical: bool = False) -> Any:
        """Numbers, or categories if the column is words or is declared so."""
        cells = self.cells(name)
        if categorical:
            codes = pd.to_numeric(pd.Series([cell.text if cell else None for cell in cells]), errors="coerce")
            self.reader.check_codes(name, cells, codes.to_numpy(dtype=float))
            return categories(cells)
        if (numbers := self.reader.numbers(name, cells)) is not None:
            return numbers
        levels = categories(cells)
        with_digits = sum(any(map(str.isdigit, level)) for level in levels.categories)
        if len(levels.categories) > max(8, levels.notna().sum() / 3) or with_digits > 30:
            cell = next(cell for cell in cells if cell)
            raise DataError(
                f"{cell.place(name)}: {cell.text!r} is not a number, and the column has {len(levels.categories)} "
                "different values. Write plain numbers or, if these are categories, list the column in --categorical."
            )
        return levels

    def column_or_text(self, name: str) -> Any:
        """For columns that nobody asked for: one that cannot be read safely stays text, and stops nothing."""
        try:
            return self.column(name)
        except DataError as error:
            log.debug("%s", error)
        with contextlib.suppress(DataError):
            return np.array([cell.text if cell else None for cell in self.cells(name)], dtype=object)
        return None
