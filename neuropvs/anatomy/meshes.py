"""The bundled meshes, and which of them a Space lies on."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from neuropvs.anatomy.bundled_files import STEPS_PER_UNIT, bundled_array
from neuropvs.brain import Space, Surface
from neuropvs.brain.sameness import TWO_ORDERS, n_vertices, template_named
from neuropvs.errors import DataError, UsageError
from neuropvs.formats.names import labelled, mesh_in

# The number of vertices in one hemisphere.
MESHES = {
    "fsaverage": 163842,
    "fsaverage6": 40962,
    "fsaverage5": 10242,
    "fsaverage4-prefix": 2562,
    "fsaverage4-freesurfer": 2562,
    "fsaverage3-prefix": 642,
    "fsaverage3-freesurfer": 642,
    "fsLR32k": 32492,
}
SurfaceKind = Literal["midthickness", "inflated", "sphere"]
# An atlas is taken to be in a vertex order if its regions hold together this well, and this many times better.
LEAST_COHERENCE = 0.2
LEAST_COHERENCE_RATIO = 3


class Mesh(NamedTuple):
    """A triangulated surface, as `load_mesh` gives it.

    Attributes
    ----------
    coordinates : ndarray of shape (n_vertices, 3)
        Where each vertex lies, in mm.
    faces : ndarray of shape (n_triangles, 3)
        The vertices of each triangle.
    """

    coordinates: np.ndarray
    faces: np.ndarray

    def __repr__(self) -> str:
        return f"Mesh({len(self.coordinates):,} vertices, {len(self.faces):,} triangles)"

    def vertex_areas(self) -> np.ndarray:
        """Return each vertex's area in mm²: a third of that of the triangles around it."""
        first, second, third = self.coordinates.astype(np.float64)[self.faces.T]
        normals = np.cross(second - first, third - first)
        triangle_areas = np.linalg.norm(normals, axis=1) / 2
        corner_areas = np.repeat(triangle_areas / 3, 3)
        return np.bincount(self.faces.ravel(), weights=corner_areas, minlength=len(self.coordinates))

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and the ends of the triangles' sides. A closed mesh has every edge once each way."""
        starts = self.faces.ravel()
        ends = np.roll(self.faces, -1, axis=1).ravel()
        return starts, ends


def load_mesh(mesh: str, hemi: str, kind: SurfaceKind = "midthickness") -> Mesh:
    """Load one hemisphere of a bundled mesh.

    Parameters
    ----------
    mesh : str
        One of `MESHES`, such as ``fsaverage5`` or ``fsLR32k``.
    hemi : {"L", "R"}
        The hemisphere.
    kind : {"midthickness", "inflated", "sphere"}
        Which of fsaverage's surfaces. Every sphere, that of fsLR too, is in register with fsaverage's.

    Returns
    -------
    Mesh
        Its `coordinates` and `faces`.

    Examples
    --------
    >>> from neuropvs.anatomy import load_mesh
    >>> load_mesh("fsaverage5", "L", "inflated")
    Mesh(10,242 vertices, 20,480 triangles)
    """
    if kind not in get_args(SurfaceKind):
        raise UsageError(f"The kind of surface is 'midthickness', 'inflated' or 'sphere', not {kind!r}.")
    coordinates = vertex_array(mesh, hemi, kind) / np.float32(STEPS_PER_UNIT)
    if mesh == "fsLR32k":
        faces = bundled_array(f"fsLR32k-{hemi}", "faces")
    else:
        faces = bundled_array("icosahedron", f"faces-{mesh}")
    return Mesh(coordinates, faces)


def sulcal_depth(mesh: str, hemi: str) -> np.ndarray:
    """Load fsaverage's sulcal depth, FreeSurfer's ``sulc``, on one hemisphere of a bundled mesh.

    Parameters
    ----------
    mesh : str
        One of `MESHES`.
    hemi : {"L", "R"}
        The hemisphere.

    Returns
    -------
    ndarray of shape (n_vertices,)
        Positive in sulci and negative on gyri.

    Examples
    --------
    >>> from neuropvs.anatomy import sulcal_depth
    >>> sulcal_depth("fsaverage5", "L").shape
    (10242,)
    """
    return vertex_array(mesh, hemi, "sulc") / np.float32(STEPS_PER_UNIT)


def cortex_mask(mesh: str, hemi: str) -> np.ndarray:
    """Load the mask that tells the cortex from the medial wall, on one hemisphere of a bundled mesh.

    Parameters
    ----------
    mesh : str
        One of `MESHES`.
    hemi : {"L", "R"}
        The hemisphere.

    Returns
    -------
    ndarray of shape (n_vertices,)
        False on the medial wall.

    Examples
    --------
    >>> from neuropvs.anatomy import cortex_mask
    >>> int(cortex_mask("fsLR32k", "L").sum())
    29696
    """
    return vertex_array(mesh, hemi, "cortex")


def vertex_array(mesh: str, hemi: str, name: str) -> np.ndarray:
    """Load one of the bundled arrays that have a row for each vertex."""
    check_mesh(mesh)
    if hemi not in ("L", "R"):
        raise UsageError(f"The hemisphere is 'L' or 'R', not {hemi!r}.")
    if mesh == "fsLR32k":
        return bundled_array(f"fsLR32k-{hemi}", name)

    # Both hemispheres of fsaverage share a sphere, and its coarser meshes use the first vertices of the finest.
    file = "icosahedron" if name == "sphere" else f"fsaverage-{hemi}"
    on_finest = bundled_array(file, name)
    if mesh.endswith("-freesurfer"):
        freesurfer_order = bundled_array("icosahedron", f"vertices-{mesh}")
        return on_finest[freesurfer_order]
    return on_finest[: MESHES[mesh]]


