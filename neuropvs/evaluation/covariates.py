"""Covariates: coding them as numbers, and removing them with coefficients from training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError
from neuropvs.evaluation.folds import family_membership, label_codes
from neuropvs.evaluation.inputs import for_pandas

RANK_TOLERANCE = 1e-7
MOST_DENSE_SITES = 32  # up to here, BLAS sums over sites faster than a sparse product does


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Covariate columns, and an intercept for each site. Sites are held as codes, so thousands cost next to nothing.

    columns : (n_rows, n_columns)
    sites : (n_rows,), codes from 0; all 0 when there are no sites
    """

    columns: np.ndarray
    sites: np.ndarray

    @classmethod
    def of(cls, design: "DesignMatrix | np.ndarray") -> "DesignMatrix":
        return design if isinstance(design, DesignMatrix) else cls(design, np.zeros(len(design), dtype=np.intp))

    def __getitem__(self, rows: np.ndarray) -> "DesignMatrix":
        return DesignMatrix(self.columns[rows], self.sites[rows])

    @property
    def size(self) -> int:
        """The number of columns that it stands for, besides one intercept."""
        return self.columns.shape[1] + len(np.unique(self.sites)) - 1

    def site_sums(self, weights: np.ndarray | float = 1.0) -> np.ndarray | sparse.csr_array:
        """The (n_sites, n_rows) matrix that adds up each site's rows with these weights."""
        matrix = (family_membership(self.sites) * weights).tocsr()
        return matrix.toarray() if matrix.shape[0] <= MOST_DENSE_SITES else matrix


def covariate_table(covariates: ArrayLike | None, n_rows: int) -> pd.DataFrame:
    """The covariates as a table with rows numbered from 0 and a distinct name for each column."""
    table = pd.DataFrame(index=range(n_rows)) if covariates is None else pd.DataFrame(for_pandas(covariates))
    if len(table) != n_rows:
        raise DataError(f"Covariates must have one row for each of the {n_rows} participants.")
    names = [str(name) for name in table.columns]
    distinct = [f"{name} ({place + 1})" if name in names[:place] else name for place, name in enumerate(names)]
    return table.infer_objects().reset_index(drop=True).set_axis(distinct, axis=1)


def code_covariates(covariates: ArrayLike | None, n_rows: int, sites: ArrayLike | None = None) -> DesignMatrix:
    """The numeric columns as they are, and then a 0/1 column for each level of the text and categorical ones."""
    table = covariate_table(covariates, n_rows)
    if dates := list(table.select_dtypes(["datetime", "datetimetz", "timedelta"])):
        raise DataError(f"The covariate {dates[0]!r} holds dates or times. Convert it to a number, such as days.")
    coded = pd.get_dummies(table).to_numpy(dtype=float) if table.shape[1] else np.empty((n_rows, 0))
    has_gaps = table.isna().to_numpy().any() or (sites is not None and pd.isna(np.asarray(sites, dtype=object)).any())
    if has_gaps or not np.isfinite(coded).all():
        raise DataError("Covariates or sites hold missing or infinite values. Drop those rows first.")
    return DesignMatrix.of(coded) if sites is None else DesignMatrix(coded, label_codes(sites, n_rows, "sites"))


