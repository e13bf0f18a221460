"""Gaps in a one-sample test. A cohort fills them with each feature's mean, which is the very thing that it tests."""

import numpy as np

from neuropvs.evaluation.blocks import BlockMatrix

FILL_ROUNDING = 1e-6  # of a feature's mean absolute value


class GapsAtZero:
    """A cohort's matrix in which a gap is no evidence against a mean of zero.

    Each feature's other values are scaled up, so that its mean stays that of the people who have it.

    Parameters
    ----------
    matrix : BlockMatrix
    has_gaps : Boolean array of shape (n_rows,)
    """

    def __init__(self, matrix: BlockMatrix, has_gaps: np.ndarray) -> None:
        self._matrix = matrix
        self._has_gaps = has_gaps
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.spans = matrix.spans

    def block(self, span: slice) -> np.ndarray:
        filled = self._matrix.block(span)
        rounding = FILL_ROUNDING * np.abs(filled).mean(axis=0)
        is_gap = np.abs(filled - filled.mean(axis=0, dtype=float).astype(self.dtype)) <= rounding
        is_gap &= self._has_gaps[:, None]
        n_present = np.maximum(len(filled) - is_gap.sum(axis=0), 1)
        return np.where(is_gap, 0, filled * (len(filled) / n_present).astype(self.dtype))
