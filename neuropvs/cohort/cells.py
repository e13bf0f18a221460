"""From a column's text to numbers or categories. Whatever could be read in two ways is an error."""

import logging
import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.errors import DataError
from neuropvs.formats.tables import MISSING_WORDS, TextTable

log = logging.getLogger(__name__)

_NINES = [nines - step for nines in (99, 999, 9999, 99999) for step in range(4)]  # 998 is as common a code as 999
MISSING_CODES = [-9, *(sign * code for code in (*_NINES, 555, 666, 777, 888, 7777, 8888) for sign in (-1, 1))]
NO_CODES = "none"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,' \u00a0\u202f])\d{3}((?P=mark)\d{3})*(?P<decimals>[.,]\d+)?")


class Cell(NamedTuple):
    text: str
    table: TextTable
    row: int

    def place(self, column: str) -> str:
        return f"{self.table.path}, row {self.row}, column {column!r}"


def number_in(text: str) -> float | None:
    """The number, or None if the text is something else. A single point or comma is taken to mark decimals."""
    text = text.replace("−", "-")
    if (grouped := _GROUPED.fullmatch(text)) and not _EITHER_MARK.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def proves_decimal_point(text: str) -> bool:
    """Whether a plain number has a point that cannot mark thousands."""
    return "." in text and not _EITHER_MARK.fullmatch(text)


def _check_marks(column: str, cells: Sequence[Cell], values: np.ndarray) -> None:
    """Refuse 1.234 and 1,234 unless the column, or failing that the table, shows that they are decimals."""
    doubtful = np.array([bool(cell.table.separator and _EITHER_MARK.fullmatch(cell.text)) for cell in cells], bool)
    if not doubtful.any():
        return
    others = [cell.text for cell, doubt in zip(cells, doubtful, strict=True) if not doubt]
    proven = {".,"[text.rfind(",") > text.rfind(".")] for text in others if "." in text or "," in text}
    beside_hundreds = bool(others) and np.median(np.abs(values[~doubtful])) > 30 * np.median(np.abs(values[doubtful]))
    for cell in compress(cells, doubtful):
        mark, table = cell.text[-4], cell.table
        commas_mark_decimals = table.has_decimal_commas or (mark == "," and table.separator == ";")
        usual = commas_mark_decimals if mark == "," else not (commas_mark_decimals and table.separator == ";")
        if proven != {mark} and (proven or beside_hundreds or not usual):
            raise DataError(
                f"{cell.place(column)}: the {mark!r} in {cell.text!r} could mark thousands or decimals. "
                "Save the table without thousands separators, and with one decimal mark."
            )


class CellReader:
    """Reads cells, given the user's own codes for missing values."""

    def __init__(self, missing_values: Sequence[str]) -> None:
        words = {str(word).strip().casefold() for word in missing_values}
        self._checks_codes = NO_CODES not in words
        self._words = MISSING_WORDS | words - {NO_CODES}
        self.codes = {float(word) for word in words if _PLAIN.fullmatch(word)}

    def is_missing(self, text: str) -> bool:
        if text.casefold() in self._words:
            return True
        plain = text.replace(",", ".")
        return bool(self.codes and _PLAIN.fullmatch(plain) and float(plain) in self.codes)

    def numbers(self, column: str, cells: Sequence[Cell | None]) -> np.ndarray | None:
        """The column as floats with NaN where missing, or None if it is mostly words."""
        values, words, capped = np.full(len(cells), np.nan), [], 0
        for place, cell in enumerate(cells):
            if cell is None:
                continue
            if cell.text == "89+":
                values[place], capped = 89, capped + 1
            elif (number := number_in(cell.text)) is not None:
                values[place] = number
            else:
                words.append(cell)
        n_numbers, distinct = np.isfinite(values).sum(), np.unique(values[np.isfinite(values)])
        if len(words) > n_numbers and len(distinct) <= len({cell.text for cell in words}):
            return None
        if words:
            raise DataError(
                f"{words[0].place(column)}: {words[0].text!r} is not a number, but {n_numbers} other cells are. "
                "Correct it, name it in --missing-values, or list the column in --categorical."
            )
        _check_marks(column, [cell for cell in cells if cell], values[np.isfinite(values)])
        if capped:
            log.info("%s: %d values of 89+ are read as 89.", column, capped)
        self.check_codes(column, cells, values)
        return values

    def check_codes(self, column: str, cells: Sequence[Cell | None], values: np.ndarray) -> None:
        suspect = np.isin(values, MISSING_CODES)
        others = values[~suspect & np.isfinite(values)]
        if not (self._checks_codes and suspect.any() and len(others)):
            return
        low, high = others.min(), others.max()
        far = (np.maximum(low - values, values - high) > 1.5 * (high - low)) | ((values < -9) & (low >= 0))
        if len(found := np.flatnonzero(suspect & far)):
            cell, codes = cells[found[0]], " ".join(f"{code:g}" for code in np.unique(values[found]))
            assert cell is not None
            raise DataError(
                f"{cell.place(column)}: {cell.text} looks like a code for a missing value, as the other values run "
                f"from {low:g} to {high:g}. Add --missing-values {codes}, or --missing-values {NO_CODES} if it is data."
            )


def category_key(text: str) -> str:
    """`M` and `m` are one category, as are `2` and `2.0`."""
    whole = re.fullmatch(r"(-?)0*(\d+)([.,]0+)?", text)
    return whole[1] + whole[2] if whole else " ".join(text.casefold().split())


def categories(cells: Sequence[Cell | None]) -> pd.Categorical:
    """Each category under its first spelling in sorted order."""
    spellings = {category_key(text): text for text in sorted({cell.text for cell in cells if cell}, reverse=True)}
    levels = [spellings[key] for key in sorted(spellings)]
    return pd.Categorical([spellings[category_key(cell.text)] if cell else None for cell in cells], levels)
