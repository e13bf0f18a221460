"""Rows that are not independent: relatives, repeated visits and copies of one map."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from neuropvs.cohort.records import Entry
from neuropvs.errors import DataError
from neuropvs.evaluation.folds import family_membership, label_codes

# One for each row. A missing label ties its row to no other.
Labels: TypeAlias = Sequence[Hashable] | np.ndarray | pd.Series


def find_copies(entries: Sequence[Entry], names: Sequence[str], targets: pd.DataFrame) -> dict[int, str]:
    """The rows to drop because an earlier row has the same map and the same targets, each with its reason."""
    rows_by_digest = defaultdict(list)
    for row, entry in enumerate(entries):
        if entry.scale:  # People with no lesion are no copies of each other.
            rows_by_digest[entry.digest].append(row)

    copies = {}
    conflicts = []
    for first_row, *later_rows in rows_by_digest.values():
        for row in later_rows:
            copies[row] = f"duplicate: identical to {names[first_row]}"
            if (targets.iloc[first_row] != targets.iloc[row]).any():
                conflicts.append(f"  {names[first_row]} and {names[row]}")
    if conflicts:
        raise DataError(
            "These have identical brain data but different targets, so one of each pair is mislabelled. "
            "Correct or remove it:\n" + "\n".join(conflicts)
        )
    return copies


def pair_labels(pairs: np.ndarray, n_rows: int) -> np.ndarray:
    """One code for each set of rows that `pairs`, of shape (n_pairs, 2), join."""
    first_rows, second_rows = pairs.T
    graph = sparse.coo_array((np.ones(len(pairs)), (first_rows, second_rows)), shape=(n_rows, n_rows))
    _, codes = connected_components(graph, directed=False)
    return codes


def families_of(*labelings: Labels) -> np.ndarray:
    """One code for each set of rows that any of the labelings ties together, directly or through other rows."""
    n_rows = len(labelings[0])
    memberships = [family_membership(label_codes(labels, n_rows)).T for labels in labelings]
    rows_by_labels = sparse.hstack(memberships)
    # The graph has a node for each row and then one for each label, and joins each row to its labels.
    graph = sparse.block_array([[None, rows_by_labels], [rows_by_labels.T, None]])
    _, codes = connected_components(graph, directed=False)
    return codes[:n_rows]
