"""Connected groups of significant features."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from neuropvs.association.graph import Neighbours, feature_sizes, per_feature
from neuropvs.association.shared_nodes import SharedNodes
from neuropvs.evaluation.inputs import masked_as_nan
from neuropvs.evaluation.neighbours import edges_of


def find_clusters(
    statistic: ArrayLike, significant: ArrayLike, adjacency: Neighbours, sizes: ArrayLike | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Join significant neighbours whose statistic has the same sign into clusters.

    The clusters describe the significant map, and have no p-value of their own.

    Parameters
    ----------
    statistic : array of shape (n_features,)
        A signed map, such as `t_studentised`. Zeros and NaNs belong to no cluster.
    significant : boolean array of shape (n_features,)
        The features to join.
    adjacency : sparse matrix of shape (n_features, n_features), or SharedNodes for connectivity
        Not zero where two features touch, as from `neuropvs.anatomy.adjacency`.
    sizes : array of shape (n_features,), optional
        Each vertex's area or voxel's volume. By default, 1.

    Returns
    -------
    table : DataFrame
        A row for each cluster, largest extent first: its number `cluster`, its `sign`, `n_elements`, its `extent`
        (the sum of their sizes), and the `peak_index` and `peak_value` of its most extreme feature.
    labels : ndarray of shape (n_features,)
        Each feature's cluster, numbered from 1, and 0 outside all of them.

    Examples
    --------
    Six features in a row, of which five are significant:

    >>> import numpy as np
    >>> from scipy import sparse
    >>> from neuropvs.association import find_clusters
    >>> t = np.array([3.0, 4.0, 1.0, -3.0, -5.0, -4.0])
    >>> in_a_row = sparse.eye_array(6, k=1) + sparse.eye_array(6, k=-1)
    >>> table, labels = find_clusters(t, np.abs(t) > 2, in_a_row)
    >>> table
       cluster  sign  n_elements  extent  peak_index  peak_value
    0        1    -1           3     3.0           4        -5.0
    1        2     1           2     2.0           1         4.0
    >>> labels.tolist()
    [2, 2, 0, 1, 1, 1]
    """
    n_features = np.size(statistic)
    statistic = per_feature(masked_as_nan(statistic), n_features, name="statistic", dtype=float)
    significant = per_feature(significant, n_features, name="significant", dtype=bool)

    # From here on, arrays have a value for each member of a cluster.
    members = np.flatnonzero(significant & (np.abs(statistic) > 0))
    values = statistic[members]
    heights = np.abs(values)
    signs = np.zeros(n_features)
    signs[members] = np.sign(values)
    n_clusters, components = _components(signs, adjacency)
    component_of_member = components[: len(members)]

    member_sizes = feature_sizes(sizes, n_features)[members]
    extents = np.bincount(component_of_member, weights=member_sizes).astype(float)
    peaks = _highest_members(heights, component_of_member)
    largest_first = np.lexsort((-heights[peaks], -extents))  # the higher peak decides a tie
    peaks = peaks[largest_first]

    cluster_of_component = np.argsort(largest_first) + 1
    labels = np.zeros(n_features, dtype=np.int32)
    labels[members] = cluster_of_component[component_of_member]
    columns = {
        "cluster": np.arange(1, n_clusters + 1),
        "sign": np.sign(values[peaks]).astype(int),
        "n_elements": np.bincount(component_of_member)[largest_first],
        "extent": extents[largest_first],
        "peak_index": members[peaks],
        "peak_value": values[peaks],
    }
    return pd.DataFrame(columns), labels


def _components(signs: np.ndarray, adjacency: Neighbours) -> tuple[int, np.ndarray]:
    """Count the connected sets of one sign, and give that of each feature whose sign is not 0. Any hubs follow."""
    if isinstance(adjacency, SharedNodes):
        touches = adjacency.adjacency_with_hubs(len(signs))
        signs = adjacency.with_hubs(signs)
    else:
        touches = edges_of(adjacency, len(signs))
    members = np.flatnonzero(signs)
    member_signs = signs[members]
    edges = touches[members][:, members].tocoo()
    edges.data = edges.data & (member_signs[edges.row] == member_signs[edges.col])
    edges.eliminate_zeros()
    return connected_components(edges, directed=False)


def _highest_members(heights: np.ndarray, component_of_member: np.ndarray) -> np.ndarray:
    """Return the index of the highest member of each component, or of the first of those that tie."""
    highest_first = np.argsort(-heights, kind="stable")
    _, first_appearances = np.unique(component_of_member[highest_first], return_index=True)
    return highest_first[first_appearances]
