"""Reading one map, and laying it out as a cohort's are. It may be a participant's, or the user's own, as a mask is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuropvs.anatomy.meshes import MESHES
from neuropvs.anatomy.resampling import carry_mask
from neuropvs.brain import BrainMap, Space, Surface
from neuropvs.brain.sameness import difference, given_for, restated
from neuropvs.cohort.bids import NATIVE_SPACES
from neuropvs.cohort.connectivity import edges_in_layout
from neuropvs.cohort.map_sources import MapSource, read_source
from neuropvs.cohort.region_weights import read_region_weights
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats import gifti
from neuropvs.formats.background import inside_of, without_background
from neuropvs.formats.nifti import Sides, lacks_orientation, reorient, with_sides
from neuropvs.formats.tables import PARQUET, WORKBOOKS

WEIGHT_TABLES = (".tsv", ".csv", ".txt", *WORKBOOKS, *PARQUET)


class CleanMap(NamedTuple):
    brain_map: BrainMap
    lacks_orientation: bool  # so that its sides are the user's word, or a guess


def read_clean(source: MapSource, hemi: str, map_name: str | None, sides: Sides | None) -> CleanMap:
    """A participant's map as if it were clean: its background is 0 or NaN, and its hemisphere or sides are settled."""
    stored = read_source(source, map_name)
    if stored.space.is_connectivity:  # A matrix has no background.
        return CleanMap(stored, lacks_orientation=False)
    if stored.space.name in NATIVE_SPACES:
        raise DataError(
            f"{source} is in the participant's native space ({stored.space.name}). Resample it to a standard one."
        )
    brain_map = replace(stored, values=without_background(stored))
    brain_map = with_sides(brain_map, sides)
    brain_map = _on_hemisphere(brain_map, hemi, source)
    return CleanMap(brain_map, lacks_orientation(stored.space))


def _hemisphere_of(space: Space) -> str | None:
    first_part = space.parts[0]
    return first_part.hemi if isinstance(first_part, Surface) else None


def _on_hemisphere(brain_map: BrainMap, hemi: str | None, source: MapSource | Path) -> BrainMap:
    """Put a map of one surface on this hemisphere. It is an error if its metadata name the other."""
    space = brain_map.space
    if not hemi or not space.is_single_surface or _hemisphere_of(space) == hemi:
        return brain_map
    (surface,) = space.parts
    assert isinstance(surface, Surface)
    try:
        placed = gifti.on_hemisphere(surface, hemi)
    except DataError as error:
        raise DataError(f"{source} {error}") from None
    return replace(brain_map, space=replace(space, parts=(placed,)))


def join_spaces(spaces: Sequence[Space]) -> Space:
    """The Space of one file, or of a file for each hemisphere."""
    if len(spaces) > 1 and not all(space.is_single_surface for space in spaces):
        raise UsageError("Only surface files come one to a hemisphere. Leave {hemi} out, and choose one file a visit.")
    meshes = {space.mesh for space in spaces if space.mesh}
    if len(meshes) > 1:
        raise DataError(f"The two hemispheres are on different meshes, {listing(sorted(meshes))}. Give both on one.")
    parts = tuple(part for space in spaces for part in space.parts)
    return replace(spaces[0], parts=parts, mesh=meshes.pop() if meshes else None)


def split_space(space: Space, n_files: int) -> list[Space]:
    """The Space of each file, where a map is in one file or in one for each hemisphere."""
    if n_files == 1:
        return [space]
    return [replace(space, parts=(part,)) for part in space.parts]


def values_in_layout(brain_map: BrainMap, expected: Space, source: MapSource | Path) -> np.ndarray:
    """The map's values in the element order of `expected`. It is an error if the map lies anywhere else."""
    if brain_map.space.is_connectivity and expected.is_connectivity:
        return edges_in_layout(brain_map, expected, source)
    if brain_map.space != expected:
        brain_map = reorient(brain_map, expected)
    mismatch = difference(given_for(brain_map.space, expected), expected)
    if mismatch:
        of_map, of_cohort = mismatch
        raise DataError(
            f"{source} is on another grid or mesh, or in another space: it is {of_map}, where the cohort is "
            f"{of_cohort}. Resample it to the cohort's."
        )
    return brain_map.values


