"""Carry maps from one Space to another.

Every conversion is one sparse matrix of weights, with a row for each element of the target and a column for each
element of the source.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.anatomy.geometry import kept_parts
from neuropvs.anatomy.grids import grid_indices, index_affine
from neuropvs.anatomy.meshes import MESHES, check_mesh, cortex_mask, load_mesh, mesh_of, space_label
from neuropvs.anatomy.networks import edge_weights, in_units_of
from neuropvs.anatomy.stacks import as_maps
from neuropvs.brain import Part, Space, Surface, Voxels
from neuropvs.brain.sameness import TWO_ORDERS, on_mesh_in_words, same_mesh, same_space, template_conflict
from neuropvs.errors import DataError, UsageError

LEAST_VERTEX_WEIGHT = 1e-4  # a vertex needs any present source, as in Workbench
LEAST_VOXEL_WEIGHT = 0.499  # a voxel needs half its weight, so that a mask does not swell
VOXELS_PER_BLOCK = 100_000


class Transfer:
    """A function that carries maps from the kept elements of one Space to the full layout of another.

    `resampler_between` makes one, and describes it.

    Attributes
    ----------
    source : Space
        The Space of the maps that go in.
    space : Space
        The Space of the maps that come out.
    """

    def __init__(self, source: Space, target: Space) -> None:
        self.source = source
        self.space = target.full
        self._weights = _space_weights(source, self.space).astype(np.float32)
        if not self._weights.nnz:
            raise DataError(
                f"Maps of {source} have nothing in common with {target}. Check that they are of the same hemispheres "
                "or regions, or that their affines are right."
            )
        self._least_weights = _least_weights(target)[:, None]
        self._complete_totals = self._weights @ np.ones((source.size, 1), np.float32)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(from {self.source} to {self.space})"

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """Carry maps over. Missing values are left out of every average.

        Parameters
        ----------
        values : array of shape (source.size,) or (n_maps, source.size)
            One map or several.

        Returns
        -------
        ndarray of shape (space.size,) or (n_maps, space.size)
            In float32. An element with nothing to draw on is NaN.
        """
        maps = as_maps(values, self.source.size)
        columns = np.asarray(maps.T, np.float32, order="C")
        present = np.isfinite(columns)
        if present.all():
            total_weights = self._complete_totals
        else:
            columns = np.where(present, columns, np.float32(0))
            total_weights = self._weights @ present.astype(np.float32)
        divisors = np.where(total_weights >= self._least_weights, total_weights, np.float32(np.nan))
        means = (self._weights @ columns) / divisors
        means = in_units_of(means, self.source, self.space)
        if np.ndim(values) == 1:
            return means[:, 0]
        return np.ascontiguousarray(means.T)


class Resampler(Transfer):
    """A function that carries maps to another bundled mesh, in their own format.

    It averages by area towards a coarser mesh and interpolates towards a finer one, as Workbench's ADAP_BARY_AREA
    does. Missing values are left out. A CIFTI file keeps its voxels and a medial wall.

    Parameters
    ----------
    space : Space
        That of the maps. Its vertices must be on a bundled mesh.
    mesh : str
        The mesh to carry them to: one of `MESHES`.

    Attributes
    ----------
    source : Space
        The Space of the maps that go in.
    space : Space
        The Space of the maps that come out.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.anatomy import Resampler, standard_space
    >>> space = standard_space("fsaverage4-prefix")
    >>> resample = Resampler(space, "fsaverage3-prefix")
    >>> resample(np.ones((20, space.size))).shape
    (20, 1284)
    """

    def __init__(self, space: Space, mesh: str) -> None:
        check_mesh(mesh)
        kind = _kind_of_maps(space)
        if kind != "surfaces":
            raise UsageError(f"Only surfaces can be resampled to {mesh}, and these maps are {kind}.")
        parts = tuple(_part_on_mesh(space, part, mesh) for part in space.parts)
        target = replace(space, parts=parts, name=space_label(mesh), mesh=mesh, kept=None)
        super().__init__(space, target)


def resampler_between(source: Space, target: Space) -> Transfer:
    """Make the function that carries maps from one Space to another.

    It converts between bundled meshes, between the cortices of GIfTI and CIFTI files, between CIFTI layouts, between
    grids of one template (by trilinear interpolation), between lists of regions (by name), and between connectivity
    matrices (by their nodes' names, and from r to Fisher's z or back). Anything else, such as volumes to surfaces, is
    a DataError.

    Parameters
    ----------
    source : Space
        That of the maps.
    target : Space
        Where to carry them.

    Returns
    -------
    Transfer
        Call it with an array of shape (source.size,) or (n_maps, source.size). It returns float32 maps in the full
        layout of `target`, with NaN at the elements that have nothing to draw on.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.anatomy import resampler_between, standard_space
    >>> coarse = standard_space("fsaverage3-prefix")
    >>> carry = resampler_between(coarse, standard_space("fsaverage4-prefix"))
    >>> carry(np.ones(coarse.size)).shape
    (5124,)
    """
    return Transfer(source, target)


def carry_mask(inside: np.ndarray, source: Space, target: Space) -> np.ndarray:
    """Carry a boolean mask between the full layouts of two Spaces. It is true where half or more is inside."""
    if same_space(source, target):
        return inside
    transfer = Transfer(source.full, target)
    share_inside = transfer(inside.astype(np.float32))
    return np.nan_to_num(share_inside) >= 0.5


def _kind_of_maps(space: Space) -> str:
    """Say what a Space holds, for messages too. Only maps of one kind convert to each other."""
    if space.is_regional:
        return "regions"
    if space.is_connectivity:
        return "connectivity matrices"
    if space.surfaces:
        return "surfaces"
    return "volumes"


def _least_weights(target: Space) -> np.ndarray:
    """Return the weight of present sources that each element of the full layout needs, to get a value."""
    least_weights = np.empty(target.full_size, np.float32)
    for part, span in target.spans():
        least_weights[span] = LEAST_VOXEL_WEIGHT if isinstance(part, Voxels) else LEAST_VERTEX_WEIGHT
    return least_weights


def _part_on_mesh(space: Space, part: Part, mesh: str) -> Part:
    """Return what one part of `space` becomes on `mesh`. If it leaves out the medial wall, so does the result."""
    if not isinstance(part, Surface):
        return part
    source_mesh, hemi = mesh_of(space, part)
    if source_mesh == mesh:
        return part
    if part.size == part.n_vertices:
        return Surface(part.structure, MESHES[mesh])
    if mesh == "fsLR32k":
        is_listed = cortex_mask(mesh, hemi)  # so that the result has HCP's layout
    else:
        weights_from_listed = mesh_weights(source_mesh, mesh, hemi)[:, part.indices]
        is_listed = weights_from_listed.sum(axis=1) >= 0.5
    return Surface(part.structure, MESHES[mesh], np.flatnonzero(is_listed))


def _space_weights(source: Space, target: Space) -> sparse.csr_array:
    """Return the (target.size, source.size) weights between two Spaces, of which `target` is a full layout."""
    source_kind = _kind_of_maps(source)
    target_kind = _kind_of_maps(target)
    if source_kind != target_kind:
        raise DataError(
            f"Maps of {source} cannot be carried to {target}: {source_kind} do not convert to {target_kind}. "
            "Give maps of the same kind."
        )
    if source.is_connectivity:
        return edge_weights(source, target)
    if source_kind == "regions":
        same_name = np.array(target.region_names)[:, None] == source.region_names
        return sparse.csr_array(same_name)

    conflict = template_conflict(source, target)
    if conflict:
        in_source_template, in_target_template = conflict
        raise DataError(
            f"Maps {in_source_template} cannot be carried to those {in_target_template}. Register them to that "
            "template first. If only a header is wrong, state the maps' space with --space."
        )
    source_parts = [part for part, _ in kept_parts(source)]
    blocks = []
    for target_part in target.parts:
        blocks.append([_part_weights(source, source_part, target, target_part) for source_part in source_parts])
    return sparse.block_array(blocks, format="csr")


def _part_weights(source: Space, source_part: Part, target: Space, target_part: Part) -> sparse.csr_array:
    """Return the weights between two parts. They are all 0 unless the parts are of the same structure."""
    no_weights = sparse.csr_array((target_part.size, source_part.size), dtype=np.float32)
    if isinstance(source_part, Surface) and isinstance(target_part, Surface):
        if source_part.structure != target_part.structure:
            return no_weights
        return surface_weights(source, source_part, target, target_part)
    if isinstance(source_part, Voxels) and isinstance(target_part, Voxels):
        # A volume names no structure, so its voxels go with any.
        if source_part.structure and target_part.structure and source_part.structure != target_part.structure:
            return no_weights
        return _volume_weights(source_part, target_part)
    return no_weights


def surface_weights(source: Space, source_part: Surface, target: Space, target_part: Surface) -> sparse.csr_array:
    """Return the (target_part.size, source_part.size) weights between one hemisphere of each of two Spaces."""
    if source_part.n_vertices == target_part.n_vertices and same_mesh(source, target):
        weights = sparse.eye_array(source_part.n_vertices, format="csr")
    else:
        _check_meshes_convert(source, target)
        source_mesh, hemi = mesh_of(source, source_part)
        target_mesh, _ = mesh_of(target, target_part)
        weights = mesh_weights(source_mesh, target_mesh, hemi)
    return weights[target_part.indices][:, source_part.indices]


def _check_meshes_convert(source: Space, target: Space) -> None:
    """Refuse meshes that are not bundled. A source that names no mesh or order passes, for `mesh_of` to ask for it."""
    cause = f"Maps {on_mesh_in_words(source)} cannot be carried to those {on_mesh_in_words(target)}."
    if target.mesh is None or target.mesh in TWO_ORDERS:
        raise DataError(f"{cause} Give --mesh when those are analysed.")
    if target.mesh not in MESHES or source.mesh not in (*MESHES, *TWO_ORDERS, None):
        raise DataError(
            f"{cause} Only fsaverage meshes and fsLR32k convert. Resample the maps first, or give --mesh if their "
            "mesh is misnamed or unnamed."
        )


@lru_cache(maxsize=4)
def mesh_weights(source: str, target: str, hemi: str) -> sparse.csr_array:
    """Return the weights between all the vertices of two bundled meshes, with a row for each of the target's."""
    from neuropvs.anatomy.spheres import area_weighted, barycentric  # scipy.spatial is slow to import

    source_sphere = load_mesh(source, hemi, "sphere")
    target_sphere = load_mesh(target, hemi, "sphere")
    return area_weighted(
        forward=barycentric(target_sphere.coordinates, source_sphere.coordinates, source_sphere.faces),
        backward=barycentric(source_sphere.coordinates, target_sphere.coordinates, target_sphere.faces),
        source_areas=load_mesh(source, hemi).vertex_areas(),
        target_areas=load_mesh(target, hemi).vertex_areas(),
    )


