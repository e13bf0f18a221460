"""From a visit's maps to one record: clear the background, check the Space, average, mask, smooth and resample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from neuropvs.brain import Space, Surface
from neuropvs.cohort.connectivity import checked_correlations
from neuropvs.cohort.records import Entry, Record
from neuropvs.cohort.single_maps import read_clean, split_space, values_in_layout
from neuropvs.cohort.visits import Visit
from neuropvs.errors import DataError, NeuropvsError, listing
from neuropvs.formats.background import cut_at_half, mask_levels, numbers_in, without_ripples
from neuropvs.formats.nifti import Sides

PROBES = 7  # how many maps are read to learn what a cohort's are like
GLANCE_STEP = 499  # between the vertices at which two hemispheres are first compared
EXTREME = 1e15  # Beyond it, squares leave the range of float32.

MaskKind = Literal["binary", "labels"]
Step = Callable[[np.ndarray], np.ndarray]  # from one whole map to another, with NaN for what is missing


def probes_among(visits: Sequence[Visit], count: int = PROBES) -> list[Visit]:
    """Up to `count` visits that have maps, spread evenly over the cohort."""
    usable = [visit for visit in visits if visit.runs]
    if not usable:
        return []
    positions = np.unique(np.linspace(0, len(usable) - 1, count).astype(int))
    return [usable[position] for position in positions]


@dataclass(frozen=True, kw_only=True)
class Coding:
    """How a cohort's files are to be understood."""

    map_name: str | None
    sides: Sides | None
    flags_unoriented: bool  # whether a file with no orientation is an exception that nobody was warned of
    zeros_are_data: bool
    empty_is_data: bool  # as for a person with no lesion
    masks: MaskKind | None  # None for continuous maps
    clears_ripples: bool
    outside_code: float | None  # a number that stands for the background

    def cleared(self, values: np.ndarray) -> np.ndarray:
        """A file's values without the background that only the cohort as a whole shows to be that."""
        if self.outside_code is not None:
            values = np.where(values == self.outside_code, np.float32(np.nan), values)
        if self.clears_ripples:
            values = without_ripples(values)
        return values


