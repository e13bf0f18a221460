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
