"""One linear model per feature and target, from one pass over the matrix.

With the covariates removed from both sides and both at unit length, the slope is the partial correlation r.
"""

import numpy as np
from scipy import sparse

from neuropvs.association.design import Design, Residuals
from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import BlockMatrix, column_spans, map_blocks
from neuropvs.runtime.progress import track

LEAST_UNEXPLAINED = 1e-14  # keeps the t of a perfect fit finite
LARGEST_GAIN = 4  # by how much a column's length may exceed its residual's in a single-precision product


def ordinary_t(r: np.ndarray, df: int) -> np.ndarray:
    """The least-squares t of a partial correlation."""
    return r * np.sqrt(df / np.maximum(1 - r * r, LEAST_UNEXPLAINED))


class Features:
    """What later passes need in order to correlate new targets with the features in single precision."""

    def __init__(self, n_features: int, basis: np.ndarray) -> None:
        self.basis = basis
        self.mean, self.scale = np.empty((2, n_features))
        self.mostly_offset, self.mostly_covariates = np.empty((2, n_features), dtype=bool)

    def record(self, span: slice, residuals: Residuals) -> None:
        self.mean[span], self.scale[span] = residuals.mean, residuals.scale
        self.mostly_offset[span] = residuals.raw_length * residuals.scale > LARGEST_GAIN
        self.mostly_covariates[span] = residuals.centred_length * residuals.scale > LARGEST_GAIN

    def correlate(self, targets: np.ndarray, span: slice, block: np.ndarray) -> np.ndarray:
        """Partial correlations, (n_targets, block width), with float32 `targets` like those of a `Design`.

        The targets are free of the covariates, so the block need be only where rounding would drown its residual.
        """
        scale = self.scale[span]
        if block.dtype == np.float32 and not self.mostly_offset[span].any():
            products = targets @ block
            products *= scale.astype(np.float32)
            return products
        unit = block - self.mean[span].astype(block.dtype)
        unit *= scale.astype(block.dtype)
        drowned = np.flatnonzero(self.mostly_covariates[span])
        if len(drowned):
            unit[:, drowned] = Residuals(block[:, drowned], self.basis).values * scale[drowned]
        return targets @ unit.astype(np.float32, copy=False)


class Regression:
    """`r`, `beta` and `se`, each (n_targets, n_features). All are 0 where a feature has no residual."""

    def __init__(self, matrix: BlockMatrix, design: Design) -> None:
        self.r, self.beta, self.se = (np.empty((len(design.targets), matrix.shape[1])) for _ in range(3))
        self.features = Features(matrix.shape[1], design.basis)

        def fit_block(span: slice, block: np.ndarray) -> None:
            for part in column_spans(block.shape):  # bounds the double-precision copy, however wide the block
                self._fit(slice(span.start + part.start, span.start + part.stop), block[:, part], design)

        for _ in track(map_blocks(fit_block, matrix), "Fitting each feature", len(matrix.spans)):
            pass

    def _fit(self, span: slice, block: np.ndarray, design: Design) -> None:
        with np.errstate(invalid="ignore"):
            residuals = Residuals(block, design.basis)
        if not np.isfinite(residuals.mean).all():
            raise DataError(
                f"Column {span.start + np.argmin(np.isfinite(residuals.mean))} of X holds missing or infinite values. "
                "Drop such features or fill their gaps first."
            )
        self.features.record(span, residuals)
        r = design.targets @ residuals.values * residuals.scale
        variance = (1 - r * r) / design.residual_df
        for index, sums in enumerate(design.family_sums):
            variance[index] = _robust_variance(residuals, r[index], design.targets[index], sums, design.residual_df)
        units = np.outer(design.target_scale, residuals.length * (residuals.scale > 0))
        self.r[:, span], self.beta[:, span] = r, r * units
        self.se[:, span] = np.sqrt(np.maximum(variance, LEAST_UNEXPLAINED / design.residual_df)) * units


def _robust_variance(
    residuals: Residuals, r: np.ndarray, target: np.ndarray, sums: sparse.csr_array, residual_df: int
) -> np.ndarray:
    """The sandwich variance of r, with the usual small-sample factor (CR1).

    A family's score is its sum of target times feature, less r times its share of the target's variance.
    """
    n_families, n_rows = sums.shape
    products, shares = sums @ residuals.values, sums @ target
    squares = np.einsum("ij,ij->j", products, products) * residuals.scale**2
    squares += r * (r * (shares @ shares) - 2 * (shares @ products) * residuals.scale)
    return squares * (n_families / (n_families - 1) * (n_rows - 1) / residual_df)
