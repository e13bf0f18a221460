"""Which features touch, how large each is, and whether it lies on a surface."""

from typing import Any

import numpy as np

from neuropvs.errors import DataError
from neuropvs.evaluation.neighbours import edges_of


def per_feature(values: Any, n_features: int, name: str, dtype: type) -> np.ndarray:
    """`values` as a vector, checked to have one entry for each feature."""
    vector: np.ndarray = np.asarray(values, dtype=dtype, order="C")
    if vector.shape != (n_features,):
        raise DataError(f"{name} must hold one value for each of {n_features} features, but has shape {vector.shape}.")
    return vector


def feature_sizes(sizes: Any, n_features: int) -> np.ndarray:
    """Vertex areas or voxel volumes; 1 each when not given."""
    checked = per_feature(np.ones(n_features) if sizes is None else sizes, n_features, "sizes", float)
    if not (np.isfinite(checked) & (checked >= 0)).all():
        raise DataError("sizes holds negative or missing values. Give each feature's area or volume.")
    return checked


class Graph:
    """Neighbours in the compressed-row layout that the TFCE kernels read.

    kinds : for "surface" and "volume", where present, which features are of that kind
    """

    def __init__(self, n_features: int, adjacency: Any, sizes: Any = None, on_surface: Any = None) -> None:
        edges = edges_of(adjacency, n_features)
        edges.sort_indices()
        # Unsigned indices spare the kernels a check for negative ones.
        self.starts = edges.indptr.astype(np.uint32)
        self.neighbours = edges.indices.astype(np.uint32)
        self.sizes = feature_sizes(sizes, n_features).astype(np.float32)
        surface = np.zeros(n_features) if on_surface is None else on_surface
        self.on_surface = per_feature(surface, n_features, "on_surface", bool).copy()
        if (edges @ self.on_surface)[~self.on_surface].any():
            raise DataError("adjacency joins vertices to voxels, whose sizes cannot be added. Remove those edges.")
        kinds = {"surface": self.on_surface, "volume": ~self.on_surface}
        self.kinds = {name: members for name, members in kinds.items() if members.any()}