def check_mesh(mesh: str) -> None:
    """Refuse a name that is not one of `MESHES`."""
    if mesh not in MESHES:
        raise UsageError(
            f"'{mesh}' does not name a bundled mesh and its vertex order. Choose from {', '.join(MESHES)}."
        )


def space_label(mesh: str) -> str:
    """Return the BIDS space label of a mesh."""
    if mesh == "fsLR32k":
        return "fsLR"
    label, _, _ = mesh.partition("-")
    return label


def mesh_of(space: Space, part: Surface) -> tuple[str, str]:
    """Return the bundled mesh and the hemisphere of one part of a Space. A vertex count alone never decides."""
    fitting_options = " or ".join(f"--mesh {name}" for name, size in MESHES.items() if size == part.n_vertices)
    resample = f"Resample them to one of {', '.join(MESHES)}"
    if space.mesh in TWO_ORDERS:
        raise UsageError(
            f"{space.mesh} exists in two vertex orders, and the maps do not say which is theirs. Add --mesh "
            f"{space.mesh}-freesurfer if FreeSurfer made them, or --mesh {space.mesh}-prefix if they are the first "
            "vertices of a finer fsaverage mesh, as in nilearn."
        )
    if space.mesh is None:
        remedy = f"If they are, add {fitting_options}" if fitting_options else resample
        raise UsageError(
            f"This step needs the maps' geometry, but neither their names, their metadata nor --mesh says that their "
            f"{part.n_vertices:,} vertices a hemisphere are on a bundled mesh. {remedy}."
        )
    if space.mesh not in MESHES:
        raise UsageError(
            f"This step needs the maps' geometry, but their mesh, {space.mesh}, is not bundled. {resample}, "
            "or give --mesh if the name is wrong."
        )
    if MESHES[space.mesh] != part.n_vertices:
        remedy = f"Name their mesh with {fitting_options}" if fitting_options else resample
        raise DataError(
            f"{space.mesh} has {MESHES[space.mesh]:,} vertices a hemisphere, but the maps have {part.n_vertices:,}. "
            f"{remedy}."
        )
    if part.hemi is None and part.structure:
        raise DataError(f"The maps hold a surface of {part.structure}; only the cortex has a bundled mesh.")
    if part.hemi is None:
        raise DataError(
            "The maps do not say which hemisphere they are of. Put hemi-L or hemi-R in their names, or use {hemi} "
            "in --maps."
        )
    return space.mesh, part.hemi


def vertex_order_of(labels: np.ndarray, mesh: str, hemi: str) -> str | None:
    """Find the order of fsaverage4 or fsaverage3 in which an atlas's regions hold together. None if that is unclear."""
    orders = [f"{mesh}-prefix", f"{mesh}-freesurfer"]
    coherence = {order: _coherence(labels, order, hemi) for order in orders}
    worse, better = sorted(orders, key=lambda order: coherence[order])
    if coherence[better] > max(LEAST_COHERENCE, LEAST_COHERENCE_RATIO * coherence[worse]):
        return better
    return None


def _coherence(labels: np.ndarray, mesh: str, hemi: str) -> float:
    """Measure how often neighbours on `mesh` share a label: 0 if by chance, and 1 if always."""
    _, region_sizes = np.unique(labels, return_counts=True)
    chance = np.square(region_sizes / len(labels)).sum()
    if chance >= 1:
        return 0.0
    starts, ends = load_mesh(mesh, hemi).edges()
    agreement = (labels[starts] == labels[ends]).mean()
    return float((agreement - chance) / (1 - chance))


def as_stated(space: Space, label: str | None, mesh: str | None) -> Space:
    """Add what --space and --mesh say to the files' Space. --mesh overrules the files, and --space their headers."""
    if label is not None:
        space = _in_stated_space(space, label)
    if mesh is not None:
        space = _on_stated_mesh(space, mesh)
    return space


def _in_stated_space(space: Space, label: str) -> Space:
    label = label.removeprefix("space-")
    if space.name == label:
        return space
    stated = labelled(replace(space, mesh=None), label)
    files_say = _contradiction(space, stated)
    if files_say:
        raise UsageError(f"--space says {label}, but the maps say {files_say}. Correct one of them.")
    name = space.name if template_named(space.name) else stated.name
    return replace(space, name=name, mesh=space.mesh or stated.mesh, cohort=space.cohort or stated.cohort)


def _contradiction(space: Space, stated: Space) -> str | None:
    """Return what the files say of themselves, if it goes against what the user stated."""
    if space.cohort and stated.cohort and space.cohort != stated.cohort:
        return f"cohort {space.cohort}"
    if space.mesh and stated.mesh:
        meshes_agree = space_label(space.mesh) == space_label(stated.mesh)
        return None if meshes_agree else space.mesh
    files_template = template_named(space.name)
    stated_template = template_named(stated.name)
    if files_template and stated_template and files_template.casefold() != stated_template.casefold():
        return space.name
    return None


def _on_stated_mesh(space: Space, mesh: str) -> Space:
    vertex_count = n_vertices(space)
    if vertex_count is None:
        raise UsageError(f"--mesh is for cortical surfaces, and these maps have {space}. Leave it out.")
    if mesh not in MESHES:
        return replace(space, mesh=mesh_in(mesh, vertex_count) or mesh)
    if vertex_count != MESHES[mesh]:
        raise DataError(f"--mesh {mesh} has {MESHES[mesh]:,} vertices a hemisphere, but the maps have {space}.")
    return replace(space, mesh=mesh)
