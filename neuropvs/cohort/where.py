"""--where: rules such as `mean_fd < 0.3`, which are parsed and never run as code."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neuropvs.cohort.cells import category_key
from neuropvs.cohort.identity import loose_label, session_key
from neuropvs.cohort.numerals import number_in
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.tables import MISSING_WORDS, column_key

Answers = list[bool | None]  # one for each visit; None where it has no value

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
EQUALS = ("==", "=", "in")
FORMS = "Write COLUMN == VALUE, with != < <= > or >=, or COLUMN in A, B. Quote each rule, and give several for 'and'."

_QUOTED = r""""[^"]*"|'[^']*'|`[^`]*`"""
_RULE = re.compile(
    rf"(?P<column>{_QUOTED}|[^=!<>]+?)\s*(?P<comparison>[=!<>]=|[=<>]|(?<=\s)(not\s+)?in(?=[\s(\[]))\s*(?P<values>.+)"
)
_VALUE = re.compile(rf"\s*({_QUOTED}|[^,]+?)\s*(?:,|$)")
_SECOND_RULE = re.compile(r"[=<>&|]|\s(and|or)\s", re.IGNORECASE)
_SEVERAL_NUMBERS = re.compile(r"[-+]?[\d.]+([,\s]+[-+]?[\d.]+)+")


def _is_quoted(text: str) -> bool:
    return re.fullmatch(_QUOTED, text) is not None


def _unquoted(text: str) -> str:
    return text[1:-1].strip() if _is_quoted(text) else text


def _value_key(text: str) -> str | float:
    """What the spellings of one number or category share."""
    number = number_in(text)
    return category_key(text) if number is None else number


def _parse_values(rule_text: str, comparison: str, written: str) -> tuple[str, ...]:
    """The values to the right of a rule's comparison."""
    values = [written]
    if comparison in ("in", "not in"):
        without_brackets = re.sub(r"^[(\[](.*)[)\]]$", r"\1", written)
        values = _VALUE.findall(without_brackets)
    if not values or any(_SECOND_RULE.search(value) for value in values if not _is_quoted(value)):
        raise UsageError(f"--where {rule_text!r} is not one rule. {FORMS} Quote a value that holds such a sign.")

    # After < or >, 0,3 can be no list and has no thousands.
    is_decimal = comparison in ORDERS and re.fullmatch(r"[-+]?0,\d+", values[0])
    if not is_decimal and any(map(_SEVERAL_NUMBERS.fullmatch, values)):
        raise UsageError(
            f"--where {rule_text!r}: write numbers with a decimal point alone, and lists with in or not in and commas."
        )

    values = [_unquoted(value) for value in values]
    if any(value.casefold() in MISSING_WORDS for value in values):
        raise UsageError(f"--where {rule_text!r}: a missing value meets no rule, so such rows are left out anyway.")
    if comparison in ORDERS and number_in(values[0]) is None:
        raise UsageError(f"--where {rule_text!r}: {comparison} needs a number, not {values[0]!r}.")
    return tuple(values)


@dataclass(frozen=True)
class Rule:
    """One comparison of a column with one or more values."""

    text: str
    column: str
    comparison: str
    values: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Rule":
        text = text.strip()
        match = _RULE.fullmatch(text)
        if match is None:
            raise UsageError(f"--where {text!r} is not a rule. {FORMS}")
        comparison = " ".join(match["comparison"].split())
        values = _parse_values(text, comparison, match["values"])
        return cls(text, _unquoted(match["column"]), comparison, values)

    def holds(self, phenotype: Phenotype) -> Answers:
        """Whether each visit meets the rule."""
        if self.comparison in ORDERS:
            return self._is_in_order(phenotype)

        if column_key(self.column) == "participant_id":
            matches = self._matches_id(phenotype)
        elif column_key(self.column) == "session_id" and any(visit.session for visit in phenotype.visits):
            matches = self._matches_session(phenotype)
        else:
            matches = self._matches_cell(phenotype)
        if self.comparison in EQUALS:
            return matches
        return [None if match is None else not match for match in matches]

    def _is_in_order(self, phenotype: Phenotype) -> Answers:
        numbers = phenotype.reader.numbers(self.column, phenotype.cells(self.column))
        if numbers is None:
            raise DataError(f"--where {self.text!r}: {self.column} holds words, which have no order. Use == or in.")
        compare = ORDERS[self.comparison]
        bound = np.float64(number_in(self.values[0]))
        return [None if np.isnan(number) else bool(compare(number, bound)) for number in numbers]

    def _matches_id(self, phenotype: Phenotype) -> Answers:
        wanted = {loose_label(value) for value in self.values}
        with_brain_data = [loose_label(visit.participant) for visit in phenotype.visits]
        in_tables = {loose_label(key.participant) for table in phenotype.tables for key in table.keys.values()}
        absent = wanted - in_tables - set(with_brain_data)
        if absent:
            raise UsageError(f"--where {self.text!r}: nobody has the ID {listing(sorted(absent))}.")
        return [label in wanted for label in with_brain_data]

    def _matches_session(self, phenotype: Phenotype) -> Answers:
        wanted = {session_key(value) for value in self.values}
        return [session_key(visit.session) in wanted if visit.session else None for visit in phenotype.visits]

    def _matches_cell(self, phenotype: Phenotype) -> Answers:
        cells = phenotype.cells(self.column)
        if self.comparison not in EQUALS:
            # A code for a missing value would meet the rule. Reading the categories stops at any.
            phenotype.reader.levels(self.column, cells, named=self.values)
        self._check_values_occur(phenotype.every_value(self.column))
        wanted = {_value_key(value) for value in self.values}
        return [_value_key(cell.text) in wanted if cell else None for cell in cells]

    def _check_values_occur(self, texts: set[str]) -> None:
        """A word that no row has is taken for a slip. In a column of numbers, any number will do."""
        known = {_value_key(text) for text in texts}
        has_numbers = any(isinstance(key, float) for key in known)
        for value in self.values:
            is_number = number_in(value) is not None and not _SEVERAL_NUMBERS.fullmatch(value)
            if _value_key(value) not in known and not (has_numbers and is_number):
                raise UsageError(
                    f"--where {self.text!r}: no row has {value!r}. The column holds {listing(sorted(texts))}."
                )


def apply_rules(rules: Sequence[Rule], phenotype: Phenotype) -> list[str]:
    """The first rule that each visit fails, or "". The phenotype then reads nothing more of those who fail."""
    reasons = [""] * len(phenotype.visits)
    for rule in rules:
        for position, holds in enumerate(rule.holds(phenotype)):
            if holds or reasons[position]:
                continue
            cause = "missing value for" if holds is None else "fails"
            reasons[position] = f"{cause} the rule {rule.text}"
        phenotype.leave_out({position for position, reason in enumerate(reasons) if reason})
    return reasons
