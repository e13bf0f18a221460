"""One linear model per feature and target.

With the covariates removed from both sides and both at unit length, the slope is the partial correlation r.
"""

import math

import numpy as np
from scipy import sparse

from neuropvs.association.features import Features
from neuropvs.association.regressors import Regressors
from neuropvs.association.residuals import Residuals
from neuropvs.association.studentised import Studentiser
from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import BlockMatrix, column_spans, map_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.runtime.progress import track

LEAST_UNEXPLAINED = 1e-14  # keeps the t of a perfect fit finite
FEATURES_SAMPLED = 512  # to measure how much each participant's map varies
STRIPS_PER_BLOCK = 16


class Regression:
    """Every feature's fit to every target, from one pass over the matrix.

    Attributes
    ----------
    r, beta, se, t_studentised : ndarray of shape (n_targets, n_features)
        The partial correlation, the slope in the data's units, its standard error, and the tested statistic. They are
        0 where a feature has no residual.
    variance, permuted_variance : ndarray of shape (n_targets, n_features)
        Those of `Studentised`, in float32.
    features : Features
        The matrix, ready for further passes.
    row_variance : ndarray of shape (n_rows,)
        How much each row's map varies once the covariates are removed, up to a factor.
    studentiser : Studentiser
        What gave `t_studentised`.
    """

    def __init__(self, matrix: BlockMatrix, regressors: Regressors) -> None:
        self.regressors = regressors
        self.features = Features(matrix, regressors.adjustment)
        self.row_variance = _row_variance(matrix, regressors.adjustment)
        self.studentiser = Studentiser(regressors, regressors.targets, self.row_variance)
        shape = (regressors.n_targets, matrix.shape[1])
        self.r = np.empty(shape)
        self.beta = np.empty(shape)
        self.se = np.empty(shape)
        self.t_studentised = np.empty(shape)
        self.variance = np.empty(shape, dtype=np.float32)
        self.permuted_variance = np.empty(shape, dtype=np.float32)

        fitted_blocks = map_blocks(self._fit_block, matrix)
        for _ in track(fitted_blocks, "Fitting each feature", len(matrix.spans)):
            pass  # each block fills in its own columns

    def _fit_block(self, span: slice, block: np.ndarray) -> None:
        """Fit a block in narrow strips, which bound the double-precision copies however wide the block is."""
        for strip in column_spans(block.shape, narrowing=STRIPS_PER_BLOCK):
            span_in_matrix = slice(span.start + strip.start, span.start + strip.stop)
            self._fit_columns(span_in_matrix, block[:, strip])

    def _fit_columns(self, span: slice, columns: np.ndarray) -> None:
        regressors = self.regressors
        with np.errstate(invalid="ignore"):
            residuals = Residuals(columns, regressors.adjustment)
        is_finite = np.isfinite(residuals.raw_length)
        if not is_finite.all():
            raise DataError(
                f"Column {span.start + np.argmin(is_finite)} of X holds missing or infinite values. "
                "Drop such features or fill their gaps first."
            )
        self.features.record(span, residuals)

        unit_residuals = np.multiply(residuals.values, residuals.scale, out=residuals.values)
        r = regressors.targets @ unit_residuals
        self.r[:, span] = r

        studentised = self.studentiser(unit_residuals, r)
        self.t_studentised[:, span] = studentised.t
        self.variance[:, span] = studentised.variance
        self.permuted_variance[:, span] = studentised.permuted_variance

        feature_lengths = residuals.length * (residuals.scale > 0)
        to_data_units = np.outer(regressors.target_scale, feature_lengths)
        self.beta[:, span] = r * to_data_units
        self.se[:, span] = _standard_error_of_r(unit_residuals, r, regressors) * to_data_units


def ordinary_t(r: np.ndarray, df: int) -> np.ndarray:
    """Return the least-squares t of a partial correlation."""
    return r * np.sqrt(df / np.maximum(1 - r * r, LEAST_UNEXPLAINED))


def _row_variance(matrix: BlockMatrix, adjustment: Adjustment) -> np.ndarray:
    """Sum each row's squared unit residuals, over features that are spread evenly through the matrix."""
    step = math.ceil(matrix.shape[1] / FEATURES_SAMPLED)

    def sample_columns(span: slice, block: np.ndarray) -> np.ndarray:
        first = -span.start % step  # the block's first column whose place in the matrix is a multiple of the step
        return block[:, first::step].copy()

    columns = np.hstack(list(map_blocks(sample_columns, matrix)))
    is_finite = np.isfinite(columns).all(axis=0)
    residuals = Residuals(columns[:, is_finite], adjustment)
    return residuals.values**2 @ residuals.scale**2


def _standard_error_of_r(unit_residuals: np.ndarray, r: np.ndarray, regressors: Regressors) -> np.ndarray:
    """Return the ordinary standard error of each r or, with families, the cluster-robust one."""
    residual_df = regressors.residual_df
    if regressors.has_families:
        variance = np.empty_like(r)
        for index, target in enumerate(regressors.targets):
            family_sums = regressors.family_sums[index]
            variance[index] = _robust_variance(unit_residuals, r[index], target, family_sums, regressors)
    else:
        variance = (1 - r * r) / residual_df
    return np.sqrt(np.maximum(variance, LEAST_UNEXPLAINED / residual_df))


def _robust_variance(
    unit_residuals: np.ndarray, r: np.ndarray, target: np.ndarray, family_sums: sparse.csr_array, regressors: Regressors
) -> np.ndarray:
    """Return the sandwich variance of one target's r, with the usual small-sample factor (CR1).

    A family's score is its sum of target times feature, less r times its share of the target's variance. The sum of
    the squared scores is expanded, so that they are never formed.
    """
    n_families = regressors.n_families
    products = family_sums @ unit_residuals
    shares = family_sums @ target
    squared_scores = np.einsum("ij,ij->j", products, products)
    squared_scores += r * (r * (shares @ shares) - 2 * (shares @ products))
    small_sample_factor = n_families / (n_families - 1) * (regressors.n_observations - 1) / regressors.residual_df
    return squared_scores * small_sample_factor
