"""Which features touch, as every statistic takes it."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from neuropvs.errors import DataError

# (n_features, n_features), not zero where two features are neighbours
Adjacency: TypeAlias = sparse.sparray | sparse.spmatrix | np.ndarray


def edges_of(adjacency: Adjacency, n_features: int) -> sparse.csr_array:
    """A symmetric Boolean matrix that is true wherever `adjacency` or its transpose is not zero."""
    if np.shape(adjacency) != (n_features, n_features):
        raise DataError(
            f"adjacency must have a row and a column for each of {n_features} features, but has shape "
            f"{np.shape(adjacency)}. Build it for the same features as the data."
        )
    edges = sparse.csr_array(adjacency, dtype=bool)
    return edges + edges.T
