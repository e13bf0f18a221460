"""Brain data that come as tables of regions, such as FreeSurfer's aparcstats2table and asegstats2table."""

import contextlib
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from neuropvs.anatomy import REGION_NAMES, region_of_column
from neuropvs.brain import Regions, Space
from neuropvs.cohort.cells import MISSING_CODES, Cell, CellReader, proves_decimal_point
from neuropvs.cohort.identity import Roster, label_of, session_key
from neuropvs.cohort.phenotype import KeyedTable
from neuropvs.cohort.records import Decoder, Entry, Record
from neuropvs.cohort.selection import Columns, Selection, locate
from neuropvs.cohort.visits import Visit, choose_visits
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.tables import MISSING_WORDS, column_key, read_table

log = logging.getLogger(__name__)
Result = TypeVar("Result")


def _own_names(path: Path, tables: Sequence[KeyedTable]) -> dict[str, str]:
    """The user's region for each column. A column whose region is missing holds none."""
    table = read_table(path, ("column", "region"))
    column, region = table.find("column"), table.find("region")
    if column is None or region is None:
        raise DataError(f"{path} needs the columns 'column' and 'region', but has {listing(table.header)}.")
    missing = MISSING_WORDS - {"na"}
    pairs = {
        (column_key(row[column]), region_of_column(row[region]) or row[region])
        for row in table.rows.values()
        if row[region].casefold() not in missing
    }
    if unclear := sorted(name for name, own in pairs if own.casefold() == "na" and name != "na"):
        raise DataError(f"{path}: NA for {listing(unclear)} may be a region or none. Leave it empty, or rename it.")
    if len(names := dict(sorted(pairs))) < len(pairs):
        raise DataError(f"{path} gives one column two different regions.")
    present = {column_key(name) for own in tables for name in own.text.header}
    if absent := sorted(names.keys() - present):
        unnamed = {re.sub(r"[\W_]", "", name): name for name in present - names.keys()}
        for name in absent:
            if meant := unnamed.get(re.sub(r"[\W_]", "", name)):
                raise DataError(f"{path} names the column {name!r}, which the region tables spell {meant!r}.")
        log.warning("%s names %d columns that no region table has: %s.", path, len(absent), listing(absent, 4))
    return names


def _regions_in(table: KeyedTable, own_names: dict[str, str]) -> dict[int, str]:
    """The region in each column that holds one."""
    path, header = table.text.path, table.text.header
    named = {place: own_names.get(column_key(name)) or region_of_column(name) for place, name in enumerate(header)}
    regions = {place: region for place, region in named.items() if region}
    unknown_cortex = [
        header[place] for place, region in named.items() if not region and header[place][:3] in ("lh_", "rh_")
    ]
    if not regions or (len(unknown_cortex) > 20 and not own_names):
        raise DataError(
            f"{path} has columns that are not Destrieux or ASEG regions, "
            f"such as {listing(unknown_cortex or header[1:], 3)}. "
            "Give --region-names a table with the columns 'column' and 'region': names are never guessed."
        )
    if len(set(regions.values())) < len(regions):
        twice = [header[place] for place, region in regions.items() if list(regions.values()).count(region) > 1]
        raise DataError(f"{path} has several columns for one region ({listing(sorted(twice), 4)}). Keep one measure.")
    log.info("%s: %d regions; %d other columns.", path, len(regions), len(header) - len(regions))
    return regions


def _numbers(table: KeyedTable, place: int, reader: CellReader) -> np.ndarray:
    text = table.text
    texts = [text.rows[number][place] for number in table.keys]
    with contextlib.suppress(ValueError):
        values = np.array(texts, dtype=float)
        one_scale = np.abs(values).max() < 30 * np.abs(values).min()  # so 1.234 cannot stand beside 987
        decimal = one_scale or (np.isfinite(values).all() and any(map(proves_decimal_point, texts)))
        plain = decimal and not (text.separator == ";" and text.has_decimal_commas)
        if plain and not np.isin(values, [*MISSING_CODES, *reader.codes]).any():
            return values
    cells = [
        None if reader.is_missing(cell) else Cell(cell, text, number)
        for cell, number in zip(texts, table.keys, strict=True)
    ]
    numbers = reader.numbers(text.header[place], cells)
    if numbers is None:
        raise DataError(
            f"{text.path}: the column {text.header[place]!r} holds words, such as {texts[0]!r}, not numbers."
        )
    return numbers


