"""One visit's map with its zeros left out. A lesion mask of 4 million voxels takes a few kilobytes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import xxhash

from neuropvs.formats.background import extent_of


class Totals(NamedTuple):
    """A summary of the numbers in a record, which holds no zeros."""

    scale: float  # their mean size; 0 for an empty map
    total: float
    n_numbers: int
    n_gaps: int  # elements that are missing, where zeros are data
    peak: float
    extent: int  # the number of elements without the faint edge, if the map is a lesion


class Record(NamedTuple):
    """A map as stretches of elements. The map [0, 5, 6, 0, 7] has the edges [1, 3, 4, 5] and the values [5, 6, 7].

    What lies between the stretches is 0 where zeros are data, and is missing otherwise.
    """

    edges: np.ndarray  # int32: the start and the stop of each stretch
    values: np.ndarray  # float32: those of all the stretches, one after another; NaN is missing

    @classmethod
    def of(cls, values: np.ndarray, zeros_are_data: bool) -> "Record":
        # One unstored element on either side gives every stretch both of its edges.
        padded = np.zeros(len(values) + 2, dtype=bool)
        is_stored = padded[1:-1]
        np.not_equal(values, 0, out=is_stored)
        with np.errstate(over="ignore"):
            stored_values = values[is_stored].astype(np.float32, copy=False)

        is_finite = np.isfinite(stored_values)
        if not is_finite.all():
            if zeros_are_data:
                stored_values[~is_finite] = np.nan
            else:
                is_nonzero = is_stored.copy()
                is_stored[is_nonzero] = is_finite
                stored_values = stored_values[is_finite]
        edges = np.flatnonzero(padded[1:] != padded[:-1]).astype(np.int32)
        return cls(edges, stored_values)

    def dense(self, size: int, zeros_are_data: bool) -> np.ndarray:
        """The whole map, of shape (size,)."""
        lengths = np.diff(self.edges, prepend=0, append=size)  # of a gap, a stretch, a gap and so on
        is_stretch = np.arange(len(lengths)) % 2 == 1
        values = np.full(size, 0 if zeros_are_data else np.nan, dtype=np.float32)
        values[np.repeat(is_stretch, lengths)] = self.values
        return values

    def load(self) -> "Record":
        """A record in memory is its own source."""
        return self

    @property
    def digest(self) -> str:
        """Equal only for equal maps."""
        hasher = xxhash.xxh3_128(self.edges.data)
        hasher.update(self.values.data)
        return hasher.hexdigest()

    @property
    def totals(self) -> Totals:
        numbers = self.values
        with np.errstate(over="ignore", invalid="ignore"):
            total_size = float(np.abs(numbers).sum())
            total = float(numbers.sum())
        if not np.isfinite(total_size):  # There are gaps, or the sum overflowed float32.
            numbers = numbers[np.isfinite(numbers)]
            total_size = float(np.abs(numbers).sum(dtype=float))
            total = float(numbers.sum(dtype=float))
        return Totals(
            scale=total_size / max(len(numbers), 1),
            total=total,
            n_numbers=len(numbers),
            n_gaps=len(self.values) - len(numbers),
            peak=float(numbers.max(initial=0)),
            extent=extent_of(numbers),
        )


class Loadable(Protocol):
    def load(self) -> Record: ...


@dataclass(frozen=True)
class Entry:
    """A visit's record, in memory or in the work folder, with what is known of it without loading it."""

    source: Loadable
    digest: str
    totals: Totals
    problem: str = ""  # why it cannot be used
    flag: str = ""  # why it deserves a look

    @classmethod
    def of(cls, record: Record, problem: str = "", flag: str = "") -> "Entry":
        totals = record.totals
        if not problem and not totals.scale:
            problem = "empty map"
        return cls(record, record.digest, totals, problem, flag)

    @property
    def scale(self) -> float:
        return self.totals.scale


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns an entry back into a whole map, with NaN wherever it has no value."""

    size: int
    zeros_are_data: bool
    outside: np.ndarray | None = None  # what a mask left out, which records store as zeros
    full_damage: int = 1  # what a wholly lesioned element holds, if the maps are lesions

    def __call__(self, entry: Entry) -> np.ndarray:
        values = entry.source.load().dense(self.size, self.zeros_are_data)
        if self.outside is not None:
            values[self.outside] = np.nan
        return values
