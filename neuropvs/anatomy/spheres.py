"""Weights that carry values between two triangulated spheres."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

NEGLIGIBLE_WEIGHT = 1e-6
# Most points lie over the triangle whose centre is nearest. Only the others are tried against more.
CANDIDATE_COUNTS = (1, 6, 64)


def barycentric(points: np.ndarray, sphere: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    """Return the (n_points, n_vertices) matrix that interpolates linearly within the triangle under each point.

    `points` is (n_points, 3). `sphere` holds the (n_vertices, 3) coordinates of the mesh, and `faces` its triangles.
    """
    corners = sphere.astype(np.float64)[faces]
    triangles, weights = _triangles_under(points.astype(np.float64), corners)
    weights[weights < NEGLIGIBLE_WEIGHT] = 0
    weights /= weights.sum(axis=1, keepdims=True)

    vertices = faces[triangles]
    row_starts = np.arange(0, weights.size + 1, 3)
    matrix = sparse.csr_array((weights.ravel(), vertices.ravel(), row_starts), shape=(len(points), len(sphere)))
    matrix.eliminate_zeros()
    return matrix


def _triangles_under(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find each point's triangle, and its (n_points, 3) weights there. `corners` is (n_triangles, 3, 3)."""
    centres = KDTree(corners.mean(axis=1))
    triangles = np.zeros(len(points), np.intp)
    weights = np.zeros((len(points), 3))
    pending = np.arange(len(points))
    for n_candidates in CANDIDATE_COUNTS:
        _, candidates = centres.query(points[pending], k=n_candidates)
        candidates = candidates.reshape(len(pending), n_candidates)
        candidate_weights = _corner_weights(points[pending], corners[candidates])

        # A point is inside the triangle in which none of its weights is negative.
        best = candidate_weights.min(axis=2).argmax(axis=1)
        rows = np.arange(len(pending))
        triangles[pending] = candidates[rows, best]
        weights[pending] = candidate_weights[rows, best]
        is_outside = weights[pending].min(axis=1) < -NEGLIGIBLE_WEIGHT
        pending = pending[is_outside]
    if len(pending):
        raise ValueError(f"{len(pending)} points lie over no triangle: the mesh is not a closed sphere.")
    return triangles, weights


def _corner_weights(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Find where the ray through each point (n, 3) meets its k candidate triangles (n, k, 3, 3), as (n, k, 3) weights.

    A corner's weight is in proportion to the volume that the point spans with the other two corners.
    """
    opposite_normals = np.cross(np.roll(corners, -1, axis=2), np.roll(corners, -2, axis=2))
    volumes = np.einsum("nx,nkcx->nkc", points, opposite_normals)
    return volumes / volumes.sum(axis=2, keepdims=True)


def area_weighted(
    *, forward: sparse.csr_array, backward: sparse.csr_array, source_areas: np.ndarray, target_areas: np.ndarray
) -> sparse.csr_array:
    """Return the (n_target, n_source) weights of Workbench's ADAP_BARY_AREA. Each row sums to 1.

    A target vertex interpolates where the source is coarser, and averages what falls around it where it is finer.
    `forward` is the (n_target, n_source) barycentric matrix, and `backward` the (n_source, n_target) one.
    """
    gathered = sparse.csr_array(backward.T)
    n_gathered = (gathered > 0).sum(axis=1)
    n_also_interpolated = (gathered.multiply(forward) > 0).sum(axis=1)
    source_is_finer = n_gathered > n_also_interpolated
    averaging = gathered * (source_is_finer * target_areas)[:, None]
    interpolating = forward * (~source_is_finer * target_areas)[:, None]
    weights = averaging + interpolating

    # Each source vertex hands out exactly its own area.
    handed_out = weights.sum(axis=0)
    correction = np.divide(source_areas, handed_out, out=np.zeros_like(handed_out), where=handed_out > 0)
    weights = weights * correction

    weights = sparse.csr_array(weights / weights.sum(axis=1)[:, None])
    weights.eliminate_zeros()
    return weights


def carry_labels(weights: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """For each row of `weights`, return the label that holds most of its weight. `labels` has one for each column."""
    distinct_labels, codes = np.unique(labels, return_inverse=True)
    vertices = np.arange(len(codes))
    has_label = sparse.csr_array((np.ones(len(codes)), (vertices, codes)))
    weight_of_label = weights @ has_label
    return distinct_labels[weight_of_label.argmax(axis=1)]