class RegionTables:
    """Several tables joined by ID. It offers what `Maps` does."""

    mask_space = None

    def __init__(self, root: Path, selection: Selection, columns: Columns) -> None:
        if selection.maps or selection.mask or selection.smooth or selection.resample:
            raise UsageError(
                "--region-table takes the place of maps: leave out --maps, --mask, --smooth and --resample."
            )
        self.tables = [KeyedTable(locate(path, root), columns.id_column, True) for path in selection.region_table]
        if empty := [table.text.path for table in self.tables if not table.keys]:
            raise DataError(f"{empty[0]} has no row with an ID.")
        names = [locate(selection.region_names, root)] if selection.region_names else []
        self.paths = [*(str(table.text.path) for table in self.tables), *map(str, names)]
        own_names = _own_names(names[0], self.tables) if names else {}
        regions = [_regions_in(table, own_names) for table in self.tables]
        found = {region for own in regions for region in own.values()}
        order = (*(name for name in REGION_NAMES if name in found), *sorted(found - set(REGION_NAMES)))
        self.space = Space((Regions(order),), "table")
        self.columns = {
            column_key(table.text.header[place])
            for table, own in zip(self.tables, regions, strict=True)
            for place in own
        }
        self.zeros_are_data = selection.zeros != "missing"
        measures = set(re.findall(r"(?<!accumbens)_(thickness|area|volume|meancurv)\b", " ".join(self.columns)))
        self.statistic = measures.pop() if len(measures) == 1 else selection.stat

        self._rows: dict[tuple[str, str], tuple[Visit, np.ndarray, np.ndarray]] = {}
        for table, own in zip(self.tables, regions, strict=True):
            self._join(
                table, {place: order.index(region) for place, region in own.items()}, CellReader(columns.missing_values)
            )
        visits = [
            Visit(visit.participant, visit.session, problem="" if listed.all() else "absent from a region table")
            for visit, _, listed in self._rows.values()
        ]
        # Mostly zeros, as lesion loads are: such rows can really be equal, and have no outliers to clip.
        self.sides_are_assumed = False
        self.are_masks = bool(np.mean([row == 0 for _, row, _ in self._rows.values()]) > 0.5)
        self.visits = choose_visits(visits, selection.participant_label, selection.session)

    def _join(self, table: KeyedTable, positions: dict[int, int], reader: CellReader) -> None:
        values = np.column_stack([_numbers(table, place, reader) for place in positions]).astype(np.float32)
        where, size = list(positions.values()), self.space.size
        labels = Roster(label for label, _ in self._rows).match(
            {key[0] for key in table.keys.values()}, table.text.path
        )
        for (number, (participant, session)), own in zip(table.keys.items(), values, strict=True):
            key = labels.get(participant, label_of(participant)), session_key(session)
            fresh = (
                Visit(participant, session.removeprefix("ses-")),
                np.full(size, np.nan, np.float32),
                np.zeros(size, bool),
            )
            _, row, listed = self._rows.setdefault(key, fresh)
            if (np.abs(row[where] - own) > 0).any():
                raise DataError(
                    f"{table.text.path}, row {number}: {participant} already has other values for these regions. "
                    "Remove the conflicting duplicate, and give tables of one measure."
                )
            row[where], listed[where] = np.fmax(row[where], own), True

    @property
    def decoder(self) -> Decoder:
        return Decoder(self.space.size, self.zeros_are_data)

    def entries(self, visits: Sequence[Visit]) -> list[Entry]:
        rows = (self._rows[label_of(visit.participant), session_key(visit.session)][1] for visit in visits)
        return [Entry.of(Record.of(row, self.zeros_are_data)) for row in rows]

    def apply(self, function: Callable[..., Result], visits: Sequence[Visit], *shared: Any) -> list[Result]:
        return [function(entry, *shared) for entry in self.entries(visits)]
