"""One number for a whole map: the volume of a lesion, or else the map's mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neuropvs.brain import Space, Voxels
from neuropvs.cohort.records import Decoder, Totals
from neuropvs.formats.background import BYTE_MAX, inside_code

# Lesions differ in size by far more than this between the quartiles. Maps that each cover a brain do not.
LESION_SIZE_RATIO = 1.5


def are_graded_lesions(maps: Sequence[Totals]) -> bool:
    """Whether maps whose zeros are data hold shares of damage, as smoothed or probabilistic lesions do."""
    # The sum of a map's values equals the sum of their sizes only if none is negative.
    are_positive = all(totals.total >= 0.999 * totals.scale * totals.n_numbers for totals in maps)
    are_out_of_one = all(totals.scale <= 1 for totals in maps)
    are_bytes = inside_code(np.array([totals.peak for totals in maps])) == BYTE_MAX
    are_shares = are_positive and (are_out_of_one or are_bytes)

    extents = [totals.extent for totals in maps if totals.extent]
    lower_quartile, upper_quartile = np.quantile(extents or [0], [0.25, 0.75])
    return are_shares and upper_quartile > LESION_SIZE_RATIO * lower_quartile


@dataclass(frozen=True, eq=False)
class GlobalMeasure:
    """How the maps of one Space are measured."""

    space: Space
    decoder: Decoder
    is_volume: bool  # whether the measure is a lesion's volume; otherwise it is the mean
    are_graded: bool  # whether a lesion's values say how much of an element it fills; otherwise they are labels

    @property
    def name(self) -> str:
        if self.space.is_connectivity:
            return "mean connectivity"
        return "lesion volume" if self.is_volume else "the map's mean"

    @property
    def covariate_name(self) -> str:
        return "the cube root of lesion volume" if self.is_volume else self.name

    @property
    def voxel_volume(self) -> float | None:
        """In mm³, or None unless the Space is a single grid."""
        grid = self.space.parts[0]
        if len(self.space.parts) > 1 or not isinstance(grid, Voxels):
            return None
        return abs(float(np.linalg.det(grid.affine[:3, :3])))

    @property
    def unit(self) -> str:
        """Two cohorts' measures can be compared only if this is the same."""
        if self.space.is_connectivity:
            return f"mean of edges ({self.space.edge_values})"
        elements = "regions" if self.space.is_regional else "elements"
        if not self.is_volume:
            return f"mean of {elements}"
        return "mm3" if self.voxel_volume else f"{elements} out of {self.space.size}"

    def of(self, totals: Totals) -> float:
        """The measure of one map."""
        return self._volume_of(totals) if self.is_volume else self._mean_of(totals)

    def _volume_of(self, totals: Totals) -> float:
        n_elements = totals.total / self.decoder.full_damage if self.are_graded else totals.n_numbers
        return n_elements * (self.voxel_volume or 1)

    def _mean_of(self, totals: Totals) -> float:
        n_present = totals.n_numbers
        if self.decoder.zeros_are_data:
            n_outside = 0 if self.decoder.outside is None else int(np.count_nonzero(self.decoder.outside))
            n_present = self.decoder.size - n_outside - totals.n_gaps
        return totals.total / max(n_present, 1)

    def as_covariate(self, measures: np.ndarray) -> np.ndarray:
        """Volumes are so skewed that a few large lesions would decide a fit. Their cube roots are widths."""
        return np.cbrt(measures) if self.is_volume else measures
