"""The matrix as each fold sees it, without a copy.

Fold f sees Z_f: the training rows of X, with covariates removed and unit variance. Products with Z_f are products
with X itself between a scaling of the features and a projection of the rows, so all folds share each pass over X.
Arrays end in (n_folds, n_rows) or (n_folds, n_features); vectors over rows are 0 outside the training rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import BlockMatrix, SparseMatrix, map_blocks
from neuropvs.evaluation.covariates import Adjustment, shared_design
from neuropvs.runtime.kernels import simd_kernel
from neuropvs.runtime.threads import map_threads

Result = TypeVar("Result")
# A mean this many SDs from zero would cost float32 products too many digits, so such blocks are centred first.
LARGE_MEAN = 30


@simd_kernel
def _sums_by_cell(
    block: np.ndarray, shift: np.ndarray, cells: np.ndarray, groups: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of block - shift, in float64: by cell, its squares and its products with `columns`; by group, its sums."""
    width, n_cells = block.shape[1], cells.max() + 1
    squares, products = np.zeros((n_cells, width)), np.zeros((n_cells, columns.shape[1], width))
    sums = np.zeros((groups.max() + 1, width))
    centred = np.empty(width)
    for row in range(len(block)):
        values, total, group_total = block[row], squares[cells[row]], sums[groups[row]]
        for j in range(width):
            centred[j] = values[j] - shift[j]
            total[j] += centred[j] ** 2
            group_total[j] += centred[j]
        for column in range(columns.shape[1]):
            weight = columns[row, column]
            if weight != 0:
                total = products[cells[row], column]
                for j in range(width):
                    total[j] += weight * centred[j]
    return squares, products, sums


