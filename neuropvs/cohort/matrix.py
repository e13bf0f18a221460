"""The participants-by-features matrix, built from records in memory or, when it is too large, on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from neuropvs.cohort.features import Features
from neuropvs.cohort.records import Entry
from neuropvs.evaluation.blocks import column_spans
from neuropvs.runtime.files import whole_file
from neuropvs.runtime.kernels import kernel
from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads

VALUES_PER_BATCH = 1 << 22


class DiskMatrix:
    """A float32 matrix stored one block of columns after another, so that each block is a single read."""

    dtype = np.dtype(np.float32)

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path, self.shape, self.spans = path.absolute(), shape, column_spans(shape)

    def offset(self, span: slice, row: int = 0) -> int:
        return self.dtype.itemsize * (span.start * self.shape[0] + row * (span.stop - span.start))

    def block(self, span: slice) -> np.ndarray:
        shape = self.shape[0], span.stop - span.start
        return np.fromfile(self.path, self.dtype, shape[0] * shape[1], offset=self.offset(span)).reshape(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.hstack([self.block(span) for span in self.spans], dtype=dtype)


@kernel
def _place(
    edges: np.ndarray, values: np.ndarray, columns: np.ndarray, mean: np.ndarray, row: np.ndarray
) -> tuple[int, int]:
    """Write a record's kept values into `row`. Returns how many were numbers, and how many gaps."""
    used = numbers = gaps = 0
    for stretch in range(0, len(edges), 2):
        own = columns[edges[stretch] : edges[stretch + 1]]
        for j in range(len(own)):
            column, value = own[j], values[used + j]
            if column >= 0:
                known = value == value
                row[np.uint32(column)] = value if known else mean[np.uint32(column)]
                numbers += known
                gaps += not known
        used += len(own)
    return numbers, gaps


def assemble(
    entries: Sequence[Entry], features: Features, zeros_are_data: bool, path: Path | None
) -> tuple[np.ndarray | DiskMatrix, np.ndarray]:
    """The matrix with its gaps filled, on disk if `path` is given, and the share of features each row really had."""
    shape = n_rows, n_features = len(entries), len(features.mean)
    columns = features.columns()
    coverage = np.empty(n_rows)
    step = max(1, VALUES_PER_BATCH // n_features)
    starts = range(0, n_rows, step)

    def fill(start: int, rows: np.ndarray) -> np.ndarray:
        for place, row in enumerate(rows, start):
            row[:] = 0 if zeros_are_data else features.mean
            numbers, gaps = _place(*entries[place].source.load(), columns, features.mean, row)
            coverage[place] = 1 - gaps / n_features if zeros_are_data else numbers / n_features
        return rows

    if path is None:
        matrix = np.empty(shape, dtype=np.float32)
        list(
            track(
                map_threads(lambda start: fill(start, matrix[start : start + step]), starts),
                "Building the matrix",
                len(starts),
            )
        )
        return matrix, coverage

    stored = DiskMatrix(path, shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as temporary, temporary.open("wb") as file:
        for start in track(starts, "Writing the matrix", len(starts)):
            rows = fill(start, np.empty((min(step, n_rows - start), n_features), dtype=np.float32))
            for span in stored.spans:
                file.seek(stored.offset(span, start))
                file.write(rows[:, span].tobytes())
    return stored, coverage
