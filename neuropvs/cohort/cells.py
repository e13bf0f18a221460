"""From a column's text to numbers or categories. Whatever could be read in two ways is an error."""

import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.cohort.codes import NEGATIVE_CODES, NO_ANSWER, SURE_CODES, codes_apart
from neuropvs.cohort.numerals import EITHER_MARK, PLAIN_NUMBER, last_mark, number_in
from neuropvs.errors import DataError, listing
from neuropvs.formats.tables import MISSING_WORDS, TextTable, column_key

log = logging.getLogger(__name__)

NO_CODES = "none"  # in --missing-values: what looks like a code is data
NO_FAMILY_WORDS = ("none", "unknown", "missing", "unrelated", "singleton", "-")


class Cell(NamedTuple):
    text: str
    table: TextTable
    row: int

    def place(self, column: str) -> str:
        """Where it is, for a message."""
        return f"{self.table.path}, row {self.row}, column {column!r}"


Cells = Sequence[Cell | None]  # one column, with None where a value is missing


class Missing:
    """What stands for a missing value in a column: the usual words, and the user's own codes.

    Attributes
    ----------
    codes : those of the user's codes that are numbers, which match however they are written
    suspects_codes : whether a value that looks like an undeclared code stops the run
    """

    def __init__(self, declared: Collection[str]) -> None:
        self.suspects_codes = NO_CODES not in declared
        self.codes = {float(word) for word in declared if PLAIN_NUMBER.fullmatch(word)}
        self._words = MISSING_WORDS | (set(declared) - {NO_CODES})

    def __contains__(self, text: str) -> bool:
        if text.casefold() in self._words:
            return True
        if not self.codes:
            return False
        plain = text.replace(",", ".").replace("−", "-")
        return bool(PLAIN_NUMBER.fullmatch(plain)) and float(plain) in self.codes


class CellReader:
    """Reads cells, given the user's own codes for missing values: CODE for every column, or COLUMN=CODE."""

    def __init__(self, missing_values: Sequence[str]) -> None:
        declared = defaultdict(set)
        for declaration in missing_values:
            column, _, word = str(declaration).rpartition("=")
            declared[column_key(column)].add(word.strip().casefold())
        everywhere = declared.pop("", set())
        self._everywhere = Missing(everywhere)
        self._by_column = {column: Missing(everywhere | words) for column, words in declared.items()}

    def missing(self, column: str = "") -> Missing:
        return self._by_column.get(column_key(column), self._everywhere)

    def numbers(self, column: str, cells: Cells, is_region: bool = False) -> np.ndarray | None:
        """The column as floats with NaN where missing, or None if it is mostly words."""
        values = np.full(len(cells), np.nan)
        word_cells = []
        n_capped = 0
        for position, cell in enumerate(cells):
            if cell is None:
                continue
            number = number_in(cell.text)
            if number is not None:
                values[position] = number
            elif cell.text == "89+":  # Ages are capped so, to keep the oldest anonymous.
                values[position] = 89
                n_capped += 1
            else:
                word_cells.append(cell)

        numbers = values[np.isfinite(values)]
        if word_cells:
            distinct_words = {cell.text for cell in word_cells}
            if len(word_cells) > len(numbers) and len(distinct_words) >= len(np.unique(numbers)):
                return None
            first = word_cells[0]
            raise DataError(
                f"{first.place(column)}: {first.text!r} is not a number, but {len(numbers)} other cells are. "
                "Correct it, name it in --missing-values, or list the column in --categorical."
            )
        _check_marks(column, [cell for cell in cells if cell], numbers)
        if n_capped:
            log.info("%s: %d values of 89+ are read as 89.", column, n_capped)
        self._refuse_codes(column, cells, values, codes_apart(values, sure_only=is_region))
        return values

    def levels(self, column: str, cells: Cells, sure_only: bool = False, named: Collection[str] = ()) -> pd.Categorical:
        """The column as categories, of which none is a code for a missing value, unless the user has `named` it.

        See `codes_apart` for `sure_only`.
        """
        values = _numbers_among(cells)
        codes = set(codes_apart(values, sure_only, are_labels=True))
        codes.difference_update(map(number_in, named))
        self._refuse_codes(column, cells, values, sorted(codes))

        levels = categories(cells)
        names = set(levels.categories)
        named_keys = {category_key(name) for name in named}
        suspects = {name for name in _suspect_categories(names) if category_key(name) not in named_keys}
        if suspects and self.missing(column).suspects_codes:
            cell = next(cell for cell in cells if cell and cell.text in suspects)
            evidence = f"the other values are {listing(sorted(names - suspects), 4)}"
            raise _code_error(column, cell, evidence, sorted(suspects))
        return levels

    def sites(self, column: str, cells: Cells) -> pd.Categorical:
        cells = self._without_negative_codes(column, cells)
        return self.levels(column, cells, sure_only=True)

    def families(self, column: str, cells: Cells, people: Sequence[str]) -> pd.Categorical:
        """Each cell's family. Any number can name one, so a code shows only in how many people have it."""
        cells = self._without_negative_codes(column, cells)
        cells = [None if cell and cell.text.casefold() in NO_FAMILY_WORDS else cell for cell in cells]
        families = categories(cells)

        sizes = pd.Series(people).groupby(families, observed=True).nunique()
        numbers = np.array([number_in(name) for name in sizes.index], dtype=float)
        could_be_code = np.isin(numbers, [0, *SURE_CODES])
        lies_apart = np.isin(numbers, codes_apart(numbers, sure_only=True))
        largest_family = max(sizes[~could_be_code], default=1)
        plausible_sizes = np.where(lies_apart, largest_family, 2 * largest_family + 1)
        suspects = sizes[could_be_code & (sizes > plausible_sizes)]
        if len(suspects) and self.missing(column).suspects_codes:
            cell = next(cell for cell, family in zip(cells, families, strict=True) if cell and family in suspects.index)
            evidence = f"{suspects.max()} people have it, and no other family has over {largest_family}"
            raise _code_error(column, cell, evidence, list(suspects.index))
        return families

    def _refuse_codes(self, column: str, cells: Cells, values: np.ndarray, codes: list[float]) -> None:
        """Stop if there are any of these suspected codes, unless the user says that they are data."""
        if not codes or not self.missing(column).suspects_codes:
            return
        is_code = np.isin(values, codes)
        first_cell = cells[int(is_code.argmax())]
        assert first_cell is not None
        others = values[~is_code & np.isfinite(values)]
        if len(others):
            evidence = f"the other values run from {others.min():g} to {others.max():g}"
        else:
            evidence = "the column holds nothing else"
        raise _code_error(column, first_cell, evidence, [f"{code:.15g}" for code in codes])

    def _without_negative_codes(self, column: str, cells: Cells) -> Cells:
        """No site or family is numbered -999 or -1, unless they are numbered below zero as a rule."""
        values = _numbers_among(cells)
        is_code = np.isin(values, NEGATIVE_CODES)
        if (values[~is_code] < 0).any() or not self.missing(column).suspects_codes:
            return cells
        other_names = {cell.text for cell in compress(cells, ~is_code) if cell}
        if len(other_names) < 4:
            is_code &= values <= -9  # A few sites may be coded -1, 0 and 1.
        if is_code.any():
            codes = listing(f"{code:g}" for code in np.unique(values[is_code]))
            log.info("%s: %d values of %s are read as missing.", column, is_code.sum(), codes)
        return [None if is_missing else cell for cell, is_missing in zip(cells, is_code, strict=True)]


