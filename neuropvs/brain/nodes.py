"""Matching the nodes of two connectivity matrices."""

from collections.abc import Collection

import numpy as np

from neuropvs.brain.space import Edges
from neuropvs.errors import listing

# An atlas's finer and coarser versions reuse names, as Schaefer's do, so a few shared names prove nothing.
MOST_UNKNOWN = 0.1  # the share of a matrix's nodes that the reference may lack
MOST_LACKING = 1 / 3  # the share of the reference's nodes that a matrix may lack


def names_fit(names: Collection[str], reference: Collection[str]) -> bool:
    """Whether two sets of nodes differ by no more than the coverage of a scan explains."""
    n_shared = len(set(names) & set(reference))
    few_are_unknown = len(names) - n_shared <= max(1, MOST_UNKNOWN * len(names))
    few_are_lacking = len(reference) - n_shared <= MOST_LACKING * len(reference)
    return few_are_unknown and few_are_lacking


def can_match(network: Edges, reference: Edges) -> bool:
    """Whether the nodes can be told to be the reference's: by name or, if neither has names, by place."""
    if network.names is None or reference.names is None:
        return network == reference
    return names_fit(network.names, reference.names)


def nodes_in_words(network: Edges) -> str:
    if network.names is None:
        return f"{network.n_nodes:,} nodes with no names"
    return f"{network.n_nodes:,} named nodes ({listing(network.names, 2)})"


def matching_edges(network: Edges, reference: Edges) -> np.ndarray:
    """For each edge of the reference, the edge of `network` that joins the same two nodes, or -1."""
    node_of = {name: node for node, name in enumerate(network.labels)}
    nodes = np.array([node_of.get(name, -1) for name in reference.labels])
    edge_between = network.matrix_of(np.arange(network.size), diagonal=-1)
    # The node -1 picks a last row and column of -1.
    edge_between = np.pad(edge_between, (0, 1), constant_values=-1)
    return edge_between[np.ix_(nodes, nodes)][~np.tri(reference.n_nodes, dtype=bool)]
