"""Where the elements of a Space lie, how large they are, and which of them touch."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import sparse

from neuropvs.anatomy.grids import grid_indices
from neuropvs.anatomy.meshes import Mesh, load_mesh, mesh_of
from neuropvs.brain import Edges, Regions, Space, Surface, Voxels
from neuropvs.errors import UsageError


def kept_parts(space: Space) -> Iterator[tuple[Surface | Voxels, slice]]:
    """Yield each part of a Space, cut down to its kept elements, and the span of those among all the kept.

    Regions and edges have no geometry, and are refused.
    """
    positions = space.positions
    for part, full_span in space.spans():
        if isinstance(part, Regions):
            raise UsageError("This step needs maps of vertices or voxels: a table of regions has no geometry.")
        if isinstance(part, Edges):
            raise UsageError("This step needs maps of vertices or voxels. For edges' neighbours, use SharedNodes.")
        start, stop = np.searchsorted(positions, [full_span.start, full_span.stop])
        span = slice(int(start), int(stop))
        kept = part.indices[positions[span] - full_span.start]
        if isinstance(part, Surface):
            yield replace(part, vertices=kept), span
        else:
            yield replace(part, voxels=kept), span


def midthickness(space: Space, part: Surface) -> Mesh:
    """Load the bundled midthickness surface that one part of a Space lies on."""
    mesh, hemi = mesh_of(space, part)
    return load_mesh(mesh, hemi)


def on_surface(space: Space) -> np.ndarray:
    """Tell the vertices of a Space from its voxels or regions.

    Parameters
    ----------
    space : Space
        Any Space.

    Returns
    -------
    ndarray of shape (space.size,)
        True for each kept element that is a vertex.

    Examples
    --------
    >>> from neuropvs.anatomy import on_surface, standard_space
    >>> int(on_surface(standard_space("fsLR91k")).sum())
    59412
    """
    part_is_surface = np.array([isinstance(part, Surface) for part in space.parts])
    return part_is_surface[_part_of_element(space)]


def structures(space: Space) -> np.ndarray:
    """Name the brain structure that each element of a Space belongs to.

    Parameters
    ----------
    space : Space
        Any Space.

    Returns
    -------
    ndarray of shape (space.size,)
        CIFTI's name for each kept element, such as ``CORTEX_LEFT``. It is "" for a volume's voxels and for regions.

    Examples
    --------
    >>> from neuropvs.anatomy import standard_space, structures
    >>> structures(standard_space("fsLR91k"))[[0, -1]].tolist()
    ['CORTEX_LEFT', 'THALAMUS_RIGHT']
    """
    structure_of_part = np.array(["" if isinstance(part, Regions | Edges) else part.structure for part in space.parts])
    return structure_of_part[_part_of_element(space)]


def _part_of_element(space: Space) -> np.ndarray:
    """Return the index in `space.parts` of each kept element's part."""
    part_ends = np.cumsum([part.size for part in space.parts])
    return np.searchsorted(part_ends, space.positions, side="right")


def coordinates(space: Space) -> np.ndarray:
    """Locate the elements of a Space.

    Vertices are placed on fsaverage's midthickness surface, which is in MNI305 space. Voxels are placed by their
    affine.

    Parameters
    ----------
    space : Space
        Voxels, vertices of a bundled mesh, or both.

    Returns
    -------
    ndarray of shape (space.size, 3)
        The x, y and z of each kept element, in mm.

    Examples
    --------
    >>> from neuropvs.anatomy import coordinates, standard_space
    >>> coordinates(standard_space("fsaverage5")).shape
    (20484, 3)
    """
    points = np.empty((space.size, 3))
    for part, span in kept_parts(space):
        if isinstance(part, Surface):
            points[span] = midthickness(space, part).coordinates[part.indices]
        else:
            points[span] = apply_affine(part.affine, grid_indices(part))
    return points


def element_sizes(space: Space) -> np.ndarray:
    """Measure the elements of a Space.

    A vertex's area is a third of that of the triangles around it, on fsaverage's midthickness surface.

    Parameters
    ----------
    space : Space
        Voxels, vertices of a bundled mesh, or both.

    Returns
    -------
    ndarray of shape (space.size,)
        The area of each kept vertex in mm², and the volume of each kept voxel in mm³.

    Examples
    --------
    >>> from neuropvs.anatomy import element_sizes, standard_space
    >>> round(element_sizes(standard_space("MNI152-4mm"))[0])
    64
    """
    sizes = np.empty(space.size)
    for part, span in kept_parts(space):
        if isinstance(part, Surface):
            sizes[span] = midthickness(space, part).vertex_areas()[part.indices]
        else:
            sizes[span] = abs(np.linalg.det(part.affine[:3, :3]))
    return sizes


def adjacency(space: Space) -> sparse.csr_array:
    """Find which elements of a Space touch.

    Two vertices touch if they share an edge of the mesh. Two voxels touch if they share a face, even when they are in
    different structures. A vertex never touches a voxel, or a vertex of the other hemisphere. This is the matrix that
    `associate`, `find_clusters` and PVS-auto take as `adjacency`.

    Parameters
    ----------
    space : Space
        Voxels, vertices of a bundled mesh, or both. With ``cohort.space``, the result matches the columns of
        ``cohort.data``.

    Returns
    -------
    scipy.sparse.csr_array of shape (space.size, space.size)
        Boolean and symmetric, with nothing on the diagonal.

    Examples
    --------
    >>> from neuropvs.anatomy import adjacency, standard_space
    >>> neighbours = adjacency(standard_space("fsaverage5"))
    >>> neighbours.shape
    (20484, 20484)
    >>> sorted(set(neighbours.sum(axis=1).tolist()))
    [5, 6]
    """
    pairs = []
    voxel_parts = []
    for part, span in kept_parts(space):
        if isinstance(part, Surface):
            pairs.append(_touching_vertices(space, part, span))
        else:
            voxel_parts.append((part, span))
    if voxel_parts:
        pairs += _touching_voxels(voxel_parts)

    one_way = np.hstack(pairs)
    rows, columns = np.hstack([one_way, one_way[::-1]])
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(space.size, space.size))


def _touching_vertices(space: Space, part: Surface, span: slice) -> np.ndarray:
    """Return each pair of neighbouring elements of one surface once, as (2, n_pairs)."""
    element_of_vertex = np.full(part.n_vertices, -1, np.int32)
    element_of_vertex[part.indices] = np.arange(span.start, span.stop)
    starts, ends = midthickness(space, part).edges()
    is_forward = starts < ends
    return _kept_pairs(element_of_vertex[starts[is_forward]], element_of_vertex[ends[is_forward]])


def _touching_voxels(voxel_parts: list[tuple[Voxels, slice]]) -> list[np.ndarray]:
    """Return the pairs of elements that are neighbours along each axis, as three (2, n_pairs) arrays."""
    grid, _ = voxel_parts[0]  # the voxel parts of a CIFTI file share one grid
    element_of_voxel = np.full(np.prod(grid.shape), -1, np.int32)
    for part, span in voxel_parts:
        element_of_voxel[part.indices] = np.arange(span.start, span.stop)
    volume = element_of_voxel.reshape(grid.shape[::-1])  # voxels are numbered with the first axis fastest

    pairs = []
    for axis in range(3):
        planes = np.moveaxis(volume, axis, 0)
        pairs.append(_kept_pairs(planes[:-1], planes[1:]))
    return pairs


def _kept_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pair two arrays of elements, leaving out the pairs in which either is -1."""
    both_kept = (first >= 0) & (second >= 0)
    return np.stack([first[both_kept], second[both_kept]])
