"""TFCE and clusters over edges that share a node, against the definitions."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from neuropvs.association import SharedNodes, associate, find_clusters, tfce
from neuropvs.brain import Edges


def share_a_node(nodes):
    return (nodes[:, None, :, None] == nodes[None, :, None, :]).any(axis=(2, 3))


def tfce_by_definition(values, nodes):
    touches = share_a_node(nodes)
    enhanced = np.zeros(len(values))
    for sign in (1, -1):
        heights = np.unique([0, *(sign * values)[sign * values > 0]])
        for lower, height in pairwise(heights):
            above = np.flatnonzero(sign * values >= height)
            _, clusters = connected_components(touches[np.ix_(above, above)])
            enhanced[above] += sign * np.sqrt(np.bincount(clusters)[clusters]) * (height**3 - lower**3) / 3
    return np.where(np.isnan(values), np.nan, enhanced)


def untidy_map(seed):
    """Some edges are dropped, and the rest have ties, zeros and gaps."""
    rng = np.random.default_rng(seed)
    nodes = Edges(16).nodes
    nodes = nodes[rng.random(len(nodes)) < rng.choice([0.15, 0.5, 1])]
    values = np.round(8 * rng.normal(size=len(nodes))) / 4
    values[rng.random(len(nodes)) < 0.05] = np.nan
    return values, nodes


@pytest.mark.parametrize("seed", range(8))
def test_tfce_is_its_definition(seed):
    values, nodes = untidy_map(seed)
    np.testing.assert_allclose(tfce(values, SharedNodes(nodes)), tfce_by_definition(values, nodes), rtol=1e-6)


@pytest.mark.parametrize("threshold", [0, 2, 3, 100])
@pytest.mark.parametrize("seed", range(3))
def test_clusters_are_those_of_the_listed_neighbours(seed, threshold):
    values, nodes = untidy_map(seed)
    is_significant = np.abs(values) > threshold
    table, labels = find_clusters(values, is_significant, SharedNodes(nodes))
    expected_table, expected_labels = find_clusters(values, is_significant, share_a_node(nodes))
    assert table.equals(expected_table)
    np.testing.assert_array_equal(labels, expected_labels)


def test_permutations_give_the_p_of_the_listed_neighbours():
    nodes = Edges(10).nodes
    X = np.random.default_rng(0).normal(size=(60, len(nodes)))
    y = X[:, :4].sum(axis=1)
    by_hubs = associate(X, y, permutations=100, tfce=True, adjacency=SharedNodes(nodes))
    by_list = associate(X, y, permutations=100, tfce=True, adjacency=share_a_node(nodes))
    np.testing.assert_array_equal(by_hubs.p_tfce, by_list.p_tfce)
    assert by_hubs.p_tfce[:4].min() < 0.05


def test_the_graph_of_400_nodes_grows_as_its_edges():
    network = Edges(400)
    neighbours = SharedNodes(network.nodes)
    assert neighbours.adjacency_with_hubs(network.size).nnz == 8 * network.size
    np.testing.assert_allclose(tfce(np.full(network.size, 3), neighbours), 9 * np.sqrt(network.size), rtol=1e-6)
