"""A user's own atlas, laid on the maps' Space."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuropvs.anatomy.atlas import Atlas
from neuropvs.anatomy.geometry import kept_parts
from neuropvs.anatomy.grids import sample_labels, share_in_view
from neuropvs.anatomy.meshes import MESHES, vertex_order_of
from neuropvs.anatomy.regions import is_cortical
from neuropvs.anatomy.resampling import surface_weights
from neuropvs.brain import Space, Surface, Voxels
from neuropvs.brain.sameness import FSAVERAGE, TWO_ORDERS, given_for, on_mesh_in_words, same_mesh, template_conflict
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.labels import Labels, read_labels
from neuropvs.formats.nifti import Sides

PathLike = str | os.PathLike[str]
# Labels that atlases give to what is no region, such as Schaefer's Background+FreeSurfer_Defined_Medial_Wall.
_BACKGROUND = re.compile(r"^\?+$|(^|[_.-])unknown$|^background|medial[_. -]?wall|^corpuscallosum$", re.IGNORECASE)
_NAMES_A_SIDE = re.compile(r"(^|[_. -])(l|r|lh|rh|left|right)([_. -]|$)", re.IGNORECASE)


class _Region(NamedTuple):
    name: str
    id: int
    hemi: str | None  # for files of one hemisphere
    cortical: bool
    in_view: float


def user_atlas(paths: PathLike | Sequence[PathLike], space: Space, sides: Sides | None = None) -> Atlas:
    """Lay an atlas of your own on a Space.

    Each voxel gets the label of the nearest voxel of the atlas. Between two bundled meshes, each vertex gets the label
    that covers most of it. An atlas in another template, or on a mesh that does not convert, is refused. Labels such
    as ``unknown`` and ``medial wall`` are no region.

    Parameters
    ----------
    paths : path or sequence of paths
        annot, label.gii, dlabel or volume files, which must not overlap: one a hemisphere, say.
    space : Space
        That of the maps.
    sides : {"right-to-left", "left-to-right"}, optional
        Which way the first axis runs, for a volume whose file does not say.

    Returns
    -------
    Atlas
        The regions of every file, in the order of the files and then of their ids.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import numpy as np
    >>> from neuropvs import BrainMap, write_map
    >>> from neuropvs.anatomy import coordinates, standard_space, user_atlas
    >>> space = standard_space("MNI152-4mm")
    >>> halves = np.where(coordinates(space)[:, 0] < 0, 1, 2)
    >>> with TemporaryDirectory() as folder:
    ...     files = write_map(BrainMap(halves, space), f"{folder}/halves.nii.gz")
    ...     atlas = user_atlas(files, space)
    >>> atlas.names
    ('region-1', 'region-2')
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise UsageError("--atlas needs at least one file.")
    space = space.full
    region_of_element = np.full(space.size, -1, np.int32)
    regions: list[_Region] = []

    for path in paths:
        labels = _read_for_maps(path, space, sides)
        try:
            element_ids = _ids_on_space(labels, space)
        except DataError as error:
            raise DataError(f"{path} {error}") from None
        region_ids = _region_ids(labels)
        in_a_region = np.isin(element_ids, region_ids)
        if not in_a_region.any():
            raise DataError(
                f"{path} labels {labels.space}, and none of its regions falls on the maps, which have {space}. "
                "Give an atlas of the same kind, hemisphere and space."
            )
        if (region_of_element[in_a_region] >= 0).any():
            raise DataError(f"The atlases {listing(paths)} overlap. Give one file, or one for each hemisphere.")
        region_of_element[in_a_region] = len(regions) + np.searchsorted(region_ids, element_ids[in_a_region])
        regions += _describe_regions(labels, region_ids, space)

    return Atlas(
        names=_distinct_names(regions),
        ids=np.array([region.id for region in regions]),
        labels=region_of_element,
        cortical=np.array([region.cortical for region in regions]),
        space=space,
        in_view=np.array([region.in_view for region in regions]),
    )


def _read_for_maps(path: PathLike, maps_space: Space, sides: Sides | None) -> Labels:
    """Read an atlas's file, and settle which mesh it is on, knowing that it was given for these maps."""
    labels = read_labels(path, sides)
    is_annot = os.fspath(path).lower().endswith(".annot")
    mesh = _mesh_of_atlas(labels, maps_space, is_annot=is_annot)
    return labels._replace(space=replace(labels.space, mesh=mesh))


def _mesh_of_atlas(labels: Labels, maps_space: Space, *, is_annot: bool) -> str | None:
    atlas_space = labels.space
    presumed_mesh = given_for(atlas_space, maps_space).mesh
    surface = atlas_space.parts[0]
    if not atlas_space.is_surface or not isinstance(surface, Surface) or surface.n_vertices not in FSAVERAGE:
        return presumed_mesh

    fsaverage = FSAVERAGE[surface.n_vertices]
    order_is_open = fsaverage in TWO_ORDERS and atlas_space.mesh in (None, fsaverage)
    maps_are_on_it = (maps_space.mesh or "").startswith(fsaverage)
    if order_is_open and maps_are_on_it:
        return vertex_order_of(labels.ids, fsaverage, str(surface.hemi)) or presumed_mesh
    # Annots are FreeSurfer's, so one with a vertex count of fsaverage is not taken to be on a mesh of another kind.
    if is_annot and maps_space.mesh not in (*MESHES, None):
        return atlas_space.mesh
    return presumed_mesh


