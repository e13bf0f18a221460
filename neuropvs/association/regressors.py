"""The regressors that every feature's model shares: the targets and covariates, with the rows' families."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.association.residuals import Residuals
from neuropvs.errors import DataError
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.evaluation.targets import check_varies_within_sites

LEAST_UNEXPLAINED_SHARE = 1e-6  # of a row, by the covariates: keeps the weight of a row that they fit exactly finite
# The effective number of families behind a target's variance: fewer than these are refused, and warned of.
FEWEST_FAMILIES = 1.5
FEW_FAMILIES = 10


class Regressors:
    """The right-hand side of `feature ~ target + covariates + site`, checked.

    Attributes
    ----------
    adjustment : Adjustment
        What removes the covariates and sites, from targets and features alike.
    targets : ndarray of shape (n_targets, n_rows)
        Free of the covariates, and of unit length.
    target_scale : ndarray of shape (n_targets,)
        The factor that took each target's residual to unit length.
    row_weights : ndarray of shape (n_rows,)
        They undo the shrinking of a row's residuals by its leverage on the covariates.
    families : ndarray of shape (n_rows,)
        Each row's family, numbered from 0. Without families, each row is one.
    has_families : bool
        Whether any family has more than one row.
    family_sums : list of sparse arrays of shape (n_families, n_rows)
        For each target, the matrix that sums target times feature within each family. Empty without families.
    exchangeability : Exchangeability
        Which rows a permutation may swap.
    residual_df, df : int
        The degrees of freedom of the ordinary t, and of the reported one.
    """

    def __init__(
        self,
        y: ArrayLike,
        n_rows: int,
        *,
        covariates: ArrayLike | None,
        groups: ArrayLike | None,
        sites: ArrayLike | None,
        covariate_model: CovariateModel,
    ) -> None:
        target_columns = _target_columns(y, n_rows)
        self.n_targets = target_columns.shape[1]

        basis = covariate_basis(covariates, n_rows, sites, covariate_model, groups=groups)
        self.adjustment = Adjustment(basis.matrix)
        self.residual_df = self.adjustment.degrees_of_freedom - 1
        if self.residual_df < 1:
            raise DataError(
                f"{n_rows} participants are too few for a target, an intercept and {self.adjustment.rank - 1} "
                "covariate columns. Use fewer covariates, and check that none of them is an ID."
            )
        unexplained_share = np.maximum(1 - self.adjustment.leverage, LEAST_UNEXPLAINED_SHARE)
        self.row_weights = np.sqrt((1 - 1 / n_rows) / unexplained_share)

        for index, column in enumerate(target_columns.T):
            check_varies_within_sites(self.target_name(index), column, sites)
        residuals = Residuals(target_columns, self.adjustment)
        self._check_something_is_left(residuals)
        self.target_scale = residuals.scale
        self.targets = np.ascontiguousarray(residuals.of_unit_length().T)

        self.exchangeability = Exchangeability(n_rows, groups, sites)
        self.families = label_codes(groups, n_rows)
        self.n_families = int(self.families.max()) + 1
        self.has_families = self.n_families < n_rows
        self.df = self.n_families - 1 if self.has_families else self.residual_df
        self.family_sums: list[sparse.csr_array] = []
        if self.has_families:
            places = (self.families, np.arange(n_rows))
            self.family_sums = [sparse.csr_array((target, places)) for target in self.targets]
            self._check_enough_families()

    def target_name(self, index: int) -> str:
        """Name a target, at the start of a message."""
        return "The target" if self.n_targets == 1 else f"The target in column {index} of y"

    def _check_something_is_left(self, residuals: Residuals) -> None:
        if not residuals.scale.all():
            first_empty = int(np.argmin(residuals.scale))
            raise DataError(
                f"{self.target_name(first_empty)} is constant, or the covariates and sites explain it fully, so "
                "nothing is left to test. Remove the covariate that repeats it."
            )

    def _check_enough_families(self) -> None:
        """Robust errors collapse when a few families hold most of a target's variance."""
        for index, target in enumerate(self.targets):
            variance_shares = self.family_sums[index] @ target
            effective_families = 1 / np.sum(variance_shares**2)
            if effective_families < FEWEST_FAMILIES:
                raise DataError(
                    f"{self.target_name(index)} varies almost only in one family, so its standard errors cannot be "
                    "estimated. Check the family column, and the target for an extreme value."
                )
            if effective_families < FEW_FAMILIES:
                warnings.warn(
                    f"{self.target_name(index)} has most of its variance in about {effective_families:.0f} families, "
                    "so the tests have little power, and the standard errors of beta are rough.",
                    stacklevel=4,
                )


def _target_columns(y: ArrayLike, n_rows: int) -> np.ndarray:
    """Return y as a finite (n_rows, n_targets) array. float32 stays so, since its rounding is judged by its type."""
    try:
        values = np.asarray(y)
        if values.dtype != np.float32:
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"y must hold numbers only ({error}). Code a two-level target as 0 and 1.") from error
    if values.ndim not in (1, 2) or len(values) != n_rows or values.size == 0:
        raise DataError(f"y must have one row for each of the {n_rows} rows of X, but its shape is {values.shape}.")
    if not np.isfinite(values).all():
        raise DataError("y holds missing or infinite values. Drop those rows first.")
    return values.reshape(n_rows, -1)
