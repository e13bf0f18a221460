"""Weights that carry values between two triangulated spheres."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

NEGLIGIBLE_WEIGHT = 1e-6


def _corner_weights(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Where the ray through each point (n, 3) meets its candidate triangles (n, k, 3, 3), as weights (n, k, 3)."""
    opposite = np.cross(np.roll(corners, -1, axis=2), np.roll(corners, -2, axis=2))
    volumes = np.einsum("nx,nkcx->nkc", points, opposite)
    return volumes / volumes.sum(axis=2, keepdims=True)


def barycentric(points: np.ndarray, sphere: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    """A points-by-vertices matrix that interpolates linearly within the triangle under each point."""
    points, corners = points.astype(np.float64), sphere.astype(np.float64)[faces]
    tree = KDTree(corners.mean(axis=1))
    triangles, weights = np.zeros(len(points), np.intp), np.zeros((len(points), 3))
    pending = np.arange(len(points))
    for n_candidates in (1, 6, 64):
        candidates = tree.query(points[pending], k=n_candidates)[1].reshape(len(pending), n_candidates)
        tried = _corner_weights(points[pending], corners[candidates])
        best = np.arange(len(pending)), tried.min(axis=2).argmax(axis=1)
        triangles[pending], weights[pending] = candidates[best], tried[best]
        pending = pending[weights[pending].min(axis=1) < -NEGLIGIBLE_WEIGHT]
    if len(pending):
        raise ValueError(f"{len(pending)} points lie over no triangle: the mesh is not a closed sphere.")
    weights[weights < NEGLIGIBLE_WEIGHT] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, weights.size + 1, 3)
    matrix = sparse.csr_array((weights.ravel(), faces[triangles].ravel(), starts), shape=(len(points), len(sphere)))
    matrix.eliminate_zeros()
    return matrix


def area_weighted(
    forward: sparse.csr_array, backward: sparse.csr_array, source_areas: np.ndarray, target_areas: np.ndarray
) -> sparse.csr_array:
    """Workbench's ADAP_BARY_AREA, from the barycentric matrices of both directions. Rows sum to 1.

    A target vertex interpolates where the source is coarser, and averages what falls around it where it is finer.
    """
    gathered = sparse.csr_array(backward.T)
    is_finer = (gathered > 0).sum(axis=1) > (gathered.multiply(forward) > 0).sum(axis=1)
    weights = gathered * (is_finer * target_areas)[:, None] + forward * (~is_finer * target_areas)[:, None]
    # Each source vertex hands out exactly its own area.
    handed_out = weights.sum(axis=0)
    weights = weights * np.divide(source_areas, handed_out, out=np.zeros_like(handed_out), where=handed_out > 0)
    weights = sparse.csr_array(weights / weights.sum(axis=1)[:, None])
    weights.eliminate_zeros()
    return weights


def carry_labels(weights: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """For each row of `weights`, the label that holds most of its weight."""
    kinds, codes = np.unique(labels, return_inverse=True)
    indicator = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return kinds[(weights @ indicator).argmax(axis=1)]
