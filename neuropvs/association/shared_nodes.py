"""Neighbours in a connectivity matrix: two edges touch when they share a node.

Listing those pairs would take the cube of the number of nodes. Instead each node gets two hubs, one for each sign,
which follow the edges as further features of size 0. An edge touches only the hubs of its two nodes, and a hub is as
high as the highest of its node's edges of that sign. So at any threshold, the edges above it are joined through hubs
exactly when they are joined through shared nodes.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError


class SharedNodes:
    """The neighbours of a network's edges, to pass as `adjacency` to `associate`, `tfce` or `find_clusters`.

    Edges that share a node are neighbours, so a cluster is a connected part of the network, as in the network-based
    statistic. Time and memory grow only as the number of edges does.

    Parameters
    ----------
    edge_nodes : integer array of shape (n_features, 2)
        The two nodes of each feature, such as ``cohort.space.edge_nodes``.

    References
    ----------
    Zalesky A, Fornito A, Bullmore ET (2010). Network-based statistic: identifying differences in brain networks.
    NeuroImage 53:1197-1207.

    Baggio HC et al. (2018). Statistical inference in brain graphs using threshold-free network-based statistics.
    Human Brain Mapping 39:2289-2302.

    Examples
    --------
    Four edges that meet at node 0 gain twice as much as one that stands alone:

    >>> from neuropvs.association import SharedNodes, tfce
    >>> neighbours = SharedNodes([[0, 1], [0, 2], [0, 3], [0, 4], [5, 6]])
    >>> tfce([3, 3, 3, 3, 3], neighbours).tolist()
    [18.0, 18.0, 18.0, 18.0, 9.0]
    """

    def __init__(self, edge_nodes: ArrayLike) -> None:
        nodes = np.asarray(edge_nodes)
        if nodes.ndim != 2 or nodes.shape[1] != 2 or nodes.dtype.kind not in "iu" or not len(nodes):
            raise DataError(f"edge_nodes must hold two whole numbers for each edge, but has shape {nodes.shape}.")
        used_nodes, node_numbers = np.unique(nodes.ravel(), return_inverse=True)
        self.n_edges = len(nodes)
        self.n_hubs = 2 * len(used_nodes)
        edges = np.repeat(np.arange(self.n_edges), 2)
        self._edges_of_nodes = sparse.csr_array((np.ones(len(edges), bool), (node_numbers, edges)))

    def adjacency_with_hubs(self, n_features: int) -> sparse.csr_array:
        """The symmetric adjacency of the edges, the positive hubs and the negative hubs, in that order."""
        if n_features != self.n_edges:
            raise DataError(f"adjacency has the nodes of {self.n_edges} edges, but there are {n_features} features.")
        edges_of_hubs = sparse.vstack([self._edges_of_nodes, self._edges_of_nodes])
        return sparse.block_array([[None, edges_of_hubs.T], [edges_of_hubs, None]], format="csr")

    def with_hubs(self, values: np.ndarray) -> np.ndarray:
        """A finite map of the edges, followed by the height of each hub."""
        by_node = values[self._edges_of_nodes.indices]
        node_starts = self._edges_of_nodes.indptr[:-1]
        highest = np.maximum.reduceat(by_node, node_starts).clip(min=0)
        lowest = np.minimum.reduceat(by_node, node_starts).clip(max=0)
        return np.concatenate([values, highest, lowest])