def category_key(text: str) -> str:
    """What the spellings of a category share: `M` and `m` are one, as are `2` and `2.0`."""
    whole_number = re.fullmatch(r"(?P<sign>-?)0*(?P<digits>\d+)([.,]0+)?", text)
    if whole_number:
        return whole_number["sign"] + whole_number["digits"]
    return " ".join(text.casefold().split())


def categories(cells: Cells) -> pd.Categorical:
    """The cells as categories, each under the first of its spellings in sorted order."""
    spellings: dict[str, str] = {}
    for text in sorted({cell.text for cell in cells if cell}):
        spellings.setdefault(category_key(text), text)
    values = [spellings[category_key(cell.text)] if cell else None for cell in cells]
    return pd.Categorical(values, categories=[spellings[key] for key in sorted(spellings)])


def _numbers_among(cells: Cells) -> np.ndarray:
    """Each cell's number, with NaN for words and for missing cells."""
    distinct_texts = {cell.text for cell in cells if cell}
    numbers = {text: number_in(text) for text in distinct_texts}
    return np.array([numbers[cell.text] if cell else None for cell in cells], dtype=float)


def _suspect_categories(names: set[str]) -> set[str]:
    """The categories that may stand for a missing value: "refused" and the like, a dash, or codes among words."""
    suspects = {name for name in names if NO_ANSWER.fullmatch(name)}
    if "-" in names and "+" not in names:  # Beside a plus, a dash is a test's result.
        suspects.add("-")
    numbers = {name for name in names if number_in(name) is not None}
    if numbers != names and all(number_in(name) in SURE_CODES for name in numbers):
        suspects |= numbers
    return suspects


def _code_error(column: str, cell: Cell, evidence: str, codes: Sequence[str]) -> DataError:
    # A short code may well be data in another column, so the remedy names this one.
    declarations = [shlex.quote(code if len(code) > 2 else f"{column}={code}") for code in codes]
    return DataError(
        f"{cell.place(column)}: {cell.text} looks like a code for a missing value, as {evidence}. "
        f"Add --missing-values {' '.join(declarations)}, or --missing-values {shlex.quote(f'{column}={NO_CODES}')} "
        "if it is data."
    )


def _check_marks(column: str, cells: Sequence[Cell], values: np.ndarray) -> None:
    """Refuse 1.234 and 1,234 unless the column, or failing that the table, shows that they are decimals.

    Only text files, which have a separator, leave room for doubt.
    """
    is_doubtful = np.array([bool(cell.table.separator and EITHER_MARK.fullmatch(cell.text)) for cell in cells], bool)
    if not is_doubtful.any():
        return
    clear_texts = [cell.text for cell in compress(cells, ~is_doubtful)]
    proven_marks = {last_mark(text) for text in clear_texts if "." in text or "," in text}
    sizes = np.abs(values)
    is_beside_hundreds = bool(clear_texts) and np.median(sizes[~is_doubtful]) > 30 * np.median(sizes[is_doubtful])

    for cell in compress(cells, is_doubtful):
        mark = last_mark(cell.text)
        if proven_marks == {mark}:
            continue
        if proven_marks or is_beside_hundreds or not _usually_marks_decimals(mark, cell.table):
            raise DataError(
                f"{cell.place(column)}: the {mark!r} in {cell.text!r} could mark thousands or decimals. "
                "Save the table without thousands separators, and with one decimal mark."
            )


def _usually_marks_decimals(mark: str, table: TextTable) -> bool:
    """Spreadsheets separate cells by semicolons where commas mark decimals."""
    has_semicolons = table.separator == ";"
    if mark == ",":
        return table.has_decimal_commas or has_semicolons
    return not (table.has_decimal_commas and has_semicolons)
