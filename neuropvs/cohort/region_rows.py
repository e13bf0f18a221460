"""Finding the rows of regional values: in tables with IDs, in a file for each visit, or in a DataFrame."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from neuropvs.cohort.frames import frame_table
from neuropvs.cohort.keyed_tables import ID_COLUMNS, KeyedTable, RowKey, key_names
from neuropvs.cohort.patterns import find_pattern_maps
from neuropvs.cohort.region_columns import FREESURFER_ID, Layout
from neuropvs.cohort.scan_ids import read_ids
from neuropvs.cohort.selection import Selection, locate
from neuropvs.cohort.visits import MapFile
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.names import entities_of
from neuropvs.formats.tables import TextTable, column_key, read_table


class Row(NamedTuple):
    table: TextTable
    number: int
    key: RowKey


@dataclass(frozen=True, eq=False)
class Sheet:
    """Rows under one header: those of a table, or those of every visit's own file."""

    rows: list[Row]
    key_columns: set[int]  # the positions of the IDs and visits
    layout: Layout

    @property
    def first_table(self) -> TextTable:
        return self.rows[0].table


def open_files(root: Path, selection: Selection, id_column: str | None) -> tuple[list[KeyedTable], list[Sheet]]:
    """The tables that have IDs, and may hold behaviour too; and the rows of all the files."""
    visit_files = []
    if selection.maps:
        visit_files = [(file, read_table(Path(file.path))) for file in find_pattern_maps(root, selection.maps)]

    tables = []
    sheets = []
    id_columns = [id_column, *ID_COLUMNS] if id_column else ID_COLUMNS
    for path in selection.region_table:
        text = read_table(locate(path, root), key_names(id_column))
        has_id_column = any(text.find(name) is not None for name in id_columns)
        visit_file = None if has_id_column else _as_visit_file(text)
        if visit_file:
            visit_files.append((visit_file, text))
        else:
            table = KeyedTable(text, id_column, holds_regions=True)
            tables.append(table)
            sheets.append(Sheet(_rows_of(table), table.key_columns, "cohort table"))
    return tables, sheets + _sheets_of_visit_files(visit_files, id_column)


def open_frame(frame: pd.DataFrame, id_column: str | None) -> tuple[list[KeyedTable], list[Sheet]]:
    """As `open_files`, for a DataFrame."""
    text = frame_table(frame, "the brain DataFrame", id_column, holds_regions=True)
    table = KeyedTable(text, id_column, holds_regions=True)
    key_columns = table.key_columns | set(range(text.n_index_columns)) | _columns_named_as_keys(text.header, id_column)
    return [table], [Sheet(_rows_of(table), key_columns, "DataFrame")]


def _rows_of(table: KeyedTable) -> list[Row]:
    if not table.keys:
        raise DataError(f"{table.text.path} has no row with an ID.")
    keys = table.keys
    if not table.has_conditions:
        keys = {number: key._replace(condition="") for number, key in keys.items()}
    return [Row(table.text, number, key) for number, key in keys.items()]


def _columns_named_as_keys(header: Sequence[str], id_column: str | None) -> set[int]:
    names = key_names(id_column)
    return {position for position, name in enumerate(header) if column_key(name) in names or FREESURFER_ID.match(name)}


def _as_visit_file(table: TextTable) -> MapFile | None:
    """Whose a table is, if it has one row and a BIDS name, as XCP-D and Clinica write."""
    participant, _, rest = table.path.name.partition("_")
    if len(table.rows) != 1 or not participant.startswith("sub-"):
        return None
    entities = entities_of(rest)
    return MapFile(
        path=str(table.path),
        participant=participant if rest else table.path.stem,
        session=entities.get("ses", ""),
        run=entities.get("run", "") + entities.get("dir", ""),
        hemi="",
    )


def _check_one_measure(tables: Sequence[TextTable]) -> None:
    names = [entities_of(table.path.name) for table in tables]
    for entity in ("task", "stat", "desc"):
        values = {entities[entity] for entities in names if entity in entities}
        if len(values) > 1:
            raise UsageError(
                f"The files hold different measures ({entity}-{listing(sorted(values))}). Give one or, to "
                "make each a view, find the files with --maps and mark the measure with {view}."
            )


def _sheets_of_visit_files(files: Sequence[tuple[MapFile, TextTable]], id_column: str | None) -> list[Sheet]:
    """A sheet for the files of each hemisphere and header."""
    scans = read_ids(
        identifiers=(file.participant for file, _ in files),
        named_visits=((file.participant, file.session) for file, _ in files),
    )
    _check_one_measure([table for _, table in files])

    rows_by_header = defaultdict(list)
    for file, table in files:
        if len(table.rows) != 1:
            raise DataError(
                f"{table.path} has {len(table.rows)} rows under its header. "
                "One person's file needs a header of regions and one row of values, or else a square matrix."
            )
        (number,) = table.rows
        scan = scans[file.participant]
        session = file.session or scan.session
        key = RowKey(file.participant, scan.participant, session, scan.run + file.run, file.condition)
        rows_by_header[file.hemi, tuple(table.header)].append(Row(table, number, key))

    return [
        Sheet(rows, _columns_named_as_keys(header, id_column), "visit file")
        for (_, header), rows in rows_by_header.items()
    ]
