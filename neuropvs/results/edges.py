"""Tables with a row for each edge of a connectivity matrix."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from neuropvs.brain import Space


def edge_table(space: Space, columns: Mapping[str, np.ndarray], *, strongest_by: str) -> pd.DataFrame:
    """The names of each edge's `first` and `second` node, then `columns`. One column's size decides the order."""
    first, second = np.array(space.node_names, dtype=object)[space.edge_nodes.T]
    table = pd.DataFrame({"first": first, "second": second, **columns})
    strongest_first = np.argsort(-np.abs(columns[strongest_by]), kind="stable")
    return table.iloc[strongest_first].reset_index(drop=True)


def column_by_edge(table: pd.DataFrame, column: str, space: Space) -> np.ndarray:
    """A column of an `edge_table` in the order of the Space's edges, with NaN for those that it does not list."""
    node_names = pd.Index(space.node_names)
    first = node_names.get_indexer(pd.Index(table["first"]))
    second = node_names.get_indexer(pd.Index(table["second"]))
    matrix = np.full((len(node_names), len(node_names)), np.nan)
    matrix[first, second] = table[column]
    rows, columns = space.edge_nodes.T
    return matrix[rows, columns]
