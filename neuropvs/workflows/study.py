"""What every group analysis is handed, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.brain import Space
from neuropvs.cohort.loading import Source
from neuropvs.cohort.sample import Cohort, Sample
from neuropvs.cohort.selection import locate
from neuropvs.errors import UsageError
from neuropvs.evaluation.covariates import code_covariates
from neuropvs.evaluation.targets import Target
from neuropvs.pvs.reference import Reference, build_reference
from neuropvs.runtime.timing import step
from neuropvs.workflows.models import Distribution, Model, Preprocessing, ScoreAdjustment, covariate_ranges
from neuropvs.workflows.options import Options

FEWEST_PARTICIPANTS = 10
NO_TARGET = "cohort"


@dataclass(frozen=True)
class Result:
    """One analysis of one target, ready to be saved."""

    target: str
    summary: dict[str, Any]  # goes into run.json
    tables: dict[str, pd.DataFrame]  # by file stem
    checks: pd.DataFrame
    writers: Sequence[Callable[[Path], None]] = field(default_factory=list)  # each adds files to the folder
    dropped: pd.DataFrame | None = None  # exclusions of this analysis alone
    rows: np.ndarray | None = None  # who is left after them


def atlas_of(options: Options, space: Space) -> anatomy.Atlas | None:
    """The user's atlas or the bundled one. Tables are regions already."""
    paths = [locate(path, options.input) for path in options.methods.atlas]
    if space.format == "table":
        if paths:
            raise UsageError("--atlas is for maps. These data are regions already.")
        return None
    return anatomy.user_atlas(paths, space.full) if paths else anatomy.bundled_atlas(space.full)


@dataclass(frozen=True, eq=False)
class Study:
    """The participants who have a set of targets."""

    options: Options
    source: Source
    sample: Sample
    given_model: Model | None  # --model

    @cached_property
    def cohort(self) -> Cohort:
        running = self.options.running
        # On disk, the matrix reaches a cluster's workers by its path.
        with step("matrix"):
            return self.sample.cohort(self.options.work_dir, 0 if running.scheduler else running.memory_gb)

    @cached_property
    def reference(self) -> Reference:
        """What --share publishes of how the features vary together."""
        seed = self.options.design.seed
        return build_reference(self.cohort.data, self.covariates, self.sites, seed=seed, groups=self.cohort.families)

    @property
    def covariates(self) -> pd.DataFrame:
        """Without the site."""
        return self.sample.table[self.source.covariates]

    @property
    def sites(self) -> Any:
        return self.sample.table[self.source.site].to_numpy() if self.source.site else None

    @cached_property
    def design(self) -> pd.DataFrame:
        """Covariates and site, coded as numbers under the user's column names."""
        return code_covariates(self.sample.table[self.source.design], len(self.sample.table))

    def identified(self, table: pd.DataFrame, rows: Any = slice(None)) -> pd.DataFrame:
        """`table`, with the IDs of these rows in front and their visits behind."""
        identity = self.sample.table[self.source.identity].iloc[rows].reset_index(drop=True)
        own = table.drop(columns="participant_id", errors="ignore").reset_index(drop=True)
        return pd.concat([identity.iloc[:, :1], own, identity.iloc[:, 1:]], axis=1)

    @property
    def preprocessing(self) -> Preprocessing:
        brain, zeros = self.source.brain, "data" if self.sample.zeros_are_data else "missing"
        return Preprocessing(brain.statistic, brain.are_masks, zeros, self.options.selection.smooth)

    def model(
        self,
        method: str,
        target: Target,
        space: Space,
        weights: np.ndarray,
        intercept: float,
        mean: np.ndarray,
        sd: np.ndarray,
        scores: np.ndarray,
        held_out: np.ndarray,
        details: dict[str, Any],
        train: Any = slice(None),
    ) -> Model:
        """A linear score ready to be saved. `scores` are those of the rows in `train`, which it does not keep."""
        covariates = self.sample.table[self.source.design].iloc[train]
        adjustment = (
            ScoreAdjustment.fit(scores, covariates, self.design.to_numpy()[train]) if self.source.design else None
        )
        return Model(
            space,
            method,
            target.name,
            len(scores),
            intercept,
            self.preprocessing,
            Distribution.of(scores),
            weights,
            mean.astype(np.float32),
            sd.astype(np.float32),
            input_mask=self.source.brain.mask_space
            if self.options.selection.smooth or space.format == "table"
            else None,
            adjustment=adjustment,
            held_out_sd=float(held_out.std()),
            levels=list(target.levels) if target.levels else None,
            details=details | {"covariate_ranges": covariate_ranges(covariates)},
        )
