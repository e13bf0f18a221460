"""Connectivity matrices as TSV, CSV or plain text. A header, a first column, or both may name the nodes."""

import csv
import io
import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuropvs.brain import BrainMap
from neuropvs.brain.space import MatrixFormat
from neuropvs.errors import DataError
from neuropvs.formats.matrices import FEWEST_NODES, check_square, from_matrix, refuse_map_name, to_matrix

FORMATS: dict[str, MatrixFormat] = {".tsv": "tsv", ".csv": "csv", ".txt": "txt"}
ENDINGS = tuple(FORMATS)
MISSING = ("", "-", "n/a", "N/A", "NA", "nan", "NaN")
FEWEST_RISING_LABELS = 8  # Fewer whole numbers may rise by chance, in a first row of counts.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(inf|nan)", re.IGNORECASE)


class Layout(NamedTuple):
    """How the text of a matrix is laid out."""

    delimiter: str  # a space stands for any run of them
    header: list[str] | None
    body: list[str]  # the lines under the header
    n_columns: int  # in the body, with any column of names


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.strip()
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def _first_cell(line: str, delimiter: str) -> str:
    if '"' in line or delimiter == " ":
        return _cells(line, delimiter)[0]
    return line.partition(delimiter)[0]


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _NUMBER.fullmatch(cell)


def _is_header(first_row: list[str]) -> bool:
    """Whether a row holds names, or the numbers of an atlas's labels. Its first cell may be the diagonal's."""
    corner, *labels = first_row
    if any(map(_is_word, labels)):
        return True
    if not all(label.isdecimal() for label in labels):
        return False
    are_rising = all(int(earlier) < int(later) for earlier, later in pairwise(labels))
    if are_rising and len(labels) >= FEWEST_RISING_LABELS:
        return True
    # Counts with a blank diagonal start as a header does, but repeat themselves.
    are_distinct = len(set(labels)) == len(labels)
    return are_distinct and (corner == "" or _is_word(corner))


def _layout_of(path: Path) -> Layout:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # A line of nothing but tabs is a row: the last or first of a matrix with one blank triangle.
    lines = [line for line in text.split("\n") if line.strip(" ") and not line.startswith("#")]
    if not lines:
        raise DataError("is empty. Restore the file or leave it out.")
    delimiter = next((mark for mark in "\t;," if mark in lines[-1]), " ")
    # Some writers end every line with the delimiter. In a blank upper triangle, the first line ends with several.
    if all(line.endswith(delimiter) for line in lines) and not lines[0].endswith(2 * delimiter):
        lines = [line[:-1] for line in lines]

    first_row = _cells(lines[0], delimiter)
    n_columns = len(_cells(lines[-1], delimiter))
    has_spare_row = len(lines) == len(first_row) + 1
    if (has_spare_row and all(cell.isdecimal() for cell in first_row)) or _is_header(first_row):
        return Layout(delimiter, first_row, lines[1:], n_columns)
    return Layout(delimiter, None, lines, n_columns)


def is_square(path: Path) -> bool:
    """Whether a file has the shape of a matrix, and not that of one person's row of regions."""
    layout = _layout_of(path)
    n_rows = len(layout.body)
    return n_rows >= FEWEST_NODES and layout.n_columns in (n_rows, n_rows + 1)


def read(path: Path, map_name: str | None) -> BrainMap:
    import pandas as pd  # slow to import

    refuse_map_name(map_name)
    layout = _layout_of(path)
    n_nodes = len(layout.body)
    has_row_labels = layout.n_columns == n_nodes + 1
    check_square((n_nodes, layout.n_columns - has_row_labels))

    table = pd.read_csv(
        io.StringIO("\n".join(layout.body)),
        sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
        decimal="," if layout.delimiter == ";" and "," in layout.body[-1] else ".",
        header=None,
        names=range(layout.n_columns),
        na_values=MISSING,
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    row_labels = None
    if has_row_labels:
        del table[0]  # pandas would take the name NA for a missing value, and 007 for 7.
        row_labels = [_first_cell(line, layout.delimiter) for line in layout.body]
    column_labels = None if layout.header is None else layout.header[-n_nodes:]
    return from_matrix(
        table.to_numpy(np.float32), FORMATS[path.suffix.lower()], row_labels=row_labels, column_labels=column_labels
    )


def write(brain_map: BrainMap, path: Path) -> list[Path]:
    """Named nodes are written as XCP-D does, in the header and the first column. Unnamed ones are bare numbers."""
    import pandas as pd  # slow to import

    names = brain_map.space.network.names
    pd.DataFrame(to_matrix(brain_map), index=names, columns=names).to_csv(
        path,
        sep="," if path.suffix == ".csv" else "\t",
        header=names is not None,
        index=names is not None,
        index_label="Node",
        na_rep="n/a" if names and path.suffix == ".tsv" else "NaN",
        lineterminator="\n",
    )
    return [path]