class Standardised:
    """`matrix` with covariates removed and features scaled, once for each fold's `Adjustment` of one design.

    inverse_scale : (n_folds, n_features), 0 for a feature that does not vary in the fold
    n_varying : (n_folds,), the V of the formulas
    cells : (n_rows,), rows that train the same folds share a cell; `cell_in_fold` is (n_folds, n_cells)
    """

    def __init__(self, matrix: BlockMatrix, adjustments: Sequence[Adjustment]) -> None:
        self.matrix, self.dtype = matrix, matrix.dtype
        self.n_rows, self.n_features = matrix.shape
        self.n_folds = len(adjustments)
        self.adjustments = list(adjustments)
        self.design = shared_design(adjustments)
        self.in_train = np.zeros((self.n_folds, self.n_rows), dtype=bool)
        for fold, adjustment in enumerate(adjustments):
            self.in_train[fold, adjustment.train] = True
        self.n_train = self.in_train.sum(axis=1)
        self.degrees_of_freedom = np.array([adjustment.degrees_of_freedom for adjustment in self.adjustments])
        signatures = np.array([row.tobytes() for row in np.packbits(self.in_train.T, axis=1)])
        _, first, self.cells = np.unique(signatures, return_index=True, return_inverse=True)
        self.cell_in_fold = self.in_train[:, first].astype(float)
        # A group is the rows of one site in one cell. Each fold adds up its own groups by site.
        sites = self.design.sites
        _, first, self._groups = np.unique(self.cells * self.n_rows + sites, return_index=True, return_inverse=True)
        places = sites[first], np.arange(len(first))
        self._site_sums = [sparse.csr_array((1.0 * in_train[first], places)) for in_train in self.in_train]

        self.mean = np.empty(self.n_features)
        self.inverse_scale = np.empty((self.n_folds, self.n_features), dtype=self.dtype)
        self._centre_first = dict(map_blocks(self._measure, matrix))
        self.n_varying = np.count_nonzero(self.inverse_scale, axis=1)
        if not self.n_varying.all():
            raise DataError("No feature varies among the training participants once the covariates are removed.")

    def _measure(self, span: slice, block: np.ndarray) -> tuple[int, bool]:
        shift = np.sort(block[:3], axis=0)[len(block[:3]) // 2].astype(float)
        columns = np.ascontiguousarray(self.design.columns)
        squares, products, sums = _sums_by_cell(np.array(block, order="C"), shift, self.cells, self._groups, columns)
        if not np.isfinite(squares).all():
            raise DataError("X holds NaN or infinite values. Fill or drop them first; load_cohort does so for maps.")
        self.mean[span] = mean = shift + sums.sum(axis=0) / self.n_rows
        squares, products = self.cell_in_fold @ squares, np.tensordot(self.cell_in_fold, products, axes=1)
        explained = [
            (adjustment.loadings(by_site @ sums, column_sums) ** 2).sum(axis=0)
            for adjustment, by_site, column_sums in zip(self.adjustments, self._site_sums, products, strict=True)
        ]
        residual, n_train = squares - explained, self.n_train[:, None]
        rounding = 1e-11 * squares + np.finfo(self.dtype).eps ** 2 * (squares + n_train * shift**2)
        inverse = np.sqrt(np.divide(n_train, residual, out=np.zeros_like(residual), where=residual > rounding))
        self.inverse_scale[:, span] = inverse
        return span.start, bool((np.abs(mean) * inverse).max() > LARGE_MEAN)

    @property
    def sd(self) -> np.ndarray:
        """(n_folds, n_features): the SD of what the covariates leave, and 0 where they leave nothing."""
        return np.divide(1, self.inverse_scale, out=np.zeros(self.inverse_scale.shape), where=self.inverse_scale > 0)

    def each_block(self, function: Callable[[slice, Any], Result], products_only: bool = False) -> Iterator[Result]:
        """Map over blocks whose columns may have been shifted, which removing the intercept undoes.

        With `products_only`, `function` only multiplies the block and picks its rows, so a sparse form will do.
        """
        if products_only and isinstance(matrix := self.matrix, SparseMatrix):
            return map_threads(lambda span: function(span, matrix.operator(span)), matrix.spans)

        def shifted(span: slice, block: np.ndarray) -> Result:
            return function(
                span, block - self.mean[span].astype(self.dtype) if self._centre_first[span.start] else block
            )

        return map_blocks(shifted, self.matrix)

    def summed(self, function: Callable[[slice, Any], np.ndarray], products_only: bool = False) -> np.ndarray:
        """The float64 sum of `function` over blocks."""
        parts = self.each_block(function, products_only)
        total = next(parts).astype(float)
        for part in parts:
            total += part
        return total

    def residual(self, values: np.ndarray) -> np.ndarray:
        """Remove each fold's covariate fit from all rows, held-out ones too."""
        result = np.empty(values.shape)
        for fold, adjustment in enumerate(self.adjustments):
            vectors = values[..., fold, :]
            result[..., fold, :] = adjustment.residual(vectors.reshape(-1, self.n_rows).T).T.reshape(vectors.shape)
        return result

    def covariances(self, vectors: np.ndarray) -> np.ndarray:
        """X' times vectors that are already residuals of their fold: (..., n_rows) to (..., n_features)."""
        flat = vectors.reshape(-1, self.n_rows).astype(self.dtype)
        result = np.empty((len(flat), self.n_features), dtype=self.dtype)
        list(self.each_block(lambda span, block: np.copyto(result[:, span], flat @ block), products_only=True))
        return result.reshape(*vectors.shape[:-1], self.n_features)

    def to_features(self, vectors: np.ndarray) -> np.ndarray:
        """Z_f' times each fold's residual vectors."""
        result = self.covariances(vectors)
        result *= self.inverse_scale
        return result

    def to_rows(self, weights_of: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Every row's score, up to a constant, under weights for Z_f that are made a block at a time."""

        def scores(span: slice, block: np.ndarray) -> np.ndarray:
            weights = weights_of(span) * self.inverse_scale[:, span]
            return (block @ weights.reshape(-1, block.shape[1]).T).T.reshape(*weights.shape[:-1], self.n_rows)

        return self.summed(scores, products_only=True)

    def gram_times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Z_f Z_f' times residual `vectors` of shape (k, n_rows), the i-th in fold `folds[i]`. One pass over X."""
        flat = vectors.astype(self.dtype)

        def product(span: slice, block: np.ndarray) -> np.ndarray:
            return block @ ((flat @ block) * self.inverse_scale[folds, span] ** 2).T

        result = self.summed(product, products_only=True).T
        for fold in np.unique(folds):
            result[folds == fold] = self.adjustments[fold].residual(result[folds == fold].T).T
        return result * self.in_train[folds]