def _region_ids(labels: Labels) -> np.ndarray:
    """List the ids in a file that are regions and not background, in rising order."""
    region_ids = []
    for label_id in np.unique(labels.ids):
        name = labels.names.get(label_id, "")
        if label_id != 0 and not _BACKGROUND.search(name):
            region_ids.append(label_id)
    return np.array(region_ids)


def _ids_on_space(labels: Labels, space: Space) -> np.ndarray:
    """Return the file's id at each element of `space`. The messages of its errors follow the file's name."""
    if labels.space.is_grayordinates and space.is_volume:
        raise DataError("is a CIFTI atlas, and the maps are volumes. Give a label volume.")
    conflict = template_conflict(labels.space, space)
    if conflict:
        in_atlas_template, in_maps_template = conflict
        raise DataError(
            f"is {in_atlas_template}, and the maps are {in_maps_template}. Give an atlas in theirs. If only a header "
            "is wrong, put space-NAME in the atlas's file name, or state the maps' space with --space."
        )

    element_ids = np.zeros(space.size, np.int64)
    for atlas_part, atlas_span in kept_parts(labels.space):
        part_ids = labels.ids[atlas_span]
        for part, span in kept_parts(space):
            if isinstance(atlas_part, Surface) and isinstance(part, Surface) and atlas_part.structure == part.structure:
                element_ids[span] = _ids_on_surface(part_ids, labels.space, atlas_part, space, part)
            elif isinstance(atlas_part, Voxels) and isinstance(part, Voxels):
                # Each structure of a CIFTI atlas gives 0 outside itself, which must not erase the others.
                sampled = sample_labels(part_ids, atlas_part, part)
                element_ids[span] = np.maximum(element_ids[span], sampled)
    return element_ids


def _ids_on_surface(
    ids: np.ndarray, atlas_space: Space, atlas_part: Surface, maps_space: Space, maps_part: Surface
) -> np.ndarray:
    """Carry the ids of one hemisphere of the atlas to the same hemisphere of the maps."""
    id_of_vertex = np.zeros(atlas_part.n_vertices, ids.dtype)
    id_of_vertex[atlas_part.indices] = ids
    if atlas_part.n_vertices == maps_part.n_vertices and same_mesh(atlas_space, maps_space):
        return id_of_vertex[maps_part.indices]
    if atlas_space.mesh not in MESHES or maps_space.mesh not in MESHES:
        raise DataError(
            f"is {on_mesh_in_words(atlas_space)}, and the maps are {on_mesh_in_words(maps_space)}. Give an atlas on "
            "the maps' mesh, and name both: the atlas's in its file name, and the maps' with --mesh. These meshes "
            f"convert: {', '.join(MESHES)}."
        )

    from neuropvs.anatomy.spheres import carry_labels  # scipy.spatial is slow to import

    whole_hemisphere = replace(atlas_part, vertices=None)
    weights = surface_weights(atlas_space, whole_hemisphere, maps_space, maps_part)
    return carry_labels(weights, id_of_vertex)


def _describe_regions(labels: Labels, region_ids: np.ndarray, maps_space: Space) -> list[_Region]:
    """Describe each of the regions of one file."""
    first_part = labels.space.parts[0]
    hemi = None
    if labels.space.is_surface and isinstance(first_part, Surface):
        hemi = first_part.hemi
    ids_on_cortex = _ids_on_cortex(labels)
    shares_in_view = _regions_in_view(labels, region_ids, maps_space)

    regions = []
    for region_id, in_view in zip(region_ids.tolist(), shares_in_view, strict=True):
        name = labels.names.get(region_id) or f"region-{region_id}"
        cortical = region_id in ids_on_cortex or is_cortical(name)
        regions.append(_Region(name=name, id=region_id, hemi=hemi, cortical=cortical, in_view=in_view))
    return regions


def _ids_on_cortex(labels: Labels) -> set[int]:
    """Collect the ids that a file gives to vertices of a cortical hemisphere."""
    ids: set[int] = set()
    for part, span in labels.space.spans():
        if isinstance(part, Surface) and part.hemi:
            ids.update(np.unique(labels.ids[span]))
    return ids


def _regions_in_view(labels: Labels, region_ids: np.ndarray, maps_space: Space) -> np.ndarray:
    """Return the share of each region that lies within the maps' grid. It is 1 unless both are volumes."""
    atlas_grid = labels.space.parts[0]
    maps_grid = maps_space.parts[0]
    if not (maps_space.is_volume and isinstance(atlas_grid, Voxels) and isinstance(maps_grid, Voxels)):
        return np.ones(len(region_ids))
    labelled = np.flatnonzero(np.isin(labels.ids, region_ids))
    region_of_voxel = np.searchsorted(region_ids, labels.ids[labelled])
    return share_in_view(region_of_voxel, replace(atlas_grid, voxels=labelled), maps_grid)


def _distinct_names(regions: list[_Region]) -> tuple[str, ...]:
    """Add the hemisphere where a file's names do not give it, and a number where two are still alike."""
    unnamed_hemis = {region.hemi for region in regions if not _NAMES_A_SIDE.search(region.name)}
    sided_names = []
    for region in regions:
        if region.hemi and region.hemi in unnamed_hemis:
            sided_names.append(f"{region.hemi.lower()}h_{region.name}")
        else:
            sided_names.append(region.name)

    counts = Counter(sided_names)
    distinct_names = []
    for number, name in enumerate(sided_names, start=1):
        distinct_names.append(name if counts[name] == 1 else f"{name}-{number}")
    return tuple(distinct_names)
