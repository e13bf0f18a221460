"""The matrices of the views that are derived from a cohort's masks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuropvs.anatomy.mask_views import MaskRecipe, MaskViews
from neuropvs.cohort.features import DIFFERING
from neuropvs.cohort.matrix import VALUES_PER_BATCH, DiskMatrix
from neuropvs.cohort.records import Entry
from neuropvs.cohort.sample import Sample
from neuropvs.evaluation.blocks import ArrayBlocks, BlockMatrix
from neuropvs.runtime.files import fingerprint, whole_file
from neuropvs.runtime.memory import fits_in_memory
from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads


class DerivedMasks(NamedTuple):
    """A cohort's derived views, with what derives the same views of a new person."""

    matrices: dict[str, BlockMatrix]  # by the recipe's name, each of shape (n_rows, n_kept_cells)
    views: MaskViews


def derive_masks(
    sample: Sample,
    recipes: Iterable[tuple[float, float]],
    work_dir: Path,
    memory_gb: float | None,
    bytes_in_use: int = 0,
) -> DerivedMasks:
    """Make a matrix for each (SD in mm, power) of `recipes`, with a row for each of the sample's masks.

    The columns are the cells in which the masks vary. The matrices are written to `work_dir` unless they fit in
    `memory_gb` beside the `bytes_in_use` of the run's other matrices. If no cell varies, there are no matrices.
    """
    views = MaskViews(sample.space, [MaskRecipe(*recipe) for recipe in recipes])
    views.cells = _varying_cells(sample.entries, views)
    shape = (len(sample.entries), len(views.cells))
    if not len(views.cells):
        return DerivedMasks({}, views)

    n_bytes = np.dtype(np.float32).itemsize * len(views.recipes) * shape[0] * shape[1]
    batches = _derived_batches(sample.entries, views)
    if fits_in_memory(n_bytes + bytes_in_use, memory_gb):
        return DerivedMasks(_in_memory(batches, views, shape), views)
    cohort_key = fingerprint([entry.digest for entry in sample.entries], str(views.cell_space))
    return DerivedMasks(_on_disk(batches, views, shape, work_dir / "matrices" / cohort_key), views)


def _pooled(entry: Entry, views: MaskViews) -> np.ndarray:
    """An entry's mask in cells, straight from the stretches that its record holds."""
    edges, values = entry.source.load()
    starts = edges[::2]
    lengths = edges[1::2] - starts
    n_earlier_values = np.cumsum(lengths) - lengths
    elements = np.arange(len(values)) + np.repeat(starts - n_earlier_values, lengths)
    return views.pool(elements, values)


def _varying_cells(entries: Sequence[Entry], views: MaskViews) -> np.ndarray:
    """The cells that several masks reach, and that are not the same in all.

    A cell that few reach has so small an SD that one new lesion there would decide a score.
    """
    n_cells = views.cell_space.size
    n_damaged = np.zeros(n_cells, dtype=np.int32)
    least = np.full(n_cells, np.inf, dtype=np.float32)
    most = np.zeros(n_cells, dtype=np.float32)
    for pooled in map_threads(lambda entry: _pooled(entry, views), entries):
        n_damaged += pooled > 0
        np.minimum(least, pooled, out=least)
        np.maximum(most, pooled, out=most)
    fewest_damaged = min(DIFFERING, max(len(entries) // 2, 1))
    return np.flatnonzero((n_damaged >= fewest_damaged) & (least < most))


class _Batch(NamedTuple):
    first_row: int
    matrices: dict[str, np.ndarray]  # a few rows of each view


def _derived_batches(entries: Sequence[Entry], views: MaskViews) -> Iterator[_Batch]:
    rows_per_batch = max(1, VALUES_PER_BATCH // (len(views.cells) * len(views.recipes)))
    first_rows = range(0, len(entries), rows_per_batch)

    def derive(first_row: int) -> _Batch:
        rows = [views.derive(_pooled(entry, views)) for entry in entries[first_row : first_row + rows_per_batch]]
        matrices = {recipe.name: np.stack([row[recipe.name] for row in rows]) for recipe in views.recipes}
        return _Batch(first_row, matrices)

    yield from track(map_threads(derive, first_rows), "Smoothing the masks", len(first_rows))


def _in_memory(batches: Iterable[_Batch], views: MaskViews, shape: tuple[int, int]) -> dict[str, BlockMatrix]:
    matrices = {recipe.name: np.empty(shape, dtype=np.float32) for recipe in views.recipes}
    for batch in batches:
        for name, rows in batch.matrices.items():
            matrices[name][batch.first_row : batch.first_row + len(rows)] = rows
    return {name: ArrayBlocks(matrix) for name, matrix in matrices.items()}


def _on_disk(batches: Iterable[_Batch], views: MaskViews, shape: tuple[int, int], stem: Path) -> dict[str, BlockMatrix]:
    stem.parent.mkdir(parents=True, exist_ok=True)
    matrices = {recipe.name: DiskMatrix(Path(f"{stem}-{recipe.name}"), shape) for recipe in views.recipes}
    with ExitStack() as stack:
        files = {}
        for name, matrix in matrices.items():
            temporary = stack.enter_context(whole_file(matrix.path))
            files[name] = stack.enter_context(temporary.open("wb"))
        for batch in batches:
            for name, rows in batch.matrices.items():
                matrices[name].write_rows(files[name], rows, batch.first_row)
    return dict(matrices)
