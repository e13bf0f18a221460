"""Which features touch, how large each is, and whether it lies on a surface."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.association.shared_nodes import SharedNodes
from neuropvs.errors import DataError
from neuropvs.evaluation.neighbours import Adjacency, edges_of

Neighbours: TypeAlias = Adjacency | SharedNodes


def per_feature(values: ArrayLike, n_features: int, *, name: str, dtype: type) -> np.ndarray:
    """Return `values` as a vector, checked to have one entry for each feature."""
    vector: np.ndarray = np.asarray(values, dtype=dtype, order="C")
    if vector.shape != (n_features,):
        raise DataError(f"{name} must hold one value for each of {n_features} features, but has shape {vector.shape}.")
    return vector


def feature_sizes(sizes: ArrayLike | None, n_features: int) -> np.ndarray:
    """Return the vertices' areas or the voxels' volumes, checked, or 1 for each when they are not given."""
    if sizes is None:
        return np.ones(n_features)
    sizes = per_feature(sizes, n_features, name="sizes", dtype=float)
    is_valid = np.isfinite(sizes) & (sizes >= 0)
    if not is_valid.all():
        raise DataError("sizes holds negative or missing values. Give each feature's area or volume.")
    return sizes


class Graph:
    """The features' geometry, in the layout that the TFCE kernels read.

    Attributes
    ----------
    edge_starts, neighbours : ndarray
        Compressed rows: feature i touches ``neighbours[edge_starts[i]:edge_starts[i + 1]]``, which are in rising order.
    sizes, on_surface : ndarray of shape (n_features,)
        Each feature's area or volume, and whether it is a vertex.
    kinds : dict
        For "surface" and "volume", where present, which features are of that kind. Edges are the one kind "edges".
    shared_nodes : SharedNodes or None
        For connectivity. The other arrays then go on past the features, to its hubs.
    """

    def __init__(
        self,
        n_features: int,
        adjacency: Neighbours,
        sizes: ArrayLike | None = None,
        on_surface: ArrayLike | None = None,
    ) -> None:
        self.shared_nodes = adjacency if isinstance(adjacency, SharedNodes) else None
        if isinstance(adjacency, SharedNodes):
            edges = adjacency.adjacency_with_hubs(n_features)
        else:
            edges = edges_of(adjacency, n_features)
        edges.sort_indices()
        # Unsigned indices spare the kernels a check for negative ones.
        self.edge_starts = edges.indptr.astype(np.uint32)
        self.neighbours = edges.indices.astype(np.uint32)
        self.sizes = feature_sizes(sizes, n_features).astype(np.float32)

        if self.shared_nodes is not None:
            if on_surface is not None:
                raise DataError("on_surface is for vertices, and these features are edges. Leave it out.")
            self.sizes = np.pad(self.sizes, (0, self.shared_nodes.n_hubs))
            self.on_surface = np.zeros(len(self.sizes), dtype=bool)
            self.kinds = {"edges": np.ones(n_features, dtype=bool)}
            return

        if on_surface is None:
            on_surface = np.zeros(n_features, dtype=bool)
        self.on_surface = per_feature(on_surface, n_features, name="on_surface", dtype=bool).copy()
        in_volume = ~self.on_surface
        touches_a_vertex = edges @ self.on_surface
        if touches_a_vertex[in_volume].any():
            raise DataError("adjacency joins vertices to voxels, whose sizes cannot be added. Remove those edges.")
        kinds = {"surface": self.on_surface, "volume": in_volume}
        self.kinds = {name: members for name, members in kinds.items() if members.any()}