def _read_hemispheres(paths: Sequence[Path], sides: Sides | None) -> list[tuple[BrainMap, Path]]:
    """Each file's map and path, with left before right where the files say."""
    maps_and_paths = [(with_sides(read_source(path), sides), path) for path in paths]
    return sorted(maps_and_paths, key=lambda pair: _hemisphere_of(pair[0].space) or "")


def _read_hemispheres_for(paths: Sequence[Path], space: Space, sides: Sides | None) -> list[BrainMap]:
    """Files that the user gave for maps of `space`. Those that name no hemisphere take them in order."""
    maps_and_paths = _read_hemispheres(paths, sides)
    is_merged = len(paths) == 1 and len(maps_and_paths[0][0].space.parts) == space.n_files
    if len(paths) != space.n_files and not is_merged:
        raise UsageError(f"{', '.join(map(str, paths))}: the cohort has {space}, so give {space.n_files} file(s).")

    maps = []
    for (brain_map, path), expected in zip(maps_and_paths, split_space(space, len(paths)), strict=True):
        if _hemisphere_of(brain_map.space) is None:
            brain_map = _on_hemisphere(brain_map, _hemisphere_of(expected), path)
        maps.append(brain_map)
    return maps


def _join_maps(maps: Sequence[BrainMap], values_of: Callable[[BrainMap], np.ndarray]) -> BrainMap:
    space = join_spaces([brain_map.space for brain_map in maps])
    values = np.concatenate([values_of(brain_map) for brain_map in maps])
    return BrainMap(values, space)


def read_like(paths: Sequence[Path], space: Space, sides: Sides | None = None) -> np.ndarray:
    """A user's own map in the layout of `space`: one file, or one for each hemisphere."""
    hemispheres = _read_hemispheres_for(paths, space, sides)
    brain_map = _join_maps(hemispheres, without_background)
    return values_in_layout(brain_map, space, paths[0]).astype(np.float32)


def read_own_map(paths: Sequence[Path], cohort: Space, sides: Sides | None = None) -> BrainMap:
    """A user's own map in any Space. One with the cohort's vertex count and no named mesh is on the cohort's mesh."""
    hemispheres = [brain_map for brain_map, _ in _read_hemispheres(paths, sides)]
    brain_map = _join_maps(hemispheres, without_background)
    return BrainMap(brain_map.values.astype(np.float32), given_for(brain_map.space, cohort))


def _read_weight_file(source: MapSource, cohort: Space, sides: Sides | None) -> BrainMap:
    if cohort.is_regional and isinstance(source, str) and Path(source).suffix.lower() in WEIGHT_TABLES:
        return read_region_weights(Path(source), cohort.region_names)
    return with_sides(read_source(source), sides)


def read_weights(sources: Sequence[MapSource], cohort: Space, sides: Sides | None) -> BrainMap:
    """A weight map in any Space, with its values as they are stored: one file, or one for each hemisphere."""
    maps = [_read_weight_file(source, cohort, sides) for source in sources]
    maps.sort(key=lambda brain_map: _hemisphere_of(brain_map.space) or "")
    hemispheres = [_hemisphere_of(brain_map.space) for brain_map in maps]
    is_pair = hemispheres == ["L", "R"] and all(brain_map.space.is_single_surface for brain_map in maps)
    if len(maps) > 1 and not is_pair:
        raise UsageError(
            f"{listing(sources)}: give one weight map. It is two files only if they are surfaces whose names or "
            "metadata say left and right."
        )
    brain_map = _join_maps(maps, lambda hemisphere: hemisphere.values)
    return BrainMap(brain_map.values, given_for(brain_map.space, cohort))


def read_mask(paths: Sequence[Path], probed: Space, stated: Space, sides: Sides | None) -> np.ndarray:
    """Which elements are inside the mask.

    `probed` is the Space as the cohort's files give it, and `stated` is what --space and --mesh make of that.
    """
    hemispheres = _read_hemispheres_for(paths, stated, sides)
    mask = _join_maps(hemispheres, inside_of)
    space = given_for(restated(mask.space, probed, stated), stated)
    if space.mesh != stated.mesh and space.mesh in MESHES and stated.mesh in MESHES:
        return carry_mask(mask.values, space, stated)
    return values_in_layout(replace(mask, space=space), stated, paths[0])
