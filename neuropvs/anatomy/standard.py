"""The Spaces of the bundled templates."""

from typing import NamedTuple

import numpy as np

from neuropvs.anatomy.bundled_files import bundled_array
from neuropvs.anatomy.grids import sample_labels
from neuropvs.anatomy.meshes import MESHES, cortex_mask, space_label
from neuropvs.anatomy.regions import SUBCORTICAL_IDS
from neuropvs.brain import Part, Space, Surface, Voxels
from neuropvs.brain.sameness import MNI_SFORM_CODE
from neuropvs.brain.space import HEMISPHERES
from neuropvs.errors import UsageError


class MniGrid(NamedTuple):
    voxel_mm: int
    shape: tuple[int, int, int]


MNI_GRIDS = {
    "MNI152-2mm": MniGrid(voxel_mm=2, shape=(91, 109, 91)),
    "MNI152-4mm": MniGrid(voxel_mm=4, shape=(46, 55, 46)),
}
STANDARD_SPACES = (*MESHES, "fsLR91k", *MNI_GRIDS)


def standard_space(name: str) -> Space:
    """Make the Space of a bundled template.

    Parameters
    ----------
    name : str
        One of `STANDARD_SPACES`: a bundled mesh such as ``fsaverage5``, or ``fsLR91k``, ``MNI152-2mm`` or
        ``MNI152-4mm``.

    Returns
    -------
    Space
        Every vertex of both hemispheres of the mesh, HCP's 91,282 grayordinates, or FSL's MNI152 grid with only its
        grey matter kept.

    Examples
    --------
    >>> from neuropvs.anatomy import standard_space
    >>> standard_space("fsaverage5").size
    20484
    >>> standard_space("fsLR91k").size
    91282
    """
    if name in MESHES:
        return _both_hemispheres(name)
    if name == "fsLR91k":
        return _grayordinates()
    if name in MNI_GRIDS:
        return _grey_matter(MNI_GRIDS[name])
    raise UsageError(f"'{name}' is not a standard space. Choose from {', '.join(STANDARD_SPACES)}.")


def bundled_volume(file: str) -> tuple[np.ndarray, Voxels]:
    """Load a bundled label volume: a region id, or 0, for every voxel, and its grid."""
    ids = bundled_array(file, "ids")
    grid = Voxels(ids.shape, bundled_array(file, "affine"))
    return ids.ravel(order="F"), grid


def _both_hemispheres(mesh: str) -> Space:
    hemispheres = tuple(Surface(structure, MESHES[mesh]) for structure in HEMISPHERES)
    return Space(hemispheres, format="gifti", name=space_label(mesh), mesh=mesh)


def _grayordinates() -> Space:
    mesh = "fsLR32k"
    parts: list[Part] = []
    for structure, hemi in HEMISPHERES.items():
        vertices = np.flatnonzero(cortex_mask(mesh, hemi))
        parts.append(Surface(structure, MESHES[mesh], vertices))
    voxel_ids, grid = bundled_volume("fsLR91k-subcortex")
    for structure, region_id in sorted(SUBCORTICAL_IDS.items()):
        voxels = np.flatnonzero(voxel_ids == region_id)
        parts.append(Voxels(grid.shape, grid.affine, voxels, structure))
    return Space(tuple(parts), format="cifti", name=space_label(mesh), mesh=mesh)


def _grey_matter(mni_grid: MniGrid) -> Space:
    step = mni_grid.voxel_mm
    affine = np.array([[-step, 0, 0, 90], [0, step, 0, -126], [0, 0, step, -72], [0, 0, 0, 1]], float)
    grid = Voxels(mni_grid.shape, affine, code=MNI_SFORM_CODE)
    atlas_ids, atlas_grid = bundled_volume("MNI152")
    in_a_region = np.flatnonzero(sample_labels(atlas_ids, atlas_grid, grid))
    return Space((grid,), format="nifti", name="MNI152NLin6Asym", kept=in_a_region)
