"""A Space, which says what each element of a vector is, and the parts that it is made of."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

MatrixFormat = Literal["pconn", "tsv", "csv", "txt", "npy", "mat"]
Format = Literal["gifti", "cifti", "nifti", "table", MatrixFormat]
EdgeValues = Literal["r", "z", "other"]
HEMISPHERES = {"CORTEX_LEFT": "L", "CORTEX_RIGHT": "R"}
AFFINE_TOLERANCE_MM = 1e-3


def unmasked(values: ArrayLike) -> np.ndarray:
    """A plain array, with NaN for the cells that a masked array hides."""
    if isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        values = np.ma.array(values)
    if isinstance(values, np.ma.MaskedArray):
        float_type = np.result_type(values, np.float32)
        return np.ma.filled(values.astype(float_type), np.nan)
    return np.asarray(values)


def _same_indices(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)


@dataclass(frozen=True, eq=False)
class Surface:
    """Vertices of one mesh.

    Attributes
    ----------
    structure : str
        CIFTI's name without its prefix, such as CORTEX_LEFT, or "" when the file does not say.
    n_vertices : int
        The number of vertices in the whole mesh.
    vertices : ndarray or None
        The vertices that have a value, as CIFTI lists them. None means every vertex, in order.
    """

    structure: str
    n_vertices: int
    vertices: np.ndarray | None = None

    @property
    def hemi(self) -> str | None:
        """L or R, or None if this is not known to be a hemisphere of the cortex."""
        return HEMISPHERES.get(self.structure)

    @property
    def size(self) -> int:
        return self.n_vertices if self.vertices is None else len(self.vertices)

    @property
    def indices(self) -> np.ndarray:
        """The vertex of each element."""
        return np.arange(self.n_vertices) if self.vertices is None else self.vertices

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Surface)
            and self.structure == other.structure
            and self.n_vertices == other.n_vertices
            and _same_indices(self.vertices, other.vertices)
        )

    def __str__(self) -> str:
        side = f" ({self.hemi})" if self.hemi else ""
        return f"{self.n_vertices:,} vertices{side}"


@dataclass(frozen=True, eq=False)
class Voxels:
    """Voxels of one grid, numbered as NIfTI stores them: the first axis runs fastest.

    Attributes
    ----------
    shape : tuple of int
        The size of the whole grid.
    affine : ndarray of shape (4, 4)
        Takes a voxel's indices to its place in mm.
    voxels : ndarray or None
        The numbers of the voxels that have a value, as CIFTI lists them. None means the whole grid.
    structure : str
        CIFTI's name without its prefix, such as THALAMUS_LEFT, or "".
    code : int
        NIfTI's sform code. 0 means that left and right are a guess.
    """

    shape: tuple[int, int, int]
    affine: np.ndarray
    voxels: np.ndarray | None = None
    structure: str = ""
    code: int = 2

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.voxels is None else len(self.voxels)

    @property
    def indices(self) -> np.ndarray:
        """The voxel of each element."""
        return np.arange(self.size) if self.voxels is None else self.voxels

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Voxels)
            and self.shape == other.shape
            and self.structure == other.structure
            and bool(np.abs(self.affine - other.affine).max() <= AFFINE_TOLERANCE_MM)
            and _same_indices(self.voxels, other.voxels)
        )

    def __str__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        widths = " x ".join(f"{width:.3g}" for width in np.linalg.norm(self.affine[:3, :3], axis=0))
        origin = ", ".join(f"{coordinate:.5g}" for coordinate in self.affine[:3, 3])
        return f"{shape} voxels of {widths} mm starting at ({origin})"


@dataclass(frozen=True)
class Regions:
    """Named regions, such as the columns of a FreeSurfer table."""

    names: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return f"{self.size} regions"


@dataclass(frozen=True)
class Edges:
    """Every pair of a network's nodes, once: the upper triangle of its matrix, row by row.

    Attributes
    ----------
    n_nodes : int
        The number of rows in the matrix.
    names : tuple of str or None
        The nodes' names. None if the files give none, so that a node is known only by its place.
    parcels : str or None
        CIFTI's XML of where the nodes lie in the brain, which is needed to write a .pconn.nii file.
    """

    n_nodes: int
    names: tuple[str, ...] | None = None
    parcels: str | None = field(default=None, compare=False, repr=False)

    @property
    def size(self) -> int:
        return self.n_nodes * (self.n_nodes - 1) // 2

    @property
    def labels(self) -> list[str]:
        """What tables and figures call the nodes: their names, or else node1, node2 and so on."""
        if self.names is not None:
            return list(self.names)
        return [f"node{number}" for number in range(1, self.n_nodes + 1)]

    @property
    def nodes(self) -> np.ndarray:
        """The two nodes of each edge, of shape (size, 2), with the lower number first."""
        return np.column_stack(np.triu_indices(self.n_nodes, 1))

    def matrix_of(self, values: np.ndarray, diagonal: float) -> np.ndarray:
        """The symmetric matrix that holds a value for each edge."""
        matrix = np.full((self.n_nodes, self.n_nodes), diagonal, dtype=np.result_type(values, diagonal))
        is_upper = ~np.tri(self.n_nodes, dtype=bool)
        matrix[is_upper] = values
        matrix.T[is_upper] = values
        return matrix

    def __str__(self) -> str:
        return f"{self.size:,} edges between {self.n_nodes:,} {'named' if self.names else 'unnamed'} nodes"


Part = Surface | Voxels | Regions | Edges


@dataclass(frozen=True, eq=False, repr=False)
class Space:
    """What each element of a vector is: a vertex, a voxel, a region or an edge.

    Maps and cohorts come with their Space, so you seldom make one. Its parts lay out a whole file, one after another.
    This is the full layout. A cohort's Space keeps only those elements that are analysed.

    Two Spaces are equal when their layouts are, whatever they are called. `neuropvs.brain.sameness.same_space` says
    whether they are also the same places in the brain.

    Attributes
    ----------
    parts : tuple of Surface, Voxels, Regions or Edges
        The full layout, such as the left and then the right hemisphere.
    format : {"gifti", "cifti", "nifti", "table", "pconn", "tsv", "csv", "txt", "npy", "mat"}
        The format in which maps are written. Ask `is_volume`, `has_geometry` and the like what it can do.
    name : str or None
        The BIDS space label.
    mesh : str or None
        Names the mesh and its vertex order, when the user, the file's name or its metadata gives it.
    kept : ndarray or None
        The positions of the kept elements in the full layout, rising. None means that all are kept.
    cohort : str or None
        The age group, for a template that has several.
    edge_values : {"r", "z", "other"} or None
        What a cohort's connectivity matrices hold: correlations, their Fisher's z, or anything else, such as
        streamline counts. None if the Space is not a cohort's connectivity.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.anatomy import standard_space
    >>> space = standard_space("fsaverage5")
    >>> space.size, space.is_surface
    (20484, True)
    >>> two_vertices = space.subset(np.array([0, 2]))
    >>> two_vertices.expand(np.array([5.0, 7.0]))[:4]
    array([ 5., nan,  7., nan])
    """

    parts: tuple[Part, ...]
    format: Format
    name: str | None = None
    mesh: str | None = None
    kept: np.ndarray | None = None
    cohort: str | None = None
    edge_values: EdgeValues | None = None

    @property
    def is_regional(self) -> bool:
        """Whether the elements are the named regions of a table."""
        return self.format == "table"

    @property
    def is_connectivity(self) -> bool:
        """Whether the elements are the edges of a connectivity matrix."""
        return isinstance(self.parts[0], Edges)

    @property
    def holds_correlations(self) -> bool:
        """Whether the elements are correlations between nodes, or their Fisher's z."""
        return self.edge_values in ("r", "z")

    @property
    def is_volume(self) -> bool:
        """Whether the elements are the voxels of a NIfTI image. CIFTI's subcortex does not count."""
        return self.format == "nifti"

    @property
    def is_surface(self) -> bool:
        """Whether the elements are the vertices of GIfTI files. CIFTI's cortex does not count."""
        return self.format == "gifti"

    @property
    def is_grayordinates(self) -> bool:
        """Whether the elements are those of a CIFTI file, which may hold both vertices and voxels."""
        return self.format == "cifti"

    @property
    def is_single_surface(self) -> bool:
        """Whether the elements are the vertices of just one GIfTI file, such as one hemisphere."""
        return self.is_surface and len(self.parts) == 1

    @property
    def has_geometry(self) -> bool:
        """Whether the elements have places and neighbours, so that maps can be smoothed and clustered."""
        return not (self.is_regional or self.is_connectivity)

    @property
    def n_files(self) -> int:
        """How many files hold one map: GIfTI takes one for each hemisphere."""
        return len(self.parts) if self.is_surface else 1

    @property
    def blank(self) -> float:
        """What a file holds where there is no result: 0 in a volume, as viewers expect, and NaN otherwise."""
        return 0.0 if self.is_volume else np.nan

    @property
    def surfaces(self) -> list[Surface]:
        """The parts that are vertices."""
        return [part for part in self.parts if isinstance(part, Surface)]

    @property
    def grids(self) -> list[Voxels]:
        """The parts that are voxels. CIFTI has one for each subcortical structure, all on the same grid."""
        return [part for part in self.parts if isinstance(part, Voxels)]

    @cached_property
    def full_size(self) -> int:
        """The number of elements in the full layout."""
        return sum(part.size for part in self.parts)

    @property
    def size(self) -> int:
        """The number of kept elements."""
        return self.full_size if self.kept is None else len(self.kept)

    @property
    def full(self) -> Space:
        """The same layout with nothing dropped."""
        return self if self.kept is None else replace(self, kept=None)

    @property
    def positions(self) -> np.ndarray:
        """Where each kept element lies in the full layout."""
        return np.arange(self.full_size) if self.kept is None else self.kept

    @property
    def region_names(self) -> list[str]:
        """The name of each kept element of a Space of regions."""
        names: list[str] = []
        for part in self.parts:
            if isinstance(part, Regions):
                names.extend(part.names)
        return [names[position] for position in self.positions]

    @property
    def network(self) -> Edges:
        """The one part of a Space of connectivity."""
        (network,) = self.parts
        assert isinstance(network, Edges)
        return network

    @property
    def node_names(self) -> list[str]:
        """The name of every node of a Space of connectivity. Nodes that have none are node1, node2 and so on."""
        return self.network.labels

    @property
    def edge_nodes(self) -> np.ndarray:
        """The two nodes of each kept edge, of shape (size, 2), as places in `node_names`."""
        return self.network.nodes[self.positions]

    def spans(self) -> Iterator[tuple[Part, slice]]:
        """Yield each part with its stretch of the full layout."""
        start = 0
        for part in self.parts:
            yield part, slice(start, start + part.size)
            start += part.size

    def subset(self, keep: np.ndarray) -> Space:
        """Drop some elements.

        Parameters
        ----------
        keep : ndarray
            A boolean mask of the kept elements, or rising indices into them.

        Returns
        -------
        Space
            The Space of `values[keep]`.
        """
        return replace(self, kept=self.positions[keep])

    def expand(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Put values back into the full layout.

        Parameters
        ----------
        values : ndarray of shape (size,)
            A value for each kept element.
        fill : float, default NaN
            The value of the dropped elements.

        Returns
        -------
        ndarray of shape (full_size,)
            This is `values` itself if nothing was dropped.
        """
        if self.kept is None:
            return values
        expanded = np.full(self.full_size, fill, dtype=np.result_type(values, fill))
        expanded[self.kept] = values
        return expanded

    def describe(self) -> str:
        """The layout in words, with its template or mesh and how much of it is kept."""
        phrases = [str(self)]
        if self.mesh or self.name:
            phrases.append(f"on {self.mesh}" if self.mesh else f"in {self.name}")
        if self.kept is not None:
            phrases.append(f"{self.size:,} kept")
        return ", ".join(phrases)

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Space) and self.parts == other.parts and _same_indices(self.kept, other.kept)

    def __str__(self) -> str:
        if not self.is_grayordinates:
            return " and ".join(map(str, self.parts))
        description = f"{self.full_size:,} CIFTI elements"
        if self.surfaces:
            description += " on meshes of " + " and ".join(map(str, self.surfaces))
        return description

    def __repr__(self) -> str:
        return f"<Space: {self.describe()}>"
