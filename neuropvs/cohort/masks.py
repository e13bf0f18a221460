"""A matrix of masks, such as lesions, kept as runs of equal values.

It takes a hundredth of the memory of the dense matrix. A product with it is a running sum over features and one
step for each run, however long the runs are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neuropvs.cohort.features import Features
from neuropvs.cohort.records import Entry
from neuropvs.evaluation.blocks import column_spans
from neuropvs.runtime.kernels import kernel
from neuropvs.runtime.threads import map_threads

RUN = np.dtype([("row", np.int32), ("start", np.int32), ("stop", np.int32), ("value", np.float32)])
# With more runs than this share of the values, dense products are as fast.
MOST_RUNS = 0.01
FEWEST_VALUES = 1 << 24


@kernel
def _runs_of(edges: np.ndarray, values: np.ndarray, columns: np.ndarray, width: int, row: int, runs: np.ndarray) -> int:
    """Write a record's runs, in the matrix's columns and cut at the blocks' ends, and count them."""
    used = count = 0
    for stretch in range(0, len(edges), 2):
        for column in columns[edges[stretch] : edges[stretch + 1]]:
            value, used = values[used], used + 1
            if column < 0:
                continue
            if not (count and runs[count - 1].stop == column and runs[count - 1].value == value and column % width):
                runs[count].row, runs[count].start, runs[count].value = row, column, value
                count += 1
            runs[count - 1].stop = column + 1
    return count


@kernel
def _fill(runs: np.ndarray, block: np.ndarray) -> None:
    for run in runs:
        block[run.row, run.start : run.stop] = run.value


@kernel
def _times(runs: np.ndarray, weights: np.ndarray, n_rows: int) -> np.ndarray:
    """block @ weights"""
    width, k = weights.shape
    sums, result = np.zeros((width + 1, k)), np.zeros((n_rows, k), dtype=np.float32)
    for column in range(width):
        before, after, own = sums[column], sums[column + 1], weights[column]
        for j in range(k):
            after[j] = before[j] + own[j]
    for run in runs:
        before, after, own = sums[run.start], sums[run.stop], result[run.row]
        for j in range(k):
            own[j] += run.value * (after[j] - before[j])
    return result


@kernel
def _transposed_times(runs: np.ndarray, vectors: np.ndarray, width: int) -> np.ndarray:
    """block.T @ vectors"""
    k = vectors.shape[1]
    steps, level, result = np.zeros((width + 1, k)), np.zeros(k), np.empty((width, k), dtype=np.float32)
    for run in runs:
        rise, fall, own = steps[run.start], steps[run.stop], vectors[run.row]
        for j in range(k):
            rise[j] += run.value * own[j]
        for j in range(k):
            fall[j] -= run.value * own[j]
    for column in range(width):
        rise, own = steps[column], result[column]
        for j in range(k):
            level[j] += rise[j]
            own[j] = level[j]
    return result


@dataclass(frozen=True)
class RunBlock:
    """Multiplies like the dense block, from either side."""

    runs: np.ndarray
    shape: tuple[int, int]
    __array_ufunc__ = None  # so that `array @ block` comes here

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        return _times(self.runs, np.ascontiguousarray(weights, dtype=np.float32), self.shape[0])

    def __rmatmul__(self, vectors: np.ndarray) -> np.ndarray:
        return _transposed_times(self.runs, np.ascontiguousarray(vectors.T, dtype=np.float32), self.shape[1]).T

    def __getitem__(self, rows: np.ndarray) -> "RunBlock":
        places = np.full(self.shape[0], -1)
        places[rows] = np.arange(len(rows))
        runs = self.runs[places[self.runs["row"]] >= 0]
        runs["row"] = places[runs["row"]]
        return RunBlock(runs, (len(rows), self.shape[1]))


class MaskMatrix:
    dtype = np.dtype(np.float32)

    def __init__(self, runs: np.ndarray, shape: tuple[int, int]) -> None:
        self.shape, self.spans = shape, column_spans(shape)
        self._width = self.spans[0].stop
        blocks = runs["start"] // self._width
        runs["start"] -= blocks * self._width
        runs["stop"] -= blocks * self._width
        self._runs = np.split(
            runs[np.argsort(blocks, kind="stable")], np.bincount(blocks, minlength=len(self.spans)).cumsum()
        )

    def operator(self, span: slice) -> RunBlock:
        return RunBlock(self._runs[span.start // self._width], (self.shape[0], span.stop - span.start))

    def block(self, span: slice) -> np.ndarray:
        operator = self.operator(span)
        _fill(operator.runs, block := np.zeros(operator.shape, dtype=self.dtype))
        return block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.hstack([self.block(span) for span in self.spans], dtype=dtype)


def as_runs(entries: Sequence[Entry], features: Features) -> MaskMatrix | None:
    """The matrix of masks whose zeros are data, or None where it is small, has gaps or has too many runs to gain."""
    shape = n_rows, n_features = len(entries), len(features.mean)
    if n_rows * n_features < FEWEST_VALUES:
        return None
    columns, width = features.columns(), column_spans(shape)[0].stop

    def runs_of(row: int) -> np.ndarray:
        edges, values = entries[row].source.load()
        runs = np.empty(len(values), dtype=RUN)
        return runs[: _runs_of(edges, values, columns, width, row, runs)].copy()

    parts, count = [], 0
    for runs in map_threads(runs_of, range(n_rows)):
        parts.append(runs)
        count += len(runs)
        if count > MOST_RUNS * n_rows * n_features or np.isnan(runs["value"]).any():
            return None
    return MaskMatrix(np.concatenate(parts), shape)
