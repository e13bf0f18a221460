"""The types of a result's tables. Fresh and saved tables both pass through here, so they are equal."""

import io
import re

import pandas as pd

# These stay text even if they look like numbers, as the ID 007 does.
TEXT_COLUMNS = (
    *("participant_id", "session_id", "reason", "flag", "site", "sex"),
    *("region", "label", "first", "first_label", "second", "second_label", "lhs", "op", "rhs"),
)
# What the writer puts before text that a spreadsheet would run
FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")


def parse_table(text: str) -> pd.DataFrame:
    """Read the text of a table that neuropvs wrote."""
    types = dict.fromkeys(TEXT_COLUMNS, "str")
    types["signal"] = "boolean"  # It is missing for a method that was not tested.
    table = pd.read_csv(io.StringIO(text), sep="\t", dtype=types, na_values=["n/a"], keep_default_na=False)
    for column in table.select_dtypes("str"):
        table[column] = table[column].str.replace(FORMULA_GUARD, "", regex=True)
    return table.rename(columns=lambda column: FORMULA_GUARD.sub("", column))