def _volume_weights(source: Voxels, target: Voxels) -> sparse.csr_array:
    """Return the (target.size, source.size) weights of trilinear interpolation."""
    # The grid gets a rim, one voxel wide, that answers for everything outside it.
    element_at = np.full(np.add(source.shape, 2), -1, np.int32)
    element_at[tuple(grid_indices(source).T + 1)] = np.arange(source.size)
    to_source = index_affine(source, target)

    blocks = []
    for voxels in np.array_split(target.indices, 1 + target.size // VOXELS_PER_BLOCK):
        points = apply_affine(to_source, grid_indices(target, voxels))
        # Rounding makes voxels that coincide pass their values on unchanged.
        blocks.append(_trilinear_weights(points.round(3), element_at, source.size))
    return sparse.vstack(blocks, format="csr")


def _trilinear_weights(points: np.ndarray, element_at: np.ndarray, n_elements: int) -> sparse.csr_array:
    """Share each of the (n_points, 3) `points` among the eight voxels around it.

    `element_at` is the source's grid with its rim. It holds each voxel's column in the result, or -1.
    """
    lower_corner = np.floor(points).astype(np.intp)
    fractions = points - lower_corner
    last_index = np.subtract(element_at.shape, 1)
    rows = []
    columns = []
    weights = []
    for corner in product((0, 1), repeat=3):
        weight = np.where(corner, fractions, 1 - fractions).prod(axis=1)
        rimmed_indices = np.clip(lower_corner + corner + 1, 0, last_index)
        element = element_at[tuple(rimmed_indices.T)]
        used = np.flatnonzero((weight > 0) & (element >= 0)).astype(np.int32)
        rows.append(used)
        columns.append(element[used])
        weights.append(weight[used].astype(np.float32))
    places = (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array((np.concatenate(weights), places), shape=(len(points), n_elements))
