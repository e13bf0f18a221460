"""A user's own atlas, laid on the maps' Space."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuropvs.anatomy.atlas import Atlas
from neuropvs.anatomy.geometry import pieces
from neuropvs.anatomy.grids import same_template, sample_labels, share_in_view
from neuropvs.anatomy.meshes import MESHES
from neuropvs.anatomy.regions import N_CORTICAL, REGION_NAMES, region_of_column
from neuropvs.anatomy.resampling import surface_weights
from neuropvs.brain import Space, Surface, Voxels
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.labels import Labels, read_labels

PathLike = str | os.PathLike[str]
# Labels that atlases give to what is no region, such as Schaefer's Background+FreeSurfer_Defined_Medial_Wall.
_BACKGROUND = re.compile(r"^\?+$|(^|[_.-])unknown$|^background|medial[_. -]?wall|^corpuscallosum$", re.IGNORECASE)


class _Region(NamedTuple):
    name: str
    id: int
    hemi: str | None  # for files of one hemisphere
    cortical: bool
    in_view: float


def _surface_ids(ids: np.ndarray, source: Space, old: Surface, target: Space, new: Surface) -> np.ndarray:
    on_mesh = np.zeros(old.n_vertices, ids.dtype)
    on_mesh[old.indices] = ids
    are_bundled = source.mesh in MESHES and target.mesh in MESHES
    if old.n_vertices == new.n_vertices and (source.mesh == target.mesh or not are_bundled):
        return on_mesh[new.indices]
    if not are_bundled:
        raise DataError(
            f"has {old.n_vertices:,} vertices a hemisphere, and the maps have {new.n_vertices:,}. Give an atlas on the "
            "maps' mesh, or name both meshes: the atlas's in its file name, as in space-fsaverage, and the maps' with "
            "--mesh."
        )
    from neuropvs.anatomy.spheres import carry_labels

    return carry_labels(surface_weights(source, replace(old, vertices=None), target, new), on_mesh)


def _ids_on(space: Space, labels: Labels) -> np.ndarray:
    """The file's id at each element of `space`."""
    if (labels.space.format, space.format) == ("cifti", "nifti"):
        raise DataError("is a CIFTI atlas, and the maps are volumes. Give a label volume.")
    if labels.space.format == space.format == "nifti" and not same_template(labels.space.name, space.name):
        raise DataError(
            f"is in the space {labels.space.name}, and the maps are in {space.name}. Give an atlas in theirs."
        )
    ids = np.zeros(space.size, np.int64)
    for old, old_span in pieces(labels.space):
        for new, span in pieces(space):
            if isinstance(old, Surface) and isinstance(new, Surface) and old.structure == new.structure:
                ids[span] = _surface_ids(labels.ids[old_span], labels.space, old, space, new)
            elif isinstance(old, Voxels) and isinstance(new, Voxels):
                ids[span] = np.maximum(ids[span], sample_labels(labels.ids[old_span], old, new))
    return ids


def _describe(labels: Labels, ids: np.ndarray, space: Space) -> list[_Region]:
    """The regions of one file."""
    source, first = labels.space, labels.space.parts[0]
    hemi = first.hemi if isinstance(first, Surface) and source.format == "gifti" else None
    on_cortex = {
        id_
        for part, span in source.spans()
        if isinstance(part, Surface) and part.hemi
        for id_ in np.unique(labels.ids[span])
    }
    in_view = np.ones(len(ids))
    if isinstance(first, Voxels) and isinstance(grid := space.parts[0], Voxels) and space.format == "nifti":
        labelled = np.flatnonzero(np.isin(labels.ids, ids))
        in_view = share_in_view(np.searchsorted(ids, labels.ids[labelled]), replace(first, voxels=labelled), grid)
    regions = []
    for id_, share in zip(ids.tolist(), in_view, strict=True):
        name = labels.names.get(id_) or f"region-{id_}"
        cortical = id_ in on_cortex or region_of_column(name) in REGION_NAMES[:N_CORTICAL]
        regions.append(_Region(name, id_, hemi, cortical, share))
    return regions


def _distinct_names(regions: list[_Region]) -> tuple[str, ...]:
    """Add the hemisphere where a file's names do not give it, and a number where two are still alike."""
    says_side = re.compile(r"(^|[_. -])(l|r|lh|rh|left|right)([_. -]|$)", re.IGNORECASE)
    unsided = {region.hemi for region in regions if region.hemi and not says_side.search(region.name)}
    prefixes = {hemi: f"{hemi.lower()}h_" for hemi in unsided}
    names = [prefixes.get(region.hemi or "", "") + region.name for region in regions]
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name}-{number}" for number, name in enumerate(names, 1))


def user_atlas(paths: PathLike | Sequence[PathLike], space: Space) -> Atlas:
    """The regions in annot, label.gii, dlabel or volume files, which must not overlap: one a hemisphere, say.

    Volumes are sampled by their affines. Surfaces are carried from one bundled mesh to another when both are named.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise UsageError("--atlas needs at least one file.")
    space = space.full
    indices, regions = np.full(space.size, -1, np.int32), list[_Region]()
    for path in paths:
        labels = read_labels(path)
        try:
            ids_on_space = _ids_on(space, labels)
        except DataError as error:
            raise DataError(f"{path} {error}") from None
        ids = np.array(
            [id_ for id_ in np.unique(labels.ids) if id_ and not _BACKGROUND.search(labels.names.get(id_, ""))]
        )
        labelled = np.isin(ids_on_space, ids)
        if not labelled.any():
            raise DataError(
                f"{path} labels {labels.space}, and none of its regions falls on the maps, which have {space}. "
                "Give an atlas of the same kind, hemisphere and space."
            )
        if (indices[labelled] >= 0).any():
            raise DataError(f"The atlases {listing(paths)} overlap. Give one file, or one for each hemisphere.")
        indices[labelled] = len(regions) + np.searchsorted(ids, ids_on_space[labelled])
        regions += _describe(labels, ids, space)
    _, region_ids, _, cortical, in_view = (np.array(column) for column in zip(*regions, strict=True))
    return Atlas(_distinct_names(regions), region_ids, indices, cortical, space, in_view)
