"""Distances along a mesh, out to a limit."""

import heapq

import numpy as np
from scipy import sparse

from neuropvs.anatomy.meshes import Mesh
from neuropvs.runtime.kernels import kernel


def path_graph(mesh: Mesh) -> sparse.csr_array:
    """The lengths of the edges, and of the straight paths over two triangles unfolded about the edge they share.

    Paths along edges alone zigzag, and come out about a tenth too long.
    """
    size, points = len(mesh.coordinates), mesh.coordinates.astype(np.float64)
    starts, ends = (vertices.astype(np.int64) for vertices in mesh.edges())
    apexes = np.roll(mesh.faces, -2, axis=1).ravel()
    one, other = np.argsort(np.minimum(starts, ends) * size + np.maximum(starts, ends)).reshape(-1, 2).T
    edges = points[ends[one]] - points[starts[one]]
    lengths = np.linalg.norm(edges, axis=1)
    directions = edges / lengths[:, None]
    offsets = points[apexes[[one, other]]] - points[starts[one]]
    along = (offsets * directions).sum(axis=2)
    away = np.linalg.norm(offsets - along[..., None] * directions, axis=2)
    crossing = (along * away[::-1]).sum(axis=0) / away.sum(axis=0)
    stays_inside = (crossing > 0) & (crossing < lengths)
    across = np.hypot(along[0] - along[1], away.sum(axis=0))
    rows = np.concatenate([starts[one], apexes[one][stays_inside]])
    columns = np.concatenate([ends[one], apexes[other][stays_inside]])
    half = sparse.csr_array((np.concatenate([lengths, across[stays_inside]]), (rows, columns)), shape=(size, size))
    return half + half.T


@kernel
def _search(
    starts: np.ndarray, neighbours: np.ndarray, lengths: np.ndarray, limit: float, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = len(starts) - 1
    best, covered = np.full(size, np.inf), np.zeros(size, np.bool_)
    row_starts, reached, distances = [0], [np.int32(0)][:0], [np.float32(0)][:0]
    for centre in range(size):
        if covered[centre]:
            continue
        best[centre] = 0.0
        frontier = [(0.0, centre)]
        while frontier:
            distance, vertex = heapq.heappop(frontier)
            if distance > best[vertex]:
                continue
            reached.append(np.int32(vertex))
            distances.append(np.float32(distance))
            covered[vertex] |= distance < spacing
            for edge in range(starts[vertex], starts[vertex + 1]):
                neighbour, further = neighbours[edge], distance + lengths[edge]
                if further <= limit and further < best[neighbour]:
                    best[neighbour] = further
                    heapq.heappush(frontier, (further, neighbour))
        for entry in range(row_starts[-1], len(reached)):
            best[reached[entry]] = np.inf
        row_starts.append(len(reached))
    return np.array(distances), np.array(reached), np.array(row_starts)


def distances_from_centres(graph: sparse.csr_array, limit: float, spacing: float = 0.0) -> sparse.csr_array:
    """A centres-by-vertices matrix of the distances up to `limit`, with each centre's own 0 stored.

    Centres lie at least `spacing` apart and leave no vertex further than that away; with 0, every vertex is one.
    SciPy's Dijkstra would fill a dense row for each.
    """
    starts, neighbours = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    distances, reached, row_starts = _search(starts, neighbours, graph.data, float(limit), float(spacing))
    shape = len(row_starts) - 1, graph.shape[0]
    return sparse.csr_array((distances, reached, row_starts.astype(np.int32)), shape=shape)
