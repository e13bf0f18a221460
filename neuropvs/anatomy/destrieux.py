"""The bundled Destrieux and ASEG atlas, laid on any standard Space."""

from dataclasses import replace

import numpy as np

from neuropvs.anatomy.atlas import Atlas
from neuropvs.anatomy.geometry import pieces
from neuropvs.anatomy.grids import same_template, sample_labels, share_in_view
from neuropvs.anatomy.meshes import mesh_of, vertex_data
from neuropvs.anatomy.regions import N_CORTICAL, REGION_IDS, REGION_NAMES, SUBCORTICAL_IDS
from neuropvs.anatomy.standard import bundled_volume
from neuropvs.brain import Space, Surface, Voxels
from neuropvs.errors import DataError

# A thick slab of slices holds more of the brain than this. A grid whose origin was lost to its corner holds less.
LEAST_OVERLAP = 0.25
OWN_ATLAS = "Bring the maps to MNI152 space, or give a label volume in their own space with --atlas."


def _region_indices(ids: np.ndarray) -> np.ndarray:
    lookup = np.full(max(REGION_IDS) + 1, -1, np.int32)
    lookup[list(REGION_IDS)] = np.arange(len(REGION_IDS))
    return lookup[ids]


def _ids(space: Space, part: Surface | Voxels) -> np.ndarray:
    if isinstance(part, Surface):
        return vertex_data(*mesh_of(space, part), "ids")[part.indices]
    if space.format == "cifti":
        return np.full(part.size, SUBCORTICAL_IDS.get(part.structure, 0))
    return sample_labels(*bundled_volume("MNI152"), part)


def _mni_in_view(space: Space, grid: Voxels) -> np.ndarray:
    if not same_template(space.name, "MNI152"):
        raise DataError(f"The maps are in the space {space.name}, and the bundled atlas is in MNI152. {OWN_ATLAS}")
    ids, source = bundled_volume("MNI152")
    labelled = np.flatnonzero(ids)
    regions = _region_indices(ids[labelled])
    in_view = share_in_view(regions, replace(source, voxels=labelled), grid)
    overlap = in_view[regions].mean()
    if overlap < LEAST_OVERLAP:
        raise DataError(f"The maps' grid ({grid}) holds only {overlap:.0%} of the MNI152 atlas. {OWN_ATLAS}")
    return in_view


def bundled_atlas(space: Space) -> Atlas:
    """148 Destrieux regions and, unless the Space is all surface, 19 ASEG structures."""
    space = space.full
    parts = [piece.part for piece in pieces(space)]
    grids = [part for part in parts if isinstance(part, Voxels)]
    in_view = _mni_in_view(space, grids[0]) if grids and space.format != "cifti" else 1.0
    labels = _region_indices(np.concatenate([_ids(space, part) for part in parts]))
    if (labels < 0).all():
        raise DataError("The maps hold none of the Destrieux or ASEG regions. Give an atlas of your own with --atlas.")
    count = len(REGION_NAMES) if grids else N_CORTICAL
    return Atlas(
        REGION_NAMES[:count], np.array(REGION_IDS[:count]), labels, np.arange(count) < N_CORTICAL, space, in_view
    )
