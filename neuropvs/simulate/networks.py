"""The population that simulated connectivity matrices are drawn from."""

import numpy as np

from neuropvs.brain import Edges, Space
from neuropvs.simulate.effects import keep_foremost
from neuropvs.simulate.people import People
from neuropvs.simulate.recipe import Recipe
from neuropvs.simulate.streams import Stream

N_NETWORKS = 5
FEWEST_FRAMES = 200
FRAMES_PER_NODE = 2  # so that every matrix has full rank

# A node's signal is its loadings times the networks' signals, plus noise of variance 1.
OWN_NETWORK_LOADING = 0.8
# The SDs by which loadings differ between nodes and between people, and by which the covariates shift them.
NODE_SD = 0.2
PERSON_SD = 0.1
AGE_SD = 0.03
SEX_SD = 0.015
SITE_SD = 0.05


def _networks_and_sides(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's network, in blocks, and its hemisphere, in turns."""
    nodes = np.arange(n_nodes)
    return nodes * N_NETWORKS // n_nodes, np.where(nodes % 2, "R", "L")


def network_space(n_nodes: int) -> Space:
    """The edges between nodes with names such as L_network1_3."""
    networks, sides = _networks_and_sides(n_nodes)
    names = tuple(f"{sides[node]}_network{networks[node] + 1}_{node + 1}" for node in range(n_nodes))
    return Space((Edges(n_nodes, names),), "tsv", edge_values="r")


def draw_edge_effects(space: Space, recipe: Recipe) -> np.ndarray:
    """Draw effects for single edges, for whole pairs of networks, or for all edges among a few nodes."""
    generator = Stream.EFFECTS.generator(recipe.seed)
    n_nodes = space.network.n_nodes
    networks, sides = _networks_and_sides(n_nodes)
    first, second = space.edge_nodes.T
    if recipe.effects == "independent":
        effects = generator.standard_normal(space.size)
        priority = generator.random(space.size)
    elif recipe.effects == "smooth":
        effects = generator.standard_normal((N_NETWORKS, N_NETWORKS))[networks[first], networks[second]]
        priority = np.abs(effects)
    else:
        effects = np.ones(space.size)
        node_priority = generator.random(n_nodes)
        priority = np.minimum(node_priority[first], node_priority[second])

    is_allowed_node = sides == recipe.hemisphere if recipe.hemisphere else np.ones(n_nodes, bool)
    allowed = is_allowed_node[first] & is_allowed_node[second]
    return keep_foremost(effects, priority, allowed=allowed, share=recipe.sparsity)


class NetworkPopulation:
    """Each matrix holds the correlations of a short scan, in which every node follows a few networks."""

    def __init__(self, space: Space, people: People, seed: int) -> None:
        self.people = people
        self.seed = seed
        n_nodes = space.network.n_nodes
        self._first, self._second = space.edge_nodes.T
        self._n_frames = max(FEWEST_FRAMES, FRAMES_PER_NODE * n_nodes)

        generator = Stream.LOADINGS.generator(seed)
        networks, _ = _networks_and_sides(n_nodes)
        shape = (n_nodes, N_NETWORKS)
        mean_loadings = OWN_NETWORK_LOADING * np.eye(N_NETWORKS)[networks] + generator.normal(0, NODE_SD, shape)
        self._age_shift = generator.normal(0, AGE_SD, shape)
        self._sex_shift = generator.normal(0, SEX_SD, shape)
        self._site_loadings = mean_loadings + generator.normal(0, SITE_SD, (people.n_sites, *shape))
        self._covariates = people.covariates

    def expected(self, rows: range) -> np.ndarray:
        """Return the correlations that these participants' age, sex and site predict."""
        return np.array([self._expected_edges(row) for row in rows], np.float32)

    def deviations(self, rows: range) -> np.ndarray:
        """Draw how these participants' correlations differ from the expected ones."""
        return np.array([self._scanned_edges(row) for row in rows], np.float32) - self.expected(rows)

    def _expected_loadings(self, row: int) -> np.ndarray:
        age, sex = self._covariates[row]
        return self._site_loadings[self.people.site[row]] + age * self._age_shift + sex * self._sex_shift

    def _expected_edges(self, row: int) -> np.ndarray:
        loadings = self._expected_loadings(row)
        variances = 1 + N_NETWORKS * PERSON_SD**2 + np.square(loadings).sum(axis=1)
        scaled = loadings / np.sqrt(variances)[:, None]
        return (scaled @ scaled.T)[self._first, self._second]

    def _scanned_edges(self, row: int) -> np.ndarray:
        loadings = self._expected_loadings(row)
        loadings += PERSON_SD * self.people.white_noise(row, loadings.size, self.seed).reshape(loadings.shape)
        generator = Stream.SCAN.generator(self.seed, row)
        network_signals = generator.standard_normal((N_NETWORKS, self._n_frames))
        noise = generator.standard_normal((len(loadings), self._n_frames))
        return np.corrcoef(loadings @ network_signals + noise)[self._first, self._second]
