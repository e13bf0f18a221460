"""What every group analysis is handed, and what it hands back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import pandas as pd

from neuropvs.brain import Space
from neuropvs.cohort.sample import Cohort, Sample
from neuropvs.cohort.source import Source
from neuropvs.errors import DataError
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.targets import Target
from neuropvs.formats.sidecars import JsonObject
from neuropvs.models import Model, Preprocessing
from neuropvs.pvs.reference import Reference, build_reference
from neuropvs.results.maps import StatMaps
from neuropvs.runtime.timing import step
from neuropvs.workflows.options import Options

FEWEST_PARTICIPANTS = 10
MOST_SPREAD_RATIO = 500
NO_TARGET = "cohort"


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What one analysis made of one target. The group level adds who took part, and makes a Result of it.

    Attributes
    ----------
    summary : goes into run.json
    tables : by the stems of their files
    checks : each row's coverage, scale and flags
    writers : each adds files to the result's folder when it is saved
    dropped : the exclusions of this analysis alone
    rows : who is left after them
    """

    target: str
    summary: JsonObject
    tables: dict[str, pd.DataFrame]
    checks: pd.DataFrame
    maps: StatMaps | None = None
    models: Mapping[str, Model] = field(default_factory=dict)
    writers: Sequence[Callable[[Path], None]] = ()
    dropped: pd.DataFrame | None = None
    rows: np.ndarray | None = None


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
        memory_gb = 0 if running.scheduler else running.memory_gb
        with step("matrix"):
            return self.sample.cohort(self.options.work_dir, memory_gb)

    @cached_property
    def reference(self) -> Reference:
        """What --share publishes of how the features vary together."""
        return build_reference(self.cohort.data, seed=self.options.design.seed, **self.design.keywords)

    @cached_property
    def global_covariate(self) -> np.ndarray | None:
        """None for a table in mixed units: a mean of thicknesses and volumes is a mean of the volumes."""
        sample = self.sample
        if sample.space.is_regional and not sample.global_measure.is_volume:
            spread = np.asarray(self.cohort.data).std(axis=0)
            if spread.max() > MOST_SPREAD_RATIO * np.quantile(spread, 0.25):
                return None
        return sample.global_covariate

    def design_with(self, *, global_measure: bool) -> Design:
        sample = self.sample
        covariates = sample.table[self.source.covariates]
        global_column = None
        if global_measure:
            if self.global_covariate is None:
                raise DataError(
                    "The table's regions are in different units, such as thicknesses and volumes, so their mean is no "
                    "global measure. Give tables of one measure, or name a column of your own in --covariates."
                )
            global_column = sample.global_measure.covariate_name
            covariates = covariates.assign(**{global_column: self.global_covariate})
        return Design(
            len(covariates),
            covariates,
            groups=sample.families,
            sites=sample.table[sample.site_column] if sample.site_column else None,
            covariate_model=self.options.design.covariate_model,
            global_column=global_column,
        )

    @cached_property
    def design(self) -> Design:
        """For prediction, in which the global measure is fair signal unless the user says otherwise."""
        return self.design_with(global_measure=self.options.design.global_measure == "remove")

    def identified(self, table: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """`table`, with the IDs of these rows in front and their visits behind."""
        identity = self.sample.table[self.source.identity].iloc[rows].reset_index(drop=True)
        participant_id = identity.pop("participant_id")
        return pd.concat([participant_id, table.reset_index(drop=True), identity], axis=1)

    @property
    def preprocessing(self) -> Preprocessing:
        brain = self.source.brain
        zeros: Literal["data", "missing"] = "data" if self.sample.zeros_are_data else "missing"
        return Preprocessing(brain.statistic, brain.are_masks, zeros, self.options.selection.smooth)


class Workflow(Protocol):
    """The module of one analysis."""

    def check(self, options: Options, space: Space) -> None:
        """Refuse whatever can be refused before any map is read."""

    def run(self, study: Study, targets: Sequence[Target]) -> Iterator[Findings]:
        """Yield each target's findings as they are finished."""
