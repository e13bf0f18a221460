"""The rows of one analysis, and the matrices that can be made of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.anatomy import Atlas
from neuropvs.brain import Regions, Space
from neuropvs.cohort.features import choose_features
from neuropvs.cohort.matrix import DiskMatrix, assemble
from neuropvs.cohort.records import Entry, Record
from neuropvs.errors import listing
from neuropvs.runtime.files import fingerprint
from neuropvs.runtime.memory import GB, fits_in_memory
from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads

log = logging.getLogger(__name__)

LOW_COVERAGE = 0.75
FAR_SCALE_RATIO = 2.5
FAR_SCALE_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class Cohort:
    """Brain data and behaviour, row for row."""

    data: np.ndarray | DiskMatrix  # float32, participants by features, with no gaps
    space: Space  # what each column is
    table: pd.DataFrame  # participant_id, session_id when there are visits, and the behavioural columns
    families: np.ndarray  # pass as `groups`: it ties relatives, a participant's visits, and equal masks
    exclusions: pd.DataFrame
    checks: pd.DataFrame  # each row's coverage and scale, and why it deserves a look
    scratch: Any = field(default=None, repr=False)  # keeps a temporary work folder alive


def region_values(entry: Entry, atlas: Atlas, zeros_are_data: bool) -> tuple[np.ndarray, np.ndarray]:
    """One map's mean and coverage in each region."""
    values = entry.source.load().dense(atlas.space.size, zeros_are_data)
    return atlas.means(values), atlas.coverage(np.isfinite(values))


def _flags(entries: Sequence[Entry], coverage: np.ndarray) -> list[str]:
    scales = np.log([entry.scale for entry in entries])
    distance = np.abs(scales - np.median(scales))
    far = distance > max(np.log(FAR_SCALE_RATIO), FAR_SCALE_DEVIATIONS * 1.4826 * np.median(distance))
    reasons = zip(
        (entry.flag for entry in entries),
        np.where(far, "scale far from the cohort's", ""),
        np.where(coverage < LOW_COVERAGE, "low coverage", ""),
        strict=True,
    )
    return ["; ".join(filter(None, row)) for row in reasons]


@dataclass(frozen=True, eq=False)
class Sample:
    entries: list[Entry]
    space: Space
    table: pd.DataFrame
    families: np.ndarray
    exclusions: pd.DataFrame
    zeros_are_data: bool
    zeros_were_chosen: bool

    def cohort(self, work_dir: Path, memory_gb: float | None = None) -> Cohort:
        """The matrix of the features that pass the mask."""
        features = choose_features(self.entries, self.space.size, self.zeros_are_data, self.zeros_were_chosen)
        shape = len(self.entries), len(features.mean)
        n_bytes, path = 4 * shape[0] * shape[1], None
        if self.space.format != "table" and not fits_in_memory(n_bytes, memory_gb):
            path = work_dir / "matrices" / fingerprint([entry.digest for entry in self.entries], self.zeros_are_data)
        where = "streamed from disk" if path else "in memory"
        log.info("Matrix: %d rows, %d of %d features; %.2g GB, %s.", *shape, self.space.size, n_bytes / GB, where)
        data, coverage = assemble(self.entries, features, self.zeros_are_data, path)
        checks = self.table.filter(["participant_id", "session_id"]).assign(
            coverage=coverage, scale=[entry.scale for entry in self.entries], flag=_flags(self.entries, coverage)
        )
        if len(flagged := checks[checks["flag"] != ""]):
            log.warning(
                "Check these maps, which are kept: %s.",
                listing(flagged["participant_id"] + " (" + flagged["flag"] + ")"),
            )
        return Cohort(data, self.space.subset(features.keep), self.table, self.families, self.exclusions, checks)

    def parcellated(self, atlas: Atlas) -> tuple["Sample", np.ndarray]:
        """The same rows as region means, and each region's mean coverage."""
        rows = map_threads(lambda entry: region_values(entry, atlas, self.zeros_are_data), self.entries)
        means, coverage = np.array(list(track(rows, "Averaging regions", len(self.entries)))).swapaxes(0, 1)
        entries = [replace(entry, source=Record.of(row, True)) for entry, row in zip(self.entries, means, strict=True)]
        space = Space((Regions(atlas.names),), "table")
        return replace(self, entries=entries, space=space, zeros_are_data=True), coverage.mean(axis=0)
