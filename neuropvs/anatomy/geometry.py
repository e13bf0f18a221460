"""Where the elements of a Space lie, how large they are, and which of them touch."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neuropvs.anatomy.grids import grid_indices, transform
from neuropvs.anatomy.meshes import Mesh, load_mesh, mesh_of
from neuropvs.brain import Part, Regions, Space, Surface, Voxels
from neuropvs.errors import UsageError


class Piece(NamedTuple):
    """One part of a Space, cut down to its kept elements, and where those lie among all the kept."""

    part: Surface | Voxels
    span: slice


def pieces(space: Space) -> Iterator[Piece]:
    """Raises a UsageError for a table of regions, which has no geometry."""
    positions = space.positions
    for part, span in space.spans():
        if isinstance(part, Regions):
            raise UsageError("This step needs maps of vertices or voxels: a table of regions has no geometry.")
        start, stop = np.searchsorted(positions, [span.start, span.stop])
        kept = part.indices[positions[start:stop] - span.start]
        cut = replace(part, vertices=kept) if isinstance(part, Surface) else replace(part, voxels=kept)
        yield Piece(cut, slice(int(start), int(stop)))


def midthickness(space: Space, part: Surface) -> Mesh:
    return load_mesh(*mesh_of(space, part))


def _per_part(space: Space, values: list[bool] | list[str]) -> np.ndarray:
    ends = np.cumsum([part.size for part in space.parts])
    return np.array(values)[np.searchsorted(ends, space.positions, side="right")]


def on_surface(space: Space) -> np.ndarray:
    """Which elements are vertices."""
    return _per_part(space, [isinstance(part, Surface) for part in space.parts])


def _structure(part: Part) -> str:
    return "" if isinstance(part, Regions) else part.structure


def structures(space: Space) -> np.ndarray:
    """CIFTI's name for the structure of each element, such as CORTEX_LEFT; "" for the voxels of a NIfTI file."""
    return _per_part(space, [_structure(part) for part in space.parts])


def coordinates(space: Space) -> np.ndarray:
    """(elements, 3) in mm: on fsaverage's midthickness surface (MNI305) for vertices, by the affine for voxels."""
    points = np.empty((space.size, 3))
    for part, span in pieces(space):
        if isinstance(part, Surface):
            points[span] = midthickness(space, part).coordinates[part.indices]
        else:
            points[span] = transform(part.affine, grid_indices(part))
    return points


def element_sizes(space: Space) -> np.ndarray:
    """The area of each vertex in mm² and the volume of each voxel in mm³."""
    sizes = np.empty(space.size)
    for part, span in pieces(space):
        if isinstance(part, Surface):
            sizes[span] = midthickness(space, part).vertex_areas()[part.indices]
        else:
            sizes[span] = abs(np.linalg.det(part.affine[:3, :3]))
    return sizes


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both_kept = (first >= 0) & (second >= 0)
    return np.stack([first[both_kept], second[both_kept]])


def _touching(space: Space) -> Iterator[np.ndarray]:
    """(2, n) arrays that together hold each pair of neighbours once."""
    in_grid = None  # the voxel parts of a CIFTI file share one grid
    for part, span in pieces(space):
        if isinstance(part, Surface):
            elements = np.full(part.n_vertices, -1, np.int32)
            elements[part.indices] = np.arange(span.start, span.stop)
            starts, ends = midthickness(space, part).edges()
            yield _pairs(elements[starts[starts < ends]], elements[ends[starts < ends]])
        else:
            if in_grid is None:
                in_grid = np.full(part.shape[::-1], -1, np.int32)
            in_grid.reshape(math.prod(part.shape))[part.indices] = np.arange(span.start, span.stop)
    if in_grid is not None:
        for axis in range(3):
            planes = np.moveaxis(in_grid, axis, 0)
            yield _pairs(planes[:-1], planes[1:])


def adjacency(space: Space) -> sparse.csr_array:
    """A symmetric boolean matrix: vertices that share an edge, and voxels that share a face, in any structure."""
    pairs = np.hstack(list(_touching(space)))
    rows, columns = np.hstack([pairs, pairs[::-1]])
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(space.size, space.size))
