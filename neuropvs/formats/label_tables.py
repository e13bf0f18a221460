"""The table beside a label volume that names its regions, as BIDS, CAT12, FreeSurfer, MRIcron or ITK-SNAP write it."""

import logging
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from neuropvs.errors import DataError, listing
from neuropvs.formats.failures import reading
from neuropvs.formats.names import entities_of
from neuropvs.formats.tables import TextTable, read_table, read_text

log = logging.getLogger(__name__)

# All three are in order of preference.
ENDINGS = (".tsv", ".csv", ".nii.txt", ".txt", ".ctab", ".lut", ".label", "_LUT.txt", "_labels.txt", "_labels.csv")
INDEX_COLUMNS = ("index", "roiid", "roi_id", "id", "label_id", "roi_label", "value", "number", "label")
NAME_COLUMNS = ("name", "roiname", "roi_name", "label_name", "region_name", "region", "structure", "label", "roi")
N_COLOUR_FIELDS = 3
_NUMBERED_LINE = re.compile(r"\s*(?P<index>\d+)(?P<separator>[\s|,;])(?P<rest>.*)")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+")

IndexedNames = list[tuple[int, str]]


def _inherited_table(path: Path) -> Path | None:
    """In BIDS, one table serves an atlas at every resolution: its name has some of the volume's entities."""
    allowed_entities = entities_of(path.name).items() | {("extension", ".tsv")}
    candidates = sorted(path.parent.glob("*-*_dseg.tsv"))
    tables = [table for table in candidates if entities_of(table.name).items() <= allowed_entities]
    return max(tables, key=lambda table: len(table.name), default=None)


def label_table_beside(path: Path) -> Path | None:
    """The file that names the regions of a label volume, if there is one."""
    stem = Path(path.name.removesuffix(".gz")).stem
    for ending in ENDINGS:
        table = path.with_name(stem + ending)
        if table.is_file():
            return table
    return _inherited_table(path)


def _columns_called(table: TextTable, names: Iterable[str]) -> list[int]:
    columns = [table.find(name) for name in names]
    return [column for column in columns if column is not None]


def _names_from_columns(path: Path) -> IndexedNames:
    """Read a TSV or CSV file. One with no header has the index first and the name second."""
    table = read_table(path)
    rows = list(table.rows.values())
    lacks_header = len(table.header) > 1 and table.header[0].isdecimal()
    if lacks_header:
        rows.insert(0, table.header)
        index_columns = [0]
        name_columns = [1]
    else:
        index_columns = _columns_called(table, INDEX_COLUMNS)
        name_columns = _columns_called(table, NAME_COLUMNS)

    def holds_whole_numbers(column: int) -> bool:
        return all(row[column].isdecimal() for row in rows)

    # A column called `label` may be either.
    index_column = next(filter(holds_whole_numbers, index_columns), None)
    name_column = next((column for column in name_columns if column != index_column), None)
    if index_column is None or name_column is None:
        raise DataError(f"{path} must have the columns `index`, of whole numbers, and `name`, to name regions.")
    return [(int(row[index_column]), row[name_column]) for row in rows]


def _fields_after_index(line: re.Match[str]) -> list[str]:
    """The words of a line that may belong to its name."""
    text, _, _comment = line["rest"].partition("#")
    quoted_name = re.search(r'"(.*)"', text)
    if quoted_name:
        return [quoted_name[1]]
    if line["separator"].isspace():
        return text.split()
    name, _, _ = text.partition(line["separator"])
    return [name.strip()]


def _count_leading_numbers(fields: Iterable[str]) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, fields)))


def _ends_in_second_index(rows: list[list[str]]) -> bool:
    """Whether the lines are like AAL's `1 Precentral_L 2001`, and not like `1 Network 1`."""
    if not all(len(row) == 2 and row[1].isdecimal() for row in rows):
        return False
    return len({row[0] for row in rows}) == len(rows)


def _names_from_lines(path: Path, present: set[int]) -> IndexedNames:
    """Read an index and a name from each line. Numbers that all lines have beside the name are colours or codes."""
    with reading(path):
        text = read_text(path)
    matches = map(_NUMBERED_LINE.fullmatch, text.splitlines())
    lines = [line for line in matches if line]
    indices = [int(line["index"]) for line in lines]
    rows = [_fields_after_index(line) for line in lines]

    # Each count leaves one field for the name.
    n_numbers_before = min((_count_leading_numbers(row[:-1]) for row in rows), default=0)
    n_numbers_after = min((_count_leading_numbers(reversed(row[1:])) for row in rows), default=0)
    if n_numbers_after >= N_COLOUR_FIELDS:
        rows = [row[:-n_numbers_after] for row in rows]
    elif n_numbers_before >= N_COLOUR_FIELDS:
        rows = [row[n_numbers_before:] for row in rows]
    elif _ends_in_second_index(rows):
        # The volume holds one number or the other.
        if present.isdisjoint(indices):
            indices = [int(row[1]) for row in rows]
        rows = [row[:1] for row in rows]
    return [(index, " ".join(row)) for index, row in zip(indices, rows, strict=True)]


def names_beside(path: Path, present: set[int]) -> dict[int, str]:
    """The name of each label of a volume that holds the labels `present`, as far as a table beside it gives them."""
    table = label_table_beside(path)
    if table is None:
        return {}
    has_columns = table.suffix in (".tsv", ".csv")
    indexed_names = set(_names_from_columns(table) if has_columns else _names_from_lines(table, present))
    if not indexed_names:
        log.warning("%s has no line with an index and a name, so the regions of %s are numbered.", table, path.name)
        return {}
    names = dict(indexed_names)
    if len(names) < len(indexed_names):
        raise DataError(f"{table} gives one index two names. Remove the wrong one.")
    if present == {index + 1 for index in names}:
        raise DataError(f"{table} counts from {min(names)}, but {path.name} from {min(present)}. Add 1 to its indices.")
    if present and present.isdisjoint(names):
        raise DataError(f"{table} names none of {path.name}'s labels, {listing(sorted(present))}. Correct its indices.")
    return {index: name for index, name in names.items() if name.casefold() not in ("", "n/a")}
