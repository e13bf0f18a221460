"""Distances along a mesh, out to a limit."""

import heapq

import numpy as np
from scipy import sparse

from neuropvs.anatomy.meshes import Mesh
from neuropvs.runtime.kernels import kernel


def path_graph(mesh: Mesh) -> sparse.csr_array:
    """Return the lengths of a closed mesh's shortest steps, as a symmetric (n_vertices, n_vertices) matrix.

    Paths along edges alone zigzag, and come out about a tenth too long. So a step may also go straight from the apex
    of one triangle to that of the next, with the two unfolded about the edge that they share.
    """
    n_vertices = len(mesh.coordinates)
    points = mesh.coordinates.astype(np.float64)
    starts, ends, apexes = _edges_with_apexes(mesh)

    edge_vectors = points[ends] - points[starts]
    edge_lengths = np.linalg.norm(edge_vectors, axis=1)
    directions = edge_vectors / edge_lengths[:, None]

    # Unfolded, each apex lies some way along the edge and some way to its side. Both are (2, n_edges).
    offsets = points[apexes] - points[starts]
    along = (offsets * directions).sum(axis=2)
    aside = np.linalg.norm(offsets - along[..., None] * directions, axis=2)
    width = aside.sum(axis=0)
    apex_distances = np.hypot(along[0] - along[1], width)
    crossing_point = (along * aside[::-1]).sum(axis=0) / width
    crosses_edge = (crossing_point > 0) & (crossing_point < edge_lengths)

    rows = np.concatenate([starts, apexes[0, crosses_edge]])
    columns = np.concatenate([ends, apexes[1, crosses_edge]])
    lengths = np.concatenate([edge_lengths, apex_distances[crosses_edge]])
    one_way = sparse.csr_array((lengths, (rows, columns)), shape=(n_vertices, n_vertices))
    return one_way + one_way.T


def _edges_with_apexes(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each edge once: its start, its end, and the third vertex of both its triangles, as (2, n_edges)."""
    side_starts, side_ends = mesh.edges()
    side_starts = side_starts.astype(np.int64)
    side_ends = side_ends.astype(np.int64)
    side_apexes = np.roll(mesh.faces, -2, axis=1).ravel()

    # Every edge is a side of two triangles. Sorting by its pair of vertices brings those together.
    edge_keys = np.minimum(side_starts, side_ends) * len(mesh.coordinates) + np.maximum(side_starts, side_ends)
    sides_of_edge = np.argsort(edge_keys).reshape(-1, 2).T
    first_side = sides_of_edge[0]
    return side_starts[first_side], side_ends[first_side], side_apexes[sides_of_edge]


def distances_from_centres(graph: sparse.csr_array, limit: float, spacing: float = 0.0) -> sparse.csr_array:
    """Return the (n_centres, n_vertices) matrix of distances up to `limit`, with each centre's own 0 stored.

    Centres lie at least `spacing` apart and leave no vertex further than that away; with 0, every vertex is one.
    SciPy's Dijkstra would fill a dense row for each.
    """
    edge_starts = graph.indptr.astype(np.int64)
    neighbours = graph.indices.astype(np.int64)
    distances, reached, row_starts = _dijkstra(edge_starts, neighbours, graph.data, float(limit), float(spacing))
    n_centres = len(row_starts) - 1
    return sparse.csr_array((distances, reached, row_starts.astype(np.int32)), shape=(n_centres, graph.shape[0]))


@kernel
def _dijkstra(
    edge_starts: np.ndarray, neighbours: np.ndarray, lengths: np.ndarray, limit: float, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search outwards from each centre. The graph comes in, and the distances go out, as compressed rows."""
    n_vertices = len(edge_starts) - 1
    shortest = np.full(n_vertices, np.inf)
    is_near_a_centre = np.zeros(n_vertices, np.bool_)
    row_starts = [0]
    # Emptying a list of one item tells numba its type.
    reached = [np.int32(0)][:0]
    distances = [np.float32(0)][:0]

    for centre in range(n_vertices):
        if is_near_a_centre[centre]:
            continue
        shortest[centre] = 0.0
        frontier = [(0.0, centre)]
        while frontier:
            distance, vertex = heapq.heappop(frontier)
            if distance > shortest[vertex]:
                continue
            reached.append(np.int32(vertex))
            distances.append(np.float32(distance))
            is_near_a_centre[vertex] |= distance < spacing
            for edge in range(edge_starts[vertex], edge_starts[vertex + 1]):
                neighbour = neighbours[edge]
                further = distance + lengths[edge]
                if further <= limit and further < shortest[neighbour]:
                    shortest[neighbour] = further
                    heapq.heappush(frontier, (further, neighbour))
        # Only what this search reached needs resetting for the next.
        for entry in range(row_starts[-1], len(reached)):
            shortest[reached[entry]] = np.inf
        row_starts.append(len(reached))
    return np.array(distances), np.array(reached), np.array(row_starts)
