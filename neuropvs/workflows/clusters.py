"""The table of an association's clusters: where each one is, and what it is called."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from neuropvs import anatomy
from neuropvs.association import find_clusters
from neuropvs.brain import Regions, Space
from neuropvs.errors import UsageError
from neuropvs.evaluation.significance import ALPHA

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Geometry:
    """For each element of a Space: its neighbours, its area or volume, whether it is a vertex, and where it is."""

    adjacency: sparse.sparray
    sizes: np.ndarray | None
    on_surface: np.ndarray | None
    coordinates: np.ndarray

    @classmethod
    def of(cls, space: Space) -> "Geometry":
        """Without a known mesh the tests are the same, but no element has neighbours."""
        if space.has_geometry:
            try:
                return cls(
                    adjacency=anatomy.adjacency(space),
                    sizes=anatomy.element_sizes(space),
                    on_surface=anatomy.on_surface(space),
                    coordinates=anatomy.coordinates(space),
                )
            except UsageError as error:
                log.warning("clusters.tsv lists single vertices, without coordinates. %s", error)
        no_neighbours = sparse.csr_array((space.size, space.size))
        return cls(no_neighbours, sizes=None, on_surface=None, coordinates=np.full((space.size, 3), np.nan))


def _places_in_files(space: Space, elements: np.ndarray) -> tuple[list[str | None], np.ndarray]:
    """Each element's structure, such as CORTEX_LEFT, and its vertex or voxel number there."""
    structures = []
    numbers = []
    for part in space.parts:
        structures.append(None if isinstance(part, Regions) else part.structure or None)
        numbers.append(np.arange(part.size) if isinstance(part, Regions) else part.indices)
    positions = space.positions[elements]
    part_ends = [span.stop for _, span in space.spans()]
    part_numbers = np.searchsorted(part_ends, positions, side="right")
    return [structures[number] for number in part_numbers], np.concatenate(numbers)[positions]


def cluster_table(
    t: np.ndarray, p: np.ndarray, *, correction: str, space: Space, geometry: Geometry, region_names: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """The clusters in which the corrected p is below 0.05, and each element's cluster, or 0."""
    table, labels = find_clusters(t, p < ALPHA, geometry.adjacency, geometry.sizes)
    peaks = table.pop("peak_index").to_numpy(dtype=int)
    unit = "elements" if geometry.on_surface is None else np.where(geometry.on_surface[peaks], "mm2", "mm3")
    table.insert(list(table).index("extent") + 1, "extent_unit", unit)
    x, y, z = geometry.coordinates[peaks].T.round(1)
    structures, peak_elements = _places_in_files(space, peaks)
    table = table.rename(columns={"peak_value": "peak_t"}).assign(
        peak_p=p[peaks],
        correction=correction,
        x=x,
        y=y,
        z=z,
        region=[name or None for name in region_names[peaks]],
        structure=structures,
        peak_element=peak_elements,
    )
    return table, labels
