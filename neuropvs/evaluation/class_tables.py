"""Tables that have a column for each class."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

SHARED_COLUMNS = ("fold", "raw", "scored")


def by_class_table(labels: Sequence[str], values: np.ndarray, levels: Sequence[str]) -> pd.DataFrame:
    """The column `label`, and then a column of `values` for each class."""
    columns = dict(zip(levels, values.T, strict=True))
    return pd.DataFrame({"label": list(labels), **columns})


def confusion_table(predicted: np.ndarray, codes: np.ndarray, levels: Sequence[str]) -> pd.DataFrame:
    """A row for each true class, with the number of its rows that were predicted to be of each class."""
    counts = np.zeros((len(levels), len(levels)), dtype=int)
    np.add.at(counts, (codes, predicted), 1)
    return by_class_table(levels, counts, levels)


def columns_by_class(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the tables of predictions of each class against the rest. `pvsB` becomes `pvsB_heat`, and `raw` the code."""
    first = next(iter(tables.values()))
    shared = first.filter(SHARED_COLUMNS)
    shared["raw"] = np.argmax([table["raw"] for table in tables.values()], axis=0)
    of_classes = [table.drop(columns=shared.columns).add_suffix(f"_{level}") for level, table in tables.items()]
    return pd.concat([shared, *of_classes], axis=1)
