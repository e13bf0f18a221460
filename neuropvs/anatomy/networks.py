"""What connectivity has in place of anatomy: its nodes are its regions, and are matched by name."""

from functools import cached_property

import numpy as np
from scipy import sparse

from neuropvs.anatomy.atlas import Atlas
from neuropvs.brain import Edges, Space
from neuropvs.brain.nodes import can_match, matching_edges, nodes_in_words
from neuropvs.errors import DataError

LARGEST_R = 1 - 1e-7  # keeps Fisher's z finite in float32


class NodeAtlas(Atlas):
    """A region for each node, which holds all of the node's edges. So each edge is in two, and has no one label."""

    @cached_property
    def matrix(self) -> sparse.csr_array:
        nodes = self.space.edge_nodes.ravel()
        edges = np.repeat(np.arange(self.space.size), 2)
        return sparse.csr_array((np.ones(len(nodes)), (nodes, edges)), shape=(len(self.names), self.space.size))


def node_atlas(space: Space) -> Atlas:
    """The atlas whose means are each node's mean connectivity with the others."""
    n_nodes = space.network.n_nodes
    return NodeAtlas(
        names=tuple(space.node_names),
        ids=np.arange(1, n_nodes + 1),
        labels=np.full(space.full_size, -1, np.int32),
        cortical=np.ones(n_nodes, bool),
        space=space.full,
    )


def check_nodes_match(network: Edges, reference: Edges) -> None:
    if not can_match(network, reference):
        raise DataError(
            f"Matrices of {nodes_in_words(network)} cannot be matched to those of {nodes_in_words(reference)}. "
            "Give matrices of the same atlas, with their nodes named alike."
        )


def edge_weights(source: Space, target: Space) -> sparse.csr_array:
    """Return the (target.size, source.size) matrix that is true where two edges join the same nodes."""
    check_nodes_match(source.network, target.network)
    are_both_known = source.edge_values and target.edge_values
    if are_both_known and source.holds_correlations != target.holds_correlations:
        raise DataError(
            "Correlations and other measures of connectivity, such as streamline counts, do not convert. "
            "If the values were misjudged, say what they are with --stat r, --stat z or --stat strength."
        )
    source_edges = matching_edges(source.network, target.network)
    target_edges = np.flatnonzero(source_edges >= 0)
    places = (target_edges, source_edges[target_edges])
    weights = sparse.csr_array((np.ones(len(target_edges), bool), places), shape=(target.size, source.full_size))
    return weights[:, source.positions]


def in_units_of(values: np.ndarray, source: Space, target: Space) -> np.ndarray:
    """Convert correlations to Fisher's z, or back, if the Spaces differ in that. Other values stay as they are."""
    if source.edge_values == "r" and target.edge_values == "z":
        return np.arctanh(values.clip(-LARGEST_R, LARGEST_R))
    if source.edge_values == "z" and target.edge_values == "r":
        return np.tanh(values)
    return values
