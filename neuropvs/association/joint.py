"""The F test of several contrasts at once, studentised as the t is.

With T the q orthonormal contrasts and x a feature's unit residual, r = T x has q entries, and each family has its share
u of them. Q = r' V⁻¹ r with V = Σ u u' stays right when variances differ. Each floor under the t's variance is a matrix
here, and Q is the least that any of them gives. F = Q (G - q) / (q (G - Q)) for G families is Hotelling's F of their u.
"""

import numpy as np

from neuropvs.association.graph import Graph
from neuropvs.association.permutation import N_NULLS, Batch, NullTargets, with_largest_tfce
from neuropvs.association.regression import LEAST_UNEXPLAINED, STRIPS_PER_BLOCK, Regression
from neuropvs.association.residuals import Residuals
from neuropvs.association.studentised import LEAST_VARIANCE, Studentiser, pull_on_covariate_fit
from neuropvs.evaluation.blocks import column_spans, map_blocks

VALUES_PER_STRIP = 1 << 20  # of the permuted maps' matrices V
# A null Q rises by this share, beyond the error of single precision, so that a tie counts against the finding.
RELATIVE_ROUNDING = 1e-3


def as_f(quadratic: np.ndarray, n_contrasts: int, n_families: int) -> np.ndarray:
    """Turn Q into F. With one contrast it would be the square of the studentised t."""
    remainder = np.maximum(n_families - quadratic, LEAST_VARIANCE * n_families)
    return quadratic * (n_families - n_contrasts) / (n_contrasts * remainder)


