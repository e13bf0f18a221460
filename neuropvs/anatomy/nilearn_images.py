"""BrainMaps as nilearn's images. A SurfaceImage needs a mesh, which is why this lies beside the bundled ones."""

from nibabel import Nifti1Image
from nilearn.surface import InMemoryMesh, SurfaceImage

from neuropvs.anatomy.meshes import load_mesh, mesh_of
from neuropvs.brain import BrainMap
from neuropvs.errors import UsageError
from neuropvs.formats import nifti

NILEARN_SIDES = {"L": "left", "R": "right"}


def _surface_image(brain_map: BrainMap) -> SurfaceImage:
    space = brain_map.space
    if space.mesh is None:
        raise UsageError(
            "A SurfaceImage needs a mesh, and this map's Space names none. Give mesh= when you load the maps, or put "
            "the mesh in the file's name, as in space-fsaverage."
        )
    has_cortex = any(surface.hemi for surface in space.surfaces)
    meshes = {}
    values = {}
    for surface, vertex_values in brain_map.on_whole_meshes():
        if has_cortex and not surface.hemi:
            continue  # CIFTI may hold other surfaces too, such as the cerebellum's.
        mesh_name, hemi = mesh_of(space, surface)
        mesh = load_mesh(mesh_name, hemi)
        side = NILEARN_SIDES[hemi]
        # The bundled faces are shared and read-only.
        meshes[side] = InMemoryMesh(mesh.coordinates, mesh.faces.astype("int32"))
        values[side] = vertex_values
    return SurfaceImage(mesh=meshes, data=values)


def to_nilearn(brain_map: BrainMap, *, subcortex: bool = False) -> Nifti1Image | SurfaceImage:
    """The work of `BrainMap.to_nilearn`."""
    space = brain_map.space
    if space.is_connectivity:
        raise UsageError("The map is of edges, which are no image. For nilearn's plot_matrix, use to_matrix().")
    if space.is_regional:
        raise UsageError(
            "A map of regions has no vertices or voxels, so nilearn has no image for it. Paint its values on an atlas "
            "first, with Atlas.paint."
        )
    if subcortex and not (space.is_grayordinates and space.grids):
        raise UsageError(f"subcortex=True is for CIFTI maps that have voxels, and this one has {space}. Leave it out.")
    if subcortex or not space.surfaces:
        return nifti.to_image(brain_map)
    return _surface_image(brain_map)
