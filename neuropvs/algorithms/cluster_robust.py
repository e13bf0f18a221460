"""Standard errors of least-squares coefficients when the rows of a family are not independent.

The plain sandwich is far too small when there are few rows a regressor, or a regressor is mostly zeros. Bell and
McCaffrey's (2002) bias-reduced one (CR2) still falls short when relatives are alike or a family is fitted perfectly.
So its expected shortfall, if errors were a personal part plus a part shared by the family, is added.
"""

import numpy as np
from scipy.optimize import nnls

PERFECT_FIT = 1e-8  # a direction of a family's residuals with less variance than this is left out


class _Families:
    """The rows of each family. Families of one size are stacked, so that NumPy takes them together.

    stacks : for each size that occurs, ascending, the rows as an array of shape (n_families_of_that_size, size)
    sizes : (n_families,), in the order of the stacks
    """

    def __init__(self, family_codes: np.ndarray) -> None:
        sizes = np.bincount(family_codes)
        size_of_row = sizes[family_codes]
        rows = np.lexsort((family_codes, size_of_row))
        self.stacks = [rows[size_of_row[rows] == size].reshape(-1, size) for size in np.unique(sizes)]
        self.sizes = np.sort(sizes)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`values` of shape (n_rows, ...) summed over each family, (n_families, ...)."""
        return np.concatenate([values[rows].sum(axis=1) for rows in self.stacks])


def cluster_robust_variance(
    basis: np.ndarray, influence: np.ndarray, residual: np.ndarray, family_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variances of the estimates `influence.T @ y`, and their Satterthwaite degrees of freedom.

    basis : (n_rows, rank), orthonormal columns that span the centred regressors
    influence : (n_rows, n_estimates), each row's weight in each estimate
    residual, family_codes : (n_rows,)
    """
    n_rows, n_estimates = influence.shape
    families = _Families(family_codes)
    basis = np.column_stack([np.full(n_rows, n_rows**-0.5), basis])  # with the intercept
    basis_stacks = [basis[rows] for rows in families.stacks]
    basis_sums = families.sums(basis)
    basis_sums_gram = basis_sums.T @ basis_sums

    adjusted = _bias_reduced(influence, families, basis_stacks)
    sandwich = np.sum(families.sums(adjusted * residual[:, None]) ** 2, axis=0)
    personal_variance, shared_variance = _variance_components(residual, families, basis_sums, basis_sums_gram)

    # The sandwich is a sum of squared scores, one for each family. With independent errors of variance 1, those scores
    # have the covariance diag(adjusted_squares) - projections @ projections.T.
    adjusted_squares = families.sums(adjusted**2).T
    adjusted_sums = families.sums(adjusted).T
    expected_sandwich = np.empty(n_estimates)
    squared_covariances = np.empty(n_estimates)  # the sum over that matrix
    for j in range(n_estimates):
        projections = np.concatenate(
            [
                np.einsum("fmk,fm->fk", basis_stack, adjusted[rows, j])
                for rows, basis_stack in zip(families.stacks, basis_stacks, strict=True)
            ]
        )
        projected_squares = np.vecdot(projections, projections)
        projections_gram = projections.T @ projections
        squares = adjusted_squares[j]
        sums = adjusted_sums[j]

        per_personal_variance = np.sum(squares - projected_squares)
        per_shared_variance = sums @ (sums - 2 * np.vecdot(projections, basis_sums))
        per_shared_variance += np.sum(projections_gram * basis_sums_gram)
        expected_sandwich[j] = personal_variance * per_personal_variance + shared_variance * per_shared_variance
        squared_covariances[j] = squares @ (squares - 2 * projected_squares) + np.sum(projections_gram**2)

    influence_squares = np.sum(influence**2, axis=0)
    family_influence_squares = np.sum(families.sums(influence) ** 2, axis=0)
    true_variance = personal_variance * influence_squares + shared_variance * family_influence_squares
    shortfall = np.maximum(true_variance - expected_sandwich, 0)

    # The degrees of freedom are at most the number of families.
    least_squared_covariances = influence_squares**2 / len(families.sizes)
    df = influence_squares**2 / np.maximum(squared_covariances, least_squared_covariances)
    return sandwich + shortfall, df


def _bias_reduced(influence: np.ndarray, families: _Families, basis_stacks: list[np.ndarray]) -> np.ndarray:
    """Each family's rows of `influence` times (I - H)^(-1/2), where H is that family's block of the hat matrix."""
    adjusted = np.empty_like(influence)
    for rows, basis_stack in zip(families.stacks, basis_stacks, strict=True):
        hat = basis_stack @ basis_stack.mT
        eigenvalues, eigenvectors = np.linalg.eigh(np.eye(rows.shape[1]) - hat)
        inverse_roots = np.where(eigenvalues > PERFECT_FIT, np.maximum(eigenvalues, PERFECT_FIT) ** -0.5, 0)
        adjusted[rows] = (eigenvectors * inverse_roots[:, None]) @ (eigenvectors.mT @ influence[rows])
    return adjusted


def _variance_components(
    residual: np.ndarray, families: _Families, basis_sums: np.ndarray, basis_sums_gram: np.ndarray
) -> tuple[float, float]:
    """The variances of the errors' personal and shared parts, by the method of moments, and neither below 0.

    The moments are the sum of the squared residuals, and that of their families' squared sums. `basis_sums`
    (n_families, n_regressors) holds each family's sum of the orthonormal regressors.
    """
    sizes = families.sizes
    leverage = np.vecdot(basis_sums, basis_sums)
    residual_df = len(residual) - basis_sums.shape[1]
    cross_term = np.sum(sizes - leverage)
    family_term = sizes @ (sizes - 2 * leverage) + np.sum(basis_sums_gram**2)
    expected_per_variance = np.array([[residual_df, cross_term], [cross_term, family_term]])
    observed = np.array([residual @ residual, np.sum(families.sums(residual) ** 2)])
    (personal_variance, shared_variance), _ = nnls(expected_per_variance, observed)
    return personal_variance, shared_variance
