"""Maps that are passed as a mapping from IDs, listed as those that are found in a folder are."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage

from neuropvs.brain import BrainMap, Surface
from neuropvs.cohort.frames import text_of
from neuropvs.cohort.map_sources import HeldMap, MapSource, file_name_of, read_source, stamps_of
from neuropvs.cohort.supplied import MapsByID
from neuropvs.cohort.visits import MapFile
from neuropvs.errors import DataError, UsageError
from neuropvs.formats import naming_errors
from neuropvs.formats.matrices import from_matrix
from neuropvs.formats.names import hemisphere_in
from neuropvs.runtime.files import fingerprint

MAP_KINDS = (
    "a path, a nibabel image, a nilearn SurfaceImage or a BrainMap, a square array or DataFrame of connectivity, "
    "or a list of those for hemispheres or runs"
)


class SuppliedVisit(NamedTuple):
    participant: str
    session: str
    condition: str
    sources: list[MapSource]


def identity_in(key: Hashable) -> tuple[str, str, str]:
    """The participant, session and condition that a mapping's key names. The last two may be ""."""
    parts = key if isinstance(key, tuple) else (key, None)
    if len(parts) == 2:
        parts = (*parts, None)
    is_valid = len(parts) == 3 and not isinstance(parts[0], tuple) and text_of(parts[0])
    if not is_valid:
        raise UsageError(
            f"The brain data have the key {key!r}. Each key must be an ID, or a tuple of ID and session, or of ID, "
            "session and condition."
        )
    participant, session, condition = map(text_of, parts)
    return participant, session.removeprefix("ses-"), condition


def is_image(candidate: object) -> bool:
    if isinstance(candidate, BrainMap | FileBasedImage):
        return True
    from nilearn.surface import SurfaceImage  # slow to import

    return isinstance(candidate, SurfaceImage)


def is_matrix(frame: pd.DataFrame) -> bool:
    """Whether this is meant as one person's connectivity, and is not a cohort's table of regions."""
    n_rows, n_columns = frame.shape
    if n_rows != n_columns:
        return False
    has_same_labels = set(map(str, frame.index)) == set(map(str, frame.columns))
    cells = frame.to_numpy()
    is_symmetric = cells.dtype.kind in "iuf" and np.allclose(cells, cells.T, equal_nan=True)
    return has_same_labels or is_symmetric


def _edges_of(matrix: np.ndarray | pd.DataFrame, label: str) -> BrainMap:
    with naming_errors(label):
        if isinstance(matrix, np.ndarray):
            return from_matrix(matrix, "npy")
        cells = matrix.to_numpy(np.float32, na_value=np.nan)
        return from_matrix(cells, "tsv", row_labels=matrix.index, column_labels=matrix.columns)


def _as_source(given: object, label: str) -> MapSource:
    if isinstance(given, pd.DataFrame) or (isinstance(given, np.ndarray) and given.ndim == 2):
        return HeldMap(label, _edges_of(given, label))
    if isinstance(given, str | os.PathLike) and not Path(given).is_dir():
        return str(Path(given).absolute())  # Workers of a cluster have their own current folder.
    if isinstance(given, str | os.PathLike | Mapping):
        raise UsageError(f"{label} is a folder or a mapping. Each ID's map must be {MAP_KINDS}.")
    if is_image(given):
        return HeldMap(label, given)
    raise UsageError(f"{label} must be {MAP_KINDS}, not {type(given).__name__}.")


def _supplied_visits(maps: MapsByID) -> list[SuppliedVisit]:
    if not maps:
        raise DataError("The mapping of brain data is empty.")
    visits = []
    for key, given in maps.items():
        participant, session, condition = identity_in(key)
        name = f"{participant} at the visit {session}" if session else participant
        if condition:
            name += f" in the condition {condition}"
        if not isinstance(given, list | tuple):
            sources = [_as_source(given, f"The map of {name}")]
        elif given:
            sources = [_as_source(item, f"Map {number} of {name}") for number, item in enumerate(given, 1)]
        else:
            raise DataError(f"The list of maps of {name} is empty. Leave the ID out.")
        visits.append(SuppliedVisit(participant, session, condition, sources))
    return visits


def _hemisphere_of(source: MapSource, map_name: str | None) -> str:
    """L or R for one hemisphere's map, and "" for a whole map."""
    named = hemisphere_in(file_name_of(source))
    if named:
        return named
    space = read_source(source, map_name).space
    surface = space.parts[0]
    if not (space.is_single_surface and isinstance(surface, Surface)):
        return ""
    if surface.hemi is None:
        raise DataError(
            f"{source} does not say which hemisphere it is, so a list could be of hemispheres or of runs. "
            "Set its metadata's AnatomicalStructurePrimary to CortexLeft or CortexRight, or pass a SurfaceImage."
        )
    return surface.hemi


def _come_by_hemisphere(visits: Sequence[SuppliedVisit], map_name: str | None) -> bool:
    """Whether the maps in lists each hold one hemisphere. One map tells, so that volumes are not all read twice."""
    for visit in visits:
        if len(visit.sources) > 1:
            return bool(_hemisphere_of(visit.sources[0], map_name))
    return False


def list_supplied_maps(maps: MapsByID, map_name: str | None) -> list[MapFile]:
    """Each map with its participant, visit, run and hemisphere. Maps of one hemisphere in a list are its runs."""
    visits = _supplied_visits(maps)
    by_hemisphere = _come_by_hemisphere(visits, map_name)
    files = []
    for participant, session, condition, sources in visits:
        hemispheres = [_hemisphere_of(source, map_name) if by_hemisphere else "" for source in sources]
        has_runs = len(set(hemispheres)) < len(hemispheres)
        n_runs: Counter[str] = Counter()
        for source, hemi in zip(sources, hemispheres, strict=True):
            if by_hemisphere and not hemi:
                raise DataError(f"{source} is a whole map, but others come one to a hemisphere. Give all in one way.")
            n_runs[hemi] += 1
            run = f"{n_runs[hemi]:04d}" if has_runs else ""
            held = source if isinstance(source, HeldMap) else None
            files.append(MapFile(str(source), participant, session, run, hemi, held, condition))
    return files


def maps_digest(maps: MapsByID) -> str:
    """Changes with any map, and with whose it is."""
    stamps = [
        [visit.participant, visit.session, visit.condition, [stamps_of(source) for source in visit.sources]]
        for visit in _supplied_visits(maps)
    ]
    return fingerprint(sorted(stamps, key=lambda stamp: stamp[:3]))
