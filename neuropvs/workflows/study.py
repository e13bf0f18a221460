"""What every group analysis is handed, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from neuropvs.brain import Space
from neuropvs.cohort.loading import Source
from neuropvs.cohort.sample import Cohort, Sample
from neuropvs.errors import DataError
from neuropvs.evaluation.basis import CovariateBasis
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.targets import Target
from neuropvs.models import Distribution, Model, Preprocessing, ScoreAdjustment, covariate_ranges
from neuropvs.pvs.reference import Reference, build_reference
from neuropvs.results.maps import StatMaps
from neuropvs.runtime.timing import step
from neuropvs.workflows.covariates import Covariates
from neuropvs.workflows.options import Options

FEWEST_PARTICIPANTS = 10
MOST_SPREAD_RATIO = 500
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
    maps: StatMaps | None = None
    models: dict[str, Model] = field(default_factory=dict)


class FittedScores(NamedTuple):
    """What a linear score gave in the cohort. A model keeps their summaries alone."""

    train: np.ndarray  # the rows that it was fitted to
    scores: np.ndarray  # of those rows, with no covariate removed
    deviations: np.ndarray  # the adjusted scores of people who were held out, less the training mean
    basis: CovariateBasis  # what was removed, for every row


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
        return build_reference(self.cohort.data, seed=self.options.design.seed, **self.covariates.keywords)

    def _check_one_unit(self) -> None:
        """A mean of thicknesses and volumes is a mean of the volumes."""
        if self.sample.space.format != "table" or self.sample.global_measure.is_volume:
            return
        spread = np.asarray(self.cohort.data).std(axis=0)
        if spread.max() > MOST_SPREAD_RATIO * np.quantile(spread, 0.25):
            raise DataError(
                "The table's regions are in different units, such as thicknesses and volumes, so their mean is no "
                "global measure. Give tables of one measure, or name a column of your own in --covariates."
            )

    def covariates_with(self, global_measure: bool) -> Covariates:
        sample = self.sample
        table = sample.table[self.source.covariates]
        if global_measure:
            self._check_one_unit()
            table = table.assign(**{sample.global_measure.covariate_name: sample.global_covariate})
        return Covariates(
            table=table,
            site=sample.table[sample.site_column] if sample.site_column else None,
            families=sample.families,
            model=self.options.design.covariate_model,
            global_measure=sample.global_measure if global_measure else None,
        )

    @cached_property
    def covariates(self) -> Covariates:
        """For prediction, in which the global measure is fair signal unless the user says otherwise."""
        return self.covariates_with(self.options.design.global_measure == "remove")

    def identified(self, table: pd.DataFrame, rows: Any = slice(None)) -> pd.DataFrame:
        """`table`, with the IDs of these rows in front and their visits behind."""
        identity = self.sample.table[self.source.identity].iloc[rows].reset_index(drop=True)
        own = table.drop(columns="participant_id", errors="ignore").reset_index(drop=True)
        return pd.concat([identity.iloc[:, :1], own, identity.iloc[:, 1:]], axis=1)

    @property
    def preprocessing(self) -> Preprocessing:
        brain = self.source.brain
        zeros: Literal["data", "missing"] = "data" if self.sample.zeros_are_data else "missing"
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
        fitted: FittedScores,
        details: dict[str, Any],
    ) -> Model:
        """A linear score ready to be saved.

        A model partly fits the noise of its own cohort, whose scores therefore spread too far. So new people are
        placed among held-out scores.
        """
        covariates = self.covariates
        train, scores, deviations, basis = fitted
        adjusted = Distribution.of(scores.mean() + deviations)
        explained = scores - Adjustment(basis.matrix[train]).residual(scores)
        adjustment = None
        if basis.matrix.size:
            adjustment = ScoreAdjustment.fit(
                scores,
                adjusted,
                basis,
                train,
                table=covariates.table,
                site=covariates.site,
                global_measure=covariates.global_measure,
            )
        mask_matters = self.options.selection.smooth or space.format == "table" or covariates.global_measure
        return Model(
            space=space,
            method=method,
            target=target.name,
            n=len(train),
            intercept=intercept,
            preprocessing=self.preprocessing,
            distribution=Distribution.of(explained + np.resize(deviations, len(train))) if adjustment else adjusted,
            weights=weights,
            mean=mean.astype(np.float32),
            sd=sd.astype(np.float32),
            input_mask=self.source.brain.mask_space if mask_matters else None,
            adjustment=adjustment,
            held_out_sd=adjusted.sd,
            levels=list(target.levels) if target.levels else None,
            details=details | {"covariate_ranges": covariate_ranges(covariates.table.iloc[train])},
        )
