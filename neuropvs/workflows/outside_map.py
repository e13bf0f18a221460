"""--compare-map: a map from elsewhere, as a mean for each region."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.brain import BrainMap, Space
from neuropvs.cohort.selection import locate
from neuropvs.cohort.single_maps import read_own_map
from neuropvs.errors import DataError, listing
from neuropvs.workflows.atlas_choice import AtlasChoice
from neuropvs.workflows.atlases import atlas_for_outside_map, atlas_of

# A map that reaches fewer of the regions than this is taken to be thresholded, so that its zeros are values.
MOSTLY_COVERED = 0.75


def _by_region(brain_map: BrainMap, atlas: anatomy.Atlas | None) -> pd.DataFrame:
    if atlas is None:
        names = [anatomy.region_of_column(name) or name for name in brain_map.space.region_names]
        is_cortical = [name.startswith(("lh_", "rh_")) for name in names]
        return pd.DataFrame({"value": brain_map.values, "cortical": is_cortical}, index=names)
    means = atlas.means(brain_map.values)
    is_covered = atlas.means(np.nan_to_num(brain_map.values) != 0) > 0
    if is_covered.mean() >= MOSTLY_COVERED:
        means = np.where(is_covered, means, np.nan)
    return pd.DataFrame({"value": means, "cortical": atlas.cortical}, index=atlas.names)


def outside_map(paths: Sequence[Path], choice: AtlasChoice, space: Space) -> pd.DataFrame | None:
    """Indexed by region: the map's `value`, and whether the region is `cortical`. `space` is the cohort's."""
    if not paths:
        return None
    located = [locate(path, choice.root) for path in paths]
    brain_map = read_own_map(located, space, choice.sides)
    outside = _by_region(brain_map, atlas_for_outside_map(choice, brain_map.space, space))
    atlas = atlas_of(choice, space)
    regions = atlas.names if atlas else space.region_names
    if not outside.index.isin(regions).any():
        raise DataError(
            f"--compare-map gives regions such as {listing(outside.index, 2)}, but the analysis has "
            f"{listing(regions, 2)}. Give a .pscalar.nii of those, or a map for a known atlas."
        )
    return outside
