"""A simulated study, analysed by `neuropvs.analyse` with its maps in memory.

So the choice of the site column, of the covariates' curves and of the global measure is the command line's.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import neuropvs
from neuropvs.brain import BrainMap, Space, Voxels

GRID = (20, 15, 1)
TARGET = "y"


@dataclass
class Simulated:
    """`table` has the target `y`, any covariates, and perhaps `site`, `family_id`, `participant_id`, `session_id`."""

    maps: np.ndarray
    table: dict[str, np.ndarray]
    covariates: tuple[str, ...] = ()
    design: dict[str, str] = field(default_factory=dict)  # further options

    @property
    def is_on_grid(self) -> bool:
        return self.maps.shape[1] == np.prod(GRID)


def analyse(cohort: Simulated, analysis: str, seed: int, **options: object) -> neuropvs.Result:
    """The result of one analysis, with default options but for `options` and the cohort's own."""
    table = pd.DataFrame(cohort.table)
    table["participant_id"] = [f"sub-{label}" for label in table.get("participant_id", table.index)]
    identity = table.filter(["participant_id", "session_id"])
    # Masks go as volumes even without a grid, since a table's lesion volume would not be removed.
    if cohort.is_on_grid or cohort.maps.dtype == bool:
        shape = GRID if cohort.is_on_grid else (cohort.maps.shape[1], 1, 1)
        space = Space((Voxels(shape, np.eye(4)),), "nifti")
        keys = identity.itertuples(index=False, name=None) if "session_id" in table else table["participant_id"]
        brain = {key: BrainMap(row, space) for key, row in zip(keys, cohort.maps.astype(np.float32), strict=True)}
    else:
        brain = identity.join(pd.DataFrame(cohort.maps).add_prefix("region"))
    results = neuropvs.analyse(
        brain,
        phenotype=table,
        target=TARGET,
        covariates=cohort.covariates,
        analysis=analysis,
        missing_values="none",
        seed=seed,
        n_jobs=1,
        **cohort.design,
        **options,
    )
    return results[TARGET][analysis]