def _quadratic_form(r: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return r' V⁻¹ r for r of shape (q, ...) and V of shape (q, q, ...), by eliminating one contrast at a time."""
    total = np.zeros(r.shape[1:], dtype=r.dtype)
    while len(r):
        pivot = np.maximum(variance[0, 0], LEAST_VARIANCE)
        total += r[0] ** 2 / pivot
        slopes = variance[1:, 0] / pivot
        r = r[1:] - slopes * r[0]
        variance = variance[1:, 1:] - slopes[:, None] * variance[0, 1:]
    return total


def _with_sums_of_pairs(contrasts: np.ndarray) -> np.ndarray:
    """Along the first axis: the contrasts, then the sum of each pair. Their variances give the covariances too."""
    first, second = np.triu_indices(len(contrasts), 1)
    return np.concatenate([contrasts, contrasts[first] + contrasts[second]])


def _as_matrices(variances: np.ndarray, n_contrasts: int) -> np.ndarray:
    """From the variances of `_with_sums_of_pairs` to matrices of shape (q, q, ...)."""
    matrices = np.empty((n_contrasts, n_contrasts, *variances.shape[1:]), dtype=variances.dtype)
    matrices[np.diag_indices(n_contrasts)] = variances[:n_contrasts]
    first, second = np.triu_indices(n_contrasts, 1)
    covariances = (variances[n_contrasts:] - variances[first] - variances[second]) / 2
    matrices[first, second] = covariances
    matrices[second, first] = covariances
    return matrices


class JointFit:
    """Every feature's F, from the fit of each orthogonal contrast and one more pass over the matrix.

    Attributes
    ----------
    beta : ndarray of shape (n_contrasts, n_features)
        The slope on each contrast, with the others in the model.
    f, f_studentised : ndarray of shape (n_features,)
        The ordinary F, and the one that is tested.
    """

    def __init__(self, fit: Regression) -> None:
        regressors = fit.regressors
        self.regressors = regressors
        self.features = fit.features
        self.n_contrasts = regressors.n_targets
        self.beta = regressors.to_contrasts @ fit.beta
        explained = np.sum(fit.r**2, axis=0)
        self.f = explained / self.n_contrasts * regressors.residual_df / np.maximum(1 - explained, LEAST_UNEXPLAINED)

        contrasts_and_sums = _with_sums_of_pairs(regressors.targets)
        self._weighted = contrasts_and_sums * regressors.row_weights
        self._studentiser = Studentiser(regressors, contrasts_and_sums, fit.row_variance)
        self._pull = pull_on_covariate_fit(regressors, regressors.targets, fit.row_variance, is_joint=True)
        by_block = map_blocks(self._observed_in_block, self.features.matrix)
        self.f_studentised = as_f(np.concatenate(list(by_block)), self.n_contrasts, regressors.n_families)

    def _observed_in_block(self, span: slice, block: np.ndarray) -> np.ndarray:
        by_strip = []
        for strip in column_spans(block.shape, narrowing=STRIPS_PER_BLOCK):
            residuals = Residuals(block[:, strip], self.regressors.adjustment).of_unit_length()
            r = self.regressors.targets @ residuals
            without_pull = residuals + self._pull.T @ r
            _, floor = self._floors(residuals)
            variances = [self._sandwich(self._weighted, residuals), floor, self._sandwich(self._weighted, without_pull)]
            by_strip.append(np.min([_quadratic_form(r, variance) for variance in variances], axis=0))
        return np.concatenate(by_strip)

    def _sandwich(self, weighted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return V as (q, q, ..., n_features), from weighted contrasts and their sums as (n_sums, ..., n_rows)."""
        in_rows = weighted.reshape(-1, len(residuals)).astype(residuals.dtype, copy=False)
        variances = self._studentiser.sandwich(in_rows, residuals, residuals**2)
        return _as_matrices(variances.reshape(*weighted.shape[:-1], -1), self.n_contrasts)

    def _floors(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of V over permutations, and the same raised to what the covariates predict."""
        floors = self._studentiser.floors(residuals, residuals**2)
        permuted = _as_matrices(floors.permuted, self.n_contrasts)
        excess = np.maximum(floors.predicted_excess[: self.n_contrasts].mean(axis=0), 1)
        return permuted.astype(residuals.dtype), (permuted * excess).astype(residuals.dtype)

    def null_quadratics(self, permuted: np.ndarray, flipped: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return Q as (N_NULLS, n_draws, n_features), for contrasts of shape (q, n_draws, n_rows) under each null."""
        mean_variance, floor = self._floors(residuals)
        weighted = _with_sums_of_pairs(permuted) * self.regressors.row_weights.astype(np.float32)
        permuted_r = permuted @ residuals
        permuted_quadratic = np.minimum(
            _quadratic_form(permuted_r, self._sandwich(weighted, residuals)),
            _quadratic_form(permuted_r, mean_variance[:, :, None]),
        )
        # A flip leaves each family's u u' as it was.
        flipped_r = flipped @ residuals
        flipped_quadratic = np.minimum(
            _quadratic_form(flipped_r, self._sandwich(self._weighted, residuals)[:, :, None]),
            _quadratic_form(flipped_r, floor[:, :, None]),
        )
        return np.stack([permuted_quadratic, flipped_quadratic])


def _orthonormal(contrasts: np.ndarray) -> np.ndarray:
    """Make each draw's contrasts, of shape (q, n_draws, n_rows), orthogonal again, each keeping its direction."""
    orthonormal, triangles = np.linalg.qr(contrasts.transpose(1, 2, 0))
    orthonormal *= np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    return np.ascontiguousarray(orthonormal.transpose(2, 0, 1))


def joint_batch_maxima(batch: Batch, fit: JointFit, null_targets: NullTargets, graph: Graph | None) -> np.ndarray:
    """As `batch_maxima`, for the root of F. All the contrasts of one draw share its permutation, and its signs."""
    batches = [Batch(contrast, batch.draws) for contrast in range(fit.n_contrasts)]
    permuted = _orthonormal(np.array([null_targets.permuted(each) for each in batches]))
    flipped = np.array([null_targets.flipped(each) for each in batches])

    features = fit.features
    n_maps = N_NULLS * len(batch.draws)
    width = max(1, VALUES_PER_STRIP // (len(batch.draws) * fit.n_contrasts**2))
    largest = np.zeros(n_maps, dtype=np.float32)
    maps = np.empty((n_maps, 0 if graph is None else features.matrix.shape[1]), dtype=np.float32)
    for span in features.matrix.spans:
        block = features.matrix.block(span)
        for start in range(0, block.shape[1], width):
            columns = np.arange(start, min(start + width, block.shape[1]))
            residuals = features.residuals(np.take(block, columns, axis=1), span.start + columns)
            quadratics = fit.null_quadratics(permuted, flipped, residuals).reshape(n_maps, -1)
            root_f = np.sqrt(as_f(quadratics * (1 + RELATIVE_ROUNDING), fit.n_contrasts, fit.regressors.n_families))
            largest = np.maximum(largest, root_f.max(axis=1))
            if graph is not None:
                maps[:, span.start + columns] = root_f
    return with_largest_tfce(largest, maps, graph)