class Adjustment:
    """Least-squares removal of the sites' means and the covariates, learnt on `train` and applied to every row.

    Collinear columns are fine. A site or level that training never saw gets an average of those that it did.

    directions : (n_rows, k), the covariates less their sites' means, made orthonormal over the training rows;
        equals `(columns - column_means[sites]) @ to_directions`
    site_sizes : (n_sites,), the number of training rows
    """

    def __init__(self, design: DesignMatrix | np.ndarray, train: np.ndarray | None = None) -> None:
        self.design = DesignMatrix.of(design)
        columns = self.design.columns
        sites = self.design.sites
        self.train = np.arange(len(sites)) if train is None else train
        in_train = np.zeros(len(sites))
        in_train[self.train] = 1
        self.site_sizes = np.bincount(sites, in_train)
        self._site_averaging = self.design.site_sums(in_train / np.maximum(self.site_sizes, 1)[sites])
        self._site_of_row = sites if len(self.site_sizes) > 1 else slice(None)  # one site's mean is broadcast

        seen = columns[self.train]
        scale = np.divide(1, seen.std(axis=0), out=np.zeros(columns.shape[1]), where=np.ptp(seen, axis=0) > 0)
        self.column_means = self._site_means(columns)
        within_sites = columns - self.column_means[sites]
        _, singular, axes = np.linalg.svd(within_sites[self.train] * scale, full_matrices=False)
        kept = singular > RANK_TOLERANCE * np.sqrt(len(seen))
        self.to_directions = scale[:, None] * axes[kept].T / singular[kept]
        self.directions = within_sites @ self.to_directions
        self._train_directions = self.directions * in_train[:, None]
        self.rank = int(np.count_nonzero(self.site_sizes) + kept.sum())
        self.degrees_of_freedom = len(seen) - self.rank

    def _site_means(self, values: np.ndarray) -> np.ndarray:
        means = self._site_averaging.astype(values.dtype, copy=False) @ values
        if not self.site_sizes.all():
            means[self.site_sizes == 0] = self.site_sizes @ means / len(self.train)
        return np.asarray(means)

    def remove_from(self, values: np.ndarray) -> None:
        """Take the fit from the training rows off `values`, in place and in their own precision."""
        values -= self._site_means(values)[self._site_of_row]
        if self.directions.shape[1]:
            loadings = self._train_directions.astype(values.dtype, copy=False).T @ values
            values -= self.directions.astype(values.dtype, copy=False) @ loadings

    def residual(self, values: ArrayLike) -> np.ndarray:
        """`values`, of shape (n_rows,) or (n_rows, k), less their fit from the training rows."""
        residuals = np.array(values, dtype=float)
        self.remove_from(residuals)
        return residuals

    def fitted(self, values: np.ndarray) -> np.ndarray:
        return values - self.residual(values)

    def coefficients(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each site's intercept, and each column's slope."""
        slopes = self.to_directions @ (self._train_directions.T @ values)
        return self._site_means(values - self.design.columns @ slopes), slopes

    def loadings(self, site_sums: np.ndarray, column_sums: np.ndarray) -> np.ndarray:
        """Some values' coordinates in an orthonormal basis of the fit, from sums over the training rows alone.

        site_sums : (n_sites, k), of the values
        column_sums : (n_columns, k), of the values times each column
        """
        on_sites = site_sums / np.sqrt(np.maximum(self.site_sizes, 1))[:, None]
        return np.vstack([on_sites, self.to_directions.T @ (column_sums - self.column_means.T @ site_sums)])

    @property
    def leverage(self) -> np.ndarray:
        """Of each row, when all are trained on."""
        return 1 / self.site_sizes[self.design.sites] + np.vecdot(self.directions, self.directions)


def shared_design(adjustments: Sequence[Adjustment]) -> DesignMatrix:
    """The one design that all of `adjustments` were made from. Work on several folds at once relies on that."""
    design = adjustments[0].design
    for other in {adjustment.design for adjustment in adjustments} - {design}:
        if not (np.array_equal(other.columns, design.columns) and np.array_equal(other.sites, design.sites)):
            raise ValueError("The folds' adjustments must all be of one design.")
    return design


def has_unseen_level(design: DesignMatrix | np.ndarray, train: np.ndarray) -> np.ndarray:
    """The rows with a site or level that no training row has. Its effect would stay in their score and their target."""
    design = DesignMatrix.of(design)
    unseen = ~design.columns[train].any(axis=0)
    return (design.columns[:, unseen] != 0).any(axis=1) | ~np.isin(design.sites, design.sites[train])


def centre_within(values: np.ndarray, sites: ArrayLike | None) -> np.ndarray:
    """Each row less its site's mean."""
    return Adjustment(code_covariates(None, len(values), sites)).residual(values)