@dataclass(frozen=True)
class Reader:
    """Reads any visit of one cohort. Its methods add to `flags` the reasons why a map deserves a look."""

    space: Space  # of the files, hemispheres joined
    coding: Coding
    outside: np.ndarray | None = None  # the elements that --mask leaves out
    steps: tuple[Step, ...] = ()  # smoothing and resampling
    resamples: bool = False

    def read(self, visit: Visit) -> Entry | list[NeuropvsError]:
        """The visit's record, or what is wrong with each of its bad files."""
        flags: list[str] = []
        runs, errors = self._read_runs(visit, flags)
        if errors:
            return errors
        try:
            entry = self._entry_of(runs, flags)
        except DataError as error:
            return [DataError(f"{listing(visit.sources)} {error}")]
        if entry.scale and not 1 / EXTREME < entry.scale < EXTREME:
            remedy = "Write missing values as NaN and not as a fill value, or rescale the map."
            return [DataError(f"{visit.sources[0]} has values of size {entry.scale:.1g} on average. {remedy}")]
        return entry

    def _read_runs(self, visit: Visit, flags: list[str]) -> tuple[list[np.ndarray], list[NeuropvsError]]:
        """Each run's values with its hemispheres joined, and the errors of any bad files."""
        runs = []
        errors = []
        for run in visit.runs:
            hemispheres = []
            for (hemi, source), expected in zip(run.items(), split_space(self.space, len(run)), strict=True):
                try:
                    clean = read_clean(source, hemi, self.coding.map_name, self.coding.sides)
                    values = values_in_layout(clean.brain_map, expected, source)
                    if expected.holds_correlations:
                        values = checked_correlations(values, expected, source)
                    hemispheres.append(self.coding.cleared(values))
                except NeuropvsError as error:
                    errors.append(error)
                    continue
                if clean.lacks_orientation and self.coding.flags_unoriented:
                    flags.append("sides assumed")
            if not errors:
                runs.append(hemispheres[0] if len(hemispheres) == 1 else np.concatenate(hemispheres))
        return runs, errors

    def _entry_of(self, runs: list[np.ndarray], flags: list[str]) -> Entry:
        if self._is_mask_final(len(runs)):
            (values,) = runs
            record = self._recoded_mask(Record.of(values, zeros_are_data=True), flags)
            problem = ""
        else:
            if self.coding.masks:
                runs = [self._recoded_values(run, flags) for run in runs]
            values = runs[0] if len(runs) == 1 else self._mean_of(runs)
            problem = self._check_hemispheres(values, flags)
            record = Record.of(self._processed(values), self.coding.zeros_are_data)

        entry = Entry.of(record, problem)
        if not entry.scale and self.coding.zeros_are_data and self._is_really_zero(values, flags):
            entry = replace(entry, problem=problem)  # in place of "empty map"
        distinct_flags = dict.fromkeys(flags)
        return replace(entry, flag="; ".join(distinct_flags))

    def _is_mask_final(self, n_runs: int) -> bool:
        """Whether a volume's mask needs no more than recoding, which saves a second pass over millions of voxels."""
        is_untouched = n_runs == 1 and not self.steps and self.outside is None
        return bool(self.coding.masks) and is_untouched and self.coding.zeros_are_data and self.space.is_volume

    def _recoded_values(self, values: np.ndarray, flags: list[str]) -> np.ndarray:
        """`_recoded_mask`, for a whole map."""
        stored = Record.of(values, zeros_are_data=True)
        recoded = self._recoded_mask(stored, flags)
        return values if recoded is stored else recoded.dense(len(values), zeros_are_data=True)

    def _recoded_mask(self, record: Record, flags: list[str]) -> Record:
        """The record of a mask with 0 for outside and, unless it holds labels, 1 for inside."""
        is_number = np.isfinite(record.values)
        if (record.values == 1).all() or not is_number.any():
            return record

        is_binary = self.coding.masks == "binary"
        numbers = record.values[is_number]
        levels = mask_levels(numbers, keep_label=not is_binary)
        if is_binary and (levels is None or (levels % 1).any()):
            levels = cut_at_half(numbers)
            if levels is None:
                raise DataError("is not a mask, as the cohort's other maps are. Binarise it, or leave it out.")
            flags.append("interpolated mask, cut at half")
        if levels is None:
            return record
        if is_binary and levels.max() > 1:
            flags.append("labels among binary masks, kept as they are")

        # In a mask with no 0, NaN is the code for outside.
        has_zeros = len(record.values) < self.space.size or not levels.all()
        values = np.full(len(record.values), np.nan if has_zeros else 0, dtype=np.float32)
        values[is_number] = levels
        recoded = Record(record.edges, values)
        if values.all():
            return recoded
        # A record holds no zeros, so those that recoding made must go.
        whole_map = recoded.dense(self.space.size, zeros_are_data=True)
        return Record.of(whole_map, zeros_are_data=True)

    def _is_really_zero(self, values: np.ndarray, flags: list[str]) -> bool:
        """Whether a map that came out empty is a real one: there is no lesion, or none inside the mask."""
        is_number = np.isfinite(values)
        if self.outside is not None and values[is_number].any():
            return True
        if self.coding.empty_is_data and is_number.any():
            flags.append("empty map, taken as 0 throughout")
            return True
        return False

    def _with_nan_for_missing(self, values: np.ndarray) -> np.ndarray:
        is_present = np.isfinite(values)
        if not self.coding.zeros_are_data:
            is_present &= values != 0
        return np.where(is_present, values.astype(np.float32), np.float32(np.nan))

    def _mean_of(self, runs: list[np.ndarray]) -> np.ndarray:
        """Each element's mean over the runs that have it."""
        stacked = np.array([self._with_nan_for_missing(run) for run in runs])
        n_present = np.isfinite(stacked).sum(axis=0)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(stacked, axis=0) / n_present
        return mean.astype(np.float32)

    def _check_hemispheres(self, values: np.ndarray, flags: list[str]) -> str:
        """Why the hemispheres cannot be used, or ""."""
        hemispheres = [values[span] for part, span in self.space.spans() if isinstance(part, Surface) and part.hemi]
        if len(hemispheres) != 2:
            return ""
        left, right = hemispheres

        # A few vertices settle it for nearly every map.
        some_left = numbers_in(left[::GLANCE_STEP])
        some_right = numbers_in(right[::GLANCE_STEP])
        if len(some_left) and len(some_right) and not np.array_equal(some_left, some_right):
            return ""

        n_filled = sum(bool((np.isfinite(side) & (side != 0)).any()) for side in hemispheres)
        if n_filled == 2 and np.array_equal(left, right, equal_nan=True):
            flags.append("identical hemispheres")
        if n_filled == 1 and not self.coding.zeros_are_data:
            return "missing hemisphere: one is empty"
        return ""

    def _processed(self, values: np.ndarray) -> np.ndarray:
        """The map after masking, smoothing and resampling."""
        if self.steps:
            values = self._with_nan_for_missing(values)
            if self.outside is not None:
                values[self.outside] = np.nan
        for step in self.steps:
            values = step(values)
        if self.outside is not None and not self.resamples:
            values = np.where(self.outside, values.dtype.type(0), values)
        return values
