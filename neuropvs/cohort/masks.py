"""A matrix of masks, such as lesions, kept as runs of equal values.

It takes a hundredth of the memory of the dense matrix. A product with it is a running sum over features and one
step for each run, however long the runs are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neuropvs.cohort.features import Features
from neuropvs.cohort.matrix import ColumnBlocks
from neuropvs.cohort.records import Entry
from neuropvs.evaluation.blocks import column_spans
from neuropvs.runtime.kernels import kernel
from neuropvs.runtime.threads import map_threads

# A run is the columns from `start` up to `stop` of one row, which all hold `value`.
RUN = np.dtype([("row", np.int32), ("start", np.int32), ("stop", np.int32), ("value", np.float32)])
MOST_RUNS = 0.01  # With more runs than this share of the values, dense products are as fast.
FEWEST_VALUES = 1 << 24  # A smaller matrix stays dense.


@kernel
def _write_runs(
    edges: np.ndarray, values: np.ndarray, columns: np.ndarray, block_width: int, row: int, runs: np.ndarray
) -> int:
    """Write a record's runs into `runs`, in the matrix's columns and cut at the blocks' ends, and count them."""
    n_used = 0
    n_runs = 0
    for edge in range(0, len(edges), 2):
        for column in columns[edges[edge] : edges[edge + 1]]:
            value = values[n_used]
            n_used += 1
            if column < 0:
                continue
            continues_run = n_runs > 0 and runs[n_runs - 1].stop == column and runs[n_runs - 1].value == value
            if not continues_run or column % block_width == 0:
                runs[n_runs].row = row
                runs[n_runs].start = column
                runs[n_runs].value = value
                n_runs += 1
            runs[n_runs - 1].stop = column + 1
    return n_runs


@kernel
def _fill(runs: np.ndarray, block: np.ndarray) -> None:
    for run in runs:
        block[run.row, run.start : run.stop] = run.value


@kernel
def _times(runs: np.ndarray, weights: np.ndarray, n_rows: int) -> np.ndarray:
    """block @ weights, for weights of shape (width, k). A run adds the difference of two running sums of weights."""
    width, k = weights.shape
    running_sums = np.zeros((width + 1, k))
    for column in range(width):
        before = running_sums[column]
        after = running_sums[column + 1]
        column_weights = weights[column]
        for j in range(k):
            after[j] = before[j] + column_weights[j]

    product = np.zeros((n_rows, k), dtype=np.float32)
    for run in runs:
        before = running_sums[run.start]
        after = running_sums[run.stop]
        product_row = product[run.row]
        for j in range(k):
            product_row[j] += run.value * (after[j] - before[j])
    return product


@kernel
def _transposed_times(runs: np.ndarray, vectors: np.ndarray, width: int) -> np.ndarray:
    """block.T @ vectors, for vectors of shape (n_rows, k). A run steps the product up at its start, and down again."""
    k = vectors.shape[1]
    steps = np.zeros((width + 1, k))
    for run in runs:
        rise = steps[run.start]
        fall = steps[run.stop]
        row_vector = vectors[run.row]
        for j in range(k):
            rise[j] += run.value * row_vector[j]
        for j in range(k):
            fall[j] -= run.value * row_vector[j]

    level = np.zeros(k)
    product = np.empty((width, k), dtype=np.float32)
    for column in range(width):
        step = steps[column]
        product_row = product[column]
        for j in range(k):
            level[j] += step[j]
            product_row[j] = level[j]
    return product


@dataclass(frozen=True)
class RunBlock:
    """One block of columns. It multiplies like the dense block, from either side."""

    runs: np.ndarray
    shape: tuple[int, int]
    __array_ufunc__ = None  # so that `array @ block` comes here

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        weights = np.ascontiguousarray(weights, dtype=np.float32)
        return _times(self.runs, weights, self.shape[0])

    def __rmatmul__(self, vectors: np.ndarray) -> np.ndarray:
        transposed = np.ascontiguousarray(vectors.T, dtype=np.float32)
        return _transposed_times(self.runs, transposed, self.shape[1]).T

    def __getitem__(self, rows: np.ndarray) -> "RunBlock":
        """The block of these rows, given as distinct indices."""
        n_rows, width = self.shape
        new_rows = np.full(n_rows, -1)
        new_rows[rows] = np.arange(len(rows))
        is_kept = new_rows[self.runs["row"]] >= 0
        runs = self.runs[is_kept]
        runs["row"] = new_rows[runs["row"]]
        return RunBlock(runs, (len(rows), width))


class MaskMatrix(ColumnBlocks):
    """A matrix made of `runs`, none of which crosses the end of a block. It takes that array over."""

    def __init__(self, runs: np.ndarray, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self._block_width = self.spans[0].stop
        block_of_run = runs["start"] // self._block_width
        runs["start"] -= block_of_run * self._block_width
        runs["stop"] -= block_of_run * self._block_width

        in_block_order = runs[np.argsort(block_of_run, kind="stable")]
        runs_per_block = np.bincount(block_of_run, minlength=len(self.spans))
        self._runs_by_block = np.split(in_block_order, runs_per_block.cumsum())

    def operator(self, span: slice) -> RunBlock:
        """One of the blocks, for products only."""
        runs = self._runs_by_block[span.start // self._block_width]
        return RunBlock(runs, self.block_shape(span))

    def block(self, span: slice) -> np.ndarray:
        block = np.zeros(self.block_shape(span), dtype=self.dtype)
        _fill(self.operator(span).runs, block)
        return block


def as_runs(entries: Sequence[Entry], features: Features) -> MaskMatrix | None:
    """The matrix of masks whose zeros are data, or None where it is small, has gaps or has too many runs to gain."""
    n_rows = len(entries)
    n_features = features.n_kept
    if n_rows * n_features < FEWEST_VALUES:
        return None
    shape = (n_rows, n_features)
    columns = features.columns()
    block_width = column_spans(shape)[0].stop

    def runs_of(row: int) -> np.ndarray:
        edges, values = entries[row].source.load()
        runs = np.empty(len(values), dtype=RUN)
        n_runs = _write_runs(edges, values, columns, block_width, row, runs)
        return runs[:n_runs].copy()

    runs_by_row = []
    n_runs_in_all = 0
    for runs in map_threads(runs_of, range(n_rows)):
        runs_by_row.append(runs)
        n_runs_in_all += len(runs)
        if n_runs_in_all > MOST_RUNS * n_rows * n_features or np.isnan(runs["value"]).any():
            return None
    return MaskMatrix(np.concatenate(runs_by_row), shape)
